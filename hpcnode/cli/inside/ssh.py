"""`hpcnode ssh-config`. For each connection, its proxy runs `sshd -i` as a step of the job."""

import os
import shlex
import signal
from pathlib import Path

from hpcnode import installation
from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FOLDER, Args, Command, Option, word
from hpcnode.cli.inside import entering
from hpcnode.client.connection import Connection
from hpcnode.client.inside import steps
from hpcnode.client.locating import is_local
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.text import quoted
from hpcnode.protocol import requests
from hpcnode.protocol.steps import StepSpec
from hpcnode.security.files import write_private

_HOST_ALIAS = "hpcnode-job"
# sshd gives a session an environment of its own. This puts the task's back, from the memory of
# the process $1, since it may hold secrets. $2 is the SFTP server.
_SESSION = r"""
eval "$(LC_ALL=C sed -Ezn "
    /^(SSH_\w*|HPCNODE_SSH_\w*|TERM|DISPLAY|XAUTHORITY|PWD|OLDPWD|SHLVL|_)=/d
    s/'/'\\\\''/g
    s/^([A-Za-z_]\w*)=(.*)$/command export \1='\2';/p" "/proc/$1/environ" | tr -d '\0')"
case $SSH_ORIGINAL_COMMAND in
"") exec "${SHELL:-/bin/sh}" ;;
hpcnode-sftp) exec "$2" ;;
*) exec "${SHELL:-/bin/sh}" -c "$SSH_ORIGINAL_COMMAND" ;;
esac
"""
_SERVER = r"""
sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin:/sbin command -v sshd) || {
    echo "hpcnode: OpenSSH's sshd is not installed on $HPCNODE_NODE. It need not run there." \
        "Ask an administrator, or use: hpcnode shell --job $HPCNODE_JOB_ID" >&2
    exit 127
}
for sftp in "${sshd%/*}/../libexec" /usr/lib/openssh /usr/libexec/openssh /usr/libexec/ssh \
    /usr/lib/ssh; do
    [ -x "$sftp/sftp-server" ] && break
done
[ "$(id -u)" != 0 ] || mkdir -p -m 755 /run/sshd
keys=$(mktemp -d "$HPCNODE_SCRATCH/ssh.XXXXXX") || exit
trap 'rm -rf "$keys"' EXIT
trap exit HUP INT TERM
(
    umask 77
    cd "$keys" || exit
    printf %s "$HPCNODE_SSH_HOST_KEY" >host_key
    printf %s "$HPCNODE_SSH_USER_KEY" >user_key
    printf %s "$HPCNODE_SSH_SESSION" >session
    cat >config <<END
HostKey "$keys/host_key"
AuthorizedKeysFile "$keys/user_key"
ForceCommand exec /bin/sh '$keys/session' $$ '$sftp/sftp-server'
Subsystem sftp hpcnode-sftp
AuthenticationMethods publickey
AcceptEnv LANG LC_*
StrictModes no
PrintMotd no
PrintLastLog no
LogLevel FATAL
END
) || exit
# ssh hangs up on its proxy as it leaves, and this shell would report that to the user.
exec 3>&2 2>/dev/null
(exec "$sshd" -i -e -f "$keys/config" 2>&3 3>&-)
"""


