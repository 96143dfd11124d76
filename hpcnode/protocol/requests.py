"""Requests about jobs, nodes and settings. A class's name is its name on the wire."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from msgspec import Meta, Raw, Struct

from hpcnode.model import limits, views
from hpcnode.model.since import Since, protocol_needed
from hpcnode.model.specs import JobSpec, Origin, TaskList
from hpcnode.model.states import NodeState, State
from hpcnode.model.sweep import Sweep
from hpcnode.model.terms import given_terms
from hpcnode.protocol import framing
from hpcnode.protocol.acts import Act, pairs
from hpcnode.version import PROTOCOL

R = TypeVar("R")


class Request(Struct, Generic[R], omit_defaults=True):
    """`Request[R]` is answered with an `R`, or with an error."""

    WIRE_NAME: ClassVar[str] = ""  # for a class that was released under another name

    @classmethod
    def wire_name(cls) -> str:
        return cls.WIRE_NAME or cls.__name__

    @classmethod
    def reply_type(cls) -> Any:
        return cls.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]

    def as_call(self, *, key: str = "") -> framing.Call:
        name, needed = self.wire_name(), protocol_needed(self)
        if needed > 1:
            name = f"{name}/{needed}"
        return framing.Call(name, Raw(framing.encode(self)), key, PROTOCOL)

    def result_of(self, reply: framing.Reply) -> R:
        """The value in the reply to this request, or the peer's error raised here."""
        value: R = reply.result(self.reply_type())
        return value

    def act(self) -> Act | None:
        """What the audit trail records. A request that writes or is privileged must override it."""
        return None


def _described(changes: JobSpec, clear: list[str]) -> str:
    """Tables and free text may hold secrets, so only these terms are given with their values."""
    shown = ("priority", "hold", "hold_until", "runtime", "cores", "nodes", "project", "template")
    words = [
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        if name in shown
        else name
        for name, value in given_terms(changes).items()
    ]
    return " ".join([*words, *(f"{name}=" for name in clear)])


class Accepted(Struct):
    job: views.JobView
    task_ids: list[int] = []  # of the tasks that `AddTasks` added
    warnings: list[str] = []


class CreateJob(Request[Accepted]):
    """Make a job, and queue it unless `submit` is false. `secrets` holds the named values."""

    spec: JobSpec
    origin: Origin
    submit: bool = True
    secrets: dict[str, str] = {}

    def act(self) -> Act | None:
        if not self.spec.immediate:
            return None
        nodes = (name for task in self.spec.tasks for name in task.required_nodes or ())
        return Act("clusrun", ",".join(nodes))


class CreateJobs(Request[list[tuple[int, list[str]]]]):
    """Queue jobs in order, in one commit. Gives the id and the warnings of each that was taken.

    The head takes the first or refuses it. It may stop before any other, which is then sent again.
    """

    specs: Annotated[list[JobSpec], Meta(min_length=1, max_length=limits.JOBS_IN_REQUEST), Since(2)]
    origin: Origin
    secrets: dict[str, str] = {}

    def act(self) -> Act | None:
        return CreateJob(self.specs[0], self.origin).act()


class AddTasks(Request[Accepted]):
    job: int
    tasks: TaskList
    origin: Origin

    def act(self) -> Act:
        return Act("job add", str(self.job), f"tasks={len(self.tasks)}", self.job)


class SubmitJob(Request[Accepted]):
    """Queue a job that is Not_Submitted, with the terms that `changes` gives put in place."""

    job: int
    changes: JobSpec | None = None
    secrets: dict[str, str] = {}

    def act(self) -> Act:
        detail = _described(self.changes, []) if self.changes else ""
        return Act("job submit", str(self.job), detail, self.job)


class ModifyJob(Request[Accepted]):
    job: int
    changes: JobSpec
    clear: list[str] = []  # terms to leave out from now on
    owner_may_undo: bool = False  # as `scontrol uhold` asks; under release 0.1.0 they always may
    max_parallel: Annotated[int | None, Since(2)] = None  # for each of its sweeps; 0 lifts it

    def act(self) -> Act:
        detail = _described(self.changes, self.clear)
        if self.max_parallel is not None:
            detail = f"{detail} max_parallel={self.max_parallel}".lstrip()
        uses_rights = self.changes.priority is not None or self.changes.runtime is not None
        return Act("job modify", str(self.job), detail, self.job, uses_rights)


class Instances(Struct, frozen=True):
    """A whole job, one task, or some indices of a sweep."""

    job: int
    task: int | None = None
    indices: Sweep | None = None

    def act(self, verb: str, **details: object) -> Act:
        detail = pairs({"task": self.task, "indices": self.indices, **details})
        return Act(f"job {verb}", str(self.job), detail, self.job)


class Cancel(Request[views.JobView]):
    """Refused if nothing in `target` is left to cancel."""

    target: Instances
    message: str = ""
    force: bool = False  # no grace period and no node release task
    graceful: bool = False  # running tasks may end by themselves
    finish: bool = False  # end as Finished

    def act(self) -> Act:
        verb = "finish" if self.finish else "cancel"
        return self.target.act(verb, force=self.force, graceful=self.graceful, message=self.message)


