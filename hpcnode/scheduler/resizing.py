"""Running jobs grow into what nobody waits for, and yield to jobs of higher priority."""

from functools import cached_property
from itertools import chain

from hpcnode.model.faults import WorkingOn
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.passes import SchedulingPass, shape_of
from hpcnode.scheduler.promise import Headroom, end_of
from hpcnode.scheduler.search.availability import is_above_minimum
from hpcnode.scheduler.search.placement import would_keep
from hpcnode.scheduler.types import (
    UNBOUNDED,
    Allocation,
    Demand,
    NodeInfo,
    Placement,
    Requirement,
    cores_in,
)

# Growth and yielding keep headroom for this many different kinds of waiting job.
MOST_HEADROOMS = 8


class Resizing:
    def __init__(self, scheduling: SchedulingPass) -> None:
        self._pass = scheduling
        self._cluster, self._availability = scheduling.cluster, scheduling.availability

    @cached_property
    def _headrooms(self) -> list[Headroom]:
        """Of the head job first, and then of the next waiting jobs that differ from it."""
        kinds: dict[object, Demand] = {}
        for demand in chain([self._pass.head] if self._pass.head else [], self._pass.behind):
            if demand.id not in self._pass.assigned:
                kinds.setdefault(shape_of(demand), demand)
                if len(kinds) == MOST_HEADROOMS:
                    break
        headrooms = []
        for demand in kinds.values():
            with WorkingOn(demand.id):
                if self._pass.fits_when_idle(demand):
                    allocation = self._pass.undersized.get(demand.id)
                    headrooms.append(Headroom(demand, allocation, self._availability))
        return headrooms

    def _headrooms_above(self, demand: Demand) -> list[Headroom]:
        return [headroom for headroom in self._headrooms if headroom.demand.rank > demand.rank]

    def _wanted_from(self, allocation: Allocation) -> frozenset[str]:
        """The job's nodes that would help a waiting job of higher priority."""
        headrooms, nodes = self._headrooms_above(allocation.demand), self._cluster.nodes
        if any(_counts_licenses_of(allocation.demand, headroom.demand) for headroom in headrooms):
            return frozenset(allocation.held)
        return frozenset(
            name
            for headroom in headrooms
            if headroom.place is None
            for name in allocation.held
            if name in nodes and headroom.on(nodes[name])
        )

    def choose_who_yields(self, head: Demand) -> None:
        for job, allocation in self._cluster.allocations.items():
            if allocation.demand.rank >= head.rank or job in self._pass.undersized:
                continue
            if allocation.demand.reservation:
                continue
            with WorkingOn(job):
                if is_above_minimum(allocation) and (nodes := self._wanted_from(allocation)):
                    self._pass.plan.yielding.add(job)
                    self._pass.plan.vacate[job] = nodes

    def grow(self, allocation: Allocation) -> None:
        demand, availability = allocation.demand, self._availability
        if not allocation.spare and not self._can_get_cores(allocation):
            return
        requirements: tuple[Requirement, ...] = ()
        if demand.id not in self._pass.undersized:
            requirements = tuple(
                requirement for requirement in demand.requirements if requirement.job_level
            )
        more = availability.find(demand, allocation, to_maximum=True, requirements=requirements)
        if more and self._pass.head is not None and not demand.reservation:
            more = self._grow_harmlessly(allocation, requirements)
        if more and would_keep(allocation, more, self._cluster.nodes):
            self._pass.assign(demand, allocation, more)

    def _can_get_cores(self, allocation: Allocation) -> bool:
        """A quick test that spares a sweep in full flow the search."""
        demand, nodes = allocation.demand, self._cluster.nodes
        if demand.max_cores < UNBOUNDED and cores_in(allocation.held) >= demand.max_cores:
            return False
        return self._availability.cores > 0 or (
            demand.exclusive
            and any(nodes[name].free.cores for name in allocation.held if name in nodes)
        )

    def _grow_harmlessly(
        self, allocation: Allocation, requirements: tuple[Requirement, ...]
    ) -> Placement | None:
        """Growth that hurts neither the head job nor those behind it."""
        demand, promise = allocation.demand, self._pass.promise
        is_late = end_of(allocation, self._pass.now) > promise.horizon
        above = self._headrooms_above(demand)
        peers = [
            headroom
            for headroom in self._headrooms
            if headroom.demand.rank == demand.rank
            and headroom.demand not in (self._pass.head, demand)
        ]
        # It must not take what it would at once be told to yield.
        is_in_the_way = bool(self._wanted_from(allocation))
        fills_own_nodes = demand.exclusive and (not is_in_the_way or len(allocation.held) == 1)

        protected = above + peers if is_late else above

        def cap(node: NodeInfo, free: Resources) -> Resources:
            if node.name in allocation.held and fills_own_nodes:
                return free
            if is_in_the_way or any(
                headroom.place is None and headroom.on(node) for headroom in above
            ):
                return NOTHING
            for headroom in protected:
                free = headroom.leaves(demand, node, free)
            return promise.leaves(demand, node, free) if is_late else free

        if any(_counts_licenses_of(demand, headroom.demand) for headroom in above):
            return None
        licenses = promise.licenses_left() if demand.licenses and is_late else None
        more = self._availability.find(
            demand,
            allocation,
            to_maximum=True,
            requirements=requirements,
            cap=cap,
            licenses=licenses,
        )
        return more if more and (not is_late or promise.admit(demand, allocation, more)) else None


def _counts_licenses_of(demand: Demand, other: Demand) -> bool:
    """Whether the job's size decides how many it holds of a licence that `other` asks for."""
    return any(not count and name in other.licenses for name, count in demand.licenses.items())
