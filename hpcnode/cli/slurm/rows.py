"""Jobs as Slurm lists them: a row for each job, or for each element of an array."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile

from msgspec.structs import replace

from hpcnode.cli.slurm import values
from hpcnode.cli.slurm.head import Head
from hpcnode.cli.slurm.options import Given
from hpcnode.client import watching
from hpcnode.model.errors import BadInput, Refused, suggest
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.text import quoted
from hpcnode.model.views import JobView, TaskView
from hpcnode.wire import requests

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
}
# A filter may name these, though no job is ever in them.
_UNUSED_CODES = {
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "SUSPENDED": "S",
    "STOPPED": "ST",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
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
    Cause.SYSTEM: ("NODE_FAIL", "SystemFailure"),
    Cause.START_FAILED: ("FAILED", "JobLaunchFailure"),
    Cause.EXIT_CODE: ("FAILED", "NonZeroExitCode"),
    Cause.SIGNAL: ("FAILED", "NonZeroExitCode"),
    Cause.DEPENDENCY: ("CANCELLED", "DependencyNeverSatisfied"),
}
_WAITS = {"held for": "BeginTime", "held": "JobHeldUser", "after job": "Dependency"}
_WAITS |= {"behind": "Priority"}


class Terms:
    """What a job asked for. It is fetched only if shown, and only its owner may see it."""

    def __init__(self, head: Head, job: int) -> None:
        self._head, self._job = head, job

    @cached_property
    def spec(self) -> JobSpec | None:
        try:
            return self._head.call(requests.ExportJob(self._job, with_tasks=False))
        except Refused:
            return None

    def get(self, name: str) -> str:
        return ((self.spec and self.spec.extended) or {}).get(f"slurm.{name}", "")

    @property
    def partition(self) -> str:
        return self.get("partition") or (values.ALL_NODES if self.spec else "N/A")


class Row:
    def __init__(self, job: JobView, terms: Terms, element: TaskView | None = None) -> None:
        self.job, self.terms, self.own = job, terms, element or job
        self.index = element.index if element else None
        self.id = f"{job.id}_{self.index}" if element else str(job.id)
        self.state, self.reason = _STATES[self.own.state], "None"
        if self.state == "PENDING":
            waits = (word for start, word in _WAITS.items() if job.message.startswith(start))
            self.reason = next(waits, "Resources")
        elif self.state in ("FAILED", "CANCELLED"):
            default = (self.state, "SystemFailure" if self.state == "FAILED" else "None")
            self.state, self.reason = _ENDINGS.get(self.own.cause or Cause.CANCELLED, default)
        self.nodes = [] if self.state == "PENDING" else self.own.nodes
        self.started_at = None if self.state == "PENDING" else self.own.started_at

    @property
    def number(self) -> int:
        """What SLURM_JOB_ID holds."""
        job = self.job.id
        return job if self.index is None else job * values.ELEMENT_FACTOR + self.index

    @property
    def exit_code(self) -> tuple[int, int]:
        """The code and the signal."""
        code = self.own.exit_code or 0
        if self.own.cause is Cause.SIGNAL:
            return 0, code % 128
        return (code, 0) if self.state in ("COMPLETED", "FAILED") else (0, 0)

    @property
    def elapsed(self) -> float:
        end = self.own.ended_at or datetime.now(UTC)
        return max((end - self.started_at).total_seconds(), 0) if self.started_at else 0.0

    @property
    def time_limit(self) -> float:
        if self.index is None:
            return self.job.runtime_seconds or 0.0
        return values.parse_time(self.terms.get("time") or "0")

    @property
    def partition(self) -> str:
        return self.terms.partition

    @property
    def node_count(self) -> str:
        return str(len(self.nodes) or self.terms.get("nodes") or "N/A")

    @property
    def cpus(self) -> str:
        return str((self.index is None and self.job.cores) or self.terms.get("cpus") or "N/A")


def rows_of(
    head: Head,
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
        yield from (Row(job, terms, e) for e in takewhile(lambda e: _index(e) <= last, elements))
        return
    if folded:
        query.states = [state for state in states or State if state is not State.QUEUED]
        if first_waiting := head.call(replace(query, states=[State.QUEUED], limit=1)):
            row = Row(job, terms, first_waiting[0])
            row.id = f"{job.id}_[{_waiting(head, tasks[0], first_waiting[0])}]"
            yield row
    yield from (Row(job, terms, element) for element in watching.list_tasks(head, query))


def _index(element: TaskView) -> int:
    return element.index or 0


def _waiting(head: Head, array: TaskView, first: TaskView) -> str:
    sweep = parse_sweep(array.sweep or "")
    tail = RangeSet.span(len(sweep) - array.counts[State.QUEUED], len(sweep))
    if tail and sweep.index_at(tail.first()) == first.index:  # so none need be listed
        return sweep.text_at(tail)
    query = requests.ListTasks(array.job_id, expand=True, states=[State.QUEUED])
    indices = RangeSet.of(map(_index, (first, *watching.list_tasks(head, query))))
    return ",".join(
        f"{low}-{high - 1}" if high - low > 1 else str(low) for low, high in indices.runs()
    )


def read_states(words: list[str]) -> set[str]:
    names = {w: name for name, code in (CODES | _UNUSED_CODES).items() for w in (name, code)}
    for word in words:
        if word.upper() not in (*names, "ALL"):
            raise BadInput(f"{quoted(word)} is not a job's state.", suggest(word, CODES))
    return set(CODES) if "ALL" in map(str.upper, words) else {names[w.upper()] for w in words}


def select(
    head: Head,
    given: Given,
    ids: list[values.JobId],
    states: set[str],
    since: datetime | None = None,
    *,
    folded: bool = False,
) -> Iterator[Row]:
    """The rows that pass the filters which squeue, sacct and scancel share."""
    if given.get("clusters", "all") not in ("all", "-1") and given.names("clusters") != [
        head.call(requests.ViewCluster()).name
    ]:
        raise BadInput("--clusters may name only this cluster, or all.")
    users = [head.user] if "me" in given else given.names("user")
    names, accounts, partitions = map(given.names, ("name", "account", "partition"))
    nodes = set(given.read("nodelist", values.parse_hosts) or ())
    unended = UNENDED if states <= {"PENDING", "RUNNING"} else []
    by_job: dict[int, list[values.JobId]] = {}
    for named in ids:
        by_job.setdefault(named.job, []).append(named)
    query = requests.ListJobs(
        ids=list(by_job),
        states=unended,
        owner=users[0] if len(users) == 1 else None,
        name=names[0] if len(names) == 1 else None,
        since=since,
    )
    for job in watching.list_jobs(head, query, None):
        facts = ((job.owner, users), (job.name, names), (job.project, accounts))
        if any(allowed and fact not in allowed for fact, allowed in facts):
            continue
        if partitions and not _is_in(Terms(head, job.id), partitions):
            continue
        for row in rows_of(head, job, unended, by_job.get(job.id, ()), folded=folded):
            if (
                row.state in states
                and (not ids or any(named.covers(row.index) for named in by_job[job.id]))
                and (not nodes or not nodes.isdisjoint(row.nodes))
            ):
                yield row


def _is_in(job: Terms, partitions: list[str]) -> bool:
    return values.ALL_NODES in partitions or not {*partitions}.isdisjoint(job.partition.split(","))
