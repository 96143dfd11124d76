"""All that the head stores is in a `Commit`. The same ones, in order, give the same database."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct, structs

from hpcnode.head.state.deletions import Deletion
from hpcnode.head.state.file_changes import FileChange
from hpcnode.head.state.records import AttemptRow, Charge, Counters, JobRecord
from hpcnode.protocol.framing import encode


class JobRow(NamedTuple):
    id: int
    owner: str
    name: str
    project: str
    template: str
    state: str
    ended_at: float | None
    is_live: bool  # it is still in memory, and is loaded at a start
    record: bytes


class OriginRow(NamedTuple):
    key: str
    value: bytes


class TaskRow(NamedTuple):
    """The spec of one task, or a list of those of the tasks from `id` on; or either, by zlib."""

    job: int
    id: int
    origin: str
    spec: bytes


class ProgressRow(NamedTuple):
    job: int
    task: int
    value: bytes


class ItemRow(NamedTuple):
    kind: str
    key: str
    value: bytes | None  # `None` removes the item


class CompanionCpu(NamedTuple):
    """CPU time to add to an attempt that was recorded before its companion ended."""

    cpu_seconds: float
    job: int
    task: int
    position: int
    number: int


class StreamsRow(NamedTuple):
    """What an attempt printed."""

    job: int
    task: int
    position: int
    number: int
    streams: bytes


class ResultRow(NamedTuple):
    """What an attempt left at $HPCNODE_RESULT."""

    job: int
    task: int
    position: int
    number: int
    problem: str
    data: bytes


class StepRow(NamedTuple):
    job: int
    task: int
    sweep_index: int  # -1 in an ordinary task
    attempt: int
    number: int
    name: str
    nodes: str  # joined by commas
    ranks: int
    cores: int
    started: float
    ended: float | None = None
    exit_code: int | None = None
    signal: int | None = None


class StepEnd(NamedTuple):
    ended: float
    exit_code: int
    signal: int | None
    job: int
    task: int
    sweep_index: int
    attempt: int
    number: int


class TenancyChange(NamedTuple):
    begins: bool  # or else it ends
    node: str
    account: str
    owner: str
    job: int
    at: float  # on the wall clock


class ReplyRow(NamedTuple):
    key: str
    at: float
    value: bytes


class AuditKind(IntEnum):
    """Each is bounded by itself, so that no flood pushes out the entries of another."""

    STAFF = 0  # what an administrator or operator did
    OTHER = 1  # what anyone else did, such as a login
    REFUSAL = 2


class AuditRow(NamedTuple):
    steady: float  # for its age, which no step of the wall clock may change
    at: float  # on the wall clock
    kind: int  # an `AuditKind`
    user: str
    source: str
    action: str
    target: str
    detail: str


class Commit(Struct, omit_defaults=True):
    """One transaction. Nothing in it changes later, so the core may move on while it is written."""

    sequence: int = 0  # one more than the commit before; 0 while it is being gathered
    term: int = 0
    jobs: list[JobRow] = []
    origins: list[OriginRow] = []
    tasks: list[TaskRow] = []
    progress: list[ProgressRow] = []
    items: list[ItemRow] = []
    attempts: list[AttemptRow] = []
    helped: list[CompanionCpu] = []
    outputs: list[StreamsRow] = []
    results: list[ResultRow] = []
    steps: list[StepRow] = []
    step_ends: list[StepEnd] = []
    charges: list[Charge] = []
    tenancies: list[TenancyChange] = []
    replies: list[ReplyRow] = []
    audit: list[AuditRow] = []
    files: list[FileChange] = []
    deletions: list[Deletion] = []
    forgotten: list[int] = []  # jobs
    erases_secrets: bool = False

    def __bool__(self) -> bool:
        return any(structs.astuple(self))

    def number(self, counters: Counters) -> None:
        """Make it the next in the sequence. The counters, stored with it, then name it."""
        counters.commit += 1
        self.sequence, self.term = counters.commit, counters.term
        self.items.append(ItemRow("counters", "", encode(counters)))


def job_row(record: JobRecord, *, is_live: bool) -> JobRow:
    spec = record.spec
    return JobRow(
        record.id,
        record.owner,
        spec.name or record.title,
        spec.project or "",
        spec.template or "Default",
        record.state.value,
        record.ended_at,
        is_live,
        encode(record),
    )
