"""Measuring a task's memory, and holding it to its limit."""

import os
import resource

from hpcnode.launcher import processes
from hpcnode.launcher.processes import Process

# The shepherd is in the cgroup too, and the watch should usually act before the kernel does.
_HEADROOM = 64 << 20


class KernelLimit:
    """The memory controller of a shepherd's cgroup, where it has one."""

    def __init__(self, cgroup: str, limit_file: int) -> None:
        self._cgroup, self._limit_file = cgroup, limit_file
        self._limit = self._kills = 0

    @classmethod
    def open(cls, cgroup: str) -> "KernelLimit | None":
        try:
            return cls(cgroup, os.open(f"{cgroup}/memory.max", os.O_WRONLY)) if cgroup else None
        except OSError:
            return None

    def set(self, limit: int) -> None:
        if limit:
            # What earlier tasks left in /dev/shm or the like stays charged to this cgroup.
            limit += _HEADROOM + _figures(f"{self._cgroup}/memory.stat").get(b"shmem", 0)
            self.has_killed()
        if limit != self._limit:
            os.pwrite(self._limit_file, b"%d" % limit if limit else b"max", 0)
            self._limit = limit

    def has_killed(self) -> bool:
        """Whether the kernel has killed a process for memory since the last call."""
        before, self._kills = self._kills, kills_in(self._cgroup)
        return self._kills > before


def kills_in(cgroup: str) -> int:
    """For its own limit. A kill for want of memory on the whole machine counts no `oom`."""
    events = _figures(f"{cgroup}/memory.events")
    return min(events.get(b"oom", 0), events.get(b"oom_kill", 0))


def _figures(path: str) -> dict[bytes, int]:
    words = processes.read_file(path).split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))


def measure(tree: list[Process], above: int) -> int:
    """The tree's resident memory. The cheap sum counts shared pages twice, so a figure that is
    `above` what matters is taken again exactly."""
    total = sum(process.resident for process in tree)
    if total > above and len(tree) > 1:
        return sum(map(processes.proportional_size, tree))
    return total


def is_childs_own(peak: int) -> bool:
    """The kernel counts a spawned process as having been at least as large as its parent."""
    return peak > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + (4 << 20)
