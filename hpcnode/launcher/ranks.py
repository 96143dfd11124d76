"""Naming the MPI rank that brought a task down.

Ranks are children of `mpiexec`'s helpers, so the shepherd does not collect their statuses. Open MPI
names the rank at the end of its output. MPICH does not, so its ranks on this node are watched.
"""

import os
import re
import signal
import stat
from functools import partial
from typing import NamedTuple

from hpcnode.launcher import processes, syscalls
from hpcnode.launcher.loop import Loop
from hpcnode.launcher.processes import Process
from hpcnode.launcher.protocol import KeptOutput

_LAST_BYTES = 64 << 10
_MOST_HANDLES = 512
FOLLOW_UP_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGPIPE)
_OPEN_MPI = re.compile(
    rb"process rank (\d{1,9}) with PID \d+ on node (\S+) exited on\s+signal (\d\d?)"
)
_MPICH = re.compile(
    rb"=\s+(?:RANK \d+ )?PID (\d{1,9}) RUNNING AT (\S+)\n=\s+EXIT CODE: (\d{1,3})\n"
)
_MPICH_SIGNAL = re.compile(rb"TERMINATED WITH THE EXIT STRING: .*\(signal \d+\)")
_MPICH_ABORT = re.compile(rb"Abort\(\d+\) on node \d+")
_RANK = re.compile(rb"(?:^|\0)PMI_RANK=(\d{1,9})\0")


class RankFailure(NamedTuple):
    message: str
    signal: int


class RankMonitor:
    def __init__(self, node: str, hosts: dict[str, str], loop: Loop) -> None:
        """`hosts` gives the node for each name in the host file."""
        self._node, self._loop = node, loop
        self._hosts = {os.uname().nodename: node, **hosts}
        self._handles: dict[int, int] = {}  # a pidfd for each living process of a rank
        self._first_death: tuple[int, int] | None = None  # rank and signal

    def note(self, tree: list[Process]) -> None:
        for pid in (process.pid for process in tree if process.pid not in self._handles):
            found = _RANK.search(processes.read_file(f"/proc/{pid}/environ"))
            if found and len(self._handles) < _MOST_HANDLES:
                try:
                    self._handles[pid] = syscalls.pidfd_open(pid)
                except OSError:
                    continue
                self._loop.watch(self._handles[pid], partial(self._on_exit, pid, int(found[1])))

    def _on_exit(self, pid: int, rank: int) -> None:
        handle = self._handles.pop(pid)
        number = processes.exit_status(pid, handle) & 127
        if number and number not in FOLLOW_UP_SIGNALS and not self._first_death:
            self._first_death = rank, number
        self._loop.unwatch(handle)
        os.close(handle)

    def close(self) -> None:
        for handle in self._handles.values():
            self._loop.unwatch(handle)
            os.close(handle)

    def failure(self, stdout: bytes, stderr: bytes) -> RankFailure | None:
        if named := _OPEN_MPI.findall(stderr):
            rank, host, number = named[-1]
            return self._describe(f"Rank {int(rank)}", host, int(number))
        banners = _MPICH.findall(stdout)
        # There is no banner if another rank noticed the death first, and aborted.
        if self._first_death and (banners or _MPICH_ABORT.search(stderr)):
            rank, number = self._first_death
            return self._describe(f"Rank {rank}", os.uname().nodename.encode(), number)
        if _MPICH_SIGNAL.search(stdout):
            for pid, host, status in banners:
                # It often names a rank that it killed itself, in place of the one that failed.
                if (number := int(status) & 127) not in FOLLOW_UP_SIGNALS:
                    return self._describe(f"A rank (process {int(pid)})", host, number)
        return None

    def _describe(self, who: str, host: bytes, number: int) -> RankFailure | None:
        if number not in set(signal.Signals):
            return None
        name = host.decode(errors="replace")
        what = f"signal {number} ({signal.Signals(number).name})"
        return RankFailure(f"{who} on {self._hosts.get(name, name)} was ended by {what}.", number)


def output_tail(kept: KeptOutput, workdir: bytes, path: bytes) -> bytes:
    """The end of a stream, whether it was kept or went to a file."""
    if kept:
        return (kept[0][-_LAST_BYTES:] + kept[1])[-_LAST_BYTES:]
    if not path:
        return b""
    path = os.path.join(workdir, path)
    try:
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            with open(path, "rb") as file:
                file.seek(max(found.st_size - _LAST_BYTES, 0))
                return file.read(_LAST_BYTES)
    except OSError:
        pass
    return b""
