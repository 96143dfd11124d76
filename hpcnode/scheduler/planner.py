"""The policy's answers: who starts now, why a job waits, and whether a limit may move."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from math import inf

from hpcnode.model.states import Wait
from hpcnode.scheduler.ledger import Ledger
from hpcnode.scheduler.passes import Pass, Verdict
from hpcnode.scheduler.reasons import Explainer
from hpcnode.scheduler.refusals import check_fits
from hpcnode.scheduler.reservation import earliest_fit, end_of
from hpcnode.scheduler.types import Cluster, Demand, Plan, Reason

__all__ = ["MODES", "check_fits", "explain", "forecast", "may_extend", "plan"]

# "default" backfills the smallest limit times size first, "easy" in queue order, "fcfs" never.
MODES = ("default", "easy", "fcfs")

# A forecast runs inside the head, so it gives up on a long queue or a long way.
_FORECAST_JOBS = 200
_FORECAST_WORK = 50_000


def plan(
    cluster: Cluster,
    waiting: Iterable[Demand],
    now: float,
    *,
    explain: bool = False,
    mode: str = "default",
) -> Plan:
    """One pass over `waiting`, which is in queue order and is read no further than necessary."""
    if not cluster.hungry:
        waiting = iter(waiting)
        first = next(waiting, None)
        if first is None:
            return Plan()
        waiting = chain([first], waiting)
    decision = Pass(cluster, now, mode, thorough=explain)
    result = decision.run(waiting)
    if explain:
        explainer = Explainer(decision)
        for demand in _examined(decision):
            if demand.id not in decision.granted:
                result.reasons[demand.id] = explainer.reason(demand)
    return result


def _examined(decision: Pass) -> Iterable[Demand]:
    return chain(decision.unfit, [decision.head] if decision.head else [], decision.behind)


def explain(cluster: Cluster, waiting: Iterable[Demand], job_id: int, now: float) -> Reason | None:
    """Why that job waits, however deep in the queue. None if it is not waiting, or starts now."""
    queue = iter(waiting)
    front = list(islice(queue, _FORECAST_JOBS))
    decision = Pass(cluster, now, "default", thorough=True)
    rest = chain(front, queue)
    decision.run(rest)
    if job_id in decision.granted:
        return None
    demand, verdict = next((d for d in _examined(decision) if d.id == job_id), None), None
    if demand is None:
        short = (holding.demand for holding in decision.short.values())
        demand, verdict = (
            next((d for d in chain(short, rest) if d.id == job_id), None),
            Verdict.UNSEEN,
        )
    if demand is None:
        return None
    reason = Explainer(decision).reason(demand, verdict)
    if demand is not decision.head and demand in front and decision.fits_when_idle(demand):
        starts = forecast(cluster, front, now, _FORECAST_WORK)
        start = next((at for job, at in starts if job == job_id), None)
        if start == inf:
            reason.sentence += " No start is known: a job in its way has no time limit."
        else:
            reason.expected_start = start
    return reason


def forecast(
    cluster: Cluster, queue: list[Demand], now: float, most_work: int
) -> Iterator[tuple[int, float]]:
    """Jobs and their starts, soonest first, if every job runs to its limit and no other arrives.

    A start is `inf` if the limits do not say. It stops after looking at about `most_work` nodes
    and jobs, and leaves out the jobs that it has not reached.
    """
    if 2 * _work_of_pass(cluster, len(queue)) > most_work:
        return  # One pass alone sees no further than now.
    ledger = Ledger(cluster)
    for machine in ledger.machines.values():
        machine.available, machine.reconnecting = machine.available or machine.reconnecting, False
    waiting = {demand.id: demand for demand in queue}
    while waiting and most_work > 0:
        most_work -= _work_of_pass(ledger.cluster, len(waiting))
        for grant in plan(ledger.cluster, waiting.values(), now).grants:
            yield grant.job, now
            ledger.grant(waiting.pop(grant.job), grant, now)
        ends = {job: end_of(holding, now) for job, holding in ledger.holdings.items()}
        now = min(ends.values(), default=inf)
        if now == inf:
            yield from ((job, inf) for job in waiting)
            return
        for job in [job for job, end in ends.items() if end == now]:
            ledger.end(job)


def _work_of_pass(cluster: Cluster, waiting: int) -> int:
    return len(cluster.machines) + len(cluster.holdings) + 5 * waiting


def may_extend(
    cluster: Cluster, waiting: Iterable[Demand], job_id: int, ends_at: float | None, now: float
) -> Reason | None:
    """Why the running job's limit may not move to `ends_at`, or None if it may."""
    holding = cluster.holdings[job_id]
    new_end = end_of(replace(holding, ends_at=ends_at), now)
    if new_end <= end_of(holding, now):
        return None
    decision = Pass(cluster, now, "default", thorough=True)
    decision.start_in_order(decision.queue_of(waiting))
    head = decision.head
    if head is None or head.id == job_id:
        return None
    reservation = decision.reservation
    ends = []
    for other in decision.running():
        end = end_of(other, now)
        if other.demand.id != head.id:
            end = now if reservation.start == end == inf else end
            ends.append((new_end if other.demand.id == job_id else end, other))
    if earliest_fit(head, reservation.holding, decision.room, ends)[0] <= reservation.horizon:
        return None
    return Reason(
        Wait.PRIORITY,
        f"reserved for job {head.id}",
        f"A longer limit would delay job {head.id}, which is first in line and has reserved "
        f"what job {job_id} holds.",
        "Keep the limit, or try again when that job has started or been cancelled.",
        None if reservation.start == inf else reservation.start,
    )
