"""What the node's core asks of its shell. A `Report` among the effects is to be sent.

The shell passes over an effect for an attempt that has no slot.
"""

from msgspec import Struct

from hpcnode.model.resources import Resources
from hpcnode.model.specs import Origin
from hpcnode.model.states import Cause
from hpcnode.model.sweep import Item
from hpcnode.protocol.node import JobContext, Lease, Report, Result

Key = tuple[int, int]  # lease and position: the name of an attempt


class AttemptGrant(Struct, array_like=True, gc=False):
    """What a running attempt holds. It is all that the core needs to take it back later."""

    lease: int
    position: int
    pool: int
    job: int
    share: Resources
    cores: tuple[int, ...]  # counted from 0 within what the node offers
    gpus: tuple[int, ...]  # likewise
    job_deadline: float | None
    outlives_job: bool = False


class Start(Struct, gc=False):
    """Run this instance. The shell answers with `finished` or `never_started`."""

    grant: AttemptGrant
    lease: Lease
    job: JobContext
    origin: Origin
    index: int | None
    item: Item | None
    pinned: bool


class End(Struct, gc=False):
    lease: int
    position: int
    cause: Cause
    force: bool
    notice: float | None = None  # if it is to be warned: the seconds from then until KILL


class Notify(Struct, gc=False):
    """Send a signal."""

    lease: int
    position: int
    signal: str
    to: str


class MoveDeadline(Struct, gc=False):
    lease: int
    position: int
    job_deadline: float | None


class HaltBatch(Struct, gc=False):
    """Let no more of this attempt's batch start. The shell answers at once with `batch_halted`."""

    lease: int
    position: int


class Forget(Struct, gc=False):
    """The head has these on disk, so the spool may drop them."""

    results: list[Result]


Action = Start | End | Notify | MoveDeadline | HaltBatch | Forget
Effect = Action | Report
