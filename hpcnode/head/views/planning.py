"""What the scheduler is shown: the nodes, and the jobs that wait, in order."""

from collections.abc import Iterable, Mapping
from functools import partial

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import fair_share
from hpcnode.scheduler.fairness.reordering import smallest_first
from hpcnode.scheduler.policy import Policy
from hpcnode.scheduler.types import Claim, ClusterSnapshot, Demand


def cluster(state: HeadState) -> ClusterSnapshot:
    return ClusterSnapshot(
        nodes=state.nodes.approved,
        allocations=state.queue.allocations,
        wants_more=sorted(state.queue.wants_more, key=lambda job_id: place_in_queue(state, job_id)),
        licenses=state.config.licenses,
        lookahead=state.params.backfill_lookahead,
        timeline=state.queue.timeline,
        in_reservations=_in_reservations(state),
        policy=Policy.of(state.params),
        has_owners=bool(state.config.owners),
        borrowers=state.queue.borrowers,
        claims=[claim for claim in state.queue.claims if _is_still_wanted(state, claim)],
        standings=partial(fair_share.standings, state),
    )


def _in_reservations(state: HeadState) -> list[Demand]:
    jobs = sorted(state.queue.in_reservations, key=lambda job_id: place_in_queue(state, job_id))
    return [state.jobs.by_id[job_id].demand for job_id in jobs]


def _is_still_wanted(state: HeadState, claim: Claim) -> bool:
    job, queue = state.jobs.by_id.get(claim.demand.id), state.queue
    if job is None or job.demand is not claim.demand:
        return False
    return job.id in queue.waiting or job.id in queue.wants_more


def place_in_queue(state: HeadState, job_id: int) -> tuple[int, int]:
    job = state.jobs.by_id[job_id]
    return -job.demand.rank, job.record.sequence


def _in_order(state: HeadState) -> Iterable[Demand]:
    queue, window = state.queue, state.params.reorder_window
    if not window:
        return queue.waiting.ordered(fair_share.recent_usage(state))
    reorder = partial(smallest_first, head_job=queue.head_job, overdue_at=state.now - window)
    return queue.waiting.ordered(fair_share.recent_usage(state), reorder)


def positions(state: HeadState) -> Mapping[int, int]:
    """From 1, for each job that lacks only resources, in the order that the planner is given."""
    return state.queue.reasons.positions(
        lambda: {demand.id: place for place, demand in enumerate(_in_order(state), 1)}
    )


def waiting(state: HeadState) -> Iterable[Demand]:
    """The jobs that may be started, in order."""
    ordered = _in_order(state)
    if not state.queue.blockers:
        return ordered
    cut = min(place_in_queue(state, job_id) for job_id in state.queue.blockers)
    return (demand for demand in ordered if place_in_queue(state, demand.id) < cut)
