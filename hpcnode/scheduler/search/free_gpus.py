"""A free GPU keeps some of its node, so that jobs without one cannot make it useless."""

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.types import Demand, NodeInfo


def uses_gpus(demand: Demand) -> bool:
    return any(
        requirement.per_node.gpus or (requirement.cards and requirement.cards.share)
        for requirement in demand.requirements
    )


def beside_free_gpus(cores_each: int, demand: Demand, node: NodeInfo, free: Resources) -> Resources:
    """The part of `free` that a job without GPUs may take."""
    if free.gpus <= 0:
        return free
    if demand.exclusive and demand.id not in node.jobs:
        return NOTHING
    capacity = node.capacity
    # Together they keep at most half of the node, unless that is less than a core for each.
    cores = free.gpus * max(1, min(cores_each, capacity.cores // (2 * capacity.gpus)))
    return (free - Resources(cores, capacity.memory // capacity.cores * cores)) | NOTHING
