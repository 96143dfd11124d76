"""A simulated cluster that carries out plans, for replay and for forecasts."""

from collections.abc import Iterable
from dataclasses import fields, replace
from operator import attrgetter

from hpcnode.scheduler.search.eligibility import is_guest
from hpcnode.scheduler.types import (
    Allocation,
    Assignment,
    ClusterSnapshot,
    Demand,
    NodeInfo,
    Placement,
    merged,
    without,
)

_fields_of = attrgetter(*(field.name for field in fields(NodeInfo)))


def _copy_of(node: NodeInfo) -> NodeInfo:
    """`replace` takes four times as long, and a forecast copies every node."""
    copy = NodeInfo(*_fields_of(node))
    copy.jobs, copy.account_holders = set(node.jobs), set(node.account_holders)
    return copy


class SimulatedCluster:
    """Works on its own copy of `cluster`. If `only` some jobs will end, just theirs is copied."""

    def __init__(self, cluster: ClusterSnapshot, only: Iterable[int] | None = None) -> None:
        self.nodes, self.allocations = dict(cluster.nodes), dict(cluster.allocations)
        names: set[str] = set()
        for job in cluster.allocations if only is None else only:
            self.allocations[job] = replace(self.allocations[job])
            names.update(self.allocations[job].held)
        for name in cluster.nodes if only is None else names & self.nodes.keys():
            self.nodes[name] = _copy_of(self.nodes[name])
        self.borrowers = set(cluster.borrowers)
        self.cluster = replace(
            cluster,
            nodes=self.nodes,
            allocations=self.allocations,
            borrowers=self.borrowers,
            claims=(),
            wants_more=(),
            in_reservations=tuple,
            standings=dict,
        )

    def assign(self, demand: Demand, assignment: Assignment, now: float) -> Allocation:
        allocation = self.allocations.get(demand.id)
        if allocation is None:
            ends_at = now + demand.runtime if demand.runtime else None
            allocation = self.allocations[demand.id] = Allocation(demand, {}, ends_at)
        allocation.held = merged(allocation.held, assignment.placement)
        allocation.spare = merged(allocation.spare, assignment.placement)
        if demand.licenses:
            allocation.licenses += assignment.licenses
        for name, amount in assignment.placement.items():
            node = self.nodes[name]
            node.occupy(demand, amount)
            if is_guest(demand, node) and demand.owner not in node.account_holders:
                node.account_holders.add(demand.owner)
                node.spare_accounts -= 1
        return allocation

    def give_back(self, job: int, part: Placement) -> None:
        allocation = self.allocations[job]
        allocation.held = without(allocation.held, part)
        allocation.spare = without(allocation.spare, part) if allocation.held else {}
        self._free(allocation, part)

    def end(self, job: int) -> None:
        allocation = self.allocations.pop(job)
        held, allocation.held, allocation.spare = allocation.held, {}, {}
        self._free(allocation, held)
        self.borrowers.discard(job)

    def _free(self, allocation: Allocation, part: Placement) -> None:
        """`part` has been taken out of the allocation."""
        job, owner = allocation.demand.id, allocation.demand.owner
        for name, amount in part.items():
            node = self.nodes.get(name)
            if node is None:
                continue
            node.free += amount
            if name not in allocation.held:
                node.jobs.discard(job)
                node.exclusive &= bool(node.jobs)
                if owner in node.account_holders and not any(
                    self.allocations[other].demand.owner == owner
                    for other in node.jobs
                    if other in self.allocations
                ):
                    node.account_holders.remove(owner)
                    node.spare_accounts += 1
