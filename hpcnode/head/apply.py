"""The one entry to the head's core. Nothing else changes its state."""

from typing import TypeVar

from hpcnode.head.core import cycle, replies
from hpcnode.head.core.handlers import HANDLERS, REQUEST_HANDLERS
from hpcnode.head.events import Event
from hpcnode.head.state.head_state import HeadState

__all__ = ["REQUEST_HANDLERS", "apply"]

R = TypeVar("R")

# Every module that takes events. A new feature adds its own here.
FEATURES = (
    cycle,
    replies,
)


def apply(state: HeadState, event: Event[R]) -> R:
    result: R = HANDLERS[type(event)](state, event)
    return result
