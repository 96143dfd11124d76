"""Setting aside the job or node over which the head keeps meeting a fault of its own.

Nothing stored changes, and nodes keep the results that go unread. So a wrong guess loses no work,
and a head that is started again, perhaps mended, takes everything up where it stood.
"""

from math import inf

from hpcnode.head.core.handlers import on
from hpcnode.head.events.batches import FaultMet
from hpcnode.head.state.effects import Disconnect
from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.faults import Fault
from hpcnode.model.ranges import RangeSet
from hpcnode.protocol import node as wire

_RECURS_WITHIN_SECONDS = 3600.0


@on(FaultMet)
def _on_fault_met(state: HeadState, event: FaultMet) -> bool:
    """A second fault sets its subject aside."""
    quarantine, subject = state.quarantine, event.fault.subject
    is_known = subject in state.jobs.by_id or subject in state.nodes.by_name
    if not is_known or subject in quarantine.aside:
        return False
    if state.now < quarantine.suspected_at.get(subject, -inf) + _RECURS_WITHIN_SECONDS:
        quarantine.aside[subject] = _announcement(event.fault)
        impose(state)
    quarantine.suspected_at[subject] = state.now
    return True


def impose(state: HeadState) -> None:
    for name in state.quarantine.aside:
        if isinstance(name, str) and name in state.nodes.by_name:
            state.nodes.by_name[name].unreachable = True
            state.nodes.by_name[name].info.reconnecting = False


def lift(state: HeadState, node: Node) -> None:
    if state.quarantine.aside.pop(node.name, None):
        state.effects.append(Disconnect(node.name, 0))  # It comes back, and is heard.


def write_off(state: HeadState, job: JobEntry) -> None:
    """For a job that was just cancelled: let it end, whatever its unread results say."""
    if not state.quarantine.aside.pop(job.id, None):
        return
    state.quarantine.written_off.add(job.id)
    for pool, lease in job.leases():
        # Its results will pass for instances that never started, and yet they may have.
        task, node = job.task(lease.task), state.nodes.by_name[pool.record.node]
        if task.spec.rerunnable is False:
            task.retry_counts.may_have_started.update(lease.positions)
            state.touch(job, task)
        # On reconnecting, a node reports all that was not acknowledged.
        state.effects.append(Disconnect(node.name, node.session))


def screen(state: HeadState, node: Node, report: wire.Report) -> wire.Report:
    """The report without the results of jobs that are set aside, which the node must keep."""
    aside, written_off = state.quarantine.aside, state.quarantine.written_off
    if not (aside or written_off):
        return report

    def job_of(lease: int) -> int:
        return node.leases[lease].job.id if lease in node.leases else 0

    results, returned, sequence = [], list(report.returned), report.sequence
    for result in report.results:
        job = job_of(result.lease)
        if job in aside:
            sequence = wire.NO_SEQUENCE
        elif job in written_off and node.leases[result.lease].job.record.ending:
            returned.append((result.lease, RangeSet.of([result.position])))
        else:
            results.append(result)
    returned = [entry for entry in returned if job_of(entry[0]) not in aside]
    return wire.Report(sequence, report.now, results, returned)


def _announcement(fault: Fault) -> str:
    if isinstance(fault.subject, int):
        remedy = f"`hpcnode job cancel {fault.subject}` ends it"
    else:
        remedy = f"`hpcnode node resume {fault.subject}` tries it again"
    return (
        f"The head has set {fault} aside, after a repeated fault of its own over it "
        f"({type(fault.__cause__).__name__}). Please report the details in its log. "
        f"{remedy}, and a restart of the head takes it up where it stood."
    )
