"""The largest placement that a job's limits allow."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

from msgspec import structs

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.search.cards import least_gpus
from hpcnode.scheduler.search.eligibility import resources_of
from hpcnode.scheduler.search.limit_sums import Room, counted
from hpcnode.scheduler.types import Demand, NodeInfo, Placement, Requirement, cores_in, merged

# Given a node and what is free there, the part of it that a job may take.
NodeCap = Callable[[NodeInfo, Resources], Resources]


def least_amount(demand: Demand) -> Resources:
    """A lower bound on what the job starts with."""
    return _least_for(demand.requirements)


@lru_cache(maxsize=4096)
def _least_for(requirements: tuple[Requirement, ...]) -> Resources:
    least = NOTHING
    for each in requirements:
        cores = max(each.min_cores, each.min_nodes)
        least |= resources_of(each, cores) + each.per_node * (each.min_nodes - 1)
        least |= Resources(gpus=least_gpus(each))
    return counted(least)


def within_room(
    room: Room,
    demand: Demand,
    held: Mapping[str, Resources],
    cap: NodeCap | None,
    search: Callable[[Demand, NodeCap], Placement | None],
) -> Placement | None:
    """What `search` adds to `held`, made to fit the room."""
    if not held and room.passed_by_amount(least_amount(demand)):
        return None
    left, closed = room.left_after(held), room.closed_to(held)

    def limited(node: NodeInfo, free: Resources) -> Resources:
        is_new = node.name not in held
        if is_new and any(node.name not in shared for shared in closed):
            return NOTHING
        if not demand.exclusive:
            free = _at_most(free, left)
        elif is_new and not left.contains(counted(node.capacity)):
            return NOTHING
        return cap(node, free) if cap and free else free

    def up_to(cores: int) -> Placement | None:
        return search(replace(demand, max_cores=min(cores, demand.max_cores)), limited)

    def fits(more: Placement) -> bool:
        return not more or not room.passed_by(merged(held, more))

    more = up_to(room.most.cores)
    if more is None or fits(more):
        return more
    # Each node's part fits, but not their sum. Fewer cores bring fewer nodes, GPUs and bytes.
    best, low, high = None, max(cores_in(held), 1), cores_in(held) + cores_in(more) - 1
    while low <= high:
        middle = (low + high) // 2
        more = up_to(middle)
        if more is not None and not fits(more):
            high = middle - 1
        else:
            best, low = best if more is None else more, middle + 1
    return best


def _at_most(free: Resources, left: Resources) -> Resources:
    """Which cards suit the job is not known here, so all are offered while any part is left."""
    cores, memory = min(free.cores, left.cores), min(free.memory, left.memory)
    if not left.gpus:
        return Resources(cores, memory, 0, free.named)
    gpus = free.gpus if free.cards else min(free.gpus, left.gpus // WHOLE_CARD)
    return structs.replace(free, cores=cores, memory=memory, gpus=gpus)
