"""Requests about reservations. Adding one looks up people and a time zone first."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import trio

from hpcnode.head.events.cluster import ReservationAsked
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views import reservations
from hpcnode.model.errors import BadInput
from hpcnode.model.who import Who, as_listed, read_who
from hpcnode.protocol.admin import reservations as wire

_MOST_NAMES = 1000


@handles(wire.ListReservations, Access.USER)
async def list_reservations(
    head: Head, caller: Caller, request: wire.ListReservations
) -> list[wire.ReservationView]:
    await head.engine.settled()
    return reservations.every(head.state)


def _look_up(request: wire.AddReservation) -> tuple[Who, str]:
    who = as_listed(read_who(request.who))
    try:
        return who, ZoneInfo(request.zone).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return who, ""


@handles(wire.AddReservation, Access.ADMIN, writes=True)
async def add_reservation(
    head: Head, caller: Caller, request: wire.AddReservation
) -> wire.ReservationAdded:
    if len(request.who) > _MOST_NAMES:
        raise BadInput(f"A reservation is for at most {_MOST_NAMES:,} names.", "Name a group.")
    who, zone = await trio.to_thread.run_sync(_look_up, request)
    head.engine.check_writable()
    return head.engine.apply(ReservationAsked(request, who, zone))
