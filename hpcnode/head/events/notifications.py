"""What became of notifications."""

from dataclasses import dataclass

from hpcnode.head.events import Event


@dataclass(frozen=True, slots=True)
class NotificationsSettled(Event[None]):
    """They were delivered, or given up."""

    ids: list[int]
