"""What the head stores. Fields are stored by name: add them with defaults, and keep their names.

Times are on the head's steady clock, which counts seconds like the wall clock but never steps.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from hpcnode.head.state.phases import PHASES, Phase
from hpcnode.model.ranges import RangeSet, Tally
from hpcnode.model.resources import NodeFacts, Resources
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Cause, NodeState, State, TaskKind
from hpcnode.model.views import Usage
from hpcnode.model.who import JobNames, names_of
from hpcnode.protocol.node import Member
from hpcnode.scheduler.types import Loan


class Ending(Struct, frozen=True):
    state: State
    cause: Cause
    message: str = ""
    force: bool = False


class Halt(Struct, frozen=True, array_like=True):
    """How the tasks up to `last_task` ended that had not been touched, and so have no progress."""

    last_task: int
    is_finished: bool  # or else cancelled
    cause: Cause
    message: str
    at: float


class StoredBytes(Struct, array_like=True, gc=False):
    """What a job takes of the head's disk, or all the jobs of one user."""

    records: int = 0
    output: int = 0
    ends: int = 0  # the ends of streams, which were kept past the quota

    @property
    def all_output(self) -> int:
        return self.output + self.ends


class Imposer(Struct, frozen=True):
    """Who set a term of a job by their rights."""

    user: str
    is_admin: bool  # or else an operator

    def __str__(self) -> str:
        return f"{'administrator' if self.is_admin else 'operator'} {self.user}"


class JobRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
    # What was submitted.
    id: int
    owner: str  # user@site if the job came from another site
    is_local_name: bool = False  # the owner has an @, but is an account of this site
    spec: JobSpec  # without its tasks
    title: str = ""  # shown where it has no name
    admin: bool = False
    groups: tuple[str, ...] = ()  # the owner's, at its last admission or the last reload
    arch: str = ""
    memory_share: int = 0  # reserved for each core of its tasks that ask for no memory

    # Where it is in its life.
    phase: Phase  # changed only by `move_to`
    ending: Ending | None = None  # in the phases where that is decided
    timed_out: bool = False  # its time limit has cut an instance short
    preempted: int = 0  # how often
    halts: tuple[Halt, ...] = ()  # oldest first
    was_start_notified: bool = False
    exit_code: int | None = None
    note: str = ""
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    deadline: float | None = None

    # When and where it may start.
    sequence: int = 0  # its place among jobs of its priority
    imposed: dict[str, Imposer] | None = None  # by term: see `core.jobs.imposing`
    held_until: float | None = None
    waits_for: list[tuple[int, str]] | None = None  # job and the term that names it; sorted
    series_node: str = ""  # the machine of its series
    avoid: list[str] | None = None  # nodes where its tasks could not start

    # At another site.
    away: str = ""  # the site that has it, or ran it
    generation: int = 0  # not 0 for as long as that site may be running it
    running_away: dict[int, RangeSet] | None = None  # what runs there, by task

    # Sums over its tasks, so that a listing need not load them.
    is_sweep: bool = False
    size: int = 0  # instances, as are the next three
    finished: int = 0
    failed: int = 0
    cancelled: int = 0
    most_memory: int = 0  # that one task asks for, as is the next
    most_gpus: int = 0

    # What it has used.
    usage: Usage | None = None
    nodes_used: list[str] | None = None
    most_cores: int = 0
    stored: StoredBytes = msgspec.field(default_factory=StoredBytes)  # charged to its owner
    output_note: str = ""  # why output is missing

    @property
    def state(self) -> State:
        return PHASES[self.phase].state

    @property
    def is_guest(self) -> bool:
        return "@" in self.owner and not self.is_local_name

    @property
    def names(self) -> JobNames:
        return names_of(self.owner, self.groups, self.spec.project or "", self.is_guest)

    def is_out_of_time(self, now: float) -> bool:
        return self.timed_out or (self.deadline is not None and self.deadline <= now)

    def move_to(self, phase: Phase) -> None:
        """The core calls this through `transitions.move`, which also tells of the move."""
        is_legal = phase in PHASES[self.phase].moves
        assert is_legal, f"job {self.id} cannot go from {self.phase} to {phase}"
        is_decided = self.ending is not None
        assert is_decided == PHASES[phase].is_decided, f"job {self.id} is {phase}: {self.ending}"
        self.phase = phase


class RetryCounts(Struct, omit_defaults=True):
    """Kept only for tasks that have had an attempt end badly."""

    attempts: Tally = msgspec.field(default_factory=Tally)
    retries: Tally = msgspec.field(default_factory=Tally)
    system_failures: Tally = msgspec.field(default_factory=Tally)
    checkpoints: Tally = msgspec.field(default_factory=Tally)
    node_faults: Tally = msgspec.field(default_factory=Tally)  # starts that a full disk prevented
    may_have_started: RangeSet = msgspec.field(default_factory=RangeSet, name="spent")
    # The nodes on which each instance could not start.
    failed_starts: dict[int, list[tuple[str, Cause]]] = msgspec.field(
        default_factory=dict, name="bounced"
    )
    unstartable: int = 0  # instances that could start nowhere


