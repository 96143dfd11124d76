"""Sweeps shrink, as their instances end, to make room under a limit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import Resources
from hpcnode.scheduler.limit_gate import LimitGate, held_back_by
from hpcnode.scheduler.rules.limit_set import Allowance, Bound
from hpcnode.scheduler.rules.parking import HeldBack
from hpcnode.scheduler.search.availability import is_above_minimum
from hpcnode.scheduler.search.limit_caps import least_amount
from hpcnode.scheduler.search.limit_sums import Ledger, Room
from hpcnode.scheduler.types import Allocation, Holding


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
    cluster, holdings = ledger.cluster, ledger.in_use(allowance).holdings
    rank = max(claim.rank for claim in claims)
    best = [claim for claim in claims if claim.rank == rank]
    with_more: set[str] = set()
    for amount in {claim.bound.amount for claim in best}:
        alike = [claim for claim in best if claim.bound.amount == amount]
        with_more |= _who_holds_more(holdings.values(), alike)
    for job in holdings.keys() & cluster.wants_more:
        allocation = cluster.allocations[job]
        demand = allocation.demand
        has_more = demand.rank == rank and demand.owner in with_more
        gives_way = demand.rank < rank or (has_more and cluster.policy.sweeps_give_way)
        if gives_way and is_above_minimum(allocation):
            yield job


def _who_holds_more(holdings: Iterable[Holding], claims: list[HeldBack]) -> set[str]:
    """Than some claimant would, of the one amount that they all wait for."""
    bound, held = claims[0].bound, defaultdict[str, float](float)

    def size(amount: Resources) -> float:
        return bound.need(amount, ()) if bound.amount in ("gpus", "memory") else amount.cores

    for holding in holdings:
        held[holding.demand.owner] += size(holding.amount)
    least = min(held[claim.owner] + size(claim.least) for claim in claims)
    return {owner for owner, amount in held.items() if amount > least}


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
