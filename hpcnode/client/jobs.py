"""Jobs and tasks as Python objects. They hold ids, and ask the head for everything else."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from os import PathLike, fsdecode
from typing import Any, Self

from msgspec.structs import replace

from hpcnode.client import staging, submission, watching
from hpcnode.client.connection import Connection
from hpcnode.model import kinds
from hpcnode.model.checks.validation import check_task
from hpcnode.model.errors import BadInput, HpcnodeError, Refused, Unreachable
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep
from hpcnode.model.terms import find_term, given_terms, overlay, read_terms
from hpcnode.model.text import native_bytes
from hpcnode.model.views import FailureGroup, JobStats, JobView, Output, TaskView, Why
from hpcnode.protocol import requests
from hpcnode.protocol.gpus import ReadJobStats
from hpcnode.protocol.requests import Accepted, Instances

Word = str | bytes | int | float | PathLike[str]
ATTEMPT = kinds.count(1)
STREAM = kinds.choice(("stdout", "stderr"))
_ANY_STATES = kinds.list_of("STATE,...", kinds.choice(State).read, ",")


def _read_states(value: object) -> list[State]:
    states: list[State] = _ANY_STATES.read(value)
    if isinstance(value, str) and not states:
        raise BadInput("The text that names the states is empty.", "Leave it out for all states.")
    return states


STATES = kinds.Kind(_ANY_STATES.metavar, _read_states, repeats=True)


class _Steerable:
    """What can be done alike to a job, a task, and some instances of a sweep."""

    _connection: Connection

    def _target(self) -> Instances:
        raise NotImplementedError

    def _warn(self, warning: str) -> None:
        raise NotImplementedError

    def _numbers(self) -> tuple[int, int | None, int | None]:
        target = self._target()
        if target.indices and len(target.indices) > 1:
            raise BadInput(f"{target.indices} names several instances.", "Name one, or none.")
        return target.job, target.task, target.indices.index_at(0) if target.indices else None

    def cancel(self, message: str = "", *, force: bool = False, graceful: bool = False) -> JobView:
        """End it. `force` skips the grace period; `graceful` lets running tasks end."""
        request = requests.Cancel(self._target(), kinds.NAME.read(message), force, graceful)
        return self._connection.call(request)

    def requeue(self, *, failed_only: bool = False) -> JobView:
        """Queue it again. What Finished stays done."""
        return submission.requeue(self._connection, self._target(), failed_only=failed_only).job

    def signal(self, signal: str | int) -> None:
        """Send a signal, such as "USR1", to all its processes."""
        self._connection.call(requests.SendSignal(self._target(), kinds.SIGNAL.read(signal)))

    def output(self, stream: str = "stdout", *, attempt: int | None = None) -> bytes:
        """What was kept of "stdout" or "stderr" so far, in order of task and index.

        It is that of each task's last attempt, or of the one numbered `attempt`, from 1.
        """
        wanted = STREAM.read(stream)
        number = None if attempt is None else ATTEMPT.read(attempt)
        kept = []
        for piece in watching.read_output(self._connection, *self._numbers(), attempt=number):
            if piece.stream == wanted:
                kept.append(piece.data)
                if piece.gap_reason:
                    self._warn(f"Not all output was kept. {piece.gap_reason}")
        return b"".join(kept)

    def results(self, sort: str | Iterable[str] = ()) -> list[dict[str, Any]]:
        """A flat row for each instance, ready for a data frame, as `job results` shows it.

        `sort` names columns; with `-` in front of one, the largest comes first.
        """
        from hpcnode.client.results import list_results
        from hpcnode.model.experiments.results import ResultTable

        table = ResultTable(list(list_results(self._connection, self._target())))
        table.sort(kinds.NAMES.read(sort))
        columns = table.columns
        return [dict(zip(columns, row, strict=True)) for row in table.rows()]

    def follow(self) -> Iterator[Output]:
        """Pieces of both streams as they are written, from the start until it ends."""
        return watching.follow_output(self._connection, *self._numbers())


class Job(_Steerable):
    """Get one from `Cluster.create_job`, `Cluster.load_job` or `Cluster.job`."""

    def __init__(self, connection: Connection, job: int | JobSpec) -> None:
        self._connection = connection
        self._id_or_draft = job
        self.warnings: list[str] = []  # what the head, or the reader of its file, remarked

    def __repr__(self) -> str:
        job = self._id_or_draft
        return f"<Job {job if isinstance(job, int) else 'not sent yet'}>"

    @property
    def id(self) -> int:
        if isinstance(self._id_or_draft, JobSpec):
            raise Refused("The job has not been sent to the head.", "Call submit() first.")
        return self._id_or_draft

    def _target(self) -> Instances:
        return Instances(self.id)

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings[-1:]:
            self.warnings.append(warning)

    def _accept(self, accepted: Accepted) -> Accepted:
        self._id_or_draft = accepted.job.id
        self.warnings += accepted.warnings
        return accepted

    def add_task(self, command: str | Sequence[Word] | None = None, **terms: object) -> "Task":
        """Add a task, also to a running job. A list is a program and its arguments.

        Beside the terms, `each_row` may name a CSV or TSV file.
        """
        table = terms.pop("each_row", None)
        spec = read_terms(TaskSpec, {"command": command, **terms})
        if table is not None:
            from hpcnode.formats.table import with_table

            spec = with_table(spec, fsdecode(native_bytes(kinds.PATH.read(table))))
        job = self._id_or_draft
        if isinstance(job, int):
            accepted = self._accept(submission.add_tasks(self._connection, job, [spec]))
            return Task(self, accepted.task_ids[0])
        check_task(spec, needs_command=not job.app)
        job.tasks.append(spec)
        return Task(self, len(job.tasks))

    def submit(self) -> Self:
        """Queue the job. One that was built here goes, with all its tasks, in one request."""
        job = self._id_or_draft
        if isinstance(job, int):
            self._accept(submission.submit_job(self._connection, job))
        else:
            self._accept(submission.create_job(self._connection, job))
        return self

    def save(self) -> Self:
        """Give the job an id and store it at the head as Not_Submitted."""
        if isinstance(self._id_or_draft, JobSpec):
            self._accept(submission.create_job(self._connection, self._id_or_draft, submit=False))
        return self

    def modify(self, **terms: object) -> None:
        """Change job terms. A value of None leaves that term out from now on."""
        changes = read_terms(JobSpec, terms)
        clear = [find_term(JobSpec, key).name for key, value in terms.items() if value is None]
        job = self._id_or_draft
        if isinstance(job, JobSpec):
            self._id_or_draft = replace(overlay(job, changes), **dict.fromkeys(clear))
        elif clear or given_terms(changes):
            submission.refuse_late_secret(changes)
            self._accept(self._connection.call(requests.ModifyJob(job, changes, clear)))

    def finish(self, message: str = "") -> JobView:
        """End the job as Finished, stopping whatever still runs."""
        request = requests.Cancel(self._target(), kinds.NAME.read(message), finish=True)
        return self._connection.call(request)

    def delete(self, *, record: bool = False) -> JobView:
        """Delete an ended job's kept output and staged files; with `record`, the job as well."""
        return self._connection.call(requests.DeleteJob(self.id, bool(record)))

    def view(self) -> JobView:
        return self._connection.call(requests.ViewJob(self.id))

    def wait(self, timeout: float | None = None) -> JobView:
        """The job once it has ended in any way, and its staged outputs have been written.

        Rides out a restart of the head.
        """
        view = watching.wait_for_job(self._connection, self.id, timeout)
        self.warnings += staging.deliver_awaited(self._connection, view).warnings
        return view

    def fetch(self, to: str | PathLike[str] | None = None) -> list[str]:
        """Write its staged outputs where it was submitted, or into `to`. Returns their paths."""
        delivery = staging.fetch(self._connection, self.id, to)
        self.warnings += delivery.warnings
        return delivery.paths

    def stats(self) -> JobStats:
        """What the running job uses now. Measuring it takes half a second."""
        return self._connection.call(ReadJobStats(self.id))

    def why(self) -> Why:
        """Why the job waits, and when it is expected to start."""
        return self._connection.call(requests.WhyJob(self.id))

    def task(self, id: int) -> "Task":
        return Task(self, id)

    def tasks(
        self, *, expand: bool = False, states: str | Iterable[str] | None = None
    ) -> Iterator[TaskView]:
        """A row for each task, or with `expand` for each instance of a sweep."""
        wanted = None if states is None else STATES.read(states)
        if wanted == []:
            return iter(())
        query = requests.ListTasks(self.id, expand=expand, states=wanted or [])
        return watching.list_tasks(self._connection, query)

    def failures(self) -> list[FailureGroup]:
        """Failed instances, grouped by task and cause."""
        return self._connection.call(requests.ListFailures(self.id))

    def export(self, format: str = "toml") -> str:
        """The job as the text of a job file, in "toml" or "xml"."""
        job = self._id_or_draft
        spec = self._connection.call(requests.ExportJob(job)) if isinstance(job, int) else job
        if kinds.choice(("toml", "xml")).read(format) == "xml":
            from hpcnode.formats.job_xml import write_job_xml

            return write_job_xml(spec)
        from hpcnode.formats.job_toml import write_job_toml

        return write_job_toml(spec)


