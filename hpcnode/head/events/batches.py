"""What the engine tells the core: the time, the disk, and each batch's end and outcome."""

from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.effects import Effect
from hpcnode.head.state.parts.cluster import ClockSetting
from hpcnode.model.faults import Fault


@dataclass(frozen=True, slots=True)
class Tick(Event[None]):
    now: float  # on the steady clock


@dataclass(frozen=True, slots=True)
class ClockSet(Event[None]):
    setting: ClockSetting


@dataclass(frozen=True, slots=True)
class DiskMeasured(Event[None]):
    free_bytes: int
    is_full: bool


@dataclass(frozen=True, slots=True)
class BatchOutcome:
    changes: Commit
    effects: list[Effect]  # to be carried out only after the commit


@dataclass(frozen=True, slots=True)
class BatchEnded(Event[BatchOutcome]):
    """Act on all that has happened, and hand over what to commit and what to say."""


@dataclass(frozen=True, slots=True)
class Committed(Event[None]):
    changes: Commit


@dataclass(frozen=True, slots=True)
class FaultMet(Event[bool]):
    """Applied to the state as stored. It gives whether that state has the fault's subject."""

    fault: Fault
