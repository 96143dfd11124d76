"""Among jobs that are otherwise equal, the smallest becomes the next head job."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

from hpcnode.scheduler.search.availability import least_cores
from hpcnode.scheduler.types import Demand

# Only the oldest are reordered, so that a pass costs no more on a longer queue.
MOST_REORDERED = 1000


def _size(demand: Demand) -> float:
    return (demand.runtime or inf) * least_cores(demand)


def smallest_first(
    by_arrival: Iterable[Demand], head_job: int | None, overdue_at: float
) -> Iterator[Demand]:
    """The head job, which keeps its place; those queued by `overdue_at`; then the smallest."""
    rest = iter(by_arrival)
    oldest: list[Demand] = []
    for seen, demand in enumerate(islice(rest, MOST_REORDERED), 1):
        if demand.id == head_job:
            yield demand  # at once, since most passes read no further
            oldest += islice(rest, MOST_REORDERED - seen)
            break
        oldest.append(demand)
    yield from [demand for demand in oldest if demand.queued_at <= overdue_at]
    limited = [demand for demand in oldest if demand.runtime and demand.queued_at > overdue_at]
    yield from sorted(limited, key=_size)
    yield from (demand for demand in oldest if not demand.runtime and demand.queued_at > overdue_at)
    yield from rest
