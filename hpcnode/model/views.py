"""What the head tells users. These are the Python API's results and the `--json` objects."""

from datetime import datetime

from msgspec import Struct

from hpcnode.model.states import Cause, NodeState, PauseCause, Priority, State, Wait


class Usage(Struct, kw_only=True):
    """Totals over ended attempts. The peaks are those of the largest single attempt."""

    attempts: int = 0
    cpu_seconds: float = 0.0
    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    longest_seconds: float = 0.0
    gpu_busy_seconds: float | None = None  # None where no driver measured it, as is the next
    peak_gpu_memory_bytes: int | None = None


class JobView(Struct, kw_only=True):
    id: int
    name: str
    owner: str
    state: State
    priority: Priority
    project: str
    template: str
    comment: str
    site: str  # where it runs or ran; empty for this cluster
    nodes: list[str]  # held now; for an ended job, all that it held
    cores: int  # held now; for an ended job, the most that it held
    runtime_seconds: float | None
    submitted_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    counts: dict[str, int]  # task instances by state; every state is a key
    message: str  # why it waits, or why it ended as it did
    cause: Cause | None
    exit_code: int | None  # of its first failed task; 0 once Finished
    is_sweep: bool  # whether any task is one
    usage: Usage
    memory_bytes: int | None = None  # the largest limit of any task, on each of its nodes
    gpus: int = 0  # likewise
    output_bytes: int = 0  # kept on the head
    output_note: str = ""  # why output is missing, if a quota cut it or it was deleted
    waits_for: Wait | None = None  # while it is Queued
    preemptible: bool = False
    borrowing: bool = False  # it runs on a loan, so it may be pre-empted
    preempted: int = 0  # how often
    held_by: str = ""  # the operator or administrator, if its owner cannot release it
    queue_position: int | None = None  # from 1; a job that is held or waits for another has none


class AttemptView(Struct, kw_only=True):
    number: int
    node: str
    nodes: list[str]
    cores: int
    started_at: datetime | None
    ended_at: datetime | None
    cause: Cause | None  # None while it runs
    exit_code: int | None  # 128 + the signal, if one ended it
    signal: int | None
    cpu_seconds: float
    peak_memory_bytes: int
    message: str


class TaskView(Struct, kw_only=True):
    """A task, a whole sweep, or (with `index` set) one instance of a sweep."""

    id: int
    job_id: int
    index: int | None
    name: str
    state: State
    exit_code: int | None
    attempts: int  # how many have started
    nodes: list[str]
    message: str
    cause: Cause | None
    sweep: str | None
    counts: dict[str, int]
    started_at: datetime | None
    ended_at: datetime | None
    memory_bytes: int | None = None  # its limit on each of its nodes
    gpus: int = 0
    history: list[AttemptView] = []  # filled by `task view`, unless it is a whole sweep
    max_parallel: int | None = None  # of a whole sweep
    held: int = 0  # instances that wait to be released
    runtime_seconds: float | None = None  # the time limit of each attempt


class FailureGroup(Struct, kw_only=True):
    """Instances of one task that failed in the same way."""

    task_id: int
    task_name: str
    cause: Cause
    exit_code: int | None
    count: int
    indices: str  # as a sweep is written; empty for an ordinary task
    message: str  # of the first
    error_tail: str  # the last lines of the first one's standard error


class NodeView(Struct, kw_only=True):
    name: str
    state: NodeState
    cores: int
    cores_used: int  # reserved; all of them under an exclusive job
    memory_bytes: int
    memory_used_bytes: int
    gpus: int
    gpus_used: int
    cores_busy: float  # measured, as are the next two
    memory_busy_bytes: int
    gpus_busy: float
    sockets: int
    speed_mhz: int
    arch: str
    os: str = ""  # such as debian:12; empty where the node or the head has release 0.1.0
    address: str
    groups: list[str]
    owner: str = ""  # as `who` in its `[[owner]]`
    borrow: bool = False  # others' pre-emptible jobs may use it while it is idle
    jobs: list[int]
    virtual_jobs: int
    max_virtual_jobs: int
    containment: str
    has_cgroups: bool | None = None  # unknown where the node or the head has release 0.1.0
    container_runtime: str = ""  # apptainer or podman, if it has one
    release: str
    message: str  # why it is paused or takes no work
    faults: list[str] = []  # what needs an administrator, besides its being Unreachable
    pause_cause: PauseCause | None = None  # unknown where the head has release 0.1.0
    last_seen_at: datetime | None
    gpu_fence: str = ""  # "on", or "off" and why; empty if it has no GPUs or release 0.1.0


class GpuView(Struct, kw_only=True):
    node: str
    id: str
    model: str
    memory_bytes: int | None  # None where no driver or declaration says, as are the next two
    memory_used_bytes: int | None
    busy: float | None  # from 0 to 1
    state: str  # Free, Shared, Allocated, Idle, Outside, Failed or Unavailable
    jobs: list[int]
    message: str  # why it is not handed out, or for how long it has been idle


class JobStats(Struct, kw_only=True):
    """What a job's processes use now, over all its nodes."""

    id: int
    cores: int = 0  # held, as are `gpus`
    cores_busy: float = 0.0
    cpu_seconds: float = 0.0  # so far, of those that live and the children that they waited for
    memory_bytes: int = 0
    gpus: float = 0.0
    gpus_busy: float = 0.0
    gpu_memory_bytes: int = 0
    unmeasured_nodes: list[str] = []  # they did not answer, or have release 0.1.0


class ClusterView(Struct, kw_only=True):
    name: str
    release: str
    address: str
    fingerprint: str
    time: datetime
    nodes: dict[str, int]  # by state
    cores: int
    cores_used: int
    jobs: dict[str, int]  # by state
    licenses: dict[str, dict[str, int]]  # feature -> total and used
    faults: list[str]  # what needs an administrator
    head_faults: list[str] | None = None  # those that are no node's; 0.1.0 does not tell them apart
    last_backup_at: datetime | None = None  # the last that succeeded, scheduled or not
    warnings: list[str] = []  # of what expires soon
    user: str  # who the head takes the caller for
    is_admin: bool
    is_operator: bool = False
    notice: str = ""  # from an administrator to all users
    notifies: bool = False  # jobs may ask for notifications

    @property
    def user_with_rights(self) -> str:
        rights = " (administrator)" if self.is_admin else " (operator)" if self.is_operator else ""
        return self.user + rights


class Why(Struct, kw_only=True):
    message: str
    expected_start: datetime | None = None


class JobEvent(Struct, kw_only=True):
    """A job changed state, or its owner is told that it leaves a GPU idle."""

    sequence: int
    at: datetime
    job_id: int
    name: str
    owner: str
    state: State
    message: str


class Output(Struct, kw_only=True):
    """A stretch of one stream of one attempt. Bytes past the limit leave a gap in `offset`."""

    task_id: int
    index: int | None
    attempt: int
    stream: str  # "stdout" or "stderr"
    offset: int
    data: bytes
    gap_reason: str = ""  # why bytes before it are missing, if `output_limit` is not the cause
