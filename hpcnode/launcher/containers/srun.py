"""The `srun` that a container has. An image lacks hpcnode, so the real one runs outside.

A script names itself in a FIFO. The shepherd starts the real one with that script's words,
variables, folder and streams, and answers with its pid and later its exit code.
"""

import os
from contextlib import ExitStack, suppress

from hpcnode.launcher import processes, syscalls
from hpcnode.launcher.loop import Loop
from hpcnode.launcher.spawning import CannotStart, Spawner, write_file

_STREAMS = 6  # The script keeps copies from here on, since its own commands redirect the first.
_PROGRAM = b"""#!/bin/sh
PATH=/usr/bin:/bin:$PATH
calls=${0%/*}/../calls
mkfifo -m 600 "$calls/$$" && exec 9<>"$calls/$$" || exit 1
exec 6<&0 7>&1 8>&2
trap : USR1 USR2
echo $$ >"$calls/bell"
until read -r pid <&9; do :; done
for name in INT TERM HUP; do trap "kill -$name $pid 2>/dev/null" $name; done
until read -r code <&9; do :; done
exit "$code"
"""


class SrunRelay:
    """`command` starts hpcnode on this node."""

    def __init__(self, state: bytes, command: list[bytes], spawner: Spawner, loop: Loop) -> None:
        self._command, self._spawner, self._loop = command, spawner, loop
        self.bin, self._calls = state + b"/bin", state + b"/calls"
        for folder in (self.bin, self._calls):
            os.mkdir(folder, 0o700)
        write_file(self.bin + b"/srun", _PROGRAM)
        os.mkfifo(self._calls + b"/bell", 0o600)
        self._bell = os.open(self._calls + b"/bell", os.O_RDWR | os.O_NONBLOCK)
        self._answers: dict[int, int] = {}  # by the pid of the real one, its caller's FIFO
        loop.watch(self._bell, self._on_calls)

    def _on_calls(self) -> None:
        with suppress(BlockingIOError):
            # Each line was one write, and a pipe holds no more than this.
            for word in filter(bytes.isdigit, os.read(self._bell, 1 << 16).split()):
                with suppress(OSError):  # The caller was killed.
                    self._serve(word)

    def _serve(self, caller: bytes) -> None:
        path = self._calls + b"/" + caller
        answers = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        os.unlink(path)
        try:
            pid = self._start(int(caller))
        except (OSError, CannotStart) as error:
            why = error.message if isinstance(error, CannotStart) else error.strerror
            with (
                suppress(OSError),
                open(f"/proc/{int(caller)}/fd/{_STREAMS + 2}", "ab", 0) as stderr,
            ):
                stderr.write(f"srun: error: It cannot be started: {why}\n".encode())
            _finish(answers, b"%s\n1\n" % caller)
        else:
            self._answers[pid] = answers
            os.write(answers, b"%d\n" % pid)

    def _start(self, caller: int) -> int:
        words = processes.read_file(f"/proc/{caller}/cmdline").split(b"\0")[2:-1]
        entries = processes.read_file(f"/proc/{caller}/environ").split(b"\0")
        env = {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}
        self._spawner.enter(os.readlink(b"/proc/%d/cwd" % caller))
        with ExitStack() as stack:
            stack.callback(os.close, handle := syscalls.pidfd_open(caller))
            actions = []
            for number in range(3):
                stack.callback(os.close, stream := syscalls.pidfd_getfd(handle, _STREAMS + number))
                actions.append((os.POSIX_SPAWN_DUP2, stream, number))
            return self._spawner.spawn([*self._command, b"slurm", b"srun", *words], env, actions)

    def note_exit(self, pid: int, status: int) -> None:
        if pid in self._answers:
            code = os.waitstatus_to_exitcode(status)
            _finish(self._answers.pop(pid), b"%d\n" % (code if code >= 0 else 128 - code))

    def close(self) -> None:
        self._loop.unwatch(self._bell)
        for descriptor in (self._bell, *self._answers.values()):
            os.close(descriptor)


def _finish(answers: int, text: bytes) -> None:
    with suppress(OSError):
        os.write(answers, text)
    os.close(answers)
