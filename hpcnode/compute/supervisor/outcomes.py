"""From a shepherd's outcome to the result that the head is sent."""

import time

from hpcnode.compute.supervisor.spool import JournalEntry
from hpcnode.launcher.protocol import Outcome, boot_clock
from hpcnode.model.states import Cause
from hpcnode.model.text import printable
from hpcnode.model.units import format_size, rough_size
from hpcnode.protocol.node import Result, ResultFile, Stream

_CAUSES = {cause.value: cause for cause in Cause}


def result_of(outcome: Outcome, entry: JournalEntry, node: str) -> Result:
    lease, position, name, code, started, ended, cpu, peak, signal, message, out, err = outcome[:12]
    cause = _CAUSES.get(name, Cause.SYSTEM)
    if cause is Cause.OUT_OF_MEMORY:
        message = _ran_out(entry, node, f"its peak was {rough_size(peak)}")
    return Result(
        lease,
        position,
        cause,
        code,
        started,
        ended,
        cpu,
        peak,
        signal,
        message and printable(message),
        Stream(*out) if out else None,
        Stream(*err) if err else None,
        result_file=ResultFile(*outcome.result_file) if outcome.result_file else None,
    )


def _ran_out(entry: JournalEntry, node: str, detail: str) -> str:
    return (
        f"It ran out of memory on {node}: the limit is {format_size(entry.memory)}, "
        f"and {detail}. Ask for more with --memory."
    )


def killed_with_shepherd(entry: JournalEntry, node: str) -> Result:
    """The kernel kills the largest process, and beside small ones that is the shepherd."""
    message = _ran_out(entry, node, "files in memory, as in /dev/shm, count too")
    return substitute_result(entry, Cause.OUT_OF_MEMORY, message)


def from_earlier_boot(outcome: Outcome) -> Outcome:
    """Its times moved to this boot's clock, and never into the future."""
    ended = boot_clock() - max(time.time() - outcome.wall_clock, 0)
    return outcome._replace(started=ended - (outcome.ended - outcome.started), ended=ended)


def substitute_result(entry: JournalEntry, cause: Cause, message: str = "") -> Result:
    """The result of an attempt for which no shepherd will give one."""
    grant, now = entry.grant, boot_clock()
    started = now if entry.started_at is None else entry.started_at
    return Result(grant.lease, grant.position, cause, None, started, now, message=message)
