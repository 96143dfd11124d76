"""The promise to the job at the head of the queue, and what it leaves for others."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

from hpcnode.model.resources import NOTHING, Share
from hpcnode.scheduler.availability import Room, least_cores, more_licenses
from hpcnode.scheduler.eligibility import (
    is_guest,
    is_ready_for,
    matches,
    objection,
    share_of,
    socket_cores,
)
from hpcnode.scheduler.placement import licenses_for
from hpcnode.scheduler.sizing import is_loose
from hpcnode.scheduler.types import Allocation, Demand, Holding, Machine, cores_in


def end_of(holding: Holding, now: float) -> float:
    """When the job's resources come free at the latest."""
    if not holding.demand.needs:
        return now
    return inf if holding.ends_at is None else max(holding.ends_at, now)


def could_use(demand: Demand, machine: Machine) -> Share:
    """The most of the node that the job's minimum might take; nothing if it cannot lie there."""
    if not is_ready_for(machine, demand) or objection(machine, demand):
        return NOTHING
    capacity, allowed = machine.capacity, matches(demand.nodes, machine)
    cores = memory = gpus = 0
    task_cores = max([need.min_cores for need in demand.needs if not need.reserve], default=0)
    for need in demand.needs:
        if is_loose(need) and need.min_cores <= task_cores:
            continue  # it is met wherever the tasks go
        if not (machine.name in need.required_nodes if need.required_nodes else allowed):
            continue
        if not capacity.holds(share_of(need, need.cores_per_node or need.core_step)):
            continue
        count = need.min_cores * (socket_cores(machine) if need.unit == "socket" else 1)
        count = capacity.cores if need.unit == "node" else need.cores_per_node or count
        if need.max_nodes == 1 and count > capacity.cores:
            continue
        share = share_of(need, min(count, capacity.cores))
        cores = max(cores, share.cores)
        memory, gpus = max(memory, share.memory), max(gpus, share.gpus)
    return Share(cores, memory, gpus)


def _less(free: Share, kept: Share) -> Share:
    return Share(
        max(free.cores - kept.cores, 0),
        max(free.memory - kept.memory, 0),
        max(free.gpus - kept.gpus, 0),
    )


class Claim:
    """What to keep free for a waiting job when nobody knows which running job will end first.

    Any node that suits it may be the one that it gets, so its share of each is kept.
    """

    def __init__(self, demand: Demand, holding: Holding | None, room: Room) -> None:
        self.demand = demand
        # If it waits only for licences, one place is enough.
        self.place = room.find(replace(demand, licenses={}), holding) if demand.licenses else None
        self._kept: dict[str, Share] = {}

    def on(self, machine: Machine) -> Share:
        if self.place is not None:
            return self.place.get(machine.name, NOTHING)
        if machine.name not in self._kept:
            self._kept[machine.name] = could_use(self.demand, machine)
        return self._kept[machine.name]

    def leaves(self, other: Demand, machine: Machine, free: Share) -> Share:
        kept = self.on(machine)
        if not kept or (other.exclusive and other.id in machine.jobs):
            return free
        if self.demand.exclusive or other.exclusive:
            return NOTHING
        takes_account = other.owner != self.demand.owner and is_guest(other, machine)
        if takes_account and is_guest(self.demand, machine) and machine.spare_accounts < 2:
            return NOTHING
        return _less(free, kept)

    def licenses_left(self, free: Mapping[str, int]) -> dict[str, int]:
        least = least_cores(self.demand)
        asked = {name: count or least for name, count in self.demand.licenses.items()}
        return {name: count - asked.get(name, 0) for name, count in free.items()}


def earliest_fit(
    demand: Demand, holding: Holding | None, room: Room, ends: Iterable[tuple[float, Holding]]
) -> tuple[float, Room, Allocation | None]:
    """When the job first fits as the others end, what is free then, and where it would lie."""
    later = room.later()
    cores = 0 if holding else least_cores(demand)
    ending = sorted(ends, key=lambda pair: pair[0])
    for at, (end, other) in enumerate(ending, 1):
        if end == inf:
            break
        later.release(other)
        if later.cores >= cores and (at == len(ending) or ending[at][0] > end):
            place = later.find(demand, holding)
            if place is not None:
                return end, later, place
    return inf, later, None


class Reservation:
    """`start` is when the head job will start at the latest, or `inf` if limits do not say.

    A job that ends by `horizon` cannot delay it.
    """

    def __init__(
        self,
        demand: Demand,
        holding: Holding | None,
        room: Room,
        running: Iterable[Holding],
        now: float,
    ) -> None:
        self.demand, self.holding, self.room = demand, holding, room
        ends = [(end_of(other, now), other) for other in running if other is not holding]
        if any(machine.reconnecting for machine in room.machines.values()):
            ends.append((now, Holding(demand, {}, now)))  # it may wait for nothing but that node
        self.start, self.later, place = earliest_fit(demand, holding, room, ends)
        self.place = place or {}
        self.horizon = self.start
        self.claim: Claim | None = None
        if place is None:
            self.claim = Claim(demand, holding, room)
            # Jobs with no limit may end at any moment, so only this much time is sure to be idle.
            soonest = [(now if end == inf else end, other) for end, other in ends]
            self.horizon = earliest_fit(demand, holding, room, soonest)[0]
            if self.horizon == inf:
                self.horizon = now

    @property
    def extra_cores(self) -> float:
        """An upper bound on the cores that a job may hold past the horizon."""
        if self.claim or self.holding:
            return inf
        return self.later.cores - least_cores(self.demand)

    def leaves(self, other: Demand, machine: Machine, free: Share) -> Share:
        """The part of `free` that `other` may hold past the horizon without moving the place."""
        if self.claim:
            return self.claim.leaves(other, machine, free)
        kept = self.place.get(machine.name)
        if kept is None:
            return free
        if self.demand.exclusive or other.exclusive:
            return NOTHING
        extra = self.later.state(machine)[0] - kept
        return _less(free, _less(free, extra))

    def licenses_left(self) -> dict[str, int]:
        if self.claim:
            return self.claim.licenses_left(self.room.licenses)
        kept = licenses_for(self.demand, self.place)
        return {
            name: min(count, self.later.licenses[name] - kept.get(name, 0))
            for name, count in self.room.licenses.items()
        }

    def admit(self, other: Demand, holding: Holding | None, more: Allocation) -> bool:
        """Let `other` hold `more` past the horizon, if the head job still starts on time."""
        if self.claim:
            return True  # `leaves` is the whole rule
        if holding is None and cores_in(more) > self.extra_cores:
            return False
        later = self.later.later()
        licenses = more_licenses(other, holding, more)
        later.take(other, more, licenses, holding.allocation if holding else ())
        place = later.find(self.demand, self.holding)
        if place is not None:
            self.later, self.place = later, place
        return place is not None
