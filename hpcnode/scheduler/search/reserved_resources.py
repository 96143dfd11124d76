"""What the reservations leave for a job."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from copy import copy
from math import inf

from msgspec.structs import replace

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.rules.periods import Period, Timeline
from hpcnode.scheduler.types import Allocation, Demand, NodeInfo

# A job is told to leave a node this long before its last instance there would have to start.
LEAVING_SECONDS = 1.0


def end_if_started(demand: Demand, allocation: Allocation | None, at: float) -> float:
    """When its time limit would end the job."""
    if allocation:
        return inf if allocation.ends_at is None else allocation.ends_at
    return at + (demand.runtime or inf)


def _at_most(free: Resources, cores: int, memory: int) -> Resources:
    """A part of a node is reserved without GPUs."""
    return replace(
        free, cores=max(min(free.cores, cores), 0), memory=max(min(free.memory, memory), 0)
    )


class ReservedResources:
    """As a job meets them that would take resources at the moment `at`."""

    def __init__(self, timeline: Timeline, at: float, running: Mapping[int, Allocation]) -> None:
        self.timeline, self.at, self._running = timeline, at, running
        self.periods = timeline.periods(at)
        self._released: frozenset[int] = frozenset()
        self._taken: dict[str, tuple[tuple[Demand, Resources], ...]] = {}

    def later(self, at: float | None) -> "ReservedResources":
        other = copy(self)
        other._taken = dict(self._taken)
        if at is not None and at != self.at:
            other.at, other.periods = at, self.timeline.periods(at)
        return other

    def take(self, demand: Demand, placement: Mapping[str, Resources]) -> None:
        for name, amount in placement.items():
            self._taken[name] = (*self._taken.get(name, ()), (demand, amount))

    def release(self, job: int) -> None:
        self._released |= {job}

    def gone_by(self, demand: Demand) -> float:
        """When the job could have left a node that it took now, without losing work."""
        end = end_if_started(demand, self._running.get(demand.id), self.at)
        if demand.longest_attempt is None or demand.borrows:
            return end
        return min(end, self.at + demand.longest_attempt + 2 * LEAVING_SECONDS)

    def kind_of(self, demand: Demand) -> object:
        """Jobs of one shape and one kind run into the same periods."""
        reached = bisect_left(self.periods, self.gone_by(demand), key=lambda period: period.start)
        return demand.reservation or (reached, demand.runtime is None)

    def in_the_way(self, demand: Demand) -> list[Period]:
        """The periods that the job would run into, wherever they lie."""
        end = self.gone_by(demand)
        return [period for period in self.periods if period.start < end]

    def leaves(self, demand: Demand, node: NodeInfo, free: Resources) -> Resources:
        """The part of `free` that the job may take."""
        if demand.reservation:
            return self._inside(demand, node, free)
        end = self.gone_by(demand)
        for period in self.periods:
            if period.start >= end:
                break
            if demand.borrows and self._may_be_borrowed(period):
                continue
            if node.name in period.reservation.whole:
                return NOTHING
            if node.name in period.reservation.parts:
                if demand.exclusive:
                    return NOTHING
                left = self._beside(period, node)
                free = _at_most(free, left.cores, left.memory)
        return free

    def _may_be_borrowed(self, period: Period) -> bool:
        """Maintenance takes a loan back before it begins, and a reservation when it has need."""
        last_chance = period.start - self.timeline.grace - 2 * LEAVING_SECONDS
        return not period.reservation.is_maintenance or self.at < last_chance

    def _holders(self, node: NodeInfo) -> Iterator[tuple[Demand, Resources]]:
        for job in node.jobs:
            allocation = self._running.get(job)
            if allocation and job not in self._released:
                yield allocation.demand, allocation.held.get(node.name, NOTHING)
        for demand, amount in self._taken.get(node.name, ()):
            if demand.id not in self._released:
                yield demand, amount

    def _beside(self, period: Period, node: NodeInfo) -> Resources:
        """What will be neither reserved nor held on the node during the period."""
        reserved, names = self.timeline.set_aside(period.reservation, node.name)
        left = node.capacity - reserved
        for demand, amount in self._holders(node):
            end = end_if_started(demand, self._running.get(demand.id), self.at)
            if demand.reservation not in names and end > period.start:
                left -= amount
        return left

    def _inside(self, demand: Demand, node: NodeInfo, free: Resources) -> Resources:
        """The job ends with its reservation, so it runs into no other."""
        period = next((p for p in self.periods if p.reservation.name == demand.reservation), None)
        if period is None or period.start > self.at or not period.reservation.covers(node.name):
            return NOTHING
        if node.name in period.reservation.whole:
            return free
        if demand.exclusive and len(self.timeline.set_aside(period.reservation, node.name)[1]) > 1:
            return NOTHING
        left = period.reservation.parts[node.name]
        for other, amount in self._holders(node):
            if other.reservation == demand.reservation:
                left -= amount
        # Its cores are its bound. Memory and GPUs that nobody holds are as much its as another's.
        return _at_most(free, left.cores, free.memory)
