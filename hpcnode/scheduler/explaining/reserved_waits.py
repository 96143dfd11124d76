"""Put into words a wait that a reservation causes."""

from dataclasses import replace
from math import inf

from hpcnode.model.states import Wait
from hpcnode.model.units import format_duration, rough_duration
from hpcnode.scheduler.explaining.shortage import listed
from hpcnode.scheduler.passes import SchedulingPass
from hpcnode.scheduler.rules.periods import Period
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.reserved_periods import nodes_in_the_way
from hpcnode.scheduler.search.reserved_resources import ReservedResources
from hpcnode.scheduler.types import Allocation, ClusterSnapshot, Demand, Reason


def reserved_reason(scheduling: SchedulingPass, demand: Demand) -> Reason | None:
    """None if the job would wait as it does even with no reservation."""
    reserved = scheduling.availability.reserved
    if reserved is None:
        return None
    if demand.reservation:
        return _inside(scheduling, reserved, demand)
    if demand.preemptible and scheduling.when_idle.unreserved().find(demand) is None:
        demand = replace(demand, borrows=True)  # It can only run on an owner's nodes.
        if scheduling.when_idle.find(demand) is not None:
            return None
    periods = reserved.in_the_way(demand)
    if not periods:
        return None
    fits_idle = scheduling.fits_when_idle(demand)
    if fits_idle and scheduling.availability.find(demand) is not None:
        return None
    unreserved = (scheduling.availability if fits_idle else scheduling.when_idle).unreserved()
    place = unreserved.find(demand) or {}
    periods = [period for period in periods if any(map(period.reservation.covers, place))]
    if not periods:
        return None
    if demand is scheduling.head:
        start = scheduling.promise.start
    else:
        start = inf if fits_idle else first_gap(scheduling.when_idle, demand)
    period = _deciding(periods, start)
    reason = _outside(scheduling.now, period, demand)
    if start != inf:
        reason.expected_start = start
    elif period.reservation.when.every and not (fits_idle or demand.preemptible):
        lacks = "it has no time limit" if demand.runtime is None else "no gap is long enough"
        reason.sentence += f" That repeats, and {lacks}, so it will not start as it is."
        reason.short = f"never fits before {period.reservation.title}"
    if not fits_idle:
        reason.sentence += " It holds up no other job."
    return reason


def _deciding(periods: list[Period], start: float) -> Period:
    """The last that ends before the job's start; or, if it has none, one that repeats."""
    if start == inf:
        return next((period for period in periods if period.reservation.when.every), periods[0])
    return next((period for period in reversed(periods) if period.end <= start), periods[0])


def first_gap(idle: Availability, demand: Demand) -> float:
    """The first end of a period after which the job would fit the idle nodes, or `inf`."""
    assert idle.reserved is not None
    for at in idle.reserved.timeline.ends(idle.reserved.at):
        if idle.later(at).find(demand) is not None:
            return at
    return inf


def _outside(now: float, period: Period, demand: Demand) -> Reason:
    title, nodes = period.reservation.title, listed(sorted(period.reservation.nodes))
    ends = rough_duration(period.end - now)
    use_it = "" if period.reservation.is_maintenance else " if the reservation is for you"
    if period.start <= now:
        sentence = f"What it needs is set aside for {title}, on {nodes}, which ends in {ends}."
        advice = f"Use --reservation {period.reservation.name}{use_it}." if use_it else ""
    else:
        gap = period.start - now
        limit = "its" if demand.runtime else "no"
        sentence = (
            f"With {limit} time limit it would run into {title}, on {nodes}, which begins in "
            f"{rough_duration(gap)} and ends in {ends}."
        )
        # Some margin, since the gap shrinks while the user types.
        most = (gap - 10) // 60 * 60 if gap >= 130 else int(gap * 0.75)
        advice = f"With --runtime {format_duration(most)} or less it would not." if most else ""
    if demand.runtime is None and demand.longest_attempt is None:
        advice += " A limit on each instance of a sweep, --task-runtime, is enough."
    if not demand.preemptible and (period.start > now or not period.reservation.is_maintenance):
        advice += " With --preemptible it could borrow those nodes while they are idle."
    return Reason(Wait.RESERVATION, f"after {title}", sentence, advice.strip())


def _inside(
    scheduling: SchedulingPass, reserved: ReservedResources, demand: Demand
) -> Reason | None:
    period, now = reserved.timeline.period_of(demand.reservation, reserved.at), scheduling.now
    if period is None:
        return None
    title = period.reservation.title
    if period.start > now:
        sentence = f"It waits for {title} to begin, and holds up no other job."
        return Reason(Wait.RESERVATION, f"for {title}", sentence, "", period.start)
    if not scheduling.fits_when_idle(demand):
        return Reason(
            Wait.NODES_NOT_READY,
            "nodes not ready",
            f"The nodes of {title} that are Ready cannot give what it needs.",
            "It starts when they are Ready again, or if it asks for less.",
        )
    holders = sorted(
        other.demand.id
        for other in scheduling.running()
        if any(map(period.reservation.covers, other.held))
    )
    return Reason(
        Wait.RESOURCES,
        f"{title} is full",
        f"What it needs of {title} is in use, by {'jobs' if len(holders) > 1 else 'job'} "
        f"{listed(holders)}. The reservation ends in {rough_duration(period.end - now)}.",
        "With --shared it could use a node beside other jobs." if demand.exclusive else "",
    )


def reason_not_to_extend(
    cluster: ClusterSnapshot, allocation: Allocation, ends_at: float | None, now: float
) -> Reason | None:
    timeline, demand = cluster.timeline, allocation.demand
    # The first ends with its reservation in any case, and the second leaves in time.
    if timeline is None or demand.reservation or demand.longest_attempt is not None:
        return None
    longer = replace(allocation, ends_at=ends_at)
    running = {**cluster.allocations, demand.id: longer}
    for period in timeline.periods(now):
        if nodes_in_the_way(longer, period, timeline, cluster.nodes, running):
            title, gap = period.reservation.title, period.start - now
            when = f"begins in {rough_duration(gap)}" if gap > 0 else "has begun"
            return Reason(
                Wait.RESERVATION,
                title,
                f"With a longer limit job {demand.id} would run into {title}, which {when}.",
                "Choose a limit that ends before it.",
            )
    return None
