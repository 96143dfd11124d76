"""Cancelling a job or some of its tasks, and sending them signals."""

from hpcnode.head.core import lifecycle, remote_jobs
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending
from hpcnode.head.views import selection
from hpcnode.model.errors import Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State
from hpcnode.protocol import node as wire
from hpcnode.protocol.requests import Cancel, Instances, SendSignal


def cancel(state: HeadState, job: JobEntry, request: Cancel, by: str) -> None:
    if job.record.state.has_ended:
        raise Refused(f"Job {job.id} has already ended as {job.record.state}.")
    outcome, verb = (
        (State.FINISHED, "Finished") if request.finish else (State.CANCELLED, "Cancelled")
    )
    message = f"{verb} by {by}{': ' + request.message[:1000] if request.message else '.'}"
    ending = Ending(outcome, Cause.CANCELLED, message, request.force)
    is_whole = request.target.task is None and not job.record.generation
    chosen = {} if is_whole else selection.choose(job, request.target)
    if request.target.task is not None and not _has_something_to_cancel(job, chosen, request):
        raise Refused(f"Task {job.id}.{request.target.task} has nothing left to cancel there.")

    if job.record.generation:
        remote_jobs.cancel(state, job, request, by, ending, chosen)
    elif request.target.task is None:
        lifecycle.halt(state, job, ending, graceful=request.graceful)
    else:
        lifecycle.cut_short(state, job, chosen, ending, graceful=request.graceful)


def _has_something_to_cancel(
    job: JobEntry, chosen: dict[TaskEntry, RangeSet], request: Cancel
) -> bool:
    if any(positions & task.progress.pending for task, positions in chosen.items()):
        return True
    if request.graceful:
        return bool(job.record.running_away)
    for _, lease in job.leases():
        positions = lease.positions & chosen.get(job.task(lease.task), RangeSet())
        # Force still matters to instances that have their outcome, while their processes linger.
        if lease.decided and not request.force:
            positions = positions - lease.decided
        if positions and not lease.companion:
            return True
    return False


def send_signal(state: HeadState, job: JobEntry, target: Instances, signal: str, to: str) -> None:
    chosen = selection.choose(job, target)
    if job.record.generation:
        remote_jobs.signal(state, job, SendSignal(target, signal, to))
        return
    sent = False
    for pool, lease in job.leases():
        if positions := lease.positions & chosen.get(job.task(lease.task), RangeSet()):
            state.send(
                state.nodes.by_name[pool.record.node], wire.Signal(lease.id, positions, signal, to)
            )
            sent = True
    if not sent:
        raise Refused(f"Nothing of job {job.id} that was named is running.")
