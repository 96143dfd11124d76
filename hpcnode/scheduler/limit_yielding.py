"""Sweeps shrink, as their instances end, to make room under a limit."""

from collections import Counter
from collections.abc import Iterator

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.scheduler.limit_gate import LimitGate, held_back_by
from hpcnode.scheduler.rules.limit_set import Allowance, Bound
from hpcnode.scheduler.rules.parking import HeldBack
from hpcnode.scheduler.search.availability import is_above_minimum
from hpcnode.scheduler.search.limit_caps import least_amount
from hpcnode.scheduler.search.limit_sums import Ledger, Room
from hpcnode.scheduler.types import Allocation


def who_yields(gate: LimitGate) -> set[int]:
    """Those past a limit, and those that fill one which a job with a better claim waits for."""
    cluster, ledger = gate.cluster, gate.ledger
    yielding, filled = set(), set[Allowance]()
    claims = [*gate.held_back]
    for job in cluster.wants_more:
        allocation = cluster.allocations[job]
        if room := ledger.room(allocation.demand):
            filled.update(ledger.allowances(allocation.demand))
            if is_above_minimum(allocation) and _is_past(room, allocation):
                yielding.add(job)
            elif bound := _stops_growth(room, allocation):
                claims.append(held_back_by(bound, allocation.demand))
    for user in {allowance.user for allowance in filled}:
        claims += ledger.in_force.parking.parked_under(user)
    claimants: dict[Allowance, list[HeldBack]] = {}
    for claim in claims:
        if claim.bound.allowance in filled and _could_be_met(claim):
            claimants.setdefault(claim.bound.allowance, []).append(claim)
    for allowance, its_claims in claimants.items():
        yielding.update(_yielding_to(ledger, allowance, its_claims))
    return yielding


def _could_be_met(claim: HeldBack) -> bool:
    """By jobs that shrink. That frees no place among the running jobs."""
    bound = claim.bound
    most = getattr(bound.allowance.limit, bound.amount)
    most *= WHOLE_CARD if bound.amount == "gpus" else 1
    return bound.amount != "running_jobs" and bound.need(claim.least, ()) <= most


def _yielding_to(ledger: Ledger, allowance: Allowance, claims: list[HeldBack]) -> Iterator[int]:
    """To a higher priority; and if sweeps give way, to a user who would still hold less."""
    cluster, holdings, cores = ledger.cluster, ledger.in_use(allowance).holdings, Counter[str]()
    for holding in holdings.values():
        cores[holding.demand.owner] += holding.amount.cores
    rank = max(claim.rank for claim in claims)
    least = min(cores[claim.owner] + claim.least.cores for claim in claims if claim.rank == rank)
    for job in holdings.keys() & cluster.wants_more:
        allocation = cluster.allocations[job]
        demand = allocation.demand
        has_more = demand.rank == rank and cores[demand.owner] > least
        gives_way = demand.rank < rank or (has_more and cluster.policy.sweeps_give_way)
        if gives_way and is_above_minimum(allocation):
            yield job


def _is_past(room: Room, allocation: Allocation) -> bool:
    """As after a reload that lowered the limit."""
    bound = room.passed_by(allocation.held)
    return bound is not None and bound.amount != "running_jobs"


def _stops_growth(room: Room, allocation: Allocation) -> Bound | None:
    short = least_amount(allocation.demand) - room.left_after(allocation.held)
    for bound in room.bounds:
        is_held = bound.amount in ("cores", "gpus", "memory")
        if is_held and bound.need(short, ()) > 0 and bound.most == bound.need(room.most, ()):
            return bound
    return None
