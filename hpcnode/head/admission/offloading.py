"""Judging a large job beside the event loop, so that it holds up no other user and no heartbeat."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hpcnode.head.runtime.service import Head
from hpcnode.head.runtime.side_work import SideWork
from hpcnode.head.state.entities import JobEntry, PreparedTasks
from hpcnode.model.specs import JobSpec, Origin, TaskSpec

T = TypeVar("T")

# That takes a few milliseconds to check. For less, a thread would cost more than it spares.
_MANY_TASKS = 100
_VALUES_LIKE_A_TASK = 200
_VALUE_BYTES = 50


def _size(tasks: Sequence[TaskSpec]) -> int:
    if len(tasks) > _MANY_TASKS:
        return len(tasks)
    return len(tasks) + sum(map(_count_values, tasks)) // _VALUES_LIKE_A_TASK


def _count_values(task: TaskSpec) -> int:
    lists = (task.items, task.depend, *(task.rows or {}).values(), *(task.grid or {}).values())
    return sum(len(values) for values in lists if values) + len(task.script or "") // _VALUE_BYTES


def is_large(tasks: Sequence[TaskSpec]) -> bool:
    return _size(tasks) > _MANY_TASKS


async def run_check(head: Head, tasks: Sequence[TaskSpec], check: Callable[[], T]) -> T:
    """Run `check`, whose work grows with `tasks`. It must not read the head's state."""
    return await head.part(SideWork).run(_size(tasks), check) if is_large(tasks) else check()


async def prepare_if_large(
    head: Head, terms: JobSpec, tasks: list[TaskSpec], origin: Origin, job: JobEntry | None = None
) -> PreparedTasks | None:
    """For a new job, or else to follow the tasks of `job`. The core prepares a few by itself."""
    if not is_large(tasks):
        return None
    return await run_check(head, tasks, head.preparation(terms, tasks, origin, job))
