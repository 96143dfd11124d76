"""What the two vendors' drivers are asked, in common terms."""

from dataclasses import dataclass, field

from msgspec import Struct

DeviceNumber = tuple[int, int]  # major and minor


class LocalCard(Struct, frozen=True, kw_only=True):
    id: str
    name: str  # as its vendor's variable names it
    model: str = ""
    memory: int = 0
    index: str = ""  # the driver's number for it
    source: str = ""  # what the driver is asked about; empty for a card that is only declared
    parent: str = ""  # the card that a MIG instance is part of
    devices: tuple[DeviceNumber, ...] = ()  # what a task must open to use it
    missing: str = ""  # why it is out of service from the start


@dataclass
class Detection:
    vendor: str = ""  # nvidia or amd
    cards: list[LocalCard] = field(default_factory=list)
    fault: str = ""  # why there may be more cards than these


class Reading(Struct, frozen=True, kw_only=True):
    """None is what the driver does not say."""

    busy: float | None = None
    memory: int | None = None
    processes: dict[int, int] = {}  # bytes by pid
    fault: str = ""
