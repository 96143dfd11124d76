"""Inside one job's allocation: where a task goes, and what the job can give back."""

from collections.abc import Mapping

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.search.eligibility import is_large_enough, node_limit
from hpcnode.scheduler.search.sizing import Sizing, fixed_size, place_within, takes_any_cores
from hpcnode.scheduler.types import (
    UNBOUNDED,
    Allocation,
    Demand,
    NodeInfo,
    Placement,
    Requirement,
    cores_in,
    merged,
    without,
)


def slot_size(
    requirement: Requirement, nodes: Mapping[str, NodeInfo], demand: Demand | None = None
) -> Resources | None:
    """The one amount that an instance takes, if it always lies on one node with a fixed size.

    Without the job's `demand`, that is only sure if every node is large enough.
    """
    amount = fixed_size(requirement)
    if (
        amount is None
        or requirement.max_cores == 1
        or requirement.max_nodes == 1
        or requirement.cores_per_node
    ):
        return amount
    if requirement.max_nodes:
        return None
    if demand is not None:
        return amount if node_limit(requirement, demand, nodes.values()) == 1 else None
    return amount if all(is_large_enough(node, requirement) for node in nodes.values()) else None


def place_task(
    requirement: Requirement, allocation: Allocation, nodes: Mapping[str, NodeInfo]
) -> Placement | None:
    """One instance inside `allocation.spare`, as near its maximum as that allows."""
    placement = allocation.held
    spare = {
        name: amount
        for name, amount in allocation.spare.items()
        if name in nodes
        and nodes[name].available
        and (not requirement.exclusive or amount == placement[name])
    }
    place = place_within(requirement, allocation.demand, spare, placement, nodes, UNBOUNDED)
    return {name: spare[name] for name in place} if place and requirement.exclusive else place


def is_undersized(allocation: Allocation, nodes: Mapping[str, NodeInfo]) -> bool:
    """Whether the job has a requirement that its whole allocation could not hold."""
    demand, placement = allocation.demand, allocation.held
    return not all(
        cores_in(placement) >= requirement.min_cores
        if takes_any_cores(requirement)
        else place_within(requirement, demand, placement, placement, nodes, 0)
        for requirement in demand.requirements
    )


def may_grow(allocation: Allocation, nodes: Mapping[str, NodeInfo]) -> bool:
    """Whether the job belongs in the snapshot's `wants_more`."""
    demand = allocation.demand
    if demand.wants:
        return True
    if demand.until_canceled:
        for requirement in demand.requirements:
            if requirement.job_level and _may_stretch(requirement, allocation):
                return True
    return is_undersized(allocation, nodes)


def _may_stretch(requirement: Requirement, allocation: Allocation) -> bool:
    if takes_any_cores(requirement):
        return cores_in(allocation.held) < requirement.max_cores
    return (
        requirement.max_cores > requirement.min_cores
        or requirement.max_nodes > requirement.min_nodes
    )


def surplus(
    allocation: Allocation,
    nodes: Mapping[str, NodeInfo],
    *,
    yielding: bool,
    vacate: frozenset[str] = frozenset(),
) -> Placement:
    """The part of `allocation.spare` that no requirement nor, unless yielding, any want uses.

    A yielding job that can do without the nodes in `vacate` leaves those and goes on elsewhere.
    """
    if yielding and vacate and allocation.spare:
        rest = {name: amount for name, amount in allocation.held.items() if name not in vacate}
        spare = {name: amount for name, amount in allocation.spare.items() if name in rest}
        elsewhere = Allocation(allocation.demand, rest, None, spare)
        if not is_undersized(elsewhere, nodes):
            wanted = {name: amount for name, amount in allocation.spare.items() if name in vacate}
            return wanted | surplus(elsewhere, nodes, yielding=False)
    demand, spare = allocation.demand, allocation.spare
    wants = () if yielding else demand.wants
    if not spare or (wants and _is_all_wanted(allocation, nodes)):
        return {}
    if not wants and all(
        _is_busy_with(requirement, allocation) for requirement in demand.requirements
    ):
        return dict(spare)
    requirements = demand.requirements
    if is_undersized(allocation, nodes):
        # It must wait for more anyway. Two such jobs that kept a part could wait for ever.
        requirements = tuple(
            requirement
            for requirement in requirements
            if requirement.job_level and demand.until_canceled
        )
    busy = without(allocation.held, spare)
    idle = sorted(
        (name for name in spare if name not in busy),
        key=lambda name: name not in nodes or not nodes[name].available,
    )
    held = busy | dict.fromkeys(idle, NOTHING)
    sizing = Sizing(demand, nodes, (), lambda m: spare.get(m.name, NOTHING), held, busy)
    sizing.is_new = not busy
    if not sizing.complete(requirements, to_maximum=not yielding) and len(requirements) == len(
        demand.requirements
    ):
        return {}
    return without(allocation.held, sizing.held)


def would_keep(allocation: Allocation, more: Placement, nodes: Mapping[str, NodeInfo]) -> bool:
    """Growth that the job gave straight back would keep the head busy for ever."""
    placement, spare = merged(allocation.held, more), merged(allocation.spare, more)
    grown = Allocation(allocation.demand, placement, allocation.ends_at, spare)
    back = surplus(grown, nodes, yielding=False)
    return not all(back.get(name, NOTHING).contains(amount) for name, amount in more.items())


def _is_all_wanted(allocation: Allocation, nodes: Mapping[str, NodeInfo]) -> bool:
    """A sweep in full flow: the next instances will fill just what the last ones left."""
    demand = allocation.demand
    requirement, count = demand.wants[0]
    amount = fixed_size(requirement)
    if amount is None or len(allocation.held) > demand.max_nodes:
        return False
    for name, spare in allocation.spare.items():
        fits = spare.how_many_fit(amount, count)
        count -= fits
        if amount * fits != spare or name in demand.nodes.excluded:
            return False
        if name not in nodes or not nodes[name].available:
            return False
    return demand.max_cores == UNBOUNDED or cores_in(allocation.held) <= demand.max_cores


def _is_busy_with(requirement: Requirement, allocation: Allocation) -> bool:
    """Whether running tasks on some node take as much as it does, so no spare is kept for it."""
    amount = fixed_size(requirement)
    return amount is not None and any(
        (held - allocation.spare.get(name, NOTHING)).contains(amount)
        for name, held in allocation.held.items()
        if name not in allocation.demand.nodes.excluded
    )


def licenses_for(demand: Demand, placement: Mapping[str, Resources]) -> Resources:
    """The licences that the job holds together with that placement."""
    if not demand.licenses:
        return NOTHING
    return licenses_at_size(demand, len(placement) if demand.by_node else cores_in(placement))


def licenses_at_size(demand: Demand, size: int) -> Resources:
    return Resources.of_named({name: count or size for name, count in demand.licenses.items()})
