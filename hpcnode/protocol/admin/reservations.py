"""Reservations and maintenance windows."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.acts import Act, pairs
from hpcnode.protocol.requests import Request


class ReservationView(Struct, kw_only=True):
    name: str
    start: datetime  # of the period that is on, or comes next
    end: datetime
    duration_seconds: float
    every: str | None  # day or week
    nodes: list[str]
    all_nodes: bool  # those that join later too
    cores: int
    who: list[str]  # whose jobs may use it
    maintenance: bool  # nobody's may
    active: bool
    jobs: list[int]  # that run in it
    overlapping_jobs: list[int]  # others that run, and may still hold part of it then


class ReservationAdded(Struct):
    reservation: ReservationView
    warnings: list[str]


class AddReservation(Request[ReservationAdded]):
    """Give one of `nodes`, `all_nodes` and `cores`."""

    name: str
    seconds: float
    start: datetime | None = None  # None: now
    nodes: list[str] = []
    all_nodes: bool = False
    cores: int = 0
    who: list[str] = []
    every: str = ""
    zone: str = ""  # the time zone whose hour it keeps; by default the head's

    def act(self) -> Act:
        detail = {
            "start": self.start and self.start.isoformat(),
            "seconds": self.seconds,
            "every": self.every,
            "nodes": "all" if self.all_nodes else ",".join(self.nodes),
            "cores": self.cores,
            "who": ",".join(self.who),
        }
        return Act("reservation add", self.name, pairs(detail))


class ListReservations(Request[list[ReservationView]]):
    """Soonest first."""


class RemoveReservation(Request[ReservationView]):
    """Its jobs go on as ordinary ones. Those that run keep their end."""

    name: str

    def act(self) -> Act:
        return Act("reservation remove", self.name)
