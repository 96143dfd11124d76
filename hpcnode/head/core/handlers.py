"""Which function of the core takes each event, and each request that is its own event."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from hpcnode.head.events import Event
from hpcnode.head.events.requests import Requested
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.protocol.requests import Request

E = TypeVar("E", bound=Event[Any])
Q = TypeVar("Q", bound=Request[Any])
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class RequestHandler:
    run: Callable[[HeadState, Caller, Any], Any]
    access: Access
    frees: bool


HANDLERS: dict[type[Event[Any]], Callable[[HeadState, Any], Any]] = {}
REQUEST_HANDLERS: dict[type[Request[Any]], RequestHandler] = {}


def on(kind: type[E]) -> Callable[[Callable[[HeadState, E], R]], Callable[[HeadState, E], R]]:
    """Register `def handler(state, event)`. It checks first, and changes only afterwards."""

    def register(handler: Callable[[HeadState, E], R]) -> Callable[[HeadState, E], R]:
        assert kind not in HANDLERS, kind
        HANDLERS[kind] = handler
        return handler

    return register


def on_request(
    kind: type[Q], access: Access, *, frees: bool = False
) -> Callable[[Callable[[HeadState, Caller, Q], R]], Callable[[HeadState, Caller, Q], R]]:
    """Register `def handler(state, caller, request)`, which gives the reply.

    One that `frees` cores or room is served from the reserve when the disk is full.
    """

    def register(
        handler: Callable[[HeadState, Caller, Q], R],
    ) -> Callable[[HeadState, Caller, Q], R]:
        assert kind not in REQUEST_HANDLERS, kind
        REQUEST_HANDLERS[kind] = RequestHandler(handler, access, frees)
        return handler

    return register


@on(Requested)
def _on_requested(state: HeadState, event: Requested[Any]) -> Any:
    return REQUEST_HANDLERS[type(event.request)].run(state, event.caller, event.request)
