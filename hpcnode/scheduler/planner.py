"""The policy's answers: who starts now, why a job waits, and whether a limit may move."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from math import inf

from hpcnode.model.faults import WorkingOn
from hpcnode.model.states import Wait
from hpcnode.scheduler import lending
from hpcnode.scheduler.backfill import Backfill
from hpcnode.scheduler.borrowed import loans_in, without_loans
from hpcnode.scheduler.explaining.loan_waits import claim_reason
from hpcnode.scheduler.explaining.reasons import Explainer
from hpcnode.scheduler.explaining.refusals import check_fits
from hpcnode.scheduler.explaining.reserved_waits import reason_not_to_extend
from hpcnode.scheduler.fairness.giving_way import GivingWay
from hpcnode.scheduler.limit_yielding import who_yields
from hpcnode.scheduler.passes import SchedulingPass, WaitCause
from hpcnode.scheduler.promise import earliest_fit, end_of
from hpcnode.scheduler.resizing import MOST_HEADROOMS, Resizing
from hpcnode.scheduler.simulated import SimulatedCluster
from hpcnode.scheduler.types import ClusterSnapshot, Demand, Plan, Reason

__all__ = ["MODES", "check_fits", "explain", "forecast", "may_extend", "plan", "reasons_for_lists"]

# "default" backfills the smallest limit times size first, "easy" in queue order, "fcfs" never.
MODES = ("default", "easy", "fcfs")

# A forecast runs inside the head, so it gives up on a long queue or a long way.
_FORECAST_JOBS = 200
_FORECAST_WORK = 50_000


def plan(
    cluster: ClusterSnapshot,
    waiting: Iterable[Demand],
    now: float,
    *,
    explain: bool = False,
    mode: str = "default",
) -> Plan:
    """One pass over `waiting`, which is in queue order and is read no further than necessary."""
    if not (cluster.wants_more or cluster.borrowers):
        waiting = iter(waiting)
        first = next(waiting, None)
        if first is None:
            return Plan()
        waiting = chain([first], waiting)
    scheduling = SchedulingPass(cluster, now, mode, thorough=explain)
    _run(scheduling, waiting)
    if explain:
        scheduling.plan.reasons = _reasons(scheduling, Explainer(scheduling))
    return scheduling.plan


def reasons_for_lists(
    cluster: ClusterSnapshot, waiting: Iterable[Demand], now: float
) -> dict[int, Reason]:
    """Those of `plan`, but for the head job's start, which costs a look at all that is held."""
    scheduling = SchedulingPass(cluster, now, "default", thorough=True)
    _run(scheduling, waiting)
    return _reasons(scheduling, Explainer(scheduling, with_start=False))


def _reasons(scheduling: SchedulingPass, explainer: Explainer) -> dict[int, Reason]:
    reasons = {claim.demand.id: claim_reason(scheduling, claim) for claim in scheduling.plan.claims}
    for demand in scheduling.examined():
        if demand.id not in scheduling.assigned:
            with WorkingOn(demand.id):
                reasons[demand.id] = explainer.reason(demand)
    return reasons


def _run(scheduling: SchedulingPass, waiting: Iterable[Demand]) -> None:
    """Start jobs in order, backfill behind the head job, then let running jobs yield and grow."""
    cluster, queue = scheduling.cluster, scheduling.queue_of(waiting)
    lending.keep_claims(scheduling)
    scheduling.start_in_reservations()
    giving_way = None
    if cluster.policy.sweeps_give_way and len(standings := cluster.standings()) > 1:
        giving_way = GivingWay(scheduling, standings)
        queue = giving_way.before_starts(queue)
    scheduling.start_in_order(lending.with_conversions(scheduling, queue))
    lending.convert(scheduling)
    head = scheduling.head
    if head is not None and scheduling.mode != "fcfs":
        window = queue if cluster.lookahead < 0 else islice(queue, cluster.lookahead)
        if scheduling.availability.cores or scheduling.thorough or scheduling.undersized:
            scheduling.behind = list(window)
            Backfill(scheduling).run()
        elif cluster.wants_more or head.rank > scheduling.lowest_rank:
            scheduling.behind = list(islice(window, MOST_HEADROOMS))
    if cluster.timeline:
        scheduling.plan.unplaceable = [
            demand.id
            for demand in scheduling.unschedulable
            # A reservation's job is listed there also when the reservation is only full.
            if not (
                demand.preemptible or (demand.reservation and scheduling.fits_when_idle(demand))
            )
        ]
    if scheduling.gate:
        scheduling.plan.held_back = scheduling.gate.held_back
        scheduling.plan.yielding |= who_yields(scheduling.gate) - scheduling.assigned.keys()
    resizing = Resizing(scheduling)
    if head is not None and head.rank > scheduling.lowest_rank:
        resizing.choose_who_yields(head)
    if giving_way:
        giving_way.after_starts(resizing)
    else:
        for job in cluster.wants_more:
            if job not in scheduling.assigned and job not in scheduling.plan.yielding:
                with WorkingOn(job):
                    resizing.grow(cluster.allocations[job])
    lending.lend(scheduling)


