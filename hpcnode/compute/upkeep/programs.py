"""Running one of the administrator's programs once, with a time limit, daemon or no daemon.

A run has a status file. It holds the deadline, and then the exit status. The shell round the
program keeps it locked, so a restarted daemon waits for the same run and starts no second one.
"""

import fcntl
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import trio

from hpcnode.launcher.protocol import boot_clock
from hpcnode.model.text import first_line
from hpcnode.model.units import format_duration

# Its input is the status file. `timeout` kills the whole process group. `dd` keeps the start of
# the output as it comes, even if something that the program left behind holds the pipe open.
_WRAPPER = """
exec 3<&0 </dev/null
output=$1; shift
{ (exec timeout -s KILL "$@" 2>&1 3>&-); echo $? >&3; } |
    { exec 3>&-; dd bs=1 count=4096 >"$output"; cat; } &
"""
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KILLED = 128 + signal.SIGKILL


class Failure(NamedTuple):
    reason: str  # its first line, or else how it ended
    was_interrupted: bool = False  # by another's signal, as at a shutdown


async def run_once(
    status: Path, argv: Sequence[str], variables: Mapping[str, str], seconds: float
) -> Failure | None:
    """If `status` tells of an earlier run, that run's outcome is the answer."""
    try:
        with open(status, "a+", buffering=1) as file:
            await _lock(file.fileno())
            if not status.stat().st_size:
                file.write(f"{boot_clock() + seconds}\n")
                # Nothing of the user's is inherited, since it may run as root.
                env = {"PATH": f"{os.environ.get('PATH') or _PATH}:{_PATH}", **variables}
                output = str(_output(status))
                words = ["/bin/sh", "-c", _WRAPPER, "sh", output, str(seconds), *argv]
                with trio.CancelScope(shield=True):  # It returns at once.
                    await trio.run_process(
                        words,
                        stdin=file,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        env=env,
                        cwd="/",
                        start_new_session=True,
                        check=False,
                    )
        with open(status) as file:
            await _lock(file.fileno())
            return await _outcome(file.read().split(), _output(status), seconds)
    except (OSError, ValueError) as error:
        return Failure(f"it could not be run: {error}")


def forget(status: Path) -> None:
    for path in (status, _output(status)):
        path.unlink(missing_ok=True)


def _output(status: Path) -> Path:
    return status.with_name(f"{status.name}.output")


async def _lock(descriptor: int) -> None:
    pause = 0.002
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            await trio.sleep(pause)
            pause = min(pause * 1.3, 0.1)


async def _outcome(words: list[str], output: Path, seconds: float) -> Failure | None:
    if len(words) != 2:
        return Failure("it was interrupted", was_interrupted=True)
    deadline, code = float(words[0]), int(words[1])
    if code == 0:
        return None
    is_late = code == _KILLED and boot_clock() >= deadline
    printed = b""
    with trio.move_on_after(0.5):  # The output may lag a little behind the status.
        while b"\n" not in printed.lstrip():
            await trio.sleep(0.02)
            printed = output.read_bytes() if output.exists() else b""
    line = first_line(printed)
    if is_late:
        late = f"it ran past its time limit of {format_duration(seconds)}"
        return Failure(f"{line} ({late})" if line else late)
    return Failure(line or f"it exited with code {code}", 128 < code <= 128 + signal.SIGTERM)
