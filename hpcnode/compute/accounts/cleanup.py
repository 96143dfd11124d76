"""Removing all that an account has left on this machine. It blocks, and follows no link."""

import ctypes
import errno
import os
import pwd
import re
import signal
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from hpcnode.launcher import processes
from hpcnode.staging.folders import INTO_FOLDER, opened

_SCHEDULED = ("/var/spool/cron", "/var/spool/at")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock", "/var/mail")
_KILL_SECONDS = 20.0
_IPC_RMID = 0
_OF_A_MOUNT = (errno.EACCES, errno.ENOTCONN, errno.ESTALE)  # one made since the walk began


def clean_account(account: pwd.struct_passwd, more_folders: Iterable[str] = ()) -> None:
    """Raises `OSError` if something remains. Doing it again after a crash is harmless."""
    assert account.pw_uid != 0
    # A process could install a new crontab, and a crontab could start a new process.
    _end_processes(account.pw_uid)
    for folder in _SCHEDULED:
        _clear_below(folder, account)
    _end_processes(account.pw_uid)
    _remove_ipc(account.pw_uid)
    _empty_home(account)
    folders = sorted({os.path.realpath(folder) for folder in (*_TEMPORARY, *more_folders)})
    for folder in folders:
        _clear_below(folder, account)


def processes_of(uid: int) -> list[processes.Process]:
    found, wanted = [], b"%d" % uid
    for name in filter(str.isdigit, os.listdir("/proc")):
        status = processes.read_file(f"/proc/{name}/status")
        if wanted in status.partition(b"\nUid:")[2].split(None, 3)[:3]:
            process = processes.describe(int(name))
            if process and not process.is_zombie:
                found.append(process)
    return found


def _end_processes(uid: int) -> None:
    deadline = time.monotonic() + _KILL_SECONDS
    while left := processes_of(uid):
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, f"its process {left[0].pid} does not end")
        for number in (signal.SIGSTOP, signal.SIGKILL):  # A stopped one forks no more.
            for process in left:
                processes.signal_exactly(process.pid, process.start_time, number)
        time.sleep(0.005)


