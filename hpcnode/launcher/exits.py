"""What the exit of a task's main process means."""

import os
import signal
from typing import NamedTuple

from hpcnode.launcher.protocol import LaunchTemplate
from hpcnode.launcher.ranks import FOLLOW_UP_SIGNALS

_FILE_CLOCK_LAG_NS = 20_000_000  # File times come from a clock that lags by up to a tick.


class ProcessExit(NamedTuple):
    cause: str  # a value of `model.states.Cause`
    code: int | None  # as a shell gives it; None if there was no main process
    signal: int | None


def judge(
    status: int | None, template: LaunchTemplate, checkpoints: bytes, warned_at: int | None
) -> ProcessExit:
    """`warned_at` is when it was warned of its time limit, on the clock of files."""
    code = number = None
    if status is not None:
        code = os.waitstatus_to_exitcode(status)
        if code < 0:
            number, code = -code, 128 - code
    is_success = number is None and code in template.valid_exit_codes
    # A good exit after the warning may mean "saved" or "done". The folder tells which.
    if checkpoints and warned_at and (not is_success or _has_changed(checkpoints, warned_at)):
        return ProcessExit("checkpoint", code, number)
    if is_success:
        return ProcessExit("success", code, None)
    return ProcessExit("signal" if number else "exit_code", code, number)


def with_rank_signal(ending: ProcessExit, number: int) -> ProcessExit:
    """The exit of a task one of whose MPI ranks died of the signal `number`."""
    # The launchers pass a rank's signal on in these ways. Any other code is a script's.
    # MPICH also ORs in the signals with which it ended the other ranks.
    mixed = [number | other for other in FOLLOW_UP_SIGNALS]
    if ending.code in (number, 128 + number, 255, *mixed):
        return ProcessExit("signal", 128 + number, number)
    return ending


def explain_signal(number: int, node: str, *, is_warning: bool) -> str:
    """For a signal that the shepherd sent."""
    why = "That was the warning of its time limit" if is_warning else "That was sent on request"
    return f"It was ended by signal {number} ({signal.strsignal(number)}) on {node}. {why}."


def _has_changed(folder: bytes, since: int) -> bool:
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            try:
                if os.lstat(os.path.join(parent, name)).st_ctime_ns >= since - _FILE_CLOCK_LAG_NS:
                    return True
            except OSError:
                pass
    return False
