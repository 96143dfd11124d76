"""The Unix accounts of a pool: making them, removing them, and telling them from people's."""

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpcnode.compute.accounts.cleanup import clean_account, processes_of
from hpcnode.launcher.processes import read_file
from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused
from hpcnode.model.text import quoted

MARK = "hpcnode virtual account"  # in the comment field
_NOBODY = 65534
# Above people's ids and below systemd's, so that a new account owns no file that is already here.
# A system account gets no subordinate ids, whose files and processes no clean-up would find.
_IDS = [
    "--system",
    *("-KSYS_UID_MIN=60600", "-KSYS_UID_MAX=61183"),
    *("-KSYS_GID_MIN=60600", "-KSYS_GID_MAX=61183"),
]
_TOOLS = "/usr/sbin:/usr/bin:/sbin:/bin"


def check_pool(names: Sequence[str], known: Mapping[str, int]) -> None:
    """Refuse an account whose files must not be lost. `known` ones have served before."""
    if names and os.geteuid() != 0:
        raise BadInput(
            "virtual_accounts needs a compute role that root started.", "Remove that setting."
        )
    for name in names:
        if names.count(name) > 1:
            raise BadInput(f"virtual_accounts names {quoted(name)} twice.", "Remove one.")
        account = _find(name)
        if account is None:
            raise BadInput(
                f"virtual_accounts: there is no account {quoted(name)} on this machine.",
                "Make the pool with `hpcnode account create`.",
            )
        danger = _why_unsafe(account)
        doubt = danger or ("" if known.get(name) == account.pw_uid else _why_in_use(account))
        if doubt:
            raise BadInput(
                f"virtual_accounts: {name} {doubt}, and a pool's accounts lose their files.",
                "Take it out, and make a pool with `hpcnode account create`."
                + (f" If it is meant: usermod --comment '{MARK}' {name}" if not danger else ""),
            )


def _find(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        return None


def _why_unsafe(account: pwd.struct_passwd) -> str:
    """What no mark excuses."""
    if account.pw_uid == 0 or 0 in os.getgrouplist(account.pw_name, account.pw_gid):
        return "has the rights of root"
    if account.pw_uid == _NOBODY:
        return "is shared by the system's services"
    for other in pwd.getpwall():
        if other.pw_uid == account.pw_uid and other.pw_name != account.pw_name:
            return f"has the same user id as {other.pw_name}"
    return ""


def _why_in_use(account: pwd.struct_passwd) -> str:
    """Why an account that nobody has marked may be in other use."""
    if account.pw_gecos.startswith(MARK):
        return ""
    first = re.search(rb"(?m)^\s*UID_MIN\s+(\d+)", read_file("/etc/login.defs"))
    if account.pw_uid < (int(first[1]) if first else 1000):
        return "is a system account"
    name = re.escape(os.fsencode(account.pw_name))
    if not re.search(rb"(?m)^%s:" % name, read_file("/etc/passwd")):
        return "comes from a directory of users"
    if re.search(rb"(?m)^%s:!*\$" % name, read_file("/etc/shadow")):
        return "has a password, like a real user"
    home = Path(account.pw_dir)
    if home.is_dir() and home.stat().st_uid == account.pw_uid:
        own = [n for n in sorted(os.listdir(home)) if not os.path.lexists(f"/etc/skel/{n}")]
        if own:
            return f"has files in its home, such as {quoted(own[0])}"
    return "is running processes" if processes_of(account.pw_uid) else ""


def create(names: Sequence[str], homes: str) -> list[str]:
    """Returns the names that were new. Nothing is made unless all can be."""
    _need_root()
    for name in names:
        if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", name):
            raise BadInput(
                f"{quoted(name)} cannot be the name of an account.",
                "Use up to 32 small letters, digits, dashes and underscores.",
            )
        account, home = _find(name), os.path.join(homes, name)
        if account and not account.pw_gecos.startswith(MARK):
            raise Refused(f"{name} exists, and is not a virtual account.", "Choose other names.")
        if not account and os.path.lexists(home):
            raise Refused(f"{home} exists already.", "Remove it, or name another with --homes.")
    new = [name for name in names if not _find(name)]
    try:
        if new and not os.path.isdir(homes):
            os.makedirs(homes)
            os.chmod(homes, 0o755)
        for name in names:
            if name in new:
                # No login, or a guest could leave a key for ssh in the home.
                shell = shutil.which("nologin", path=_TOOLS) or "/bin/false"
                home = os.path.join(homes, name)
                _run("useradd", "-lMU", *_IDS, "-c", MARK, "-d", home, "-s", shell, name)
            account = pwd.getpwnam(name)
            if not os.path.lexists(account.pw_dir):
                os.mkdir(account.pw_dir, 0o700)
                os.chown(account.pw_dir, account.pw_uid, account.pw_gid)
    except OSError as error:
        raise Refused(f"{error.filename} cannot be made: {error.strerror}.") from None
    return new


def remove(names: Sequence[str]) -> None:
    _need_root()
    accounts = []
    for name in names:
        account = _find(name)
        if account is None:
            raise NotFound(f"There is no account {quoted(name)} on this machine.")
        if _why_unsafe(account) or not account.pw_gecos.startswith(MARK):
            raise Refused(
                f"{name} was not made by `hpcnode account create`.", "Use userdel if you mean it."
            )
        if processes_of(account.pw_uid):
            raise Refused(
                f"{name} is running processes.",
                "Take it out of virtual_accounts, and wait for its jobs to end.",
            )
        accounts.append(account)
    for account in accounts:
        try:
            clean_account(account)
            if os.path.isdir(account.pw_dir) and os.lstat(account.pw_dir).st_uid == account.pw_uid:
                os.rmdir(account.pw_dir)
        except OSError as error:
            raise Refused(f"{account.pw_name} cannot be cleaned: {error.strerror}.") from None
        _run("userdel", account.pw_name)


def _need_root() -> None:
    if os.geteuid() != 0:
        raise NotPermitted("Only root can make and remove accounts.", "Run it with sudo.")


def _run(tool: str, *words: str) -> None:
    program = shutil.which(tool, path=_TOOLS)
    if not program:
        raise Refused(f"This machine has no {tool}.", "Install the shadow tools (passwd).")
    done = subprocess.run([program, *words], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Refused(f"{tool} failed for {words[-1]}: {' '.join(done.stderr.split())}")
