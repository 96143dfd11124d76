"""What the activation filter's answer means for a job that holds its allocation."""

from hpcnode.head.core import lifecycle
from hpcnode.head.core.handlers import on
from hpcnode.head.events.activation import BLOCK_QUEUE, FAIL, HOLD, START, ActivationAnswered
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending
from hpcnode.head.views import planning
from hpcnode.model.states import Cause, State


@on(ActivationAnswered)
def _on_answered(state: HeadState, event: ActivationAnswered) -> None:
    job_id, code, said = event.job, event.code, event.said
    job = state.jobs.by_id.get(job_id)
    if job is None or job.run is None or job.run.question != event.question:
        return
    if code == START and _is_behind_blocker(state, job_id):
        lifecycle.withdraw(state, job)
        state.touch(job)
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


def _is_behind_blocker(state: HeadState, job_id: int) -> bool:
    place = planning.place_in_queue(state, job_id)
    return any(planning.place_in_queue(state, other) < place for other in state.queue.blockers)