def submit_all(connection: Connection, jobs: Iterable[Job]) -> list[Job]:
    if not isinstance(jobs, Iterable):
        raise BadInput("submit_all takes a list of jobs.", "For one job, call its submit().")
    jobs = list(jobs)
    if not all(isinstance(job, Job) for job in jobs):
        raise BadInput("Only jobs can be submitted.", "Make each with create_job or load_job.")
    if any(job._connection.address != connection.address for job in jobs):
        raise BadInput("One of the jobs was made for another cluster.", "Submit it there.")
    if len(set(jobs)) < len(jobs):
        raise BadInput("The same job is given twice.", "Call create_job for each.")
    done = 0
    try:
        for drafts, some in groupby(jobs, key=lambda job: isinstance(job._id_or_draft, JobSpec)):
            for _ in _submit_drafts(connection, [*some]) if drafts else map(Job.submit, some):
                done += 1
    except HpcnodeError as error:
        cause = f"Job number {done + 1:,} of the {len(jobs):,} given: {error.cause}"
        outcome = " Those before it are queued." if done else ""
        if isinstance(error, Unreachable):  # The request may have arrived.
            outcome += " It and some after it may be queued, so look before you send them again."
        raise type(error)(cause, f"{error.remedy}{outcome}".strip()) from None
    return jobs


