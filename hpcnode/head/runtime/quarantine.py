"""Setting aside the job or node over which the head keeps meeting a fault of its own.

Nothing stored changes, and nodes keep the results that go unread. So a wrong guess loses no work,
and a head that is started again, perhaps mended, takes everything up where it stood.
"""

import inspect
import logging
import traceback
from collections.abc import Iterator
from math import inf

from hpcnode.head.state.effects import Disconnect
from hpcnode.head.state.entities import Job, Node, Pool
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.model.ranges import RangeSet
from hpcnode.protocol import node as wire
from hpcnode.scheduler.types import Allocation, Demand

log = logging.getLogger(__name__)

_RECURS_WITHIN_SECONDS = 3600.0


def _in_hand(error: Exception) -> Iterator[int | str]:
    """The jobs and nodes that the failing calls were given, innermost first.

    Reading them from the traceback covers all of the core and the policy, and costs them nothing.
    """
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        names, _, _, values = inspect.getargvalues(frame)
        for value in map(values.get, names):
            if isinstance(value, Job | JobRecord | Demand):
                yield value.id
            elif isinstance(value, Pool | wire.Work):
                yield value.job.id
            elif isinstance(value, Allocation):
                yield value.demand.id
            elif isinstance(value, Node):
                yield value.name


class Quarantine:
    """It outlives the states that a roll-back throws away. Jobs go by id, and nodes by name."""

    def __init__(self, faults: dict[str, str]) -> None:
        self._faults = faults
        self._aside: set[int | str] = set()
        self._suspected_at: dict[int | str, float] = {}
        self._written_off: set[int] = set()  # cancelled while set aside

    def blame(self, state: HeadState, error: Exception) -> bool:
        """Whether a suspect was found. `state` is as stored. A second fault sets it aside."""
        suspects = [
            suspect
            for suspect in _in_hand(error)
            if (suspect in state.jobs.by_id or suspect in state.nodes.by_name)
            and suspect not in self._aside
        ]
        if not suspects:
            return False
        # A job before a node, or one bad sweep would take out each node that it ran on.
        suspect = min(suspects, key=lambda each: isinstance(each, str))
        if state.now < self._suspected_at.get(suspect, -inf) + _RECURS_WITHIN_SECONDS:
            self._aside.add(suspect)
            text = self._faults[f"aside {suspect!r}"] = _announcement(suspect, error)
            log.error(text)
        self._suspected_at[suspect] = state.now
        return True

    def impose(self, state: HeadState) -> None:
        """On each state that is built from the store."""
        state.set_aside = self._aside
        for name in self._aside:
            if isinstance(name, str) and name in state.nodes.by_name:
                state.nodes.by_name[name].unreachable = True
                state.nodes.by_name[name].info.reconnecting = False

    def lift(self, suspect: int | str) -> bool:
        """Whether it was set aside."""
        self._aside.discard(suspect)
        return self._faults.pop(f"aside {suspect!r}", None) is not None

    def write_off(self, state: HeadState, job: Job) -> None:
        """For a job that was just cancelled: let it end, whatever its unread results say."""
        if not self.lift(job.id):
            return
        self._written_off.add(job.id)
        for pool, lease in job.leases():
            # Its results will pass for instances that never started, and yet they may have.
            task, node = job.task(lease.task), state.nodes.by_name[pool.record.node]
            if task.spec.rerunnable is False:
                task.setbacks.spent.update(lease.positions)
                state.touch(job, task)
            # On reconnecting, a node reports all that was not acknowledged.
            state.effects.append(Disconnect(node.name, node.session))

    def screen(self, node: Node, report: wire.Report) -> wire.Report:
        """The report without the results of jobs that are set aside, which the node must keep."""
        if not (self._aside or self._written_off):
            return report

        def job_of(lease: int) -> int:
            return node.leases[lease].job.id if lease in node.leases else 0

        results, returned, sequence = [], list(report.returned), report.sequence
        for result in report.results:
            job = job_of(result.lease)
            if job in self._aside:
                sequence = wire.NO_SEQUENCE
            elif job in self._written_off and node.leases[result.lease].job.record.ending:
                returned.append((result.lease, RangeSet.of([result.position])))
            else:
                results.append(result)
        returned = [entry for entry in returned if job_of(entry[0]) not in self._aside]
        return wire.Report(sequence, report.now, results, returned)


def _announcement(suspect: int | str, error: Exception) -> str:
    what, remedy = (
        (f"job {suspect}", f"`hpcnode job cancel {suspect}` ends it")
        if isinstance(suspect, int)
        else (f"node {suspect}", f"`hpcnode node resume {suspect}` tries it again")
    )
    return (
        f"The head has set {what} aside, after a repeated fault of its own over it "
        f"({type(error).__name__}). Please report the details in its log. "
        f"{remedy}, and a restart of the head takes it up where it stood."
    )
