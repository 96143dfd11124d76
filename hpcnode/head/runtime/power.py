"""Running the administrator's program that stops a node, or the one that starts it."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress

import trio

from hpcnode.head.events.nodes import PowerProgramEnded
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.effects import RunPowerProgram
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.text import first_line
from hpcnode.model.units import format_duration

AT_ONCE = 16


class PowerPrograms:
    def __init__(self, head: Head) -> None:
        self._head, self._turns = head, trio.Semaphore(AT_ONCE)

    async def run(self, order: RunPowerProgram) -> None:
        config = self._head.state.config
        program = config.power_start if order.starts else config.power_stop
        try:
            async with self._turns:
                failure = await _run([program, order.node], config.power_timeout)
        except OSError as error:
            failure = f"{program} cannot be run: {error.strerror}"
        if not self._head.engine.fault:  # Else the head reloads its state, and runs it again.
            with suppress(HpcnodeError):
                self._head.engine.apply(PowerProgramEnded(order.node, order.starts, failure))


async def _run(argv: list[str], seconds: float) -> str:
    """Empty if it succeeded. It writes to a file, since what it starts may keep a pipe open."""
    with tempfile.TemporaryFile() as output, trio.move_on_after(seconds):
        done = await trio.run_process(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            check=False,
            deliver_cancel=_kill_group,
        )
        if done.returncode == 0:
            return ""
        printed = os.pread(output.fileno(), 4096, 0)
        return first_line(printed) or f"it exited with code {done.returncode}"
    return f"it ran past its time limit of {format_duration(seconds)}"


async def _kill_group(process: trio.Process) -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
