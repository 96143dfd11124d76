"""The promise to the job at the head of the queue, and what it leaves for others."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from math import inf

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.search.availability import Availability, least_cores, more_licenses
from hpcnode.scheduler.search.cards import least_gpus
from hpcnode.scheduler.search.eligibility import (
    is_anothers,
    is_guest,
    is_ready_for,
    matches,
    resources_of,
    socket_cores,
    why_barred,
)
from hpcnode.scheduler.search.placement import licenses_at_size, licenses_for
from hpcnode.scheduler.search.sizing import takes_any_cores
from hpcnode.scheduler.types import Allocation, Demand, NodeInfo, Placement, Requirement, cores_in


def end_of(allocation: Allocation, now: float) -> float:
    """When the job's resources come free at the latest."""
    if not allocation.demand.requirements:
        return now
    return inf if allocation.ends_at is None else max(allocation.ends_at, now)


def could_use(demand: Demand, node: NodeInfo) -> Resources:
    """The most of the node that the job's minimum might take; nothing if it cannot lie there."""
    if not is_ready_for(node, demand) or why_barred(node, demand) or is_anothers(node, demand):
        return NOTHING
    capacity, allowed = node.capacity, matches(demand.nodes, node)
    most = NOTHING
    task_cores = max(
        [requirement.min_cores for requirement in demand.requirements if not requirement.job_level],
        default=0,
    )
    for requirement in demand.requirements:
        if takes_any_cores(requirement) and requirement.min_cores <= task_cores:
            continue  # it is met wherever the tasks go
        if not (
            node.name in requirement.required_nodes or (allowed and requirement.has_further_nodes)
        ):
            continue
        smallest = resources_of(requirement, requirement.cores_per_node or requirement.core_step)
        if not capacity.contains(smallest):
            continue
        cores = _cores_on_one_node(requirement, node)
        if requirement.max_nodes == 1 and cores > capacity.cores:
            continue
        cores = min(cores, capacity.cores, requirement.max_cores_per_node)
        most |= resources_of(requirement, cores)
        if requirement.cards and (requirement.cards.per_rank or requirement.cards.total):
            most |= Resources(gpus=min(least_gpus(requirement), capacity.gpus))
    return most


def _cores_on_one_node(requirement: Requirement, node: NodeInfo) -> int:
    """The most that its minimum could put there, were the node large enough."""
    if requirement.unit == "node":
        return node.capacity.cores
    if requirement.unit == "socket":
        return requirement.min_cores * socket_cores(node)
    return requirement.cores_per_node or requirement.min_cores


class Headroom:
    """What to keep free for a waiting job when nobody knows which running job will end first.

    Any node that suits it may be the one that it gets, so what it would take of each is kept.
    """

    def __init__(
        self, demand: Demand, allocation: Allocation | None, availability: Availability
    ) -> None:
        self.demand = demand
        # If it waits only for licences, one place is enough.
        self.place = (
            availability.find(replace(demand, licenses={}), allocation) if demand.licenses else None
        )
        self._kept: dict[str, Resources] = {}

    def on(self, node: NodeInfo) -> Resources:
        if self.place is not None:
            return self.place.get(node.name, NOTHING)
        if node.name not in self._kept:
            self._kept[node.name] = could_use(self.demand, node)
        return self._kept[node.name]

    def leaves(self, other: Demand, node: NodeInfo, free: Resources) -> Resources:
        kept = self.on(node)
        if not kept or (other.exclusive and other.id in node.jobs):
            return free
        if self.demand.exclusive or other.exclusive:
            return NOTHING
        takes_account = other.owner != self.demand.owner and is_guest(other, node)
        if takes_account and is_guest(self.demand, node) and node.spare_accounts < 2:
            return NOTHING
        return (free - kept) | NOTHING

    def licenses_left(self, free: Resources) -> Resources:
        return free - licenses_at_size(self.demand, least_cores(self.demand))


