"""What is seen and done at another queuing system, such as Slurm. A tag names a `QueueJob`."""

from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.head.state.parts.sites import QueueJob
from hpcnode.model.states import Cause
from hpcnode.protocol.grid import SiteLoad
from hpcnode.protocol.node import ResultFile, Stream


@dataclass(frozen=True, slots=True)
class ScriptResult:
    node: str
    began: float
    ended: float
    exit_code: int | None  # None if the script did not get to its end
    cpu_seconds: float
    peak_memory: int
    streams: tuple[Stream | None, Stream | None]
    result_file: ResultFile | None = None


@dataclass(frozen=True, slots=True)
class QueuePolled(Event[None]):
    site: str
    load: SiteLoad
    load_covers: int  # the number of the newest forwarded job that `load` counts


@dataclass(frozen=True, slots=True)
class QueueJobsReviewed(Event[list[QueueJob]]):
    """The queue jobs of one forwarded job are up to date. Gives those to submit next."""

    site: str
    job: int
    tags: tuple[str, ...]
    nonce: str  # ends each new tag, so that a second attempt never meets the first one's folder


@dataclass(frozen=True, slots=True)
class QueueJobSubmitted(Event[None]):
    tag: str
    id: str


@dataclass(frozen=True, slots=True)
class QueueJobRefused(Event[None]):
    tag: str
    reason: str
    is_final: bool


@dataclass(frozen=True, slots=True)
class QueueJobWaiting(Event[None]):
    tag: str
    reason: str


@dataclass(frozen=True, slots=True)
class QueueJobStarted(Event[None]):
    tag: str
    node: str


@dataclass(frozen=True, slots=True)
class QueueJobEnded(Event[None]):
    tag: str
    result: ScriptResult
    cause: Cause
    message: str


@dataclass(frozen=True, slots=True)
class QueueJobWithdrawn(Event[None]):
    """It has not run and never will, or its job is no longer at that site."""

    tag: str


@dataclass(frozen=True, slots=True)
class QueueFolderRemoved(Event[None]):
    tag: str
