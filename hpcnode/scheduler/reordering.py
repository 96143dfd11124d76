"""Among jobs that are otherwise equal, the smallest becomes the next head job."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

from hpcnode.scheduler.availability import least_cores
from hpcnode.scheduler.types import Demand

# Only the oldest are reordered, so that a pass costs no more on a longer queue.
_MOST_REORDERED = 1000


def _size(demand: Demand) -> float:
    return demand.runtime * least_cores(demand) if demand.runtime else inf


def smallest_first(
    by_arrival: Iterable[Demand], head_job: int | None, overdue_at: float
) -> Iterator[Demand]:
    """The head job, which keeps its place; those queued by `overdue_at`; then the smallest."""
    rest = iter(by_arrival)
    oldest = {demand.id: demand for demand in islice(rest, _MOST_REORDERED)}
    if head_job in oldest:
        yield oldest.pop(head_job)
    recent = []
    for demand in oldest.values():
        if demand.queued_at <= overdue_at:
            yield demand
        else:
            recent.append(demand)
    yield from sorted(recent, key=_size)
    yield from rest
