"""Acting on limits as time passes: hours run out, and periods begin."""

from hpcnode.head.core import transitions
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.views import planning
from hpcnode.head.views.sharing import hours
from hpcnode.scheduler.search.limit_sums import Ledger


def watch_hours(state: HeadState) -> None:
    """A job that has spent its hours starts nothing more, and waits. No task is killed."""
    if state.queue.timeline:
        state.queue.waiting.parking.wake_all()  # Reservations change which nodes a job would get.
    if not state.usage.limit_set.count_hours:
        return
    today = hours.period_of(state, "day").began
    if today != state.usage.today:
        state.usage.today, state.queue.replan = today, True
    cluster = planning.cluster(state)
    assert cluster.limits is not None
    ledger = Ledger(cluster, cluster.limits)
    for job_id, allocation in state.queue.allocations.items():
        job = state.jobs.by_id[job_id]
        # The hours of a job with a time limit were kept for it when it started.
        goes_on = job.open_instances > 1 or job.record.spec.run_until_canceled
        if allocation.ends_at is None and goes_on and ledger.has_spent_hours(allocation):
            transitions.move_if_legal(state, job, Phase.DISPLACING)