def _remove_ipc(uid: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for kind, between in (("shm", ()), ("msg", ()), ("sem", (0,))):
        heading, *rows = processes.read_file(f"/proc/sysvipc/{kind}").splitlines() or [b""]
        for row in rows:
            fields = dict(zip(heading.split(), row.split(), strict=False))
            if uid in (int(fields[b"uid"]), int(fields[b"cuid"])):
                remove = getattr(libc, f"{kind}ctl")
                failed = remove(int(row.split()[1]), *between, _IPC_RMID, None)
                if failed and (number := ctypes.get_errno()) not in (errno.EINVAL, errno.EIDRM):
                    raise OSError(number, f"its System V {kind} object stays")


def _empty_home(account: pwd.struct_passwd) -> None:
    try:
        home = os.open(account.pw_dir, INTO_FOLDER)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        if os.fstat(home).st_uid == account.pw_uid:
            _TreeCleaner(home).run()
            for name in _attributes(home):
                os.removexattr(home, name)
            os.fchmod(home, 0o700)
    finally:
        os.close(home)


def _attributes(folder: int) -> list[str]:
    """Those that a user can set, such as an access list that lets a later guest's files out."""
    try:
        return [n for n in os.listxattr(folder) if n.startswith(("user.", "system.posix_acl"))]
    except OSError:
        return []


def remove_folder(path: str) -> None:
    """With all that it holds, however deep, and even where its owner has closed a folder."""
    try:
        if os.geteuid():
            os.chmod(path, 0o700)
        with opened(path, INTO_FOLDER) as top:
            _TreeCleaner(top).run()
        os.rmdir(path)
    except FileNotFoundError:
        pass


def _clear_below(path: str, account: pwd.struct_passwd) -> None:
    if os.path.isdir(path):
        with opened(path, os.O_RDONLY | os.O_DIRECTORY) as top:
            # Scheduled jobs lie in folders that only a privileged program can enter.
            _TreeCleaner(top, account, everywhere=path in _SCHEDULED).run()


class _WalkLevel(NamedTuple):
    name: str
    status: os.stat_result
    unvisited: list[str]


class _TreeCleaner:
    """Removes what `account` owns below the open folder `top`, or with no account everything.

    A guest can nest folders deeper than any limit on recursion or open files, so this holds one
    folder open, and checks on the way back up that it has not been moved.
    """

    def __init__(
        self, top: int, account: pwd.struct_passwd | None = None, *, everywhere: bool = False
    ) -> None:
        self._top, self._account, self._everywhere = top, account, everywhere
        self._groups = os.getgrouplist(account.pw_name, account.pw_gid) if account else []
        self._home = os.stat(account.pw_dir) if account and os.path.isdir(account.pw_dir) else None
        self._mounts = _mount_points()
        self._levels: list[_WalkLevel] = []  # from `top` down to the open folder
        self._here = os.dup(top)

    def run(self) -> None:
        try:
            self._start_at_top()
            while self._levels[-1].unvisited or len(self._levels) > 1:
                if self._levels[-1].unvisited:
                    self._visit(self._levels[-1].unvisited.pop())
                else:
                    self._go_up()
        finally:
            os.close(self._here)

    def _start_at_top(self) -> None:
        os.dup2(self._top, self._here, inheritable=False)
        self._levels = [_WalkLevel("", os.fstat(self._here), os.listdir(self._here))]

    def _visit(self, name: str) -> None:
        if name in self._mounts and _is_one_of(self._here, self._mounts[name]):
            return  # Even a look at it could hang.
        try:
            found = os.lstat(name, dir_fd=self._here)
            if not stat.S_ISDIR(found.st_mode):
                if self._is_to_remove(found):
                    os.unlink(name, dir_fd=self._here)
            elif found.st_dev == self._levels[0].status.st_dev and self._is_within_reach(found):
                self._go_down(name)
        except (FileNotFoundError, NotADirectoryError):
            pass  # Another user has just removed or replaced it.
        except OSError as error:
            if error.errno not in _OF_A_MOUNT:
                raise

    def _go_down(self, name: str) -> None:
        if os.geteuid():
            os.chmod(name, 0o700, dir_fd=self._here)
        self._here = _step(self._here, name)
        level = _WalkLevel(name, os.fstat(self._here), [])
        self._levels.append(level)  # first, so that the walk can go up again if listing fails
        level.unvisited.extend(self._names_to_visit(level.status))

    def _go_up(self) -> None:
        left = self._levels.pop()
        self._here = _step(self._here, "..")
        is_home = self._home is not None and os.path.samestat(left.status, self._home)
        if not os.path.samestat(os.fstat(self._here), self._levels[-1].status):
            self._start_at_top()
        elif self._is_to_remove(left.status) and not is_home:
            _remove_emptied(self._here, left.name)

    def _is_to_remove(self, found: os.stat_result) -> bool:
        return self._account is None or found.st_uid == self._account.pw_uid

    def _is_within_reach(self, folder: os.stat_result) -> bool:
        bit = stat.S_IXGRP if folder.st_gid in self._groups else stat.S_IXOTH
        return self._everywhere or self._is_to_remove(folder) or bool(folder.st_mode & bit)

    def _names_to_visit(self, folder: os.stat_result) -> list[str]:
        is_shared = folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if self._everywhere or is_shared or self._is_to_remove(folder):
            return os.listdir(self._here)
        # The account can have put nothing here itself, and most folders are of this kind.
        with os.scandir(self._here) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]


def _mount_points() -> dict[str, set[str]]:
    """The folders that hold them, by their names."""
    found: dict[str, set[str]] = {}
    for line in processes.read_file("/proc/self/mountinfo").splitlines():
        path = re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), line.split(b" ")[4])
        parent, name = os.path.split(os.fsdecode(path))
        found.setdefault(name, set()).add(parent)
    return found


def _is_one_of(folder: int, paths: set[str]) -> bool:
    try:
        return os.readlink(f"/proc/self/fd/{folder}") in paths
    except OSError:
        return False  # Its path is too long to be told.


def _step(here: int, name: str) -> int:
    there = os.open(name, INTO_FOLDER, dir_fd=here)
    os.close(here)
    return there


def _remove_emptied(parent: int, name: str) -> None:
    try:
        os.rmdir(name, dir_fd=parent)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        # Other users have files in it. They keep them, and the next guest gets no say there.
        with opened(name, INTO_FOLDER, parent) as folder:
            os.fchown(folder, os.geteuid(), os.getegid())
