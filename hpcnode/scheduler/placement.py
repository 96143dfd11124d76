"""Inside one job's allocation: where a task goes, and what the job can give back."""

from collections.abc import Mapping

from hpcnode.model.resources import NOTHING, Share
from hpcnode.scheduler.eligibility import is_large_enough, node_limit
from hpcnode.scheduler.sizing import Sizing, fixed_share, is_loose, place_within
from hpcnode.scheduler.types import (
    UNBOUNDED,
    Allocation,
    Demand,
    Holding,
    Machine,
    Need,
    cores_in,
    without,
)


def slot_share(
    need: Need, machines: Mapping[str, Machine], demand: Demand | None = None
) -> Share | None:
    """The one share that an instance takes, if it always lies on one node with a fixed size.

    Without the job's `demand`, that is only sure if every node is large enough.
    """
    share = fixed_share(need)
    if share is None or need.max_cores == 1 or need.max_nodes == 1 or need.cores_per_node:
        return share
    if need.max_nodes:
        return None
    if demand is not None:
        return share if node_limit(need, demand, machines.values()) == 1 else None
    return share if all(is_large_enough(machine, need) for machine in machines.values()) else None


def place_task(need: Need, holding: Holding, machines: Mapping[str, Machine]) -> Allocation | None:
    """One instance inside `holding.spare`, as near its maximum as that allows."""
    allocation = holding.allocation
    spare = {
        name: share
        for name, share in holding.spare.items()
        if name in machines
        and machines[name].available
        and (not need.alone or share == allocation[name])
    }
    place = place_within(need, holding.demand, spare, allocation, machines, UNBOUNDED)
    return {name: spare[name] for name in place} if place and need.alone else place


def is_short(holding: Holding, machines: Mapping[str, Machine]) -> bool:
    """Whether the job has a need that its whole allocation could not hold."""
    demand, allocation = holding.demand, holding.allocation
    return not all(
        cores_in(allocation) >= need.min_cores
        if is_loose(need)
        else place_within(need, demand, allocation, allocation, machines, 0)
        for need in demand.needs
    )


def may_grow(holding: Holding, machines: Mapping[str, Machine]) -> bool:
    """Whether the job belongs among the cluster's hungry ones."""
    if holding.demand.wants:
        return True
    for need in holding.demand.needs if holding.demand.until_canceled else ():
        if need.reserve and (
            cores_in(holding.allocation) < need.max_cores
            if is_loose(need)
            else need.max_cores > need.min_cores or need.max_nodes > need.min_nodes
        ):
            return True
    return is_short(holding, machines)


def surplus(
    holding: Holding,
    machines: Mapping[str, Machine],
    *,
    yielding: bool,
    vacate: frozenset[str] = frozenset(),
) -> Allocation:
    """The part of `holding.spare` that neither the needs nor, unless yielding, the wants use.

    A yielding job that can do without the nodes in `vacate` leaves those and goes on elsewhere.
    """
    if yielding and vacate and holding.spare:
        rest = {name: share for name, share in holding.allocation.items() if name not in vacate}
        spare = {name: share for name, share in holding.spare.items() if name in rest}
        elsewhere = Holding(holding.demand, rest, None, spare)
        if not is_short(elsewhere, machines):
            wanted = {name: share for name, share in holding.spare.items() if name in vacate}
            return wanted | surplus(elsewhere, machines, yielding=False)
    demand, spare = holding.demand, holding.spare
    wants = () if yielding else demand.wants
    if not spare or (wants and _is_all_wanted(holding, machines)):
        return {}
    if not wants and all(_is_busy_with(need, holding) for need in demand.needs):
        return dict(spare)
    needs = demand.needs
    if is_short(holding, machines):
        # It must wait for more anyway. Two such jobs that kept a part could wait for ever.
        needs = tuple(need for need in needs if need.reserve and demand.until_canceled)
    busy = without(holding.allocation, spare)
    idle = sorted(
        (name for name in spare if name not in busy),
        key=lambda name: name not in machines or not machines[name].available,
    )
    held = busy | dict.fromkeys(idle, NOTHING)
    sizing = Sizing(demand, machines, (), lambda m: spare.get(m.name, NOTHING), held, busy)
    sizing.is_new = not busy
    if not sizing.complete(needs, generous=not yielding) and len(needs) == len(demand.needs):
        return {}
    return without(holding.allocation, sizing.held)


def _is_all_wanted(holding: Holding, machines: Mapping[str, Machine]) -> bool:
    """A sweep in full flow: the next instances will fill just what the last ones left."""
    demand = holding.demand
    need, count = demand.wants[0]
    share = fixed_share(need)
    if share is None or len(holding.allocation) > demand.max_nodes:
        return False
    for name, spare in holding.spare.items():
        fits = spare.times(share, count)
        count -= fits
        if share * fits != spare or name in demand.nodes.excluded:
            return False
        if name not in machines or not machines[name].available:
            return False
    return demand.max_cores == UNBOUNDED or cores_in(holding.allocation) <= demand.max_cores


def _is_busy_with(need: Need, holding: Holding) -> bool:
    """Whether running tasks on some node take as much as the need, so no spare is kept for it."""
    share = fixed_share(need)
    return share is not None and any(
        (held - holding.spare.get(name, NOTHING)).holds(share)
        for name, held in holding.allocation.items()
        if name not in holding.demand.nodes.excluded
    )


def licenses_for(demand: Demand, allocation: Mapping[str, Share]) -> dict[str, int]:
    """The licences that the job holds together with that allocation."""
    if not demand.licenses:
        return {}
    size = len(allocation) if demand.by_node else cores_in(allocation)
    return {name: count or size for name, count in demand.licenses.items()}
