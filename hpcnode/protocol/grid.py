"""What two heads say to each other. The types' bounds are the first defence against nonsense.

Messages name a job by its id at home. Their times are on the sender's wall clock.
"""

from itertools import pairwise
from typing import Annotated

from msgspec import Meta, Struct, field, msgpack

from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.ranges import RangeSet
from hpcnode.model.settings.apps import App
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.states import Cause, State
from hpcnode.model.views import Output
from hpcnode.protocol.framing import ProtocolError, decode
from hpcnode.protocol.node import ResultFile, Stream
from hpcnode.protocol.requests import Cancel, PeekOutput, Request, SendSignal

Count = Annotated[int, Meta(ge=0, le=1 << 60)]
Small = Annotated[int, Meta(ge=0, le=1 << 31)]
Code = Annotated[int, Meta(ge=-(1 << 31), le=1 << 32)]
Position = Annotated[int, Meta(ge=0, lt=limits.SWEEP_SIZE)]
Seconds = Annotated[float, Meta(ge=0, le=1e13)]
Moment = Annotated[float, Meta(ge=0, le=1e11)]
Name = Annotated[str, Meta(max_length=limits.NAME_LENGTH)]
Text = Annotated[str, Meta(max_length=8192)]
USER_NAME = r"\A[^@/\x00-\x1f]{1,128}\Z"
User = Annotated[str, Meta(pattern=USER_NAME)]


def _check_sets(*sets: RangeSet) -> None:
    for positions in sets:
        edges = [-1, *positions.edges, limits.SWEEP_SIZE + 1]
        if len(edges) % 2 or any(low >= high for low, high in pairwise(edges)):
            raise ValueError("a set of instances is malformed")


class Tagged(Struct, tag=True, array_like=True):
    """New fields go last and have defaults, so that older peers can ignore them."""


class PriorProgress(Struct, array_like=True):
    """How far a task has come, for a job that is sent after a requeue."""

    task: Small
    size: Small
    pending: RangeSet
    failed: RangeSet
    cancelled: RangeSet
    attempts: Annotated[list[RangeSet], Meta(max_length=100_000)]  # the levels of a tally

    def __post_init__(self) -> None:
        _check_sets(self.pending, self.failed, self.cancelled, *self.attempts)


class Offer(Tagged):
    job: Count
    generation: Count  # differs each time that the job is sent
    user: User  # the far site adds the domain, so nobody can speak for another's users
    spec: JobSpec
    origins: list[Origin]
    origin_of: list[Small]  # for each task
    prior_progress: list[PriorProgress]
    secrets: bytes = b""  # in the clear only on the connection

    def __post_init__(self) -> None:
        tasks, origins = len(self.spec.tasks), len(self.origins)
        if len(self.origin_of) != tasks or max(self.origin_of, default=origins) >= origins:
            raise ValueError("tasks and their origins do not match")


class RecallJob(Tagged, tag="Recall"):
    """Give the job back, unless it has started."""

    job: Count


class JobControl(Tagged, tag="Steer"):
    """Cancel the job or some of its instances, or send them a signal."""

    job: Count
    by: Name
    cancel: Cancel | None = None
    signal: SendSignal | None = None

    def __post_init__(self) -> None:
        try:
            for request in (self.cancel, self.signal):
                indices = request.target.indices if request else None
                if indices is not None and kinds.SWEEP.read(indices) != indices:
                    raise BadInput("Its indices are malformed.")
            if self.signal:
                self.signal.signal = kinds.SIGNAL.read(self.signal.signal)
                self.signal.to = kinds.choice(("all", "main", "steps")).read(self.signal.to)
        except (BadInput, ArithmeticError, IndexError) as error:
            raise ValueError(str(error)) from None


class Declined(Tagged):
    """Nothing of the job has run there, or ever will."""

    job: Count
    reason: Text = ""  # empty if home asked for it


class TaskUpdate(Struct, array_like=True):
    task: Small
    finished: RangeSet
    failed: RangeSet
    cancelled: RangeSet
    running: RangeSet
    cause: Cause | None = None
    exit_code: Code | None = None
    message: Text = ""

    def __post_init__(self) -> None:
        _check_sets(self.finished, self.failed, self.cancelled, self.running)


class AttemptReport(Struct, array_like=True):
    task: Small
    position: Position
    number: Small
    nodes: str
    cores: Small
    started: Moment
    ended: Moment
    cause: Cause
    exit_code: Code | None
    signal: Code | None
    cpu_seconds: Seconds
    peak_memory: Count
    message: Text


class LateCpuTime(Struct, array_like=True):
    """CPU time of a further node, for an attempt that has been told already."""

    cpu_seconds: Seconds
    task: Small
    position: Position
    number: Small


