"""Lay one need over the nodes on offer.

Sizes are counted in *units*, so that one routine serves them all: a unit is a whole node, a
socket, a node's fixed number of cores, or one step of cores.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from hpcnode.model.resources import Share
from hpcnode.scheduler.eligibility import share_of, socket_cores
from hpcnode.scheduler.types import Allocation, Machine, Need

# A node, the most that may be used there, and how many of those cores the job has already.
Offer = tuple[Machine, Share, int]
# A node's name, the cores in a unit there, the units on offer and those that the job has already.
_Bid = tuple[str, int, int, int]


def fit(need: Need, offers: Iterable[Offer], max_nodes: int, max_cores: int) -> Allocation | None:
    """The need's minimum on the earliest offers, stretched to no more than `max_cores`.

    Offers are read only as far as necessary. Those of required nodes must come first.
    """
    bids = _bids(need, offers)
    if need.unit == "core":
        grain = need.cores_per_node or need.core_step
        least, most = -(-need.min_cores // grain), min(need.max_cores, max_cores) // grain
    else:
        first = next(bids, None)
        if first is None:
            return None
        bids = chain([first], bids)
        by_node = need.unit == "node"
        least = need.min_nodes if by_node else need.min_cores
        most = min(max_nodes if by_node else need.max_cores, max_cores // first[1])
    most = max(least, most)
    if need.required_nodes:
        required = list(islice(bids, len(need.required_nodes)))
        if tuple(bid[0] for bid in required) != need.required_nodes:
            return None
        bids = chain(required, bids)
    if max_nodes == 1 and need.min_nodes == 1:
        return _on_one_node(need, bids, least, most)
    chosen = _choose(bids, most, need.min_nodes, max_nodes)
    units = min(most, sum([bid[2] for bid in chosen]))
    if units < least or len(chosen) < need.min_nodes:
        return None
    counts = _deal(chosen, units, evenly=len(chosen) == need.min_nodes)
    return {bid[0]: share_of(need, bid[1] * n) for bid, n in zip(chosen, counts, strict=True)}


def _bids(need: Need, offers: Iterable[Offer]) -> Iterator[_Bid]:
    unit, memory, gpus, per_core = need.unit, need.memory, need.gpus, need.memory_per_core
    grain = need.cores_per_node or need.core_step
    one_a_node = unit == "node" or need.cores_per_node
    for machine, room, has in offers:
        if room.memory < memory or room.gpus < gpus:
            continue
        if unit != "core":
            grain = machine.capacity.cores if unit == "node" else socket_cores(machine)
        cores = min(room.cores, (room.memory - memory) // per_core) if per_core else room.cores
        if cores >= grain > 0:
            units = 1 if one_a_node else cores // grain
            yield machine.name, grain, units, min(units, has // grain)


def _on_one_node(need: Need, bids: Iterator[_Bid], least: int, most: int) -> Allocation | None:
    best: _Bid = ("", 0, least - 1, 0)
    for bid in bids:
        if bid[2] > best[2]:
            best = bid
            if bid[2] >= most:
                break
    return {best[0]: share_of(need, best[1] * min(best[2], most))} if best[1] else None


def _choose(bids: Iterator[_Bid], units: int, min_nodes: int, max_nodes: int) -> list[_Bid]:
    chosen: list[_Bid] = []
    offered = had = 0
    for bid in bids:
        is_enough = offered >= units and len(chosen) >= min_nodes
        if is_enough and (had >= units or not bid[3] or len(chosen) >= min(max_nodes, units)):
            break
        if len(chosen) == max_nodes:
            # The preferred nodes are too small, so take the largest.
            chosen = sorted([*chosen, bid, *bids], key=lambda bid: -bid[2])
            return _choose(iter(chosen[:max_nodes]), units, min_nodes, max_nodes)
        chosen.append(bid)
        offered += bid[2]
        had += bid[3]
    return chosen


def _deal(chosen: list[_Bid], units: int, *, evenly: bool) -> list[int]:
    """One unit for each node, then those that the job has already, then the rest."""
    counts = [1] * len(chosen)
    units -= len(chosen)
    for ceilings in ([bid[3] for bid in chosen], [bid[2] for bid in chosen]):
        if evenly:
            units = _level(counts, ceilings, units)
        for at, ceiling in enumerate(ceilings):
            more = max(min(units, ceiling - counts[at]), 0)
            counts[at] += more
            units -= more
    return counts


def _level(counts: list[int], ceilings: list[int], units: int) -> int:
    """Raise the lowest counts together. Returns the units that found no room."""
    while units and (open_ := [at for at, top in enumerate(ceilings) if counts[at] < top]):
        floor = min(counts[at] for at in open_)
        lowest = [at for at in open_ if counts[at] == floor][:units]
        step = min(ceilings[at] if counts[at] == floor else counts[at] for at in open_) - floor
        step = min(step, units // len(lowest))
        for at in lowest:
            counts[at] += step
        units -= step * len(lowest)
    return units
