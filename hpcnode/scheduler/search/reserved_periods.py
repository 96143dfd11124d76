"""Running jobs that reach into a reservation, and the choice of cores that few of them hold."""

from collections.abc import Iterable, Mapping
from math import inf

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.rules.periods import Period, Timeline
from hpcnode.scheduler.types import Allocation, NodeInfo, Placement


def lasts_past(allocation: Allocation, moment: float) -> bool:
    return (inf if allocation.ends_at is None else allocation.ends_at) > moment


def _stays_on(allocation: Allocation) -> bool:
    """Whether it cannot be made to leave in time."""
    return allocation.demand.longest_attempt is None and not allocation.demand.preemptible


def nodes_in_the_way(
    allocation: Allocation,
    period: Period,
    timeline: Timeline,
    nodes: Mapping[str, NodeInfo],
    running: Mapping[int, Allocation],
) -> set[str]:
    """Where the job would hold what is reserved, if it ran to its time limit."""
    demand, reservation = allocation.demand, period.reservation
    if demand.reservation == reservation.name or not lasts_past(allocation, period.start):
        return set()
    found = set(reservation.whole.intersection(allocation.held))
    for name in reservation.parts.keys() & allocation.held.keys() & nodes.keys():
        taken, inside = timeline.set_aside(reservation, name)
        if demand.reservation in inside:
            continue
        for other in (running[job] for job in nodes[name].jobs if job in running):
            counts = other.demand.reservation not in inside and lasts_past(other, period.start)
            # Those that can leave do so first.
            if counts and (_stays_on(other) or not _stays_on(allocation)):
                # What another has only borrowed is given back when it is needed.
                held = other.loan.own if other.loan and other is not allocation else other.held
                taken += held.get(name, NOTHING)
        if demand.exclusive or not nodes[name].capacity.contains(taken):
            found.add(name)
    return found


def choose_cores(
    cores: int,
    start: float,
    nodes: Mapping[str, NodeInfo],
    running: Iterable[Allocation],
    unreserved: Mapping[str, int],
) -> Placement:
    """So many of the `unreserved` cores, each with its share of its node's memory.

    Cores that will be idle at `start` come first: on Ready nodes, away from GPUs, and together.
    """
    idle = dict(unreserved)
    for allocation in running:
        if lasts_past(allocation, start):
            for name in allocation.held.keys() & idle.keys():
                held = idle[name] if allocation.demand.exclusive else allocation.held[name].cores
                idle[name] = max(idle[name] - held, 0)
    ready = [name for name in idle if nodes[name].available and not nodes[name].paused]
    chosen: dict[str, int] = {}
    for names, most in ((ready, idle), (ready, unreserved), (list(unreserved), unreserved)):
        for name in sorted(names, key=lambda name: (nodes[name].capacity.gpus, -most[name], name)):
            more = min(most[name] - chosen.get(name, 0), cores)
            if more > 0:
                chosen[name] = chosen.get(name, 0) + more
                cores -= more
    return {name: _share(nodes[name].capacity, count) for name, count in chosen.items()}


def _share(capacity: Resources, cores: int) -> Resources:
    return Resources(cores, capacity.memory * cores // capacity.cores)
