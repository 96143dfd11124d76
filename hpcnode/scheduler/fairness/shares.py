"""Even shares of what is held now: who has more than whom, and how far a sweep may spread."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import ceil

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.passes import SchedulingPass
from hpcnode.scheduler.search.eligibility import resources_of
from hpcnode.scheduler.types import Demand, Standing, total


def least_of(demand: Demand) -> Resources:
    """About what the job needs to start."""
    least = NOTHING
    for requirement in demand.requirements:
        least |= resources_of(requirement, requirement.min_cores)
    return least


def next_instance(demand: Demand) -> Resources:
    requirement = demand.wants[0][0]
    return resources_of(requirement, requirement.min_cores)


def wanting(demand: Demand, count: int) -> Demand:
    """The job as if no more than `count` instances of each size wanted a slot."""
    wants = tuple((each, min(ready, count)) for each, ready in demand.wants if count)
    return demand if wants == demand.wants else replace(demand, wants=wants)


class Shares:
    """It follows the pass, so what that has assigned counts as held."""

    def __init__(self, scheduling: SchedulingPass, standings: Mapping[str, Standing]) -> None:
        self._pass, self._standings = scheduling, standings
        self._all_weights = sum([standing.weight for standing in standings.values()])
        nodes = scheduling.cluster.nodes.values()
        self._cores = max(sum([node.capacity.cores for node in nodes if node.available]), 1)
        self._gpus = max(sum([node.capacity.gpus for node in nodes if node.available]), 1)
        self._held: dict[str, Resources] = defaultdict(lambda: NOTHING)
        for allocation in scheduling.cluster.allocations.values():
            self._held[allocation.demand.sharer] += total(allocation.held)
        self._counted = 0

    def held(self, sharer: str) -> Resources:
        assignments = self._pass.plan.assignments
        for assignment in assignments[self._counted :]:
            demand = self._pass.assigned[assignment.job].demand
            self._held[demand.sharer] += total(assignment.placement)
        self._counted = len(assignments)
        return self._held[sharer]

    def _standing(self, sharer: str) -> Standing:
        return self._standings.get(sharer, Standing())

    def load(self, demand: Demand, more: Resources = NOTHING) -> float:
        """The sharer's fraction of the cores or of the GPUs, whichever is larger, by weight."""
        held = self.held(demand.sharer) + more
        fraction = max(held.cores / self._cores, held.gpus / self._gpus)
        # Rounded, so that equal loads compare as equal whatever their weights.
        return round(fraction / self._standing(demand.sharer).weight, 12)

    def is_owed_by(self, waiting: Demand, other: Demand) -> bool:
        """Whether its sharer holds less than an even share, and has lately used less too."""
        is_below_share = self.load(waiting) < round(1 / self._all_weights, 12)
        usage = self._standing(waiting.sharer).usage
        return is_below_share and usage < self._standing(other.sharer).usage

    def _free_gpus(self) -> int:
        availability = self._pass.availability
        return sum([availability.state(node)[0].gpus for node in availability.open.values()])

    def at_start(self, demand: Demand) -> Demand:
        """A sweep starts on its part of what is free. It may grow once the others have theirs."""
        if not demand.wants or demand.wants[0][1] == 1:
            return demand
        part = self._standing(demand.sharer).weight / self._all_weights
        instance = next_instance(demand)
        count = self._pass.availability.cores / instance.cores
        if instance.gpus:
            count = min(count, self._free_gpus() / instance.gpus)
        return wanting(demand, max(ceil(count * part), 1))

    def in_growth(self, demand: Demand, rivals: Iterable[Demand]) -> Demand:
        """A running job takes what brings it level with `rivals`, were all that is free shared."""
        if not demand.wants:
            return demand
        instance, rivals = next_instance(demand), [*rivals, demand]
        count = self._up_to_level("cores", self._pass.availability.cores, demand, rivals)
        count /= instance.cores
        if instance.gpus:
            rivals = [rival for rival in rivals if least_of(rival).gpus]
            gpus = self._up_to_level("gpus", self._free_gpus(), demand, rivals)
            count = min(count, gpus / instance.gpus)
        return wanting(demand, max(ceil(round(count, 6)), 0))

    def _up_to_level(self, resource: str, free: int, demand: Demand, rivals: list[Demand]) -> float:
        held: dict[str, int] = {
            each.sharer: getattr(self.held(each.sharer), resource) for each in [*rivals, demand]
        }
        weights = sum([self._standing(sharer).weight for sharer in held])
        level = (free + sum(held.values())) / weights
        return level * self._standing(demand.sharer).weight - held[demand.sharer]
