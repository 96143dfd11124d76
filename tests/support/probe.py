"""A program that reports what it has inherited, and a caller who has much to hand down."""

import os
import resource

# Shell code. The limits on CPU time and address space, the signals and the descriptor stay behind.
CALLER = (
    "ulimit -Ss 23456; ulimit -Sn 789; ulimit -Sc 4; ulimit -Sl 48; ulimit -St 3000; "
    "ulimit -Sv 90000000; umask 027; trap '' HUP USR2; exec 8</; renice -n 3 $$ >/dev/null; "
    "echo 200 >/proc/self/oom_score_adj;"
)
_OF_THE_SESSION = {
    "SSH_AUTH_SOCK": "/tmp/ssh-x/agent.1",
    "SSH_TTY": "/dev/pts/9",
    "DISPLAY": "localhost:10.0",
    "DBUS_SESSION_BUS_ADDRESS": "unix:path=/run/user/1/bus",
    "XDG_SESSION_ID": "7",
    "TMUX": "/tmp/tmux-1/default,1,0",
    "KRB5CCNAME": "FILE:/tmp/krb5cc_1_x",
}
SESSION = (
    f"export {' '.join(f'{name}={value}' for name, value in _OF_THE_SESSION.items())} "
    "HOSTNAME=the-login-node HOST=the-login-node TMPDIR=/not/on/the/node "
    "XDG_RUNTIME_DIR=/run/user/1 MODULE=loaded;"
)
# A shell, since Python changes its signals. The descriptors are those of `ls`.
_PROBE = r"""#!/bin/sh
field() { sed -n "s/^$1:\s*//p" /proc/self/status; }
soft() { sed -n "s/^Max $1  *\([0-9a-z]*\) .*/\1/p" /proc/self/limits; }
env=
for name in %s; do
    value=$(printenv $name) && env="$env${env:+, }\"$name\": \"$value\""
done
echo "{\"env\": {$env}, \"cwd\": \"$(pwd -P)\", \"umask\": \"$(umask)\", \"nice\": $(nice),"\
    "\"oom\": $(cat /proc/self/oom_score_adj), \"fds\": \"$(echo $(ls /proc/self/fd))\","\
    "\"ignored\": \"$(field SigIgn)\", \"blocked\": \"$(field SigBlk)\","\
    "\"stack\": \"$(soft 'stack size')\", \"nofile\": \"$(soft 'open files')\","\
    "\"core\": \"$(soft 'core file size')\", \"memlock\": \"$(soft 'locked memory')\","\
    "\"cpu\": \"$(soft 'cpu time')\", \"as\": \"$(soft 'address space')\","\
    "\"temporary\": \"$(mktemp 2>/dev/null)\"}"
"""
_SHOWN = "HOSTNAME HOST TMPDIR TMP TEMP XDG_RUNTIME_DIR MODULE HPCNODE_NODE HPCNODE_SCRATCH"
_OF_THE_C_LIBRARY = 0b11 << 31  # signals 32 and 33, which no program may use


def write_probe(folder):
    path = folder / "probe"
    path.write_text(_PROBE % " ".join((_SHOWN, *_OF_THE_SESSION)))
    path.chmod(0o755)
    return path


def check_handed_down(report):
    """What follows the caller anywhere, for a report made under `CALLER` and `SESSION`."""
    env = report["env"]
    limits = [report[name] for name in ("stack", "nofile", "memlock", "umask")]
    assert limits == [str(23456 << 10), "789", str(48 << 10), "0027"]
    assert report["core"] in ("2048", "4096")  # Shells differ in their blocks.
    assert env["MODULE"] == "loaded" and not env.keys() & _OF_THE_SESSION.keys()
    assert env["HOSTNAME"] == env["HOST"] == env["HPCNODE_NODE"]
    assert env["TMPDIR"] == env.get("XDG_RUNTIME_DIR", env["TMPDIR"]) == env["HPCNODE_SCRATCH"]
    assert report["temporary"].startswith(env["TMPDIR"])


def check_inherited(report):
    """And what a node of this machine decides."""
    check_handed_down(report)
    with open("/proc/self/oom_score_adj") as score:
        assert report["oom"] == max(int(score.read()), 0)
    assert report["nice"] == max(os.getpriority(os.PRIO_PROCESS, 0), 0)
    cpu = resource.getrlimit(resource.RLIMIT_CPU)[0]
    assert report["cpu"] == ("unlimited" if cpu == resource.RLIM_INFINITY else str(cpu))
    assert report["as"] != str(90000000 << 10)
    assert report["fds"] == "0 1 2 3"
    assert int(report["ignored"], 16) & ~_OF_THE_C_LIBRARY == int(report["blocked"], 16) == 0
