"""Judging a large job beside the event loop, so that it holds up no other user and no heartbeat."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import trio

from hpcnode.head.runtime.limiter import KeyedLimiter
from hpcnode.head.runtime.service import Head
from hpcnode.model.specs import TaskSpec

T = TypeVar("T")

# Either takes a few milliseconds to check. For less, a thread would cost more than it spares.
_MANY_TASKS = 100
_MANY_ITEMS = 20_000


def _is_large(tasks: Sequence[TaskSpec]) -> bool:
    return len(tasks) > _MANY_TASKS or sum(map(_count_values, tasks)) > _MANY_ITEMS


def _count_values(task: TaskSpec) -> int:
    if not (task.grid or task.rows):
        return len(task.items or ())
    return sum(map(len, (*(task.rows or {}).values(), *(task.grid or {}).values())))


async def run_check(head: Head, tasks: Sequence[TaskSpec], check: Callable[[], T]) -> T:
    """Run `check`, whose work grows with `tasks`. It must not read the head's state."""
    if not _is_large(tasks):
        return check()
    # One at a time, since each further thread would take the interpreter from the loop more often.
    async with head.part(KeyedLimiter).take(run_check):
        return await trio.to_thread.run_sync(check)
