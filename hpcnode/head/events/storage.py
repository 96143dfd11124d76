"""Changes to what the head keeps for users: staged files, and the remains of ended jobs."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.head.state.deletions import Deletion
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.file_changes import FileChange
from hpcnode.head.state.records import JobRecord


@dataclass(frozen=True, slots=True)
class ChangeFiles(Event[None]):
    """It is refused if its `growth`, in bytes, would pass the owner's quota."""

    owner: str
    changes: Sequence[FileChange]
    growth: int = 0


@dataclass(frozen=True, slots=True)
class DeleteRows(Event[None]):
    deletion: Deletion


@dataclass(frozen=True, slots=True)
class OutputDeleted(Event[None]):
    """The last of an ended job's output has gone, so its owner is refunded."""

    job: JobEntry
    by: str


@dataclass(frozen=True, slots=True)
class ForgetJobs(Event[None]):
    """Jobs that are done, and whose other rows have gone. A damaged one has no record."""

    jobs: list[int]
    records: list[JobRecord]
