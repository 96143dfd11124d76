"""Jobs, tasks, pools and nodes in memory: a stored record, and what can be worked out from it."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.origins import SharedOrigin
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import (
    JobRecord,
    LeaseRecord,
    Meter,
    NodeRecord,
    NodeStage,
    Payer,
    PoolRecord,
    Progress,
    RebootStage,
    RetryCounts,
)
from hpcnode.model.gpus import CardUse
from hpcnode.model.instance_waits import InstanceWait
from hpcnode.model.owners import payer_name
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NOTHING, Load, Resources
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import Cause, NodeState, PauseCause, TaskKind
from hpcnode.scheduler.types import Allocation, Demand, NodeInfo, Requirement


class SlotType(Struct, frozen=True, cache_hash=True):
    """Instances of one slot type can take each other's slots."""

    requirement: Requirement
    may_lease_ahead: bool  # may wait on a node for a slot


@dataclass(slots=True, eq=False)
class TaskEntry:
    """A task in the head's memory. A sweep is one task, however many instances it has."""

    id: int
    spec: TaskSpec
    origin: SharedOrigin
    progress: Progress
    slot_type: SlotType
    leased: int = 0
    ready_count: int = 0  # instances that could be leased now
    blocked: RangeSet | None = None  # positions that wait for counterparts; None if it has none
    awaited: int = 0  # how many names of its `depend` have unended tasks
    failed_dependency: "TaskEntry | None" = None  # for which it can never run
    is_touched: bool = False  # its progress has a row of its own
    starts_row: bool = False  # its spec is stored together with those of the next tasks

    @property
    def is_basic(self) -> bool:
        return self.spec.kind is None or self.spec.kind is TaskKind.BASIC

    @property
    def has_ended(self) -> bool:
        return self.progress.ended == self.progress.size

    @property
    def retry_counts(self) -> RetryCounts:
        if self.progress.retry_counts is None:
            self.progress.retry_counts = RetryCounts()
        return self.progress.retry_counts

    @property
    def kept_back(self) -> RangeSet | None:
        """The positions that may not start yet."""
        held = self.progress.held
        return self.blocked | held if self.blocked and held else self.blocked or held

    def runtime_at(self, position: int) -> float | None:
        for seconds, positions in self.progress.runtimes or ():
            if position in positions:
                return seconds or None
        return self.spec.runtime or None

    def attempt_number(self, position: int) -> int:
        retry_counts = self.progress.retry_counts
        return retry_counts.attempts.count(position) + 1 if retry_counts else 1


@dataclass(slots=True)
class TaskGroup:
    """The tasks that bear one name, and those that wait for them."""

    unended: int = 0
    failed: TaskEntry | None = None  # one that failed or was cancelled
    members: list[TaskEntry] = field(default_factory=list)
    dependents: list[TaskEntry] = field(default_factory=list)
    dependents_each: list[TaskEntry] = field(default_factory=list)  # by `depend_each`


@dataclass(slots=True)
class AwaitedInstances:
    """Those of one task that `after_instances` names. Each has its waits, by job and term."""

    positions: RangeSet = field(default_factory=RangeSet)
    waits: dict[int, dict[tuple[int, str], InstanceWait]] = field(default_factory=dict)


@dataclass(slots=True)
class ReadyTasks:
    """Tasks of one slot type that could be leased now, first come first."""

    count: int = 0
    tasks: OrderedDict[int, TaskEntry] = field(default_factory=OrderedDict)


@dataclass(slots=True, eq=False)
class LeasePool:
    """Equal slots that a job has on one node, and the leases whose instances run in them."""

    record: PoolRecord
    job: "JobEntry"
    slot_type: SlotType | None  # None if it serves one lease alone
    outstanding: int = 0
    recalling: bool = False

    @property
    def queued(self) -> int:
        return self.outstanding - self.record.slots

    def running(self) -> Iterator[tuple[LeaseRecord, RangeSet]]:
        """The node starts instances in order, so the first `slots` of them are running."""
        left = self.record.slots
        for lease in self.record.leases.values():
            if left <= 0:
                return
            positions = lease.positions.copy().take(left)
            left -= len(positions)
            yield lease, positions


@dataclass(slots=True)
class JobRun:
    """What a job has only while it holds an allocation."""

    allocation: Allocation
    pools: dict[int, LeasePool] = field(default_factory=dict)
    shared_pools: dict[tuple[str, SlotType], LeasePool] = field(default_factory=dict)
    low_pools: dict[int, LeasePool] = field(default_factory=dict)  # may want more work
    node_stages: dict[str, NodeStage] = field(default_factory=dict)  # nodes not of use just now
    nodes_used: set[str] = field(default_factory=set)
    meters: dict[str, Meter] = field(default_factory=dict)  # by node
    mean_seconds: float | None = None
    backfilled: bool = False
    awaits_prologs: bool = False  # it has run nothing yet, so its time limit has not begun
    is_shrinking: bool = False  # it may hold more than its terms now allow
    was_told_of_idle_card: bool = False
    question: int = 0  # the activation question that is open, if any


@dataclass(slots=True, eq=False, kw_only=True)
class TaskIndex:
    """Some tasks, and what is worked out from them."""

    tasks: list[TaskEntry] = field(default_factory=list)
    groups: dict[str, TaskGroup] = field(default_factory=dict)
    requirements: dict[Requirement, int] = field(default_factory=dict)  # unended tasks of each
    ready: dict[SlotType, ReadyTasks] = field(default_factory=dict)
    node_tasks: dict[TaskKind, TaskEntry] | None = None
    longest_attempt: float = 0.0  # by its tasks' time limits; `inf` if one has none
    to_recheck: dict[int, TaskEntry] | None = None  # tasks whose counterparts have changed
    has_held_instances: bool = False

    def is_blocked(self, task: TaskEntry) -> bool:
        return task.awaited > 0


