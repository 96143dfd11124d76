"""Requests that need no I/O, the memory of their replies, and their audit."""

from dataclasses import dataclass
from typing import TypeVar

from hpcnode.head.events import Event
from hpcnode.head.state.callers import Caller
from hpcnode.head.state.commit import AuditKind
from hpcnode.protocol.acts import Act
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


@dataclass(frozen=True, slots=True)
class Audited(Event[None]):
    """Applied with no `await` after the act, so that one commit holds both."""

    kind: AuditKind
    user: str
    source: str
    act: Act