class DeleteJob(Request[views.JobView]):
    """Delete an ended job's output and staged files, and `with_record` the job as well."""

    job: int
    with_record: bool = False

    def act(self) -> Act:
        return Act("job delete", str(self.job), pairs({"record": self.with_record}), self.job)


class Requeue(Request[Accepted]):
    """What Finished stays done. The secrets of an ended job were erased, so they come again."""

    target: Instances
    failed_only: bool = False
    secrets: dict[str, str] = {}

    def act(self) -> Act:
        return self.target.act("requeue", failed=self.failed_only)


class SendSignal(Request[None]):
    target: Instances
    signal: str
    to: str = "all"  # as the term `warn_target`

    def act(self) -> Act:
        return self.target.act("signal", signal=self.signal)


class ListJobs(Request[list[views.JobView]]):
    """The newest `limit` jobs that match, by rising id. Empty lists match everything."""

    ids: list[int] = []
    states: list[State] = []
    owner: str | None = None
    name: str | None = None
    name_prefix: str | None = None
    project: str | None = None
    template: str | None = None
    since: datetime | None = None  # not ended before this
    before_id: int | None = None  # for paging
    limit: int = 1000  # at most 10,000
    waiting_for: Annotated[int | None, Since(2)] = None  # a job that they still depend on


class ViewJob(Request[views.JobView]):
    job: int


class WaitJob(Request[tuple[views.JobView, bool]]):
    """Answers when the job has ended and its processes are gone (true), or after `seconds`."""

    job: int
    seconds: float = 30.0
    until_started: bool = False  # answer true as soon as it has left the queue


class ExportJob(Request[JobSpec]):
    """The terms as admitted. Owner and administrators only."""

    job: int
    with_tasks: bool = True


class ListTerms(Request[list[JobSpec | None]]):
    """Those of the first of these jobs, without tasks. `None` for each that `ExportJob` refuses."""

    jobs: Annotated[list[int], Meta(max_length=limits.JOBS_IN_REQUEST), Since(2)]


class WhyJob(Request[views.Why]):
    job: int


class ListTasks(Request[list[views.TaskView]]):
    """A page of rows, after the row whose (task id, index or -1) is `after`."""

    job: int
    task: int | None = None
    expand: bool = False
    states: list[State] = []
    after: tuple[int, int] | None = None
    limit: int = 10_000


class ViewTask(Request[views.TaskView]):
    job: int
    task: int
    index: int | None = None


class ListFailures(Request[list[views.FailureGroup]]):
    job: int


class OutputPage(Struct):
    pieces: list[views.Output]
    cursor: list[int]  # pass it back for what follows
    more: bool


class ReadOutput(Request[OutputPage]):
    """Kept output of ended attempts.

    By default the last attempt of each instance, in order of task and index. With `as_ended`,
    every attempt in the order of ending, so the cursor also finds those that end later.
    """

    job: int
    task: int | None = None
    index: int | None = None
    as_ended: bool = False
    cursor: list[int] = []
    attempt: Annotated[int | None, Since(2)] = None  # only the attempts of this number


class PeekOutput(Request[list[views.Output]]):
    """Output so far of (the first 64) running attempts, past what the caller has `seen`."""

    job: int
    task: int | None = None
    index: int | None = None
    seen: list[tuple[int, int | None, int, str, int]] = []  # task, index, attempt, stream, offset


class ReadEvents(Request[tuple[int, list[views.JobEvent]]]):
    """The next cursor, and events after `after` (None: from now), waiting up to `seconds`."""

    after: int | None = None
    seconds: float = 30.0


class ListNodes(Request[list[views.NodeView]]):
    names: list[str] = []  # an unknown one is NotFound
    states: Annotated[list[NodeState], Since(2)] = []
    after: Annotated[str, Since(2)] = ""  # for paging, in order of name
    limit: Annotated[int | None, Since(2)] = None


class ChangeNodes(Request[list[views.NodeView]]):
    """`action` is approve, pause, resume or remove."""

    names: list[str]
    action: str
    reason: str = ""

    def act(self) -> Act:
        return Act(f"node {self.action}", ",".join(self.names), self.reason)


class RebootNodes(Request[list[views.NodeView]]):
    names: list[str]
    at_once: int = 1

    def act(self) -> Act:
        return Act("node reboot", ",".join(self.names), pairs({"at_once": self.at_once}))


class MakeNodeToken(Request[str]):
    approve: bool = False
    seconds: float = 86400.0

    def act(self) -> Act:
        return Act("node token", "", pairs({"approve": self.approve, "seconds": self.seconds}))


class ViewCluster(Request[views.ClusterView]):
    pass


class ListParams(Request[dict[str, Any]]):
    """Every parameter, as a TOML value."""


class SetParams(Request[dict[str, Any]]):
    """Names may be CCS names. An empty value goes back to the configuration file's."""

    values: dict[str, str]

    def act(self) -> Act:
        detail = " ".join(f"{name}={value}" for name, value in self.values.items())
        return Act("cluscfg setparams", ",".join(self.values), detail)


class ListEnv(Request[dict[str, str]]):
    pass


class SetEnv(Request[dict[str, str]]):
    """An empty value removes the variable."""

    values: dict[str, str]

    def act(self) -> Act:
        removed = [name for name, value in self.values.items() if not value]
        return Act("cluscfg setenvs", ",".join(self.values), pairs({"removed": ",".join(removed)}))
