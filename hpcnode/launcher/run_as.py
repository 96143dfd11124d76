"""A new shepherd's first steps: all that needs the daemon's rights, and then giving them up."""

import fcntl
import grp
import os
import pwd
import stat
from contextlib import suppress

from hpcnode.launcher import inherited
from hpcnode.launcher.files.scratch import Scratch
from hpcnode.launcher.memory import KernelLimit
from hpcnode.launcher.protocol import ShepherdSpec
from hpcnode.launcher.spawning import CannotStart


class RunAs:
    """Where, and as whom, a shepherd runs tasks."""

    def __init__(self, spec: ShepherdSpec) -> None:
        self.node, self.shepherd_dir = spec.node, os.fsencode(spec.shepherd_dir)
        self.scratch = Scratch(self.shepherd_dir)
        self.cgroup = spec.cgroup if enter_cgroup(spec.cgroup) else ""
        self.kernel_limit = KernelLimit.open(self.cgroup)
        account = _find_account(spec)
        try:
            _make_shepherd_dir(spec.shepherd_dir, account)
        except OSError as error:
            raise CannotStart(
                "node_fault",
                f"No scratch folder can be made in {os.path.dirname(spec.shepherd_dir)} "
                f"on {spec.node}: {error.strerror}.",
                error,
            ) from None
        with suppress(OSError):  # systemd ages files out of /var/tmp, but not from a locked folder.
            fcntl.flock(os.open(spec.shepherd_dir, os.O_RDONLY | os.O_DIRECTORY), fcntl.LOCK_SH)
        inherited.reset_priority()
        if os.geteuid() == 0:
            os.initgroups(account.pw_name, account.pw_gid)
            group = _group_for(account, spec.group)
            os.setresgid(group, group, group)
            os.setresuid(account.pw_uid, account.pw_uid, account.pw_uid)
        self.warning = _group_warning(spec)  # for the standard error of each task
        self.account_env = {
            b"HOME": os.fsencode(account.pw_dir),
            b"USER": os.fsencode(account.pw_name),
            b"LOGNAME": os.fsencode(account.pw_name),
            b"SHELL": os.fsencode(account.pw_shell or "/bin/sh"),
            b"PATH": b"/usr/local/bin:/usr/bin:/bin",
        }


def enter_cgroup(cgroup: str) -> bool:
    if not cgroup:
        return False
    try:
        os.makedirs(cgroup, 0o755, exist_ok=True)
        with open(f"{cgroup}/cgroup.procs", "r+b", buffering=0) as members:
            if b"%d" % os.getpid() not in members.read().split():  # A spare is there already.
                members.write(b"0")
    except OSError:
        return False
    return True


def _find_account(spec: ShepherdSpec) -> pwd.struct_passwd:
    me = os.geteuid()
    try:
        account = pwd.getpwnam(spec.account)
    except KeyError:
        if spec.account == str(me):  # a container's user, who has a number and no name
            return pwd.struct_passwd((spec.account, "", me, os.getegid(), "", "/", "/bin/sh"))
        raise CannotStart(
            "start_failed",
            f"There is no account '{spec.account}' on {spec.node}. Ask an administrator for one.",
        ) from None
    if me not in (0, account.pw_uid):
        raise CannotStart(
            "start_failed",
            f"The compute role on {spec.node} was not started as root, so it cannot run tasks "
            f"as '{spec.account}'.",
        )
    return account


def _group_for(account: pwd.struct_passwd, chosen: str) -> int:
    """Call it with the account's groups taken on. The submitter's word alone grants nothing."""
    try:
        number = grp.getgrnam(chosen).gr_gid if chosen else account.pw_gid
    except (KeyError, ValueError):
        return account.pw_gid
    return number if account.pw_uid == 0 or number in os.getgroups() else account.pw_gid


def _group_warning(spec: ShepherdSpec) -> bytes:
    """A line that says why this process lacks the submitter's group, if it does."""
    if not spec.group:
        return b""
    try:
        number = grp.getgrnam(spec.group).gr_gid
    except (KeyError, ValueError):
        why = f"{spec.node} has no such group"
    else:
        if number == os.getegid():
            return b""
        if number in os.getgroups():
            why = f"the compute role on {spec.node} was not started as root"
        else:
            why = f"{spec.account} does not belong to it on {spec.node}"
    line = f"hpcnode: warning: The task's group is not '{spec.group}', since {why}.\n"
    return line.encode(errors="backslashreplace")


def _make_shepherd_dir(shepherd_dir: str, account: pwd.struct_passwd) -> None:
    root, name = os.path.split(shepherd_dir)
    os.umask(0o022)
    os.makedirs(root, 0o755, exist_ok=True)
    # The default lies in /var/tmp, where anyone could have put a link or a folder first.
    link = os.lstat(root)
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        found = os.fstat(folder)
        is_open_to_others = found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX
        if {link.st_uid, found.st_uid} - {0, os.geteuid()} or is_open_to_others:
            raise PermissionError(1, "another user controls it")
        os.mkdir(name, 0o700, dir_fd=folder)
        if os.geteuid() == 0:
            os.chown(name, account.pw_uid, account.pw_gid, dir_fd=folder, follow_symlinks=False)
    finally:
        os.close(folder)
