"""When to look at a job again: at its time limit, or at the end of its hold."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from math import inf


class Timers:
    """At most one for each job, since a job that is held has no deadline yet."""

    def __init__(self) -> None:
        self._moments: dict[int, float] = {}
        self._in_order: list[tuple[float, int]] = []

    def __iter__(self) -> Iterator[int]:
        """The jobs that have one."""
        return (job_id for _, job_id in self._in_order)

    @property
    def earliest(self) -> float:
        return self._in_order[0][0] if self._in_order else inf

    def set(self, job_id: int, moment: float) -> None:
        self.cancel(job_id)
        self._moments[job_id] = moment
        insort(self._in_order, (moment, job_id))

    def cancel(self, job_id: int) -> None:
        if job_id in self._moments:
            del self._in_order[bisect_left(self._in_order, (self._moments.pop(job_id), job_id))]

    def take_due(self, now: float) -> list[int]:
        count = bisect_left(self._in_order, (now, inf))
        due = [job_id for _, job_id in self._in_order[:count]]
        del self._in_order[:count]
        for job_id in due:
            del self._moments[job_id]
        return due
