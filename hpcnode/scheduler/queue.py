"""The order in which waiting jobs are offered to the planner."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import merge
from operator import itemgetter

from hpcnode.scheduler.types import Demand

# Sequence, job id and demand. The first two differ between any two entries.
_Entry = tuple[int, int, Demand]
_demand_in = itemgetter(2)


class JobQueue:
    """Waiting jobs by priority, then by sequence. Do not change it while reading `ordered`."""

    def __init__(self) -> None:
        # The rank and sharer are noted, so that a demand which has since changed is still found.
        self._places: dict[int, tuple[int, str, int]] = {}
        self._by_rank: dict[int, list[_Entry]] = {}
        self._by_sharer: dict[int, dict[str, list[_Entry]]] = {}

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._places

    def __len__(self) -> int:
        return len(self._places)

    def sharers(self) -> set[str]:
        return set().union(*self._by_sharer.values())

    def add(self, demand: Demand, sequence: int) -> None:
        """Put the job at its place, leaving any place that it had."""
        self.remove(demand.id)
        self._places[demand.id] = demand.rank, demand.sharer, sequence
        entry = (sequence, demand.id, demand)
        insort(self._by_rank.setdefault(demand.rank, []), entry)
        insort(self._by_sharer.setdefault(demand.rank, {}).setdefault(demand.sharer, []), entry)

    def remove(self, job_id: int) -> None:
        """Take the job out, if it is in."""
        if job_id in self._places:
            rank, sharer, sequence = self._places.pop(job_id)
            sharers = self._by_sharer[rank]
            for entries in (self._by_rank[rank], sharers[sharer]):
                del entries[bisect_left(entries, (sequence, job_id))]
            if not sharers[sharer]:
                del sharers[sharer]

    def ordered(
        self,
        usage: Mapping[str, float] | None = None,
        reorder: Callable[[Iterable[Demand]], Iterable[Demand]] = iter,
    ) -> Iterator[Demand]:
        """With `usage`, sharers who have used less go first within each priority.

        `reorder` is given each run of jobs that only their sequence would tell apart.
        """
        for rank in sorted(self._by_rank, reverse=True):
            if usage is None:
                yield from reorder(map(_demand_in, self._by_rank[rank]))
                continue
            alike: dict[float, list[list[_Entry]]] = {}
            for sharer, entries in self._by_sharer[rank].items():
                alike.setdefault(usage.get(sharer, 0.0), []).append(entries)
            for used in sorted(alike):
                yield from reorder(map(_demand_in, merge(*alike[used])))


def decayed(value: float, seconds: float, half_life: float) -> float:
    """What past usage counts for after `seconds`."""
    return float(value * 0.5 ** (max(seconds, 0.0) / half_life))
