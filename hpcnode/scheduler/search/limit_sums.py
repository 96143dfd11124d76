"""What each allowance has in use, and so how much a job may hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import inf

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.rules.limit_set import Allowance, Bound, Charged
from hpcnode.scheduler.types import (
    Allocation,
    ClusterSnapshot,
    Demand,
    Holding,
    InUse,
    KeptSums,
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
        if allowance not in self._in_use:
            kept, now = self.in_force.kept, self.in_force.now
            if kept and kept.allocations is self.cluster.allocations:
                self._bring_up_to_date(kept)
                summed = kept.in_use.get(allowance) or InUse(now)
                in_use = summed.copy_at(now, with_hours=allowance.limit.counts_hours)
            else:
                in_use = InUse(now)
                for allocation in self._allocations_under(allowance):
                    self._enter(in_use, allowance, allocation)
            self._in_use[allowance] = in_use
        return self._in_use[allowance]

    def _allocations_under(self, allowance: Allowance) -> Iterator[Allocation]:
        who, by_owner = allowance.limit.who, self._by_owner
        for owned in [by_owner.get(allowance.user, [])] if allowance.user else by_owner.values():
            yield from (each for each in owned if who.matches(each.demand.names))

    def _bring_up_to_date(self, kept: KeptSums) -> None:
        for job in kept.allocations if kept.changed is None else kept.changed:
            for allowance in kept.counted.pop(job, ()):
                kept.in_use[allowance].pop(job)
            if allocation := kept.allocations.get(job):
                kept.counted[job] = self.allowances(allocation.demand)
                for allowance in kept.counted[job]:
                    self._enter(
                        kept.in_use.setdefault(allowance, InUse(inf)), allowance, allocation
                    )
        kept.changed = set()

    def _enter(self, in_use: InUse, allowance: Allowance, allocation: Allocation) -> None:
        held = allocation.held
        if allocation.loan and allowance.limit.borrow:
            own = allocation.loan.own
            held = {name: own[name] & held[name] for name in own if name in held}
            if not held:
                return
        in_use.put(self._holding(allocation.demand, held, allocation.ends_at))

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
        bounds.sort(key=lambda bound: not bound.is_spent)  # No job's end lifts those.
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
