"""A simulated cluster that carries out plans, for replay and for forecasts."""

from collections.abc import Iterable
from dataclasses import replace

from hpcnode.scheduler.search.eligibility import is_guest
from hpcnode.scheduler.types import (
    Allocation,
    Assignment,
    ClusterSnapshot,
    Demand,
    Placement,
    merged,
    without,
)


class SimulatedCluster:
    """Works on its own copy of `cluster`. If `only` some jobs will end, just theirs is copied."""

    def __init__(self, cluster: ClusterSnapshot, only: Iterable[int] | None = None) -> None:
        self.nodes, self.allocations = dict(cluster.nodes), dict(cluster.allocations)
        names = set(self.nodes) if only is None else set()
        for job in cluster.allocations if only is None else only:
            self.allocations[job] = replace(self.allocations[job])
            names.update(self.allocations[job].held)
        for name in names & self.nodes.keys():
            m = self.nodes[name]
            self.nodes[name] = replace(m, jobs=set(m.jobs), account_holders=set(m.account_holders))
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
        owner = allocation.demand.owner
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

    def end(self, job: int) -> None:
        self.give_back(job, self.allocations[job].held)
        del self.allocations[job]
        self.borrowers.discard(job)