def _public_key(path: Path) -> str:
    """Of the private key at `path`, which is made if it is missing."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    if not path.exists():
        form = forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
        write_private(path, Ed25519PrivateKey.generate().private_bytes(*form))
    try:
        key = forms.load_ssh_private_key(path.read_bytes(), None).public_key()
    except (ValueError, TypeError):
        raise BadInput(f"{quoted(str(path), 200)} is not a key.", "Remove it.") from None
    return key.public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()


def _value(text: object) -> str:
    """As one word of ssh_config."""
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _path(path: Path) -> str:
    return _value(path).replace("%", "%%")


def _settings(folder: Path, user: str, head: str) -> str:
    words = [*installation.own_command(), "ssh-config", "--scheduler", head, "--keys", str(folder)]
    if not all(text.isprintable() for text in (*words, user)):
        raise BadInput("A path or name holds a character that ssh_config cannot.")
    lines = (
        "Host " + " ".join(f"job-{digit}*" for digit in range(1, 10)),
        f"User {_value(user)}",
        f"ProxyCommand {shlex.join(words).replace('%', '%%')} --proxy %h",
        f"IdentityFile {_path(folder / 'user_key')}",
        "IdentitiesOnly yes",
        f"HostKeyAlias {_HOST_ALIAS}",
        f"UserKnownHostsFile {_path(folder / 'known_hosts')}",
        "UpdateHostKeys no",
    )
    return "\n    ".join(lines) + "\n"


def _include(settings: Path, config: Path) -> None:
    """It goes first: after a Host line it would hold only for that host."""
    line = os.fsencode(f"Include {_value(settings)}\n")
    before = config.read_bytes() if config.exists() else b""
    if line not in before.splitlines(keepends=True):
        write_private(config.resolve(), line + b"\n" + before)


def _is_standard_output(path: Path) -> bool:
    return path.exists() and os.path.samestat(path.stat(), os.fstat(1))


def _proxy(args: Args) -> int:
    folder = Path(args["keys"] or "")
    try:
        host_key, user_key = ((folder / name).read_text() for name in ("host_key", "user_key.pub"))
    except (OSError, ValueError):
        raise Refused("The keys for jobs cannot be read.", "Run `hpcnode ssh-config`.") from None
    env = {"HOST_KEY": host_key, "USER_KEY": user_key, "SESSION": _SESSION}
    spec = StepSpec(
        argv=["/bin/sh", "-c", _SERVER, "sshd"],
        env={f"HPCNODE_SSH_{name}": value for name, value in env.items()},
        anywhere=True,
        owner_only=True,
    )
    with Connection(args.scheduler) as connection:
        attempt, node = entering.find_place(connection, args["proxy"].removeprefix("job-"), None)
        (ending,) = steps.run_steps(
            connection, attempt, [(node, spec)], stdin=0, forward=(signal.SIGHUP, signal.SIGTERM)
        )
    if ending.message:
        raise Refused(ending.message)
    return ending.exit_code


def ssh_config(args: Args) -> int:
    if args["proxy"] is not None:
        return _proxy(args)
    with Connection(args.scheduler) as connection:
        user, head = connection.call(requests.ViewCluster()).user, connection.address
    ssh = Path.home() / ".ssh"
    folder, config = ssh / "hpcnode", ssh / "config"
    for path in (ssh, folder):
        path.mkdir(0o700, exist_ok=True)
    write_private(folder / "user_key.pub", f"{_public_key(folder / 'user_key')}\n".encode())
    known = f"{_HOST_ALIAS} {_public_key(folder / 'host_key')}\n"
    write_private(folder / "known_hosts", known.encode())
    settings = _settings(folder, user, os.path.abspath(head) if is_local(head) else head)
    if args["print"] or not output.is_terminal():
        print(settings, end="")
    if not (args["print"] or _is_standard_output(config)):
        write_private(folder / "config", os.fsencode(settings))
        _include(folder / "config", config)
        output.note(f"{config} now includes {folder / 'config'}. `ssh job-7` enters job 7.")
    return 0


COMMANDS = [
    Command(
        "ssh-config",
        "Make `ssh job-7` enter job 7, and so scp, rsync and editors too.",
        ssh_config,
        options=[
            Option("print", "Only print the settings, and leave ~/.ssh/config alone."),
            Option("proxy", "", word("HOST")).hidden(),
            Option("keys", "", FOLDER).hidden(),
        ],
        details="""It writes keys and settings into ~/.ssh/hpcnode, and includes those from
        ~/.ssh/config. The nodes need OpenSSH's sshd installed, but not running.""",
        json=False,
        example="hpcnode ssh-config",
    )
]
