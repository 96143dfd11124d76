"""The snapshot's users and reservations, and the jobs of whoever looks at it."""

from collections.abc import Collection, Mapping
from heapq import nlargest
from itertools import islice

from hpcnode.head.monitoring import summaries
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views, reservations
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import State
from hpcnode.protocol.overview import Overview, OwnJobs, ReservationSummary, UserSummary
from hpcnode.scheduler.types import total

_MOST_USERS = 40
_MOST_RESERVATIONS = 10
_MOST_OWN = 10  # running, and as many waiting

# The ids of Queued and Running jobs, by owner and state.
JobsByOwner = Mapping[tuple[str, str], Collection[int]]


def add_users(state: HeadState, overview: Overview, jobs: JobsByOwner) -> None:
    held: dict[str, Resources] = dict.fromkeys((owner for owner, _ in jobs), NOTHING)
    for allocation in state.queue.allocations.values():
        if (owner := allocation.demand.owner) in held:
            held[owner] += total(allocation.held)
    overview.user_count = len(held)
    overview.users = [
        UserSummary(
            name=summaries.brief(owner),
            cores=held[owner].cores,
            gpus=held[owner].gpus,
            running=len(jobs.get((owner, State.RUNNING), ())),
            waiting=len(jobs.get((owner, State.QUEUED), ())),
        )
        for owner in nlargest(_MOST_USERS, sorted(held), key=lambda owner: held[owner].cores)
    ]


def add_reservations(state: HeadState, overview: Overview) -> None:
    periods = state.queue.timeline.periods(state.now) if state.queue.timeline else []
    overview.reservation_count = len(periods)
    overview.reservations = [
        ReservationSummary(
            name=period.reservation.name,
            start=period.start + state.skew,
            end=period.end + state.skew,
            every=period.reservation.when.every,
            cores=reservations.cores_of(state, period),
            who=summaries.brief(str(state.cluster.reservations[period.reservation.name].who)),
        )
        for period in periods[:_MOST_RESERVATIONS]
    ]


def own_jobs(state: HeadState, overview: Overview, jobs: JobsByOwner, user: str) -> OwnJobs:
    """Nothing is planned for one viewer: only jobs at the front have the planner's reason."""
    running, queued = (jobs.get((user, each), ()) for each in (State.RUNNING, State.QUEUED))
    shown = {summary.id: summary for summary in (*overview.running, *overview.waiting)}
    own = OwnJobs(count=len(running) + len(queued))
    for record in summaries.records_of(state, islice(running, _MOST_OWN)):
        own.running.append(shown.get(record.id) or summaries.running_job(state, record))
    for record in summaries.records_of(state, islice(queued, _MOST_OWN)):
        reason = job_views.own_reason(state, state.jobs.by_id[record.id])
        message = reason.short if reason else "behind earlier jobs"
        own.waiting.append(
            shown.get(record.id)
            or summaries.summary_of(state, record, record.submitted_at, message)
        )
    return own
