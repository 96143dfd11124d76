"""The snapshot's users and reservations, and the jobs of whoever looks at it."""

from collections.abc import Collection, Mapping
from heapq import nlargest
from itertools import chain, islice

from hpcnode.head.monitoring import summaries
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views, reservations
from hpcnode.head.views.limit_use import limits_on
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import State
from hpcnode.model.units import rough_size
from hpcnode.protocol.admin.limit_views import LimitView
from hpcnode.protocol.overview import Overview, OwnJobs, ReservationSummary, UserSummary
from hpcnode.scheduler.types import Demand, total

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
    shown = nlargest(_MOST_USERS, sorted(held), key=lambda owner: held[owner].cores)
    overview.user_count = len(held)
    overview.users = [
        UserSummary(
            name=summaries.brief(owner),
            cores=held[owner].cores,
            gpus=held[owner].gpu_amount,
            running=len(jobs.get((owner, State.RUNNING), ())),
            waiting=len(jobs.get((owner, State.QUEUED), ())),
        )
        for owner in shown
    ]
    if state.config.limits:
        limits = limits_on(state, {owner: _first_jobs(state, jobs, owner) for owner in shown})
        for summary, views in zip(overview.users, limits.values(), strict=False):
            _add_nearest_limit(summary, views)


def _first_jobs(state: HeadState, jobs: JobsByOwner, owner: str) -> list[Demand]:
    ids = (islice(jobs.get((owner, each), ()), _MOST_OWN) for each in (State.RUNNING, State.QUEUED))
    return [state.jobs.by_id[job].demand for job in chain(*ids) if job in state.jobs.by_id]


def _add_nearest_limit(summary: UserSummary, views: list[LimitView]) -> None:
    """A limit of 0, as on GPUs, is a bar, and says nothing of use."""
    for view in views:
        for amount, used in view.used.items():
            most = view.limits[amount]
            if most and (summary.limit_share is None or used / most > summary.limit_share):
                show = rough_size if amount == "memory" else _rough_number
                words = f"{show(used)}/{show(most)} {amount.replace('_', ' ')}"
                summary.limit = summaries.brief(f"{words} ({view.name})")
                summary.limit_share = round(used / most, 3)


def _rough_number(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")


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