class JobOutcome(Struct, array_like=True):
    state: State
    cause: Cause
    message: Text
    far_job: Count = 0  # where to fetch its files

    def __post_init__(self) -> None:
        if not self.state.has_ended:
            raise ValueError("an outcome does not end the job")


class JobReport(Tagged, tag="Report"):
    job: Count
    is_running: bool
    started_at: Moment | None
    nodes: Annotated[list[Name], Meta(max_length=100_000)]
    cores: Small
    tasks: list[TaskUpdate]  # those that changed
    attempts: list[AttemptReport]  # each is told once
    outcome: JobOutcome | None = None  # the job is over there, and its processes are gone
    late_cpu_times: list[LateCpuTime] = []


class AttemptOutput(Tagged, tag="Written"):
    """An attempt's kept output. Long output waits in the store, and is filled in as it is sent."""

    job: Count
    task: Small
    position: Position
    number: Small
    streams: bytes
    stored_as: Count = 0  # the job's id at the far site
    result_file: ResultFile | None = None


class UsageReport(Tagged, tag="Bill"):
    job: Count  # 0: it has no number at home, or was closed before this usage was known
    user: User
    project: Name
    node: Name
    hour: Small
    attempts: Small
    cpu_seconds: Seconds
    core_seconds: Seconds
    gpu_seconds: Seconds
    peak_memory: Count


JobMessage = Offer | RecallJob | JobControl | Declined | JobReport | AttemptOutput | UsageReport

_JOB_MESSAGE = msgpack.Decoder(JobMessage)


def read_job_message(data: bytes) -> JobMessage:
    """Raises `ProtocolError` unless all of it can be read, with the output that it holds."""
    try:
        message: JobMessage = _JOB_MESSAGE.decode(data)
    except (ValueError, RecursionError, OverflowError) as error:
        raise ProtocolError(f"A message could not be read: {str(error)[:200]}.") from None
    if isinstance(message, AttemptOutput) and message.streams:
        decode(message.streams, tuple[Stream | None, Stream | None])
    return message


class FreeNode(Struct, array_like=True):
    """What is free of one node."""

    arch: Name
    cores: Small
    memory: Count
    gpus: Small
    is_idle: bool
    dedicated_to: list[Name] = []
    os: Name = ""


class AppFiles(Struct, omit_defaults=True):
    """As much of an application as another site needs to send it a job."""

    description: str = ""
    inputs: list[str] = []
    outputs: list[str] = []
    both: list[str] = []


class SiteLoad(Struct, kw_only=True, omit_defaults=True):
    """A site as one other site may use it."""

    cores: Small = 0
    free_cores: Small = 0
    free_nodes: Annotated[list[FreeNode], Meta(max_length=256)] = field(
        default_factory=list, name="vacancies"
    )
    archs: Annotated[list[Name], Meta(max_length=64)] = []
    systems: Annotated[list[Name], Meta(max_length=64)] = []  # 0.1.0 tells none
    waiting: Count = 0  # jobs
    running_work: Seconds = 0.0  # core seconds, by time limits
    waiting_work: Seconds = 0.0
    apps: Annotated[list[Name], Meta(max_length=1024)] = []
    app_files: Annotated[dict[Name, AppFiles], Meta(max_length=1024)] = {}
    virtual_jobs: Small = 0
    max_virtual_jobs: Small = 0
    shared_apps: Annotated[dict[Name, App], Meta(max_length=1024)] = {}  # for it to follow
    protocol: Small = 1  # release 0.1.0 does not say


class Hello(Tagged):
    """Names the last envelope that the sender has applied."""

    epoch: Count
    number: Count
    stamp: Moment


class Envelope(Tagged, tag="Parcel"):
    """A `JobMessage`, numbered so that it is applied in order and once."""

    epoch: Count
    number: Count
    stamp: Moment  # tells it from an envelope of the same number that a restored backup forgot
    message: bytes
    is_partial: bool = False  # something is to be filled in as it is sent


class Status(Tagged):
    epoch: Count
    received: Count  # envelopes up to this one are on the sender's disk, and counted in `load`
    load: SiteLoad


class Farewell(Tagged):
    """The link was removed."""


LinkMessage = Hello | Envelope | Status | Farewell


class SendInputs(Request[None]):
    """Asked of a job's home. It is answered once the asker has all the job's input files."""

    job: Count
    owner: Name  # as the asker knows them


class WhyGuest(Request[tuple[Text, Seconds | None]]):
    """Why the job waits there, and in how many seconds it should start."""

    job: Count


class PeekGuest(Request[list[Output]]):
    peek: PeekOutput
