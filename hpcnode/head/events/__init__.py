"""All that can happen to the head, as plain values. The shell makes them, and the core obeys."""

from typing import Generic, TypeVar

R = TypeVar("R")


class Event(Generic[R]):
    """Applying an `Event[R]` gives an `R`, or raises a refusal and changes nothing."""

    __slots__ = ()