class Progress(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A position that is in none of these sets, and in no lease, has Finished."""

    size: int
    pending: RangeSet
    failed: RangeSet
    cancelled: RangeSet
    ended: int = 0
    attempts: int = 0
    retry_counts: RetryCounts | None = msgspec.field(default=None, name="setbacks")
    held: RangeSet | None = None  # they do not start until they are released
    runtimes: list[tuple[float, RangeSet]] | None = None  # in place of the task's; 0 is no limit
    started_at: float | None = None
    ended_at: float | None = None
    # Of the first instance that ended badly, or else of the last attempt.
    cause: Cause | None = None
    exit_code: int | None = None
    message: str = ""
    nodes: tuple[str, ...] = ()

    @classmethod
    def untouched(cls, spec: TaskSpec, halt: Halt | None = None) -> "Progress":
        """That of a task for which none is stored."""
        sweep = spec.instances
        size = len(sweep) if sweep else int(spec.kind in (None, TaskKind.BASIC))
        progress = cls(
            size=size, pending=RangeSet.span(0, size), failed=RangeSet(), cancelled=RangeSet()
        )
        if halt and size:
            progress.end_untouched(halt)
        return progress

    def end_untouched(self, halt: Halt) -> None:
        if not halt.is_finished:
            self.cancelled.edges += self.pending.edges
        self.pending.edges.clear()
        self.ended, self.ended_at = self.size, halt.at
        self.cause, self.message = halt.cause, halt.message

    def reopen_untouched(self) -> None:
        self.pending, self.cancelled = self.cancelled, self.pending
        self.ended, self.ended_at, self.cause, self.message = 0, None, None, ""


class LeaseRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
    id: int
    task: int
    positions: RangeSet  # those with no recorded result
    granted_at: float
    stops: list[tuple[RangeSet, Cause, bool]] = []  # repeated to a node that reconnects
    decided: RangeSet | None = None  # were given their outcome while they still ran
    redo: RangeSet | None = None  # go back to the queue, whatever their result
    members: list[Member] = []
    companion: bool = False
    number: int = 0  # of the attempt that a companion serves
    helped_cpu_seconds: float = 0.0  # of companions that ended before this lease
    steps: dict[int, int] | None = None  # by position, how many have been recorded


class PoolRecord(Struct, kw_only=True, gc=False):
    id: int
    job: int
    node: str
    share: Resources
    is_shared: bool  # by all the job's instances of one slot type on this node
    slots: int
    leases: dict[int, LeaseRecord]


class NodeStage(StrEnum):
    """What runs on a node in place of a job's own tasks."""

    PROLOG = "prolog"
    PREPARING = "preparing"
    RELEASING = "releasing"


class Meter(Struct, array_like=True, gc=False):
    """What a job has kept of one node since it was last charged for that."""

    since: float
    cores: int
    gpus: float


class AllocationRecord(Struct, omit_defaults=True):
    allocation: dict[str, Resources]
    licenses: dict[str, int] = {}
    node_stages: dict[str, NodeStage] = msgspec.field(default_factory=dict, name="phases")
    behind: int = 0  # as `Allocation.behind`
    loan: Loan | None = None
    meters: dict[str, Meter] = {}


class Payer(Struct, frozen=True, array_like=True):
    job: int
    owner: str
    project: str


class LostLease(Struct):
    """A lease of a lost node. Results that come after all are charged, and nothing more."""

    payer: Payer
    positions: RangeSet


class RebootStage(StrEnum):
    WAITING = "waiting"  # for its turn, and it takes work meanwhile
    DRAINING = "draining"
    ORDERED = "ordered"
    RETURNED = "returned"  # but not yet known to be healthy
    FAILED = "failed"


class RebootRecord(Struct):
    stage: RebootStage
    at_once: int = 1
    ordered_at: float = 0.0
    daemon_id: str = ""  # of the daemon that was given the order
    failure: str = ""


class PowerStage(StrEnum):
    STOPPING = "stopping"
    ASLEEP = "asleep"
    STARTING = "starting"


class PowerRecord(Struct):
    stage: PowerStage
    since: float
    daemon_id: str  # of the daemon that ran when it was stopped
    is_wanted: bool = False  # by an administrator


class NodeRecord(Struct, kw_only=True, omit_defaults=True):
    name: str
    key_id: str
    token: str = ""  # the hash of the one that it joined with
    facts: NodeFacts
    approval: NodeState = NodeState.PENDING
    reason: str = ""
    broken: bool = False  # paused by the head, so it takes not even a job that names it
    lost: bool = False
    boot_id: str = ""
    spool_id: str = ""
    lost_leases: dict[int, LostLease] = msgspec.field(default_factory=dict, name="given_up")
    tenants: dict[str, str] = {}  # owner -> the virtual account that it holds here
    reboot: RebootRecord | None = None
    power: PowerRecord | None = None  # None while it is awake
    resumed_fault: str = ""  # the one that `node resume` was given for while it was not connected


class Counters(Struct):
    job: int = 0
    lease: int = 0
    sequence: int = 0
    now: float = 0.0
    commit: int = 0  # the last one's sequence number
    term: int = 1  # of the head that leads


class AttemptRow(NamedTuple):
    job: int
    task: int
    position: int
    number: int
    nodes: str  # joined by commas; the first ran the command
    cores: int
    started: float
    ended: float
    cause: str
    exit_code: int | None
    signal: int | None
    cpu_seconds: float
    peak_memory: int
    message: str


class Charge(NamedTuple):
    """Usage to add to a job's account for one node and hour."""

    job: int
    site: str
    node: str
    hour: int  # on the wall clock
    owner: str
    project: str
    attempts: int
    cpu_seconds: float
    core_seconds: float
    gpu_seconds: float
    peak_memory: int


@dataclass(slots=True)
class StoredTask:
    id: int
    origin: str
    spec: TaskSpec
    progress: Progress
    starts_row: bool
    is_touched: bool


@dataclass(slots=True)
class Stored:
    """Jobs with all that they need, and at a start everything else too."""

    jobs: list[JobRecord] = field(default_factory=list)
    tasks: dict[int, list[StoredTask]] = field(default_factory=dict)  # by job, in order of id
    origins: dict[str, Origin] = field(default_factory=dict)
    items: list[tuple[str, str, bytes]] = field(default_factory=list)
    replies: list[tuple[str, float, bytes]] = field(default_factory=list)
