"""Adding and removing reservations."""

import re
from datetime import UTC, datetime

from msgspec import structs

from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.core.scheduling import reserving
from hpcnode.head.events.cluster import ReservationAsked
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.cluster import ReservationRecord
from hpcnode.head.views import reservations as views
from hpcnode.model import limits
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.states import State
from hpcnode.model.text import plural, quoted
from hpcnode.model.units import format_duration
from hpcnode.model.who import Who
from hpcnode.protocol.admin import reservations as wire
from hpcnode.scheduler.explaining.shortage import jobs_named, listed
from hpcnode.scheduler.rules.recurrence import DAY, DAYS_APART, Recurrence
from hpcnode.scheduler.search.reserved_periods import choose_cores
from hpcnode.scheduler.types import Placement

_MOST = 200  # every search of a node may look at each

Meetings = dict[str, float]  # when each other reservation is first on together with the new one


@on(ReservationAsked)
def _on_asked(state: HeadState, event: ReservationAsked) -> wire.ReservationAdded:
    request, now = event.request, state.now + state.skew
    _check_name(state, request.name)
    when = _recurrence(request, event.zone, now)
    meetings = {
        name: moment
        for name, other in state.cluster.reservations.items()
        if (moment := when.first_overlap(other.when, now)) is not None
    }
    start = next(when.starts_after(now)) - state.skew
    whole, parts = _choose(state, request, event.who, start, meetings)

    record = ReservationRecord(when, event.who, state.now, request.all_nodes, whole, parts)
    record.coincides_with = sorted(meetings)
    state.cluster.reservations.put(request.name, record)
    _take_in_jobs(state, request.name, record)
    reserving.rebuild_timeline(state)
    view = views.named(state, request.name)
    state.log(f"Reservation {request.name} was added.")
    return wire.ReservationAdded(view, [*_warnings(state, view), *_owner_warnings(state, record)])


