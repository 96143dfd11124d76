"""Which resource keeps a job out of a room, in the user's own numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as vary

from hpcnode.model.resources import Share
from hpcnode.model.text import plural, printable
from hpcnode.model.units import format_size, rough_size
from hpcnode.scheduler.availability import Room
from hpcnode.scheduler.eligibility import matches, node_limit, objection, share_of, socket_cores
from hpcnode.scheduler.types import Demand, Holding, Machine, Need


@dataclass(slots=True)
class Shortage:
    resource: str  # cores, sockets, nodes, memory or GPUs
    need: Need
    asked: str  # such as "8 cores on one node"
    on_one_node: bool
    best: str  # the most of it that one node offers
    total: int  # of cores, sockets or whole nodes; for the others, the nodes with enough
    candidates: list[Machine]


def listed(words: Iterable[object], most: int = 6) -> str:
    texts = [printable(str(word)) for word in words]
    if len(texts) > most:
        return f"{', '.join(texts[:most])} and {len(texts) - most:,} more"
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))


def exact_size(size: int) -> str:
    """Never rounded up, since a user may ask for just this much."""
    rough = rough_size(size)
    if size < 1 << 20 or rough.replace(" ", "") == format_size(size):
        return rough
    return f"{size >> 20:,} MiB"


def candidates_for(need: Need, demand: Demand, machines: Iterable[Machine]) -> list[Machine]:
    required = need.required_nodes
    return [
        machine
        for machine in machines
        if (machine.name in required if required else matches(demand.nodes, machine))
        and not objection(machine, demand)
    ]


def shortage_in(room: Room, demand: Demand, holding: Holding | None = None) -> Shortage | None:
    """Found by asking the room again with one resource left out. Licences are not looked at."""
    demand = replace(demand, licenses={})

    def fits(need: Need) -> bool:
        return room.sizing(demand, holding).cover(need)

    unmet = (need for need in demand.needs if not fits(need))
    need = max(unmet, key=lambda need: need.min_cores, default=None)
    if need is None:
        return None
    machines = candidates_for(need, demand, room.machines.values())
    held = holding.allocation if holding else {}
    free = [
        room.free_for(demand, m, resident=m.name in held) + held.get(m.name, Share())
        for m in machines
    ]
    most_nodes = min(node_limit(need, demand, room.machines.values()), demand.max_nodes)
    single = most_nodes == 1 or len(need.required_nodes) == 1 == need.min_cores
    bare = vary(need, gpus=0, memory=0, memory_per_core=0, max_nodes=most_nodes)
    has_gpus = not need.gpus or sum(share.gpus >= need.gpus for share in free) >= need.min_nodes
    if not fits(bare) and (has_gpus or not room.idle):
        return _cores(need, most_nodes, single, machines, free)
    # What a node has of the resource is no use unless it has the cores too.
    cores = need.min_cores if single and need.unit == "core" else 1
    if not single or has_gpus or not room.idle:
        free = [share for share in free if share.cores >= cores]
    beside = [plural(cores, "core")] if cores > 1 else []
    if need.gpus and not fits(vary(bare, gpus=need.gpus)):
        resource, amount = "GPUs", plural(need.gpus, "GPU")
        best = str(max((share.gpus for share in free), default=0))
        enough = sum(share.gpus >= need.gpus for share in free)
    else:
        free = [share for share in free if share.gpus >= need.gpus]
        beside += [plural(need.gpus, "GPU")] if need.gpus else []
        memory = share_of(need, cores).memory
        resource, amount = "memory", f"{exact_size(memory)} of memory"
        best = exact_size(max((share.memory for share in free), default=0))
        enough = sum(share.memory >= memory for share in free)
    if single:
        asked = f"{listed([amount, *beside])} on one node"
    elif resource == "memory" and need.memory_per_core:
        asked = f"{_size(need)} with {amount} for each core"
    else:
        asked = f"{_size(need)} with {listed([amount, *beside])} on each node"
    return Shortage(resource, need, asked, single, best, enough, machines)


def _size(need: Need) -> str:
    if need.unit == "node":
        return plural(need.min_nodes, "whole node")
    return plural(need.min_cores, need.unit)


def _cores(
    need: Need, most_nodes: int, single: bool, machines: list[Machine], free: Sequence[Share]
) -> Shortage:
    pairs = list(zip(machines, free, strict=True))
    asked = _size(need)
    if need.unit == "node":
        counts = [int(share.cores >= machine.capacity.cores) for machine, share in pairs]
        single = False
    elif need.unit == "socket":
        counts = [share.cores // socket_cores(machine) for machine, share in pairs]
    else:
        counts = [max(share.cores, 0) for share in free]
    if need.required_nodes:
        asked += f" on {listed(need.required_nodes)}"
    elif single and need.min_cores > 1:
        asked += " on one node"
    elif need.unit != "node" and need.min_nodes > 1:
        asked += f" on {plural(need.min_nodes, 'node')}"
    elif need.unit != "node" and 1 < most_nodes < need.min_cores:
        asked += f" on at most {plural(most_nodes, 'node')}"
    if need.cores_per_node and not single:
        asked += f", {need.cores_per_node:,} on each"
    elif need.core_step > 1 and not single:
        asked += f", in groups of {need.core_step:,}"
    best = f"{max(counts, default=0):,}"
    return Shortage(f"{need.unit}s", need, asked, single, best, sum(counts), machines)
