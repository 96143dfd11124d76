"""Cancelling a job or some of its tasks, and sending them signals."""

from hpcnode.head.core import lifecycle, remote_jobs
from hpcnode.head.state.entities import Job
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending
from hpcnode.head.views import selection
from hpcnode.model.errors import Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State
from hpcnode.protocol import node as wire
from hpcnode.protocol.requests import Cancel, Instances, SendSignal


def cancel(state: HeadState, job: Job, request: Cancel, by: str) -> None:
    if job.record.state.has_ended:
        raise Refused(f"Job {job.id} has already ended as {job.record.state}.")
    outcome, verb = (
        (State.FINISHED, "Finished") if request.finish else (State.CANCELLED, "Cancelled")
    )
    message = f"{verb} by {by}{': ' + request.message[:1000] if request.message else '.'}"
    ending = Ending(outcome, Cause.CANCELLED, message, request.force)
    if job.record.generation:
        remote_jobs.cancel(state, job, request, by, ending, selection.choose(job, request.target))
        return
    if request.target.task is None:
        lifecycle.halt(state, job, ending, graceful=request.graceful)
        return
    chosen = selection.choose(job, request.target)
    if not lifecycle.cut_short(state, job, chosen, ending, graceful=request.graceful):
        raise Refused(f"Task {job.id}.{request.target.task} has nothing left to cancel there.")


def send_signal(state: HeadState, job: Job, target: Instances, signal: str, to: str) -> None:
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
