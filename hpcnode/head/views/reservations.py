"""Reservations as users see them, and whether a job may use one."""

from dataclasses import replace
from datetime import UTC, datetime
from math import inf

from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import planning
from hpcnode.model.errors import NotFound, NotPermitted, Refused, suggest
from hpcnode.model.states import State
from hpcnode.model.text import plural, quoted
from hpcnode.model.units import format_duration
from hpcnode.protocol.admin.reservations import ReservationView
from hpcnode.scheduler.explaining.reserved_waits import first_gap
from hpcnode.scheduler.explaining.shortage import listed
from hpcnode.scheduler.rules.periods import Period, Timeline
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.reserved_periods import nodes_in_the_way
from hpcnode.scheduler.search.reserved_resources import ReservedResources
from hpcnode.scheduler.types import ClusterSnapshot, Demand


def every(state: HeadState) -> list[ReservationView]:
    timeline = state.queue.timeline
    return (
        [_view(state, timeline, each) for each in timeline.periods(state.now)] if timeline else []
    )


def named(state: HeadState, name: str) -> ReservationView:
    timeline = state.queue.timeline
    period = timeline and timeline.period_of(name, state.now)
    if not (timeline and period):
        raise _no_such(state, name)
    return _view(state, timeline, period)


def _no_such(state: HeadState, name: str) -> NotFound:
    known = state.cluster.reservations
    remedy = suggest(name, known) if known else "An administrator makes one with `reservation add`."
    return NotFound(f"There is no reservation {quoted(name)}.", remedy)


def cores_of(state: HeadState, period: Period) -> int:
    nodes, reservation = state.nodes.approved, period.reservation
    whole = sum(nodes[name].capacity.cores for name in reservation.whole if name in nodes)
    return whole + sum(part.cores for part in reservation.parts.values())


def _view(state: HeadState, timeline: Timeline, period: Period) -> ReservationView:
    reservation, running = period.reservation, state.queue.allocations
    record = state.cluster.reservations[reservation.name]
    leaving = ReservedResources(timeline, state.now, running)
    return ReservationView(
        name=reservation.name,
        start=_wall(state, period.start),
        end=_wall(state, period.end),
        duration_seconds=record.when.seconds,
        every=record.when.every or None,
        nodes=sorted(reservation.nodes),
        all_nodes=record.all_nodes,
        cores=cores_of(state, period),
        who=list(record.who.names),
        maintenance=reservation.is_maintenance,
        active=period.start <= state.now,
        jobs=sorted(job for job, a in running.items() if a.demand.reservation == reservation.name),
        overlapping_jobs=sorted(
            job
            for job, allocation in running.items()
            if nodes_in_the_way(allocation, period, timeline, state.nodes.approved, running)
            and leaving.gone_by(allocation.demand) > period.start
        ),
    )


def _wall(state: HeadState, moment: float) -> datetime:
    """To the millisecond, so that a time comes back from the steady clock as it was given."""
    return datetime.fromtimestamp(round(moment + state.skew, 3), UTC)


def is_exclusive_in_it(state: HeadState, record: JobRecord, demand: Demand) -> bool:
    """In a reservation of single cores a job shares its nodes, unless it says otherwise."""
    if not state.cluster.reservations[record.spec.reservation or ""].parts:
        return demand.exclusive
    return bool(record.spec.exclusive) or any(each.exclusive for each in demand.requirements)


def check_job(state: HeadState, record: JobRecord, demand: Demand) -> None:
    """Refuse a job that names a reservation which it may not use, or could never run in."""
    name, timeline = record.spec.reservation or "", state.queue.timeline
    period = timeline and timeline.period_of(name, state.now)
    if not period:
        before = state.jobs.by_id.get(record.id)
        has_outlived_it = before is None or before.record.spec.reservation == name
        if record.state is not State.NOT_SUBMITTED and has_outlived_it:
            return
        raise _no_such(state, name)
    who = state.cluster.reservations[name].who
    if not who.matches(record.names):
        purpose = (
            f"only for {listed(who.names)}" if who else "for maintenance, so no job runs in it"
        )
        raise NotPermitted(
            f"Reservation {name} is {purpose}.", "Leave out --reservation, or ask an administrator."
        )
    demand = replace(demand, reservation=name, exclusive=is_exclusive_in_it(state, record, demand))
    cluster = ClusterSnapshot(
        state.nodes.approved, {}, licenses=state.config.licenses, timeline=timeline
    )
    idle = Availability(cluster, max(period.start, state.now), idle=True, any_state=True)
    if idle.find(demand) is None:
        cores, nodes = plural(cores_of(state, period), "core"), sorted(period.reservation.nodes)
        raise Refused(
            f"The job does not fit reservation {name}, which holds {cores} on {listed(nodes)}.",
            "Ask for less, or leave out --reservation.",
        )


def warnings_for(state: HeadState, job: JobEntry) -> list[str]:
    """What the owner of a job that has just been queued would not expect."""
    timeline, demand = state.queue.timeline, job.demand
    if timeline is None or job.id not in state.queue.waiting:
        return []
    if demand.reservation:
        period = timeline.period_of(demand.reservation, state.now)
        left = period.end - max(period.start, state.now) if period else inf
        if (demand.runtime or 0) <= left:
            return []
        return [
            f"Job {job.id} is ended with reservation {demand.reservation}, so it has at most "
            f"{format_duration(int(left))} of its time limit."
        ]
    periods = ReservedResources(timeline, state.now, {}).in_the_way(demand)
    repeating = [period.reservation.title for period in periods if period.reservation.when.every]
    if demand.preemptible or not repeating:
        return []
    idle = Availability(planning.cluster(state), state.now, idle=True, any_state=True)
    if idle.find(demand) is not None or first_gap(idle, demand) != inf:
        return []
    return [
        f"Job {job.id} will not start as it is, since it would run into {listed(repeating)}. "
        f"Give it a time limit that fits: `hpcnode job modify {job.id} --runtime DURATION`."
    ]
