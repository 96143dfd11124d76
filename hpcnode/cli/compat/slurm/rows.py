"""Jobs as Slurm lists them: a row for each job, or for each element of an array."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import takewhile

from msgspec.structs import replace

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.client import watching
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.execution import batch_logs
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State, Wait
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.text import quoted
from hpcnode.model.views import AttemptView, JobView, TaskView, Usage
from hpcnode.protocol import requests

UNENDED = [State.NOT_SUBMITTED, State.QUEUED, State.RUNNING]
CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
}
# A filter may name these, though no job is ever in them.
_UNUSED_CODES = {
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "SUSPENDED": "S",
    "STOPPED": "ST",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
}
_STATES = {
    State.NOT_SUBMITTED: "PENDING",
    State.QUEUED: "PENDING",
    State.RUNNING: "RUNNING",
    State.FINISHED: "COMPLETED",
    State.FAILED: "FAILED",
    State.CANCELLED: "CANCELLED",
}
# PSI/J stops at a reason that it does not know, such as Slurm's own OutOfMemory.
_ENDINGS = {
    Cause.TIME_LIMIT: ("TIMEOUT", "TimeLimit"),
    Cause.JOB_TIME_LIMIT: ("TIMEOUT", "TimeLimit"),
    Cause.OUT_OF_MEMORY: ("OUT_OF_MEMORY", "NonZeroExitCode"),
    Cause.NODE_LOST: ("NODE_FAIL", "NodeDown"),
    Cause.NODE_FAULT: ("NODE_FAIL", "NodeDown"),
    Cause.PREEMPTED: ("PREEMPTED", "None"),
    Cause.SYSTEM: ("NODE_FAIL", "SystemFailure"),
    Cause.START_FAILED: ("FAILED", "JobLaunchFailure"),
    Cause.EXIT_CODE: ("FAILED", "NonZeroExitCode"),
    Cause.SIGNAL: ("FAILED", "NonZeroExitCode"),
    Cause.DEPENDENCY: ("CANCELLED", "DependencyNeverSatisfied"),
}
_WAITS = {
    Wait.HOLD: "JobHeldUser",
    Wait.START_TIME: "BeginTime",
    Wait.DEPENDENCY: "Dependency",
    Wait.PRIORITY: "Priority",
    Wait.RESOURCES: "Resources",
    Wait.RESERVATION: "Reservation",
    Wait.LICENSES: "Licenses",
    Wait.LIMIT: "AssociationResourceLimit",
    Wait.NODES_NOT_READY: "ReqNodeNotAvail",
    Wait.TOO_LARGE: "PartitionConfig",
    Wait.ACTIVATION: "Prolog",
    Wait.STORAGE: "AssociationResourceLimit",
    Wait.OTHER_SITE: "FedJobLock",
    Wait.SET_ASIDE: "SystemFailure",
}


class Terms:
    """What a job asked for. It is fetched only if shown, and only its owner may see it."""

    def __init__(self, head: HeadConnection, job: int) -> None:
        self._head, self._job = head, job

    @cached_property
    def spec(self) -> JobSpec | None:
        return self._head.terms_of(self._job)

    def history(self, task: int, index: int | None) -> list[AttemptView]:
        return self._head.call(requests.ViewTask(self._job, task, index)).history

    @property
    def cluster(self) -> str:
        return self._head.cluster.name

    @property
    def extended(self) -> dict[str, str]:
        return (self.spec and self.spec.extended) or {}

    def get(self, name: str) -> str:
        return self.extended.get(f"slurm.{name}", "")

    @property
    def reservation(self) -> str:
        return (self.spec and self.spec.reservation) or ""

    @property
    def partition(self) -> str:
        return self.get("partition") or (values.ALL_NODES if self.spec else "N/A")


class Row:
    def __init__(
        self,
        job: JobView,
        terms: Terms,
        element: TaskView | None = None,
        array: TaskView | None = None,
    ) -> None:
        self.job, self.terms, self.own, self.array = job, terms, element or job, array
        self.index = element.index if element else None
        self.id = f"{job.id}_{self.index}" if element else str(job.id)
        self.state, self.reason = _STATES[self.own.state], "None"
        if self.state == "PENDING":
            self.reason = self._why_pending()
        elif self.state in ("FAILED", "CANCELLED"):
            default = (self.state, "SystemFailure" if self.state == "FAILED" else "None")
            self.state, self.reason = _ENDINGS.get(self.own.cause or Cause.CANCELLED, default)
        self.nodes = [] if self.state == "PENDING" else self.own.nodes
        self.started_at = None if self.state == "PENDING" else self.own.started_at
        self.expected_start: datetime | None = None  # It costs a request, so few ask for it.

    def _why_pending(self) -> str:
        job, array = self.job, self.array
        if job.held_by:
            return "JobHeldAdmin"
        if job.state is State.NOT_SUBMITTED or (isinstance(self.own, TaskView) and self.own.held):
            return "JobHeldUser"
        if job.waits_for:
            return _WAITS[job.waits_for]
        if not array or job.state is not State.RUNNING:
            return "None"
        is_throttled = array.max_parallel and array.counts[State.RUNNING] >= array.max_parallel
        return "JobArrayTaskLimit" if is_throttled else "Resources"

    @property
    def number(self) -> int:
        return batch_logs.job_number(self.job.id, self.index, self.terms.extended)

    def path(self, stream: str) -> str:
        """Of `input`, `output` or `error`. Empty unless the job came through sbatch."""
        job, pattern, node = self.job, self.terms.get(stream), next(iter(self.nodes), None)
        return pattern and batch_logs.batch_path(
            pattern, self.terms.extended, job.id, self.index, job.owner, node
        )

    @property
    def exit_code(self) -> tuple[int, int]:
        """The code and the signal."""
        code = self.own.exit_code or 0
        if self.own.cause is Cause.SIGNAL:
            return 0, code % 128
        # One that could not start has no code of its own, and must not look like a success.
        return (code or 1, 0) if self.state == "FAILED" else (0, 0)

    @cached_property
    def _attempts(self) -> list[AttemptView]:
        """Those that have ended. A job of several tasks has no runs of its own to tell apart."""
        if isinstance(self.own, TaskView):
            history = self.terms.history(self.own.id, self.index) if self.own.attempts else []
        elif sum(self.job.counts.values()) == 1 and not self.job.is_sweep:
            history = self.terms.history(1, None) if self.job.usage.attempts else []
        else:
            history = []
        return [attempt for attempt in history if attempt.cause]

    @cached_property
    def usage(self) -> Usage:
        """Of the run that the row shows. It is known once that has ended."""
        if not self.own.state.has_ended:
            return Usage()
        if self.index is None and (self.job.usage.attempts <= 1 or not self._attempts):
            return self.job.usage
        return _usage_of(self._attempts[-1:])

    @property
    def core_seconds(self) -> float:
        """What it has held so far."""
        if self.usage.attempts:
            return self.usage.core_seconds
        return int(self.elapsed) * int(self.cpus) if self.cpus.isdecimal() else 0

    @property
    def waited(self) -> float:
        """Seconds from its submission to its start, or else to its end or to now."""
        until = self.started_at or self.own.ended_at or datetime.now(UTC)
        return max((until - (self.job.submitted_at or until)).total_seconds(), 0)

    def resources(self, size: Callable[[int], str] = lambda size: f"{size >> 20}M") -> str:
        """As Slurm writes TRES."""
        nodes = len(self.nodes) or int(self.terms.get("nodes") or 1)
        text = f"cpu={self.cpus}"
        if self.own.gpus:
            text += f",gres/gpu={self.own.gpus * nodes}"
        if self.own.memory_bytes:
            text += f",mem={size(self.own.memory_bytes * nodes)}"
        return f"{text},node={nodes}"

    def earlier_runs(self) -> Iterator["Row"]:
        """A row for each run after which it went back to the queue."""
        attempts = self._attempts
        was_put_back = attempts and attempts[-1].cause in (Cause.PREEMPTED, Cause.REQUEUED)
        for attempt in attempts[:-1] if self.own.state.has_ended and not was_put_back else attempts:
            run = copy(self)
            run.own = replace(
                self.own,
                ended_at=attempt.ended_at,
                cause=attempt.cause,
                exit_code=attempt.exit_code,
            )
            again = ("REQUEUED", "None")
            run.state, run.reason = _ENDINGS.get(attempt.cause or Cause.REQUEUED, again)
            run.nodes, run.started_at = attempt.nodes, attempt.started_at
            run.usage = _usage_of([attempt])
            yield run

    @property
    def restarts(self) -> int:
        """As SLURM_RESTART_COUNT has it now, or will have at the next start."""
        own = self.own
        if isinstance(own, TaskView):
            return max(own.attempts - (self.state != "PENDING"), 0)
        return max(own.usage.attempts - own.state.has_ended, 0)

    @property
    def elapsed(self) -> float:
        end = self.own.ended_at or datetime.now(UTC)
        return max((end - self.started_at).total_seconds(), 0) if self.started_at else 0.0

    @property
    def time_limit(self) -> float:
        return self.own.runtime_seconds or 0.0

    @property
    def ends_at(self) -> datetime | None:
        """When it ended, or will at the latest."""
        limit = timedelta(seconds=self.time_limit)
        return self.own.ended_at or (self.started_at + limit if self.started_at and limit else None)

    @property
    def partition(self) -> str:
        return self.terms.partition

    @property
    def node_count(self) -> str:
        return str(len(self.nodes) or self.terms.get("nodes") or "N/A")

    @property
    def cpus(self) -> str:
        return str((self.index is None and self.job.cores) or self.terms.get("cpus") or "N/A")


def _usage_of(attempts: list[AttemptView]) -> Usage:
    usage = Usage(attempts=len(attempts))
    for attempt in attempts:
        usage.cpu_seconds += attempt.cpu_seconds
        usage.peak_memory_bytes = max(usage.peak_memory_bytes, attempt.peak_memory_bytes)
        if attempt.started_at and attempt.ended_at:
            seconds = (attempt.ended_at - attempt.started_at).total_seconds()
            usage.core_seconds += attempt.cores * seconds
    return usage


def rows_of(
    head: HeadConnection,
    job: JobView,
    states: Sequence[State] = (),
    named: Sequence[values.JobId] = (),
    *,
    folded: bool = False,
) -> Iterator[Row]:
    """`states` and `named` only save work: other rows may come too.

    With `folded`, the waiting elements of an array make one row.
    """
    terms = Terms(head, job.id)
    tasks = head.call(requests.ListTasks(job.id, limit=2)) if job.is_sweep else []
    if len(tasks) != 1 or not tasks[0].sweep:
        yield Row(job, terms)
        return
    query = requests.ListTasks(job.id, expand=True, states=list(states))
    parts = [part for one in named if one.indices for part in one.indices.ranges()]
    if named and all(one.indices for one in named):
        first, last = min(part[0] for part in parts), max(part[-1] for part in parts)
        query.after, query.limit = (1, first - 1), min(last - first + 2, query.limit)
        elements = watching.list_tasks(head, query)
        for element in takewhile(lambda element: _index(element) <= last, elements):
            yield Row(job, terms, element, tasks[0])
        return
    if folded:
        query.states = [state for state in states or State if state is not State.QUEUED]
        if 0 < tasks[0].held < tasks[0].counts[State.QUEUED]:
            yield from _held_and_free(head, Row(job, terms, None, tasks[0]))
        elif first_waiting := head.call(replace(query, states=[State.QUEUED], limit=1)):
            row = Row(job, terms, first_waiting[0], tasks[0])
            row.id = f"{job.id}_[{_waiting(head, tasks[0], first_waiting[0])}]"
            yield row
    yield from (Row(job, terms, element, tasks[0]) for element in watching.list_tasks(head, query))


def _index(element: TaskView) -> int:
    return element.index or 0


def _waiting(head: HeadConnection, array: TaskView, first: TaskView) -> str:
    sweep = parse_sweep(array.sweep or "")
    tail = RangeSet.span(len(sweep) - array.counts[State.QUEUED], len(sweep))
    if tail and sweep.index_at(tail.first()) == first.index:  # so none need be listed
        return sweep.text_at(tail)
    query = requests.ListTasks(array.job_id, expand=True, states=[State.QUEUED])
    return _indices_of([first, *watching.list_tasks(head, query)])


def _held_and_free(head: HeadConnection, whole: Row) -> Iterator[Row]:
    query = requests.ListTasks(whole.job.id, expand=True, states=[State.QUEUED])
    kinds: dict[int, list[TaskView]] = {}
    for element in watching.list_tasks(head, query):
        kinds.setdefault(element.held, []).append(element)
    for alike in kinds.values():
        row = Row(whole.job, whole.terms, alike[0], whole.array)
        row.id = f"{whole.job.id}_[{_indices_of(alike)}]"
        yield row


def _indices_of(elements: list[TaskView]) -> str:
    indices = RangeSet.of(map(_index, elements))
    return ",".join(
        f"{low}-{high - 1}" if high - low > 1 else str(low) for low, high in indices.runs()
    )


def read_states(text: str) -> set[str]:
    words = text.replace(",", " ").split()
    names = {w: name for name, code in (CODES | _UNUSED_CODES).items() for w in (name, code)}
    for word in words:
        if word.upper() not in (*names, "ALL"):
            raise BadInput(f"{quoted(word)} is not a job's state.", suggest(word, CODES))
    return set(CODES) if "ALL" in map(str.upper, words) else {names[w.upper()] for w in words}
