"""The largest placement that a job's limits allow."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from msgspec import structs

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.eligibility import resources_of
from hpcnode.scheduler.ledger.use import Room, counted
from hpcnode.scheduler.types import Demand, NodeInfo, Placement, cores_in, merged

# Given a node and what is free there, the part of it that a job may take.
NodeCap = Callable[[NodeInfo, Resources], Resources]


def least_amount(demand: Demand) -> Resources:
    """A lower bound on what the job starts with."""
    least = NOTHING
    for each in demand.requirements:
        cores = max(each.min_cores, each.min_nodes)
        least |= resources_of(each, cores) + each.per_node * (each.min_nodes - 1)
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
            free = structs.replace(
                free,
                cores=min(free.cores, left.cores),
                memory=min(free.memory, left.memory),
                gpus=min(free.gpus, left.gpus // WHOLE_CARD),
            )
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
