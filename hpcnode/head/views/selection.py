"""The tasks and instances of a job that a request names."""

from collections.abc import Iterator

from msgspec import structs

from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.model.errors import NotFound, Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.text import plural
from hpcnode.protocol.requests import Instances


def check_unsubmitted(job: JobEntry) -> None:
    if job.record.state is not State.NOT_SUBMITTED:
        raise Refused(f"Job {job.id} was already submitted, and is {job.record.state}.")


def check_submitted(job: JobEntry) -> None:
    if job.record.state is State.NOT_SUBMITTED:
        raise Refused(f"Job {job.id} was never submitted.", f"Use `job submit --id {job.id}`.")


def find_task(job: JobEntry, number: int) -> TaskEntry:
    count = job.skipped + len(job.tasks)
    if not 1 <= number <= count:
        raise NotFound(
            f"Job {job.id} has no task {number}; it has {plural(count, 'task')}.",
            f"See `hpcnode job listtasks {job.id}`.",
        )
    return job.task(number)


def choose(job: JobEntry, target: Instances) -> dict[TaskEntry, RangeSet]:
    if target.task is None:
        return {task: RangeSet.span(0, task.progress.size) for task in job.tasks if task.is_basic}
    task = find_task(job, target.task)
    if target.indices is None:
        return {task: RangeSet.span(0, task.progress.size)}
    sweep = task.spec.instances
    positions = sweep.positions_of(target.indices) if sweep else RangeSet()
    if not positions:
        raise NotFound(
            f"Task {job.id}.{task.id} has no index {str(target.indices)[:80]}.",
            f"Its indices are {str(sweep)[:80]}." if sweep else "It is not a sweep.",
        )
    return {task: positions}


def each_chosen(
    job: JobEntry, target: Instances, first_task: int
) -> Iterator[tuple[TaskEntry, RangeSet]]:
    """As `choose`, for a reader that wants only a page."""
    if target.task is not None:
        yield from (pair for pair in choose(job, target).items() if pair[0].id >= first_task)
        return
    for task in job.tasks[max(first_task - 1, 0) :]:
        if task.is_basic:
            yield task, RangeSet.span(0, task.progress.size)


def task_specs(job: JobEntry) -> list[TaskSpec]:
    return [task.spec for task in job.tasks]


def whole_spec(job: JobEntry) -> JobSpec:
    return structs.replace(job.record.spec, tasks=task_specs(job))