@dataclass(slots=True, kw_only=True)
class PreparedTasks:
    """New tasks, with all the work done that a job would have to do for each. Of use once."""

    index: TaskIndex
    origin: SharedOrigin
    memory_share: int
    rows: list[tuple[TaskEntry, bytes]]  # the specs to store, each lot with its first task
    spec_bytes: int  # before they were compressed
    samples: list[TaskSpec]
    instances: int
    has_sweep: bool
    most: tuple[int, int]  # memory and GPUs that one of them asks for


@dataclass(slots=True, eq=False)
class JobEntry(TaskIndex):
    """A job in the head's memory."""

    record: JobRecord
    demand: Demand
    run: JobRun | None = None
    stale_demand: bool = True
    skipped: int = 0  # first tasks that were not loaded, since a reader needs only a later one
    # The jobs of `after_each`, each as it was last seen, since it leaves memory when it is done.
    followed: "dict[int, JobEntry | None] | None" = None

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def open_instances(self) -> int:
        record = self.record
        return record.size - record.finished - record.failed - record.cancelled

    @property
    def is_done(self) -> bool:
        """Ended, with no process or allocation left."""
        return self.record.state.has_ended and self.run is None and not self.record.generation

    @property
    def may_start_tasks(self) -> bool:
        return self.record.phase is Phase.RUNNING

    @property
    def has_only_blocked_instances(self) -> bool:
        """By `after_each` or a hold. It must then keep nothing, which other jobs may need."""
        may_be_blocked = self.followed or self.has_held_instances
        return bool(may_be_blocked and not self.ready and not self.record.spec.run_until_canceled)

    @property
    def payer(self) -> Payer:
        record = self.record
        owner = payer_name(record.owner) if record.is_local_name else record.owner
        return Payer(self.id, owner, record.spec.project or "")

    def unsettled(self, now: float) -> tuple[float, float]:
        """The core and GPU seconds that it has held, and not yet been charged for."""
        cores = gpus = 0.0
        if self.run:
            for meter in self.run.meters.values():
                cores += meter.cores * (now - meter.since)
                gpus += meter.gpus * (now - meter.since)
        return cores, gpus

    def task(self, number: int) -> TaskEntry:
        return self.tasks[number - 1 - self.skipped]

    def node_task(self, kind: TaskKind) -> TaskEntry | None:
        return self.node_tasks.get(kind) if self.node_tasks else None

    def lease_pools(self) -> Iterable[LeasePool]:
        return self.run.pools.values() if self.run else ()

    def leases(self) -> list[tuple[LeasePool, LeaseRecord]]:
        pools = self.lease_pools()
        return [(pool, lease) for pool in pools for lease in pool.record.leases.values()]


@dataclass(slots=True)
class Orphan:
    """Processes that the head does not want. They keep their cores until they are gone."""

    positions: RangeSet
    share: Resources


@dataclass(slots=True)
class StartFailure:
    """An instance could not start on a node, and then ran on another."""

    job: int
    owner: str
    trusted: bool
    cause: Cause


@dataclass(slots=True, eq=False)
class Node:
    record: NodeRecord
    info: NodeInfo
    last_seen: float
    connected: bool = False
    session: int = 0  # of its last connection; 0 if it has had none since this state was built
    unreachable: bool = False
    fault: str = ""
    load: Load = field(default_factory=Load)
    card_uses: dict[str, CardUse] = field(default_factory=dict)
    withheld: Resources = NOTHING  # cards that are in use outside the queue, and so not free
    leases: dict[int, LeasePool] = field(default_factory=dict)
    recalls: list[LeasePool] = field(default_factory=list)  # its next report answers these
    orphans: dict[int, Orphan] = field(default_factory=dict)
    start_failures: list[StartFailure] = field(default_factory=list)
    last_tenants: dict[str, str] = field(default_factory=dict)  # by virtual account
    last_start_failure: str = ""
    daemon_id: str = ""
    used_at: float = 0.0  # when it was last busy, or for another reason could not be stopped
    has_run_power_program: bool = False  # since the head started
    power_fault: str = ""

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def is_lost(self) -> bool:
        return self.unreachable and self.record.approval is not NodeState.PENDING

    @property
    def state(self) -> NodeState:
        if self.is_lost:
            return NodeState.UNREACHABLE
        # Clients of 0.1.0 know no other state for a node that is not lost, yet takes no work.
        return NodeState.PAUSED if self.pause_cause else self.record.approval

    @property
    def pause_cause(self) -> PauseCause | None:
        if self.unreachable or self.record.approval is NodeState.PENDING:
            return None
        if self.record.approval is NodeState.PAUSED:
            return PauseCause.REQUEST
        if self.is_draining:
            return PauseCause.REBOOT
        if self.record.power:
            return PauseCause.SLEEP
        return PauseCause.FAULT if self.fault else None

    @property
    def is_idle(self) -> bool:
        return not (self.info.jobs or self.leases or self.orphans)

    @property
    def is_draining(self) -> bool:
        """Its turn to reboot has come, and it is not yet back in service."""
        reboot = self.record.reboot
        return reboot is not None and reboot.stage is not RebootStage.WAITING

    @property
    def is_switched_off(self) -> bool:
        """On purpose, so its silence is no fault."""
        reboot = self.record.reboot
        return bool(self.record.power or (reboot and reboot.stage is RebootStage.ORDERED))

    @property
    def is_unfit(self) -> bool:
        """Not expected to take work soon, unlike a node that only has to reconnect."""
        return bool(self.unreachable or self.fault or self.record.broken or self.is_switched_off)
