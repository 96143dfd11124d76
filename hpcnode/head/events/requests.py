"""Requests that need no I/O, and the memory of their replies."""

from dataclasses import dataclass
from typing import TypeVar

from hpcnode.head.events import Event
from hpcnode.head.state.callers import Caller
from hpcnode.protocol.requests import Request

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Requested(Event[R]):
    """Its handler is the one that `on_request` has registered for the request's type."""

    caller: Caller
    request: Request[R]


@dataclass(frozen=True, slots=True)
class RequestAnswered(Event[None]):
    """The reply is stored with the change that it reports, for a caller who asks again."""

    key: str
    reply: bytes
