"""The rows of sacct for a job's batch script and for each srun in it."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.rows import Row
from hpcnode.model.errors import Refused
from hpcnode.model.views import Usage
from hpcnode.protocol.step_records import ListSteps, StepView

Recorded = dict[tuple[int, int | None], list[StepView]]  # by job and index

_ENDED_FROM_OUTSIDE = ("TIMEOUT", "PREEMPTED", "REQUEUED", "NODE_FAIL")
_JOBS_AT_ONCE = 5000


class BatchStep(Row):
    """It repeats its job's figures, which cover every process.

    If it `is_alone`, the job ran no srun, and they are those of this step's one task.
    """

    def __init__(
        self, job: Row, step: str = "batch", name: str = "batch", *, is_alone: bool = False
    ) -> None:
        vars(self).update(vars(job))
        self.is_alone = is_alone
        self.step, self.id, self.job = step, f"{job.id}.{step}", replace(job.job, name=name)
        self.ranks, self._of_job = 1, job
        if job.state in _ENDED_FROM_OUTSIDE:
            self.state = "CANCELLED"

    @property
    def exit_code(self) -> tuple[int, int]:
        return (0, 15) if self.state == "CANCELLED" else self._of_job.exit_code


class SrunStepRow(BatchStep):
    """What it used is not measured apart from its job."""

    def __init__(self, job: Row, step: StepView) -> None:
        super().__init__(job, str(step.number), step.name)
        self._view, self.ranks, self.usage = step, step.ranks, Usage()
        self.nodes, self.started_at = step.nodes, step.started_at
        self.own = replace(job.own, ended_at=step.ended_at or job.own.ended_at)
        if step.exit_code is None:
            self.state = "RUNNING" if job.state == "RUNNING" else "CANCELLED"
        elif step.signal:
            self.state = "CANCELLED"
        else:
            self.state = "FAILED" if step.exit_code else "COMPLETED"

    @property
    def exit_code(self) -> tuple[int, int]:
        if self.state == "CANCELLED":
            return 0, self._view.signal or 15
        return self._view.exit_code or 0, 0

    @property
    def cpus(self) -> str:
        return str(self._view.cores)


def recorded_steps(head: HeadConnection, rows: Iterable[Row]) -> Recorded:
    found: Recorded = {}
    jobs = iter(sorted({row.job.id for row in rows if row.started_at}))
    try:
        while some := list(islice(jobs, _JOBS_AT_ONCE)):
            last = None
            while page := head.call(ListSteps(some, last)):
                for last in page:
                    found.setdefault((last.job_id, last.index), []).append(last)
    except Refused:  # by a head of release 0.1.0, which records none
        pass
    return found


def srun_rows(job: Row, recorded: Recorded) -> Iterator[SrunStepRow]:
    """Those of the run that the row shows, and not of the job's other runs."""
    began, ended = job.started_at, job.own.ended_at
    steps = [
        step
        for step in recorded.get((job.job.id, job.index), ())
        if began and step.started_at and began <= step.started_at <= (ended or step.started_at)
    ]
    return (SrunStepRow(job, step) for step in steps if step.attempt == steps[-1].attempt)