def _ends_of_periods(availability: Availability) -> list[tuple[float, Allocation]]:
    """They free nodes as the ends of jobs do, though nothing is given back."""
    if availability.reserved is None:
        return []
    nothing = Allocation(Demand(0, ()), {}, None)
    return [(end, nothing) for end in availability.reserved.timeline.ends(availability.reserved.at)]


def earliest_fit(
    demand: Demand,
    allocation: Allocation | None,
    availability: Availability,
    ends: Iterable[tuple[float, Allocation]],
) -> tuple[float, Availability, Placement | None]:
    """When the job first fits as the others end, what is free then, and where it would lie."""
    later = availability.later()
    cores = 0 if allocation else least_cores(demand)
    ending = sorted(chain(ends, _ends_of_periods(availability)), key=lambda pair: pair[0])
    for at, (end, other) in enumerate(ending, 1):
        if end == inf:
            break
        later.release(other)
        if later.cores >= cores and (at == len(ending) or ending[at][0] > end):
            later.move_to(end)
            place = later.find(demand, allocation)
            if place is not None:
                return end, later, place
    return inf, later, None


class PromisedStart:
    """`start` is when the head job will start at the latest, or `inf` if limits do not say.

    A job that ends by `horizon` cannot delay it.
    """

    def __init__(
        self,
        demand: Demand,
        allocation: Allocation | None,
        availability: Availability,
        running: Iterable[Allocation],
        now: float,
    ) -> None:
        self.demand, self.allocation, self.availability = demand, allocation, availability
        ends = [(end_of(other, now), other) for other in running if other is not allocation]
        if any(node.reconnecting for node in availability.nodes.values()):
            ends.append((now, Allocation(demand, {}, now)))  # it may wait for nothing but that node
        self.start, self.later, place = earliest_fit(demand, allocation, availability, ends)
        self.place = place or {}
        self.horizon = self.start
        self.headroom: Headroom | None = None
        if place is None:
            self.headroom = Headroom(demand, allocation, availability)
            # Jobs with no limit may end at any moment, so only this much time is sure to be idle.
            soonest = [(now if end == inf else end, other) for end, other in ends]
            self.horizon = earliest_fit(demand, allocation, availability, soonest)[0]
            if self.horizon == inf:
                self.horizon = now
            else:
                # Once those jobs have ended the start is known, so this is the most that it loses.
                short_job = availability.cluster.policy.short_job
                self.horizon = max(self.horizon, now + short_job)

    @property
    def extra_cores(self) -> float:
        """An upper bound on the cores that a job may hold past the horizon."""
        if self.headroom or self.allocation:
            return inf
        return self.later.cores - least_cores(self.demand)

    def leaves(self, other: Demand, node: NodeInfo, free: Resources) -> Resources:
        """The part of `free` that `other` may hold past the horizon without moving the place."""
        if self.headroom:
            return self.headroom.leaves(other, node, free)
        kept = self.place.get(node.name)
        if kept is None:
            return free
        if self.demand.exclusive or other.exclusive:
            return NOTHING
        extra = self.later.state(node)[0] - kept
        return (free & extra) | NOTHING

    def licenses_left(self) -> Resources:
        free = self.availability.licenses
        if self.headroom:
            return self.headroom.licenses_left(free)
        return free & (self.later.licenses - licenses_for(self.demand, self.place))

    def admit(self, other: Demand, allocation: Allocation | None, more: Placement) -> bool:
        """Let `other` hold `more` past the horizon, if the head job still starts on time."""
        if self.headroom:
            return True  # `leaves` is the whole rule
        if allocation is None and cores_in(more) > self.extra_cores:
            return False
        later = self.later.later()
        licenses = more_licenses(other, allocation, more)
        later.take(other, more, licenses, allocation.held if allocation else ())
        place = later.find(self.demand, self.allocation)
        if place is not None:
            self.later, self.place = later, place
        return place is not None
