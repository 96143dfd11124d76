"""Lay one requirement over the nodes on offer.

Sizes are counted in *units*, so that one routine serves them all: a unit is a whole node, a
socket, a node's fixed number of cores, or one step of cores.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from hpcnode.model.gpus import CardChoice
from hpcnode.model.resources import Resources
from hpcnode.scheduler.search.cards import count_suitable, pick_cards
from hpcnode.scheduler.search.eligibility import resources_of, socket_cores
from hpcnode.scheduler.types import NodeInfo, Placement, Requirement

# A node, the most that may be used there, and how many of those cores the job has already.
NodeOffer = tuple[NodeInfo, Resources, int]
# A node's name, the cores in a unit there, the units on offer and those that the job has already.
_Units = tuple[str, int, int, int]


def fit(
    requirement: Requirement, offers: Iterable[NodeOffer], max_nodes: int, max_cores: int
) -> Placement | None:
    """The requirement's minimum on the earliest offers, stretched to no more than `max_cores`.

    Offers are read only as far as necessary. Those of required nodes must come first.
    """
    choice = requirement.cards
    if choice is None:
        return _fit_amounts(requirement, offers, max_nodes, max_cores)
    if choice.per_rank or choice.total:
        return _fit_uneven_cards(requirement, choice, offers, max_nodes, max_cores)
    picked: Placement = {}

    def with_cards() -> Iterator[NodeOffer]:
        for node, free, has in offers:
            if (cards := pick_cards(choice, node, free)) is not None:
                picked[node.name] = cards
                yield node, free, has

    place = _fit_amounts(requirement, with_cards(), max_nodes, max_cores)
    return place and {
        name: replace(amount, gpus=picked[name].gpus, cards=picked[name].cards)
        for name, amount in place.items()
    }


def _fit_uneven_cards(
    requirement: Requirement,
    choice: CardChoice,
    offers: Iterable[NodeOffer],
    max_nodes: int,
    max_cores: int,
) -> Placement | None:
    usable: dict[str, NodeOffer] = {}
    on_offer: dict[str, int] = {}
    for node, free, has in offers:
        if count := max(min(count_suitable(choice, node, free), free.gpus), 0):
            if choice.per_rank:
                cores = count // choice.per_rank * requirement.core_step
                free = replace(free, cores=min(free.cores, cores))
            usable[node.name] = node, free, has
            on_offer[node.name] = count
    place = _fit_amounts(requirement, usable.values(), max_nodes, max_cores)
    if place and sum(on_offer[name] for name in place) < choice.total:
        # The preferred nodes have too few, so take those with most.
        required = requirement.required_nodes
        others = sorted((n for n in usable if n not in required), key=lambda n: -on_offer[n])
        by_cards = (usable[name] for name in (*required, *others))
        place = _fit_amounts(requirement, by_cards, max_nodes, max_cores)
    if not place:
        return None
    counts = [max(p.cores // requirement.core_step * choice.per_rank, 1) for p in place.values()]
    if choice.total and _level(counts, [on_offer[n] for n in place], choice.total - len(place)):
        return None
    for (name, amount), count in zip(place.items(), counts, strict=True):
        if (cards := pick_cards(choice, *usable[name][:2], count)) is None:
            return None
        place[name] = replace(amount, gpus=cards.gpus, cards=cards.cards)
    return place


def _fit_amounts(
    requirement: Requirement, offers: Iterable[NodeOffer], max_nodes: int, max_cores: int
) -> Placement | None:
    supply = _units_on_offer(requirement, offers)
    if requirement.unit == "core":
        grain = requirement.cores_per_node or requirement.core_step
        least = -(-requirement.min_cores // grain)
        most = min(requirement.max_cores, max_cores) // grain
    else:
        first = next(supply, None)
        if first is None:
            return None
        supply = chain([first], supply)
        by_node = requirement.unit == "node"
        least = requirement.min_nodes if by_node else requirement.min_cores
        most = min(max_nodes if by_node else requirement.max_cores, max_cores // first[1])
    most = max(least, most)
    if requirement.required_nodes:
        required = list(islice(supply, len(requirement.required_nodes)))
        if tuple(offered[0] for offered in required) != requirement.required_nodes:
            return None
        supply = chain(required, supply)
    if max_nodes == 1 and requirement.min_nodes == 1:
        return _on_one_node(requirement, supply, least, most)
    chosen = _choose(
        supply, most, requirement.min_nodes, max_nodes, len(requirement.required_nodes)
    )
    units = min(most, sum([offered[2] for offered in chosen]))
    if units < least or len(chosen) < requirement.min_nodes:
        return None
    evenly = len(chosen) == requirement.min_nodes and not requirement.fills_nodes
    counts = _distribute(chosen, units, evenly=evenly)
    return {
        offered[0]: resources_of(requirement, offered[1] * n)
        for offered, n in zip(chosen, counts, strict=True)
    }


def _units_on_offer(requirement: Requirement, offers: Iterable[NodeOffer]) -> Iterator[_Units]:
    unit, per_node, per_core = requirement.unit, requirement.per_node, requirement.memory_per_core
    grain = requirement.cores_per_node or requirement.core_step
    one_a_node = unit == "node" or requirement.cores_per_node
    most_cores = requirement.max_cores_per_node
    for node, free, has in offers:
        if not free.contains(per_node):
            continue
        if unit != "core":
            grain = node.capacity.cores if unit == "node" else socket_cores(node)
        cores = free.cores if free.cores < most_cores else most_cores
        if per_core:
            cores = min(cores, (free.memory - per_node.memory) // per_core)
        if cores >= grain > 0:
            units = 1 if one_a_node else cores // grain
            yield node.name, grain, units, min(units, has // grain)


def _on_one_node(
    requirement: Requirement, supply: Iterator[_Units], least: int, most: int
) -> Placement | None:
    best: _Units = ("", 0, least - 1, 0)
    for offered in supply:
        if offered[2] > best[2]:
            best = offered
            if offered[2] >= most:
                break
    return {best[0]: resources_of(requirement, best[1] * min(best[2], most))} if best[1] else None


def _choose(
    supply: Iterator[_Units], units: int, min_nodes: int, max_nodes: int, required: int
) -> list[_Units]:
    """The first nodes on offer, as many as are `required`, are always among them."""
    chosen: list[_Units] = []
    in_all = had = 0
    for offered in supply:
        is_enough = in_all >= units and len(chosen) >= min_nodes
        if is_enough and (had >= units or not offered[3] or len(chosen) >= min(max_nodes, units)):
            break
        if len(chosen) == max_nodes:
            # The preferred nodes are too small, so take the largest.
            others = sorted([*chosen[required:], offered, *supply], key=lambda offered: -offered[2])
            largest = [*chosen[:required], *others][:max_nodes]
            return _choose(iter(largest), units, min_nodes, max_nodes, required)
        chosen.append(offered)
        in_all += offered[2]
        had += offered[3]
    return chosen


def _distribute(chosen: list[_Units], units: int, *, evenly: bool) -> list[int]:
    """One unit for each node, then those that the job has already, then the rest."""
    counts = [1] * len(chosen)
    units -= len(chosen)
    for ceilings in ([offered[3] for offered in chosen], [offered[2] for offered in chosen]):
        if evenly:
            units = _level(counts, ceilings, units)
        for at, ceiling in enumerate(ceilings):
            more = max(min(units, ceiling - counts[at]), 0)
            counts[at] += more
            units -= more
    return counts


def _level(counts: list[int], ceilings: list[int], units: int) -> int:
    """Raise the lowest counts together. Returns the units that did not fit."""
    while units and (open_ := [at for at, top in enumerate(ceilings) if counts[at] < top]):
        floor = min(counts[at] for at in open_)
        lowest = [at for at in open_ if counts[at] == floor][:units]
        step = min(ceilings[at] if counts[at] == floor else counts[at] for at in open_) - floor
        step = min(step, units // len(lowest))
        for at in lowest:
            counts[at] += step
        units -= step * len(lowest)
    return units
