"""What the scheduler is shown: the nodes, and the jobs that wait, in order."""

from collections.abc import Iterable
from functools import partial

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.sharing import fair_share, hours
from hpcnode.scheduler.fairness.reordering import smallest_first
from hpcnode.scheduler.queue import Reorder
from hpcnode.scheduler.rules.policy import Policy
from hpcnode.scheduler.types import Claim, ClusterSnapshot, Demand, LimitsInForce


def cluster(state: HeadState, *, skip_parked: bool = False) -> ClusterSnapshot:
    return ClusterSnapshot(
        nodes=state.nodes.approved,
        allocations=state.queue.allocations,
        wants_more=sorted(state.queue.wants_more, key=lambda job_id: place_in_queue(state, job_id)),
        licenses=state.config.licenses,
        lookahead=state.params.backfill_lookahead,
        timeline=state.queue.timeline,
        in_reservations=partial(_in_reservations, state, skip_parked=skip_parked),
        limits=_limits(state) if state.config.limits else None,
        policy=Policy.of(state.params),
        has_owners=bool(state.config.owners),
        borrowers=state.queue.borrowers,
        claims=[claim for claim in state.queue.claims if _is_still_wanted(state, claim)],
        standings=partial(fair_share.standings, state),
    )


def _limits(state: HeadState) -> LimitsInForce:
    limit_set, queue = state.usage.limit_set, state.queue
    loans = {job_id: queue.allocations[job_id] for job_id in queue.borrowers}
    period_ends = {
        limit.period: hours.period_of(state, limit.period).ends - state.skew
        for limit in limit_set.limits
        if limit.counts_hours
    }
    charged = hours.HoursUsed(state)
    return LimitsInForce(
        limit_set, state.now, queue.waiting.parking, charged, period_ends, loans, queue.sums
    )


def _in_reservations(state: HeadState, *, skip_parked: bool) -> list[Demand]:
    parking, jobs = state.queue.waiting.parking, list(state.queue.in_reservations)
    if skip_parked and jobs:
        jobs = [job_id for job_id in jobs if not parking.is_unplaceable(job_id)]
    jobs.sort(key=partial(place_in_queue, state))
    return [state.jobs.by_id[job_id].demand for job_id in jobs]


def _is_still_wanted(state: HeadState, claim: Claim) -> bool:
    job, queue = state.jobs.by_id.get(claim.demand.id), state.queue
    if job is None or job.demand is not claim.demand:
        return False
    return job.id in queue.waiting or job.id in queue.wants_more


def place_in_queue(state: HeadState, job_id: int) -> tuple[int, int]:
    job = state.jobs.by_id[job_id]
    return -job.demand.rank, job.record.sequence


def _reordering(state: HeadState) -> Reorder:
    if not (window := state.params.reorder_window):
        return iter
    return partial(smallest_first, head_job=state.queue.head_job, overdue_at=state.now - window)


def position(state: HeadState, job_id: int) -> int | None:
    """From 1, for a job that lacks only resources, in the order that the planner is given."""
    position_of = state.queue.reasons.positions(
        lambda: state.queue.waiting.positions(fair_share.recent_usage(state), _reordering(state))
    )
    return position_of(job_id)


def waiting(state: HeadState, *, skip_parked: bool = False) -> Iterable[Demand]:
    """The jobs that may be started, in order."""
    usage = fair_share.recent_usage(state)
    ordered = state.queue.waiting.ordered(usage, _reordering(state), skip_parked=skip_parked)
    if not state.queue.blockers:
        return ordered
    cut = min(place_in_queue(state, job_id) for job_id in state.queue.blockers)
    return (demand for demand in ordered if place_in_queue(state, demand.id) < cut)