def _submit_drafts(connection: Connection, jobs: list[Job]) -> Iterator[Job]:
    specs = [job._id_or_draft for job in jobs if isinstance(job._id_or_draft, JobSpec)]
    for job, (number, warnings) in zip(
        jobs, submission.create_jobs(connection, specs), strict=True
    ):
        job._id_or_draft = number
        job.warnings += warnings
        yield job


class Task(_Steerable):
    """A task, or some instances of a sweep. Tasks are numbered from 1 within their job."""

    def __init__(self, job: Job, id: int, indices: Sweep | None = None) -> None:
        self._connection = job._connection
        self.job = job
        self.id = id
        self._indices = indices

    def __repr__(self) -> str:
        return f"<Task {self.id}{f'.{self._indices}' if self._indices else ''} of {self.job!r}>"

    def _target(self) -> Instances:
        return Instances(self.job.id, self.id, self._indices)

    def _warn(self, warning: str) -> None:
        self.job._warn(warning)

    def instances(self, indices: int | str | Iterable[int]) -> "Task":
        """Only these indices of the sweep: 7, "1-9:2", a range or a list."""
        return Task(self.job, self.id, kinds.SWEEP.read(indices))

    def view(self) -> TaskView:
        """Its state, and its attempts in `history`."""
        job, _, index = self._numbers()
        return self._connection.call(requests.ViewTask(job, self.id, index))
