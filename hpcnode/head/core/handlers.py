"""Which function of the core takes each event."""

from collections.abc import Callable
from typing import Any, TypeVar

from hpcnode.head.events import Event
from hpcnode.head.state.head_state import HeadState

E = TypeVar("E", bound=Event[Any])
R = TypeVar("R")

HANDLERS: dict[type[Event[Any]], Callable[[HeadState, Any], Any]] = {}


def on(kind: type[E]) -> Callable[[Callable[[HeadState, E], R]], Callable[[HeadState, E], R]]:
    """Register `def handler(state, event)`. It checks first, and changes only afterwards."""

    def register(handler: Callable[[HeadState, E], R]) -> Callable[[HeadState, E], R]:
        assert kind not in HANDLERS, kind
        HANDLERS[kind] = handler
        return handler

    return register
