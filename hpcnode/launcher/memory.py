"""Measuring a task's memory, and holding it to its limit."""

import os
import re
import resource

from hpcnode.launcher import processes
from hpcnode.launcher.processes import Process

# The shepherd is in the cgroup too, and the watch should usually act before the kernel does.
_HEADROOM = 64 << 20
_LONGEST_PAUSE = 2.0
_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_WRITABLE_SHARED = re.compile(rb"^\S+ .w.s .*\n(?:.*\n)*?Pss: +(\d+) kB", re.MULTILINE)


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


class MemoryMeter:
    """The memory of one process tree that the kernel cannot drop, with shared pages counted once.

    Pages of mapped files are the page cache's, as they would be had the files been read.
    """

    def __init__(self, limit: int) -> None:
        self.peak = 0
        self._limit = limit
        self._most_discounted = 0  # of one process's resident memory

    def sample(self, tree: list[Process]) -> Process | None:
        """The largest process, if the tree is over its limit.

        Each figure is an upper bound for the next, which costs more and is taken only if needed.
        """
        matters = min(self._limit or self.peak, self.peak)
        if sum(process.resident for process in tree) <= matters:
            return None
        sizes = {process: _quick_size(process) for process in tree}
        if sum(sizes.values()) > matters and len(tree) > 1:
            sizes = _shares(sizes, self._limit)
        if 0 < self._limit < sum(sizes.values()):
            # Shares grow as sharers exit, so one pass over a changing tree can count a page twice.
            sizes = _shares(sizes, self._limit)
        for process, size in sizes.items():
            if size:  # or else it has exited meanwhile
                self._most_discounted = max(self._most_discounted, process.resident - size)
        used = sum(sizes.values())
        self.peak = max(self.peak, used)
        return max(sizes, key=sizes.__getitem__) if 0 < self._limit < used else None

    def note_exit(self, usage: resource.struct_rusage, *, is_brief: bool) -> bool:
        """Whether a process that has ended was surely over the limit.

        The kernel's peak includes mapped files, and the size of whoever spawned the process.
        Samples tell that part for a long task. For a brief one page faults do: new memory takes
        one for each page, a file that is read takes one for many, and one that is written shows
        in the blocks written. In a long task, faults also add up from memory long since freed.
        """
        whole = usage.ru_maxrss * 1024
        if whole <= self.peak:
            return False
        own = whole - self._most_discounted
        if is_brief:
            own = min(own, usage.ru_minflt * resource.getpagesize() - usage.ru_oublock * 512)
        self.peak = max(self.peak, own)
        return is_brief and 0 < self._limit < own and own > 0.8 * whole


def pause_after_sample(age: float, cpu_seconds: float, *, has_limit: bool) -> float:
    """Measuring a large tree must stay a small part of the whole, yet leave no limit unwatched.

    Its cost is counted in CPU time, since a tree of busy processes stretches the time on the clock.
    """
    if not has_limit:
        return max(min(age, 15.0), 50 * cpu_seconds if age > 5 else 0)
    usual = min(max(age / 20, 0.05), 0.5)
    return max(usual, min(20 * cpu_seconds, _LONGEST_PAUSE) if age > 5 else 0)


def _sizes(process: Process, file: str) -> dict[bytes, int]:
    text = processes.read_file(f"/proc/{process.pid}/{file}")
    return {name: int(size) * 1024 for name, size in _SIZE.findall(text)}


def _quick_size(process: Process) -> int:
    status = _sizes(process, "status")
    rss, anonymous, shared, locked = (
        status.get(name, 0) for name in (b"VmRSS", b"RssAnon", b"RssShmem", b"VmLck")
    )
    return max(anonymous + shared, min(locked, rss))


def _shares(bounds: dict[Process, int], limit: int) -> dict[Process, int]:
    """Each process's part of the pages that it has in common with others, up to its bound."""
    shares, spaces = {}, {}
    for process, bound in bounds.items():
        rollup = _sizes(process, "smaps_rollup")
        if b"Pss_Anon" not in rollup:  # It has gone, or is closed to us as a setuid program is.
            shares[process] = min(bound, _quick_size(process))
            continue
        space = spaces[process.pid] = rollup[b"Rss"], rollup[b"Pss_Anon"]
        # Between vfork and exec, a child shows all of its parent's memory. But a forked worker
        # that does what its parent does has the same figures too.
        if spaces.get(process.parent) == space and processes.may_be_in_vfork(process.parent):
            continue
        shared = rollup[b"Pss_Shmem"]
        if shared and limit:
            # A file in /dev/shm that is only read may be anyone's, like a database kept there.
            maps = processes.read_file(f"/proc/{process.pid}/smaps")
            shared = min(shared, 1024 * sum(map(int, _WRITABLE_SHARED.findall(maps))))
        private = max(rollup[b"Pss_Anon"] - rollup[b"LazyFree"], 0)
        shares[process] = min(bound, max(private + shared, rollup[b"Locked"]))
    return shares
