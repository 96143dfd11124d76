"""The one entry to the head's core. Nothing else changes its state."""

from typing import TypeVar

from hpcnode.head.core import cycle
from hpcnode.head.core.handlers import HANDLERS
from hpcnode.head.events import Event
from hpcnode.head.state.head_state import HeadState

R = TypeVar("R")

# Every module that takes events. A new feature adds its own here.
FEATURES = (cycle,)


def apply(state: HeadState, event: Event[R]) -> R:
    result: R = HANDLERS[type(event)](state, event)
    return result
