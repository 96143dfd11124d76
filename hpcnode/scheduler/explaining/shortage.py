"""Which resource a job lacks, in the user's own numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as vary

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.text import plural, printable
from hpcnode.model.units import format_size, rough_size
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.cards import count_suitable, describe_choice
from hpcnode.scheduler.search.eligibility import (
    matches,
    node_limit,
    resources_of,
    socket_cores,
    why_barred,
)
from hpcnode.scheduler.types import Allocation, Demand, NodeInfo, Requirement


@dataclass(slots=True)
class Shortage:
    resource: str  # cores, sockets, nodes, memory or GPUs
    requirement: Requirement
    asked: str  # such as "8 cores on one node"
    on_one_node: bool
    best: str  # the most of it that one node offers
    total: int  # of cores, sockets or whole nodes; for the others, the nodes with enough
    candidates: list[NodeInfo]  # of the open nodes, which on an idle cluster are all
    needs_more: bool = False  # a node counts only if it also has the cores or GPUs asked for


def listed(words: Iterable[object], most: int = 6) -> str:
    texts = [printable(str(word)) for word in words]
    if len(texts) > most:
        return f"{', '.join(texts[:most])} and {len(texts) - most:,} more"
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))


def jobs_named(jobs: Iterable[int], most: int = 6) -> str:
    ids = sorted(jobs)
    return f"job{'s' if len(ids) > 1 else ''} {listed(ids, most)}"


def exact_size(size: int) -> str:
    """Never rounded up, since a user may ask for just this much."""
    rough = rough_size(size)
    if size < 1 << 20 or rough.replace(" ", "") == format_size(size):
        return rough
    return f"{size >> 20:,} MiB"


def is_candidate(requirement: Requirement, demand: Demand, node: NodeInfo) -> bool:
    is_allowed = node.name in requirement.required_nodes or (
        requirement.has_further_nodes and matches(demand.nodes, node)
    )
    return is_allowed and not why_barred(node, demand)


def shortage_in(
    availability: Availability, demand: Demand, allocation: Allocation | None = None
) -> Shortage | None:
    """Found by searching again with one resource left out. Licences are not looked at."""
    demand = replace(demand, licenses={})

    def fits(requirement: Requirement) -> bool:
        return availability.sizing(demand, allocation).cover(requirement)

    unmet = (requirement for requirement in demand.requirements if not fits(requirement))
    requirement = max(unmet, key=lambda requirement: requirement.min_cores, default=None)
    if requirement is None:
        return None
    held = allocation.held if allocation else {}
    # No other node has a core to offer, and while jobs wait these are few.
    offering = availability.open | {
        n: availability.nodes[n] for n in held if n in availability.nodes
    }
    nodes = [node for node in offering.values() if is_candidate(requirement, demand, node)]
    free = [
        availability.free_for(demand, m, resident=m.name in held) + held.get(m.name, NOTHING)
        for m in nodes
    ]
    most_nodes = min(node_limit(requirement, demand, availability.nodes.values()), demand.max_nodes)
    single = most_nodes == 1 or len(requirement.required_nodes) == 1 == requirement.min_cores
    choice = requirement.cards
    gpus = 1 if choice and choice.share else requirement.per_node.gpus
    gpus_asked = describe_choice(choice) if choice else plural(gpus, "GPU")
    free = [
        vary(each, gpus=count_suitable(choice, node, each))
        for node, each in zip(nodes, free, strict=True)
    ]
    bare = vary(requirement, per_node=NOTHING, cards=None, memory_per_core=0, max_nodes=most_nodes)
    has_gpus = not gpus or sum(each.gpus >= gpus for each in free) >= requirement.min_nodes
    if not fits(bare) and (has_gpus or not availability.idle):
        return _cores(requirement, most_nodes, single, nodes, free)
    # What a node has of the resource is no use unless it has the cores too.
    cores = requirement.min_cores if single and requirement.unit == "core" else 1
    if not single or has_gpus or not availability.idle:
        free = [each for each in free if each.cores >= cores]
    beside = [plural(cores, "core")] if cores > 1 else []
    with_gpus = [each for each in free if each.gpus >= gpus]
    if gpus and not fits(
        vary(bare, per_node=Resources(gpus=requirement.per_node.gpus), cards=choice)
    ):
        resource, amount = "GPUs", gpus_asked
        best = str(max((each.gpus for each in free), default=0))
        enough = len(with_gpus)
    else:
        if gpus:
            beside.append(gpus_asked)
        memory = resources_of(requirement, cores).memory
        resource, amount = "memory", f"{exact_size(memory)} of memory"
        best = exact_size(max((each.memory for each in with_gpus), default=0))
        enough = sum(each.memory >= memory for each in with_gpus)
    needs_more = bool(beside)
    if choice and (choice.total or choice.per_rank) and resource == "GPUs":
        asked = f"{_size(requirement)} with {amount}"
        return Shortage(resource, requirement, asked, True, best, enough, nodes, needs_more)
    if single:
        asked = f"{listed([amount, *beside])} on one node"
    elif resource == "memory" and requirement.memory_per_core:
        asked = f"{_size(requirement)} with {amount} for each core"
        needs_more = False
    else:
        asked = f"{_size(requirement)} with {listed([amount, *beside])} on each node"
    return Shortage(resource, requirement, asked, single, best, enough, nodes, needs_more)


def _size(requirement: Requirement) -> str:
    if requirement.unit == "node":
        return plural(requirement.min_nodes, "whole node")
    return plural(requirement.min_cores, requirement.unit)


def _cores(
    requirement: Requirement,
    most_nodes: int,
    single: bool,
    nodes: list[NodeInfo],
    free: Sequence[Resources],
) -> Shortage:
    pairs = list(zip(nodes, free, strict=True))
    asked = _size(requirement)
    if requirement.unit == "node":
        counts = [int(amount.cores >= node.capacity.cores) for node, amount in pairs]
        single = False
    elif requirement.unit == "socket":
        counts = [amount.cores // socket_cores(node) for node, amount in pairs]
    else:
        counts = [max(amount.cores, 0) for amount in free]
    if requirement.required_nodes:
        further = requirement.min_nodes - len(requirement.required_nodes)
        others = [plural(further, "more node")] if further else []
        asked += f" on {listed([*requirement.required_nodes, *others])}"
    elif single and requirement.min_cores > 1:
        asked += " on one node"
    elif requirement.unit != "node" and requirement.min_nodes > 1:
        asked += f" on {plural(requirement.min_nodes, 'node')}"
    elif requirement.unit != "node" and 1 < most_nodes < requirement.min_cores:
        asked += f" on at most {plural(most_nodes, 'node')}"
    if requirement.cores_per_node and not single:
        asked += f", {requirement.cores_per_node:,} on each"
    elif requirement.max_cores_per_node < requirement.min_cores:
        asked += f", at most {requirement.max_cores_per_node:,} on each"
    elif requirement.core_step > 1 and not single:
        asked += f", in groups of {requirement.core_step:,}"
    best = f"{max(counts, default=0):,}"
    return Shortage(f"{requirement.unit}s", requirement, asked, single, best, sum(counts), nodes)