def _check_name(state: HeadState, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise BadInput(
            f"{quoted(name)} cannot name a reservation.",
            "Use up to 64 letters, digits, dots, dashes and underscores.",
        )
    if name in state.cluster.reservations:
        raise Refused(f"There is a reservation {name} already.", "Remove it, or take another name.")
    if len(state.cluster.reservations) >= _MOST:
        raise Refused(f"There are {_MOST} reservations, which is the limit.", "Remove one.")


def _recurrence(request: wire.AddReservation, zone: str, now: float) -> Recurrence:
    if request.every and request.every not in DAYS_APART:
        raise BadInput(
            "A reservation repeats every day or every week.", "Give --every one of those."
        )
    if not 1 <= request.seconds <= limits.LONGEST_DURATION:
        raise BadInput("A reservation lasts from 1s to 100 years.", "Give another --duration.")
    if request.every and request.seconds >= DAYS_APART[request.every] * DAY:
        raise BadInput(
            f"{format_duration(request.seconds)} every {request.every} would leave no gap.",
            "Give a shorter --duration, or a long one without --every.",
        )
    start = request.start.timestamp() if request.start else now
    if abs(start - now) > limits.LONGEST_DURATION:
        raise BadInput("The start is more than 100 years from now.", "Check the year in --start.")
    if not request.every and start + request.seconds <= now:
        raise BadInput("That time has passed already.", "Give a later --start, or --start now.")
    return Recurrence(start, request.seconds, request.every, zone)


def _choose(
    state: HeadState, request: wire.AddReservation, who: Who, start: float, meetings: Meetings
) -> tuple[list[str], Placement]:
    """The whole nodes and the parts of nodes. What is reserved at the same time is refused."""
    if bool(request.nodes) + request.all_nodes + bool(request.cores) != 1 or request.cores < 0:
        raise BadInput("Say what to reserve.", "Give one of --nodes, --all-nodes and --cores.")
    if request.cores:
        return _choose_cores(state, request.cores, who, start, meetings)
    names = sorted({state.node(name).name for name in request.nodes})
    for name, moment in meetings.items():
        other = state.cluster.reservations[name]
        theirs = {*other.whole, *other.parts}
        if request.all_nodes or other.all_nodes or not theirs.isdisjoint(names):
            raise Refused(
                f"It would overlap reservation {name}, first at {_shown(moment)}.",
                f"Choose other nodes or another time, or run `hpcnode reservation remove {name}`.",
            )
    return names, {}


def _owned_by_others(state: HeadState, who: Who) -> list[str]:
    return [
        name
        for name, node in state.nodes.approved.items()
        if node.owner and set(node.owner.who.names).isdisjoint(who.names)
    ]


def _shown(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).astimezone().strftime("%Y-%m-%d %H:%M %Z")


def _choose_cores(
    state: HeadState, cores: int, who: Who, start: float, meetings: Meetings
) -> tuple[list[str], Placement]:
    nodes = state.nodes.approved
    left = {name: node.capacity.cores for name, node in nodes.items()}
    for other in (state.cluster.reservations[name] for name in meetings):
        for name in left:
            if other.all_nodes or name in other.whole:
                left[name] = 0
            elif name in other.parts:
                left[name] = max(left[name] - other.parts[name].cores, 0)
    if (most := sum(left.values())) < cores:
        beside = f" beside reservation {listed(meetings)}" if meetings else ""
        raise Refused(
            f"It asks for {plural(cores, 'core')}, but the cluster has {most:,}{beside}.",
            "Ask for fewer, or choose another time." if meetings else "Ask for fewer.",
        )
    unowned = left | dict.fromkeys(_owned_by_others(state, who), 0)
    if sum(unowned.values()) >= cores:
        left = unowned
    chosen = choose_cores(cores, start, nodes, state.queue.allocations.values(), left)
    whole = sorted(
        name for name, part in chosen.items() if part.cores == nodes[name].capacity.cores
    )
    return whole, {name: part for name, part in chosen.items() if name not in whole}


def _take_in_jobs(state: HeadState, name: str, record: ReservationRecord) -> None:
    """Jobs that outlived a reservation of this name belong to the new one only if they may."""
    for job in reserving.jobs_naming(state, {name}):
        may_join = job.record.state is State.QUEUED and record.who.matches(job.record.names)
        if not may_join and job.record.state is not State.NOT_SUBMITTED:
            job.record.spec = structs.replace(job.record.spec, reservation=None)
        reserving.reconsider(state, job)


def _owner_warnings(state: HeadState, record: ReservationRecord) -> list[str]:
    taken = [
        name
        for name in _owned_by_others(state, record.who)
        if record.all_nodes or name in record.whole or name in record.parts
    ]
    if not (taken and record.who):
        return []
    return [f"While it is on, it takes what it holds on {listed(taken)} from the owner."]


def _warnings(state: HeadState, view: wire.ReservationView) -> list[str]:
    warnings = []
    if view.overlapping_jobs:
        warnings.append(
            f"It overlaps running {jobs_named(view.overlapping_jobs, most=1000)}. What runs is not "
            "stopped, unless it is pre-emptible: cancel it, or shorten its time limit, if the "
            "nodes must be free."
        )
    if view.every:
        warnings.append(
            f"As it comes every {view.every}, a job with no time limit can never start on what it "
            "holds, unless it is --preemptible. Have users give --runtime, or --task-runtime for a "
            "sweep, or give the template Default a default runtime."
        )
    elif not view.active:
        warnings.append(
            "Until it has ended, a job needs a time limit or --preemptible to start there."
        )
    return warnings


@on_request(wire.RemoveReservation, Access.ADMIN, frees=True)
def _remove(
    state: HeadState, caller: Caller, request: wire.RemoveReservation
) -> wire.ReservationView:
    view = views.named(state, request.name)
    reserving.forget(state, {request.name})
    reserving.rebuild_timeline(state)
    state.log(f"Reservation {request.name} was removed by {caller.name}.")
    return view
