"""What users ask of jobs. Each request is one event."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from hpcnode.head.events import Event
from hpcnode.head.state.callers import Caller
from hpcnode.head.state.entities import JobEntry, PreparedTasks
from hpcnode.head.state.records import JobRecord
from hpcnode.head.state.sealed import SealedParts
from hpcnode.model.checks.checked import CheckedJob
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.views import JobView
from hpcnode.protocol.requests import Accepted, Cancel, Instances


class Parents(dict[int, JobRecord]):
    """The jobs named by `after` and its like. `entries` has them whole, if instances count."""

    entries: Mapping[int, JobEntry] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class AdmittedJob:
    """A checked job as the filter and its template have left it. Only admission makes one."""

    checked: CheckedJob
    remarks: tuple[str, ...] = ()  # for the user, from the filter or about other sites
    groups: tuple[str, ...] = ()  # its owner's, as they are now

    @property
    def spec(self) -> JobSpec:
        return self.checked.spec


@dataclass(frozen=True, slots=True)
class NewJob(Event[Accepted]):
    """One that is admitted is queued, and one that is only checked waits to be submitted."""

    caller: Caller
    job: CheckedJob | AdmittedJob
    origin: Origin
    parents: Parents = field(default_factory=Parents)
    sealed: SealedParts | None = None  # for the id that the next job gets
    task_origins: Sequence[Origin] = ()  # of each task, where they are not all `origin`
    prepared: PreparedTasks | None = None  # the job's tasks, if they are many


# In the events below, `loaded` is the job as it was read from the store. It counts only if the
# job is done, and so is not in memory.


@dataclass(frozen=True, slots=True)
class NewTasks(Event[Accepted]):
    caller: Caller
    job_id: int
    job: CheckedJob | AdmittedJob  # admitted, unless the job is not submitted
    origin: Origin
    parents: Parents = field(default_factory=Parents)
    sealed: SealedParts | None = None
    loaded: JobEntry | None = None
    prepared: PreparedTasks | None = None


@dataclass(frozen=True, slots=True)
class EnqueueJob(Event[Accepted]):
    """Submit a job that was made earlier."""

    caller: Caller
    job_id: int
    job: AdmittedJob
    parents: Parents = field(default_factory=Parents)
    sealed: SealedParts | None = None
    loaded: JobEntry | None = None
    named: frozenset[str] = frozenset()  # the terms that the request sets or clears


@dataclass(frozen=True, slots=True)
class NewTerms(Event[Accepted]):
    caller: Caller
    job_id: int
    job: CheckedJob | AdmittedJob  # a change that needs no admission comes without the tasks
    parents: Parents = field(default_factory=Parents)
    loaded: JobEntry | None = None
    named: frozenset[str] = frozenset()  # the terms that the request sets or clears
    binds_owner: bool = True


@dataclass(frozen=True, slots=True)
class NewInstanceTerms(Event[JobView]):
    caller: Caller
    target: Instances
    hold: bool | None
    runtimes: Mapping[int, float]  # by task, as admitted; empty if they stay
    loaded: JobEntry | None = None


@dataclass(frozen=True, slots=True)
class RequeueJob(Event[Accepted]):
    caller: Caller
    target: Instances
    job: AdmittedJob
    failed_only: bool = False
    parents: Parents = field(default_factory=Parents)
    sealed: SealedParts | None = None
    loaded: JobEntry | None = None


@dataclass(frozen=True, slots=True)
class CancelJob(Event[JobView]):
    caller: Caller
    request: Cancel
    loaded: JobEntry | None = None


@dataclass(frozen=True, slots=True)
class SignalJob(Event[None]):
    caller: Caller
    target: Instances
    signal: str
    to: str
    loaded: JobEntry | None = None
