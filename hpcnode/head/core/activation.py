"""What the activation filter's answer means for a job that holds its allocation."""

from hpcnode.head.core import lifecycle
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import Ending
from hpcnode.model.states import Cause, State

START, BLOCK_QUEUE, KEEP_RESOURCES, HOLD, FAIL = range(5)


def answered(state: HeadState, job_id: int, question: int, code: int | None, said: str) -> None:
    """`code` is the filter's exit code; `None` if it crashed or timed out."""
    job = state.jobs.by_id.get(job_id)
    if job is None or job.run is None or job.run.question != question:
        return
    if job.record.phase is not Phase.QUEUED:
        return
    record, run = job.record, job.run
    run.question = 0
    state.touch(job)
    if job_id in state.queue.blockers:
        state.queue.blockers.discard(job_id)
        state.queue.replan = True
    if code == START:
        lifecycle.start(state, job)
        return
    if code == FAIL:
        message = f"The activation filter failed the job. {said}".rstrip()
        lifecycle.halt(state, job, Ending(State.FAILED, Cause.REJECTED, message))
        return
    record.note = f"The activation filter does not let it start yet. {said}".rstrip()
    pause = state.params.default_hold_duration if code == HOLD else state.params.activation_retry
    record.held_until = state.now + pause
    state.wake_at(record.held_until, job)
    # What was lent to a backfilled job is promised to another, so it cannot be kept waiting.
    if code == HOLD or run.backfilled:
        lifecycle.withdraw(state, job)
    elif code == BLOCK_QUEUE:
        state.queue.blockers.add(job_id)
