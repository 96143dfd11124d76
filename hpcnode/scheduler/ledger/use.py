"""What each allowance has in use, and so how much a job may hold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.allowances.limit_set import Allowance, Bound, Charged
from hpcnode.scheduler.types import (
    Allocation,
    ClusterSnapshot,
    Demand,
    LimitsInForce,
    NodeInfo,
    Placement,
    merged,
)

_NO_BOUND = 1 << 62
_NOT_CHARGED = Charged()


def counted(amount: Resources) -> Resources:
    """The part that limits count. Here `gpus` is in parts of a card, so that shares count."""
    if not (amount.gpus or amount.cards):
        return amount
    return Resources(amount.cores, amount.memory, round(amount.gpu_amount * WHOLE_CARD))


def kept_from_others(
    demand: Demand, placement: Mapping[str, Resources], nodes: Mapping[str, NodeInfo]
) -> Resources:
    """An exclusive job keeps the whole of each of its nodes."""
    kept = NOTHING
    for name, amount in placement.items():
        kept += counted(nodes[name].capacity if demand.exclusive and name in nodes else amount)
    return kept


@dataclass(slots=True)
class Holding:
    """One job's part in an allowance."""

    demand: Demand
    placement: Mapping[str, Resources]
    amount: Resources
    ends_at: float | None


@dataclass(slots=True)
class InUse:
    """An allowance's running jobs, and their sums."""

    now: float
    holdings: dict[int, Holding] = field(default_factory=dict)
    amount: Resources = NOTHING
    # Hours that jobs with a time limit may still use. They are kept for them.
    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    _nodes: Counter[str] | None = None

    def put(self, holding: Holding) -> None:
        self.pop(holding.demand.id)
        self.holdings[holding.demand.id] = holding
        self.amount += holding.amount
        self._count(holding, 1)

    def pop(self, job: int) -> Holding | None:
        holding = self.holdings.pop(job, None)
        if holding:
            self.amount -= holding.amount
            self._count(holding, -1)
        return holding

    def _count(self, holding: Holding, sign: int) -> None:
        if holding.ends_at is not None and holding.ends_at > self.now:
            seconds = sign * (holding.ends_at - self.now)
            self.core_seconds += holding.amount.cores * seconds
            self.gpu_seconds += holding.amount.gpus * seconds / WHOLE_CARD
        if self._nodes is not None:
            self._nodes.update(dict.fromkeys(holding.placement, sign))

    def nodes(self) -> set[str]:
        if self._nodes is None:
            self._nodes = Counter(n for each in self.holdings.values() for n in each.placement)
        return {name for name, jobs in self._nodes.items() if jobs}


def bounds_of(
    allowance: Allowance,
    others: InUse,
    charged: Charged,
    seconds: float | None,
    *,
    is_running: bool = False,
) -> Iterator[Bound]:
    """`seconds`: how long the job may run. With no time limit it needs only some hours left."""
    limit = allowance.limit
    if limit.runtime and (seconds or inf) > limit.runtime + 1e-3 and not is_running:
        yield Bound(allowance, "runtime", "cores", 0)
    if limit.running_jobs is not None and len(others.holdings) >= limit.running_jobs:
        yield Bound(allowance, "running_jobs", "cores", 0)
    for name, most, used in (
        ("cores", limit.cores, others.amount.cores),
        ("gpus", limit.gpus and limit.gpus * WHOLE_CARD, others.amount.gpus),
        ("memory", limit.memory, others.amount.memory),
    ):
        if most is not None:
            yield Bound(allowance, name, name, max(most - used, 0))
    if limit.nodes is not None:
        shared = frozenset(others.nodes())
        yield Bound(allowance, "nodes", "nodes", max(limit.nodes - len(shared), 0), shared)
    for name, resource, hours, spent in (
        ("core_hours", "cores", limit.core_hours, charged.core_seconds + others.core_seconds),
        ("gpu_hours", "gpus", limit.gpu_hours, charged.gpu_seconds + others.gpu_seconds),
    ):
        if hours is None:
            continue
        left = hours * 3600 - spent
        if left <= 0:
            yield Bound(allowance, name, resource, 0, is_spent=True)
        elif seconds:
            unit = WHOLE_CARD if resource == "gpus" else 1
            yield Bound(allowance, name, resource, int(left / seconds * unit + 1e-6))