def explain(
    cluster: ClusterSnapshot, waiting: Iterable[Demand], job_id: int, now: float
) -> Reason | None:
    """Why that job waits, however deep in the queue. None if it is not waiting, or starts now."""
    queue = iter(waiting)
    front = list(islice(queue, _FORECAST_JOBS))
    scheduling = SchedulingPass(cluster, now, "default", thorough=True)
    rest = chain(front, queue)
    _run(scheduling, rest)
    for claim in scheduling.plan.claims:
        if claim.demand.id == job_id:
            return claim_reason(scheduling, claim)
    if job_id in scheduling.assigned or any(job_id == loan.job for loan in scheduling.plan.loans):
        return None
    demand = next((each for each in scheduling.examined() if each.id == job_id), None)
    cause = None
    if demand is None:
        undersized = (allocation.demand for allocation in scheduling.undersized.values())
        demand = next((each for each in chain(undersized, rest) if each.id == job_id), None)
        cause = WaitCause.NOT_EXAMINED
    if demand is None:
        return None
    reason = Explainer(scheduling).reason(demand, cause)
    is_forecast = demand is not scheduling.head and demand in front and not demand.reservation
    if is_forecast and reason.kind is not Wait.LIMIT and scheduling.fits_when_idle(demand):
        starts = forecast(cluster, front, now, _FORECAST_WORK)
        start = next((at for job, at in starts if job == job_id), None)
        if start == inf:
            reason.sentence += " No start is known: a job in its way has no time limit."
        else:
            reason.expected_start = start
    return reason


def forecast(
    cluster: ClusterSnapshot, queue: list[Demand], now: float, most_work: int
) -> Iterator[tuple[int, float]]:
    """Jobs and their starts, soonest first, if every job runs to its limit and no other arrives.

    A start is `inf` if the limits do not say. It stops after looking at about `most_work` nodes
    and jobs, and leaves out the jobs that it has not reached.
    """
    if 2 * _work_of_pass(cluster, len(queue)) > most_work:
        return  # One pass alone sees no further than now.
    simulated = SimulatedCluster(without_loans(cluster, loans_in(cluster)))
    for node in simulated.nodes.values():
        node.available, node.reconnecting = node.available or node.reconnecting, False
    waiting = {demand.id: demand for demand in queue}
    while waiting and most_work > 0:
        most_work -= _work_of_pass(simulated.cluster, len(waiting))
        for assignment in plan(simulated.cluster, waiting.values(), now).assignments:
            yield assignment.job, now
            simulated.assign(waiting.pop(assignment.job), assignment, now)
        if not waiting:
            return
        ends = {job: end_of(allocation, now) for job, allocation in simulated.allocations.items()}
        period_end = cluster.timeline.next_end(now) if cluster.timeline else inf
        now = min([period_end, *ends.values()])
        if now == inf:
            yield from ((job, inf) for job in waiting)
            return
        for job in [job for job, end in ends.items() if end == now]:
            simulated.end(job)


def _work_of_pass(cluster: ClusterSnapshot, waiting: int) -> int:
    return len(cluster.nodes) + len(cluster.allocations) + 5 * waiting


def may_extend(
    cluster: ClusterSnapshot,
    waiting: Iterable[Demand],
    job_id: int,
    ends_at: float | None,
    now: float,
) -> Reason | None:
    """Why the running job's limit may not move to `ends_at`, or None if it may."""
    allocation = cluster.allocations[job_id]
    new_end = end_of(replace(allocation, ends_at=ends_at), now)
    if new_end <= end_of(allocation, now):
        return None
    if reason := reason_not_to_extend(cluster, allocation, ends_at, now):
        return reason
    scheduling = SchedulingPass(cluster, now, "default", thorough=True)
    scheduling.start_in_order(scheduling.queue_of(waiting))
    head = scheduling.head
    if head is None or head.id == job_id:
        return None
    promise = scheduling.promise
    ends = []
    for other in scheduling.running():
        end = end_of(other, now)
        if other.demand.id != head.id:
            end = now if promise.start == end == inf else end
            ends.append((new_end if other.demand.id == job_id else end, other))
    if earliest_fit(head, promise.allocation, scheduling.availability, ends)[0] <= promise.horizon:
        return None
    return Reason(
        Wait.PRIORITY,
        f"kept for job {head.id}",
        f"A longer limit would delay job {head.id}, which is first in line and is promised "
        f"what job {job_id} holds.",
        "Keep the limit, or try again when that job has started or been cancelled.",
        None if promise.start == inf else promise.start,
    )
