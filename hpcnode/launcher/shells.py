"""The shell that we put round a command string, and keeping it out of a signal's way.

A shell dies of a signal that its program would handle, and the task would end with it. So the
shell is spared a signal that one of its programs survives. Where the signal is meant to end the
task, the shell must start nothing more: it dies first, and the program's exit stands for its own.
"""

import os
import re
import signal
import time
from collections.abc import Collection

from hpcnode.launcher import processes
from hpcnode.launcher.processes import Process

SH = (b"/bin/sh", b"-c")
# As much like dash as it can be: no functions or files from the environment, and the same `echo`.
BASH = (b"/bin/bash", b"-p", b"+B", b"-O", b"xpg_echo", b"-c")

_NOT_FATAL = (signal.SIGCONT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_SECONDS_TO_DIE = 0.25


def wants_bash(names: Collection[bytes], *, is_attached: bool = False) -> bool:
    """Whether dash will not do for a command string with these names in its environment.

    dash drops names that it cannot use, such as the exported function `module`, and dies of a
    Ctrl-C that its program handles. bash does neither, but would change an exported SHELLOPTS.
    """
    is_plain = all(name.isascii() and name.decode().isidentifier() for name in names)
    return (is_attached or not is_plain) and b"SHELLOPTS" not in names


def choose(names: Collection[bytes], *, is_attached: bool = False) -> tuple[bytes, ...]:
    """The words before a command string on this machine."""
    if wants_bash(names, is_attached=is_attached) and os.access(BASH[0], os.X_OK):
        return SH if os.path.samefile(SH[0], BASH[0]) else BASH
    return SH


class AddedShell:
    """The process `pid` as the signal `number` would find it. All is empty if it is no shell of
    ours, or one whose own code traps that signal."""

    def __init__(self, pid: int, tree: list[Process], number: int) -> None:
        self._number = number
        self.shells: list[Process] = []  # with its subshells
        self.programs: list[Process] = []  # their other children
        line = _command_line(pid)
        if not any(line.startswith(b"\0".join(words) + b"\0") for words in (SH, BASH)):
            return
        for process in processes.with_descendants([pid], tree):  # parents first
            is_reached = process.pid == pid or any(s.pid == process.parent for s in self.shells)
            if not is_reached or process.is_zombie:
                continue
            if _command_line(process.pid) == line and not self._traps(process, line):
                self.shells.append(process)
            elif process.pid != pid:
                self.programs.append(process)
        self._survivors = [p for p in self.programs if self._is_in(p, b"Cgt|Ign|Blk")]

    def _traps(self, shell: Process, line: bytes) -> bool:
        """Shells catch SIGINT for themselves, and bash catches everything for a trap on EXIT."""
        if not self._is_in(shell, b"Cgt"):
            return False
        if not re.search(rb"\btrap\s", line):
            return self._number != signal.SIGINT  # the trap is in a file that it has read
        names = [s.name[3:] for s in signal.Signals if s == self._number] + [str(self._number)]
        return bool(re.search(rf"(?is)\btrap\s.*\s(SIG)?({'|'.join(names)})\b".encode(), line))

    def _is_in(self, process: Process, sets: bytes) -> bool:
        status = processes.read_file(f"/proc/{process.pid}/status")
        masks = re.findall(rb"\nSig(?:%s):\s*(\w+)" % sets, status)
        return any(int(mask, 16) >> max(self._number - 1, 0) & 1 for mask in masks)

    def spared(self) -> list[Process]:
        """If no program survives, the shell dies too, and does not go on as if nothing happened."""
        is_fatal = self._number not in _NOT_FATAL
        return self.shells if self.shells and self._survivors and is_fatal else []

    def targets(self) -> list[Process]:
        """What a signal for this one process stands for. The `tee` after a program is left out."""
        return self._survivors if self.spared() else self.shells + self.programs

    def signal_shells_first(self) -> int | None:
        """Signal the shells ahead of the rest. Returns the program that is now our own child."""
        if not self.spared():
            return None
        processes.send_signal(self.shells, self._number)
        # Until they are dead, they could collect the program's exit status and take it with them.
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while any(map(_is_alive, self.shells)) and time.monotonic() < deadline:
            time.sleep(0.001)
        last = max(self._survivors, key=lambda p: (p.start_time, p.pid))
        now = processes.describe(last.pid)
        return last.pid if now and now.parent == os.getpid() else None


def signal_all(started: Collection[int], tree: list[Process], number: int) -> None:
    """The whole `tree`, but for the shells among `started` that are to be spared."""
    spared = {process for pid in started for process in AddedShell(pid, tree, number).spared()}
    processes.send_signal((p for p in tree if p not in spared), number)


def signal_each(started: Collection[int], tree: list[Process], number: int) -> None:
    """These processes, or the programs that they stand for."""
    for pid, shell in [(pid, AddedShell(pid, tree, number)) for pid in started]:
        if targets := shell.targets():
            processes.send_signal(targets, number)
        elif process := processes.describe(pid):
            processes.send_signal([process], number)


def signal_group(pid: int, tree: list[Process], number: int) -> None:
    """A step's process group, as its client asks."""
    # After these, a shell should start nothing more, or judges for itself whether it should.
    is_request_to_end = number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    if not is_request_to_end and (spared := AddedShell(pid, tree, number).spared()):
        processes.send_signal((p for p in tree if p.group == pid and p not in spared), number)
    else:
        os.killpg(pid, number)


def _command_line(pid: int) -> bytes:
    return processes.read_file(f"/proc/{pid}/cmdline")


def _is_alive(process: Process) -> bool:
    now = processes.describe(process.pid)
    return now is not None and not now.is_zombie