class Room:
    """The most that one job may hold in all."""

    def __init__(self, demand: Demand, bounds: list[Bound], nodes: Mapping[str, NodeInfo]) -> None:
        self._demand, self.bounds, self._nodes = demand, bounds, nodes
        most = dict.fromkeys(("cores", "memory", "gpus", "nodes"), _NO_BOUND)
        for bound in bounds:
            most[bound.resource] = min(most[bound.resource], bound.most)
        self.most = Resources(most["cores"], most["memory"], most["gpus"])
        self.counts_nodes = most["nodes"] < _NO_BOUND

    def passed_by_amount(self, amount: Resources) -> Bound | None:
        return self._passed(amount, ())

    def passed_by(self, placement: Mapping[str, Resources]) -> Bound | None:
        return self._passed(kept_from_others(self._demand, placement, self._nodes), placement)

    def _passed(self, amount: Resources, nodes: Iterable[str]) -> Bound | None:
        return next((each for each in self.bounds if each.need(amount, nodes) > each.most), None)

    def left_after(self, held: Mapping[str, Resources]) -> Resources:
        return (self.most - kept_from_others(self._demand, held, self._nodes)) | NOTHING

    def closed_to(self, held: Mapping[str, Resources]) -> list[frozenset[str]]:
        """A new node must be in each of these, since their limits allow no further one."""
        return [
            bound.shared_nodes
            for bound in self.bounds
            if bound.resource == "nodes" and bound.need(NOTHING, held) >= bound.most
        ]


class Ledger:
    """For one pass. An allowance's use is summed when it is first asked for."""

    def __init__(self, cluster: ClusterSnapshot, in_force: LimitsInForce) -> None:
        self.in_force, self.cluster = in_force, cluster
        self._in_use: dict[Allowance, InUse] = {}

    def allowances(self, demand: Demand) -> tuple[Allowance, ...]:
        return self.in_force.limits.allowances(demand.owner, demand.names)

    def charged(self, allowance: Allowance) -> Charged:
        if not allowance.limit.counts_hours:
            return _NOT_CHARGED
        return self.in_force.charged(allowance)

    @cached_property
    def _by_owner(self) -> dict[str, list[Allocation]]:
        by_owner: dict[str, list[Allocation]] = {}
        for allocation in {**self.cluster.allocations, **self.in_force.loans}.values():
            by_owner.setdefault(allocation.demand.owner, []).append(allocation)
        return by_owner

    def in_use(self, allowance: Allowance) -> InUse:
        in_use = self._in_use.get(allowance)
        if in_use is None:
            in_use = self._in_use[allowance] = InUse(self.in_force.now)
            for allocation in self._allocations_under(allowance):
                held = allocation.held
                if allocation.loan and allowance.limit.borrow:
                    own = allocation.loan.own
                    held = {name: own[name] & held[name] for name in own if name in held}
                    if not held:
                        continue
                in_use.put(self._holding(allocation.demand, held, allocation.ends_at))
        return in_use

    def _allocations_under(self, allowance: Allowance) -> Iterator[Allocation]:
        who, by_owner = allowance.limit.who, self._by_owner
        for owned in [by_owner.get(allowance.user, [])] if allowance.user else by_owner.values():
            yield from (each for each in owned if who.matches(each.demand.names))

    def _holding(self, demand: Demand, held: Placement, ends_at: float | None) -> Holding:
        return Holding(demand, held, kept_from_others(demand, held, self.cluster.nodes), ends_at)

    def _binding(self, demand: Demand) -> Iterable[Allowance]:
        allowances = self.allowances(demand)
        if demand.borrows:
            return [each for each in allowances if not each.limit.borrow]
        return allowances

    def end_of(self, demand: Demand) -> float | None:
        cluster = self.cluster
        if running := cluster.allocations.get(demand.id) or self.in_force.loans.get(demand.id):
            return running.ends_at
        return self.in_force.now + demand.runtime if demand.runtime else None

    def room(self, demand: Demand) -> Room | None:
        """None if no limit bounds the job."""
        bounds: list[Bound] = []
        ends_at, is_running = self.end_of(demand), demand.id in self.cluster.allocations
        seconds = None if ends_at is None else max(ends_at - self.in_force.now, 0)
        for allowance in self._binding(demand):
            in_use = self.in_use(allowance)
            own = in_use.pop(demand.id)
            bounds += bounds_of(
                allowance, in_use, self.charged(allowance), seconds, is_running=is_running
            )
            if own:
                in_use.put(own)
        return Room(demand, bounds, self.cluster.nodes) if bounds else None

    def take(self, demand: Demand, more: Mapping[str, Resources]) -> None:
        is_converted = demand.id in self.in_force.loans and demand.id not in self.cluster.borrowers
        for allowance in self._binding(demand):
            if is_converted and not allowance.limit.borrow:
                continue  # That limit has counted the loan all along.
            in_use = self.in_use(allowance)
            own = in_use.holdings.get(demand.id)
            held = merged(own.placement if own else {}, more)
            in_use.put(self._holding(demand, held, self.end_of(demand)))

    def has_spent_hours(self, allocation: Allocation) -> bool:
        room = self.room(replace(allocation.demand, borrows=allocation.loan is not None))
        amount = kept_from_others(allocation.demand, allocation.held, self.cluster.nodes)
        return room is not None and any(b.is_spent and b.need(amount, ()) for b in room.bounds)
