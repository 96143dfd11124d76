"""Finding, measuring and signalling processes through /proc."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Collection, Iterable
from typing import NamedTuple

from hpcnode.launcher import syscalls

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT, _PIDFD_INFO = 0xC040FF0B, 8, struct.Struct("=Q52xi")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_prctl = ctypes.CDLL(None, use_errno=True).prctl


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    start_time: int  # with the pid, it names a process for the whole of a boot
    resident: int
    is_zombie: bool


def become_subreaper(name: bytes) -> None:
    """From now on every orphan below this process becomes its child."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _prctl(_PR_SET_NAME, name, 0, 0, 0)


def read_file(path: str) -> bytes:
    """Empty if the process or cgroup that it describes has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def describe(pid: int) -> Process | None:
    # The name, in brackets, may hold anything.
    fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) < 22:
        return None
    parent, group, session, threads, start, pages = (int(fields[n]) for n in (1, 2, 3, 17, 19, 21))
    is_zombie = fields[0] == b"Z" and threads <= 1
    return Process(pid, parent, group, session, start, pages * _PAGE_BYTES, is_zombie)


def may_be_in_vfork(pid: int) -> bool:
    """The thread that calls it sleeps uninterruptibly until its child has called exec."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return False
    stats = (read_file(f"/proc/{pid}/task/{thread}/stat") for thread in threads)
    return any(stat.rpartition(b")")[2].startswith(b" D") for stat in stats)


def every_process() -> list[Process]:
    return _describe_all(int(name) for name in os.listdir("/proc") if name.isdigit())


def in_cgroup(cgroup: str) -> list[Process]:
    """With the cgroups below it. The kernel may list a process twice."""
    listed = b"".join(read_file(f"{folder}/cgroup.procs") for folder, _, _ in os.walk(cgroup))
    return _describe_all(map(int, dict.fromkeys(listed.split())))


def _describe_all(pids: Iterable[int]) -> list[Process]:
    return [process for pid in pids if (process := describe(pid))]


def with_descendants(roots: Collection[int], among: list[Process]) -> list[Process]:
    """`heads` and their descendants, parents first."""
    children: dict[int, list[Process]] = {}
    for process in among:
        if process.pid not in roots:
            children.setdefault(process.parent, []).append(process)
    found = [process for process in among if process.pid in roots]
    for process in found:
        found += children.pop(process.pid, ())
    return found


def own_tree(cgroup: str = "") -> list[Process]:
    """Every process below this one. Its cgroup, if it has one, saves a search of the machine."""
    me = os.getpid()
    found = in_cgroup(cgroup) if cgroup else with_descendants([me], every_process())
    return [process for process in found if process.pid != me]


def exit_status(pid: int, handle: int) -> int:
    """The wait status of another's child that has just ended, or 0 if it cannot be learnt."""
    fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) > 49 and fields[0] == b"Z":
        return int(fields[49])
    # Once it has been collected, only Linux 6.15 and later can tell.
    try:
        info = fcntl.ioctl(handle, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    except OSError:
        return 0
    mask, status = _PIDFD_INFO.unpack(info)
    return int(status) if mask & _PIDFD_INFO_EXIT else 0


def send_signal(targets: Iterable[Process], number: int) -> None:
    for process in targets:
        try:
            os.kill(process.pid, number)
        except (ProcessLookupError, PermissionError):
            pass


def signal_exactly(pid: int, start_time: int, number: int) -> None:
    """Signal a process that was seen some time ago, unless its pid has been given to another."""
    try:
        handle = syscalls.pidfd_open(pid)
    except OSError:
        return
    try:
        process = describe(pid)
        if process and process.start_time == start_time:
            syscalls.pidfd_send_signal(handle, number)
    except (ProcessLookupError, PermissionError):
        pass
    finally:
        os.close(handle)
