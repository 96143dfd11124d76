"""The order in which waiting jobs are offered to the planner."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from heapq import merge
from itertools import chain, islice
from operator import itemgetter

from hpcnode.scheduler.fairness.reordering import MOST_REORDERED
from hpcnode.scheduler.passes import shape_of
from hpcnode.scheduler.rules.parking import Parking
from hpcnode.scheduler.search.limit_caps import least_amount
from hpcnode.scheduler.types import Demand

# Sequence, job id and demand. The first two differ between any two entries.
_Entry = tuple[int, int, Demand]
_demand_in = itemgetter(2)
Reorder = Callable[[Iterable[Demand]], Iterable[Demand]]
PositionOf = Callable[[int], int | None]


class _Run:
    """Jobs that only their sequence tells apart, behind `ahead` others."""

    def __init__(self, ahead: int, lists: list[list[_Entry]], reorder: Reorder) -> None:
        self._ahead, self._lists, self._reorder = ahead, lists, reorder

    @cached_property
    def _entries(self) -> list[_Entry]:
        return self._lists[0] if len(self._lists) == 1 else sorted(chain(*self._lists))

    @cached_property
    def _reordered(self) -> dict[int, int]:
        front = self._reorder(map(_demand_in, self._entries[:MOST_REORDERED]))
        return {demand.id: index for index, demand in enumerate(front)}

    def position(self, job_id: int, sequence: int) -> int:
        index = bisect_left(self._entries, (sequence, job_id))
        if index < MOST_REORDERED:
            index = self._reordered.get(job_id, index)
        return self._ahead + index + 1


class JobQueue:
    """Waiting jobs by priority, then by sequence. Do not change it while reading `ordered`."""

    def __init__(self) -> None:
        # The rank and sharer are noted, so that a demand which has since changed is still found.
        self._places: dict[int, tuple[int, str, int]] = {}
        self._by_rank: dict[int, list[_Entry]] = {}
        self._by_sharer: dict[int, dict[str, list[_Entry]]] = {}
        self.parking, self._keeps_lanes, self._lanes_by_time = Parking(), False, False

    def keep_lanes(self, *, for_limits: bool, for_reservations: bool) -> None:
        """Nothing else needs them."""
        wanted = for_limits or for_reservations, for_reservations
        if wanted != (self._keeps_lanes, self._lanes_by_time):
            self.parking = Parking()
            self._keeps_lanes, self._lanes_by_time = wanted
            if self._keeps_lanes:
                for demand in self.ordered():
                    self._join_lane(demand)

    def _join_lane(self, demand: Demand) -> None:
        times = (demand.runtime, demand.longest_attempt) if self._lanes_by_time else None
        key = shape_of(demand), demand.rank, demand.sharer, demand.reservation, times
        least = least_amount(demand)
        self.parking.add(demand.id, key, demand.owner, demand.sharer, demand.names, least)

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
        if self._keeps_lanes:
            self._join_lane(demand)

    def remove(self, job_id: int) -> None:
        """Take the job out, if it is in."""
        if job_id in self._places:
            rank, sharer, sequence = self._places.pop(job_id)
            sharers = self._by_sharer[rank]
            for entries in (self._by_rank[rank], sharers[sharer]):
                del entries[bisect_left(entries, (sequence, job_id))]
            if not sharers[sharer]:
                del sharers[sharer]
            if self._keeps_lanes:
                self.parking.remove(job_id)

    def ordered(
        self,
        usage: Mapping[str, float] | None = None,
        reorder: Reorder = iter,
        *,
        skip_parked: bool = False,
    ) -> Iterator[Demand]:
        """With `usage`, sharers who have used less go first within each priority.

        `reorder` is given each run of jobs that only their sequence would tell apart.
        """
        skips = skip_parked and self._keeps_lanes
        for rank in sorted(self._by_rank, reverse=True):
            if usage is None:
                in_order = self._unparked(rank) if skips else self._by_rank[rank]
                yield from reorder(map(_demand_in, in_order))
                continue
            alike: dict[float, list[Iterable[_Entry]]] = {}
            for sharer, entries in self._by_sharer[rank].items():
                if not skips:
                    alike.setdefault(usage.get(sharer, 0.0), []).append(entries)
                elif sharer in self.parking.open_lanes:
                    alike.setdefault(usage.get(sharer, 0.0), []).append(self._until_parked(entries))
            for used in sorted(alike):
                runs = alike[used]
                yield from reorder(map(_demand_in, merge(*runs) if len(runs) > 1 else runs[0]))

    def positions(self, usage: Mapping[str, float] | None, reorder: Reorder) -> PositionOf:
        """Gives a job's place in `ordered`, from 1, without a walk of the queue."""
        used_by = usage or {}
        runs: dict[tuple[int, float], _Run] = {}
        ahead = 0
        for rank in sorted(self._by_rank, reverse=True):
            alike: dict[float, list[list[_Entry]]] = {}
            for sharer, entries in self._by_sharer[rank].items():
                alike.setdefault(used_by.get(sharer, 0.0), []).append(entries)
            for used in sorted(alike):
                lists = alike[used] if len(alike) > 1 else [self._by_rank[rank]]
                runs[rank, used] = _Run(ahead, lists, reorder)
                ahead += sum(map(len, lists))
        return partial(self._position_in, runs, used_by)

    def _position_in(
        self, runs: Mapping[tuple[int, float], _Run], usage: Mapping[str, float], job_id: int
    ) -> int | None:
        if job_id not in self._places:
            return None
        rank, sharer, sequence = self._places[job_id]
        run = runs.get((rank, usage.get(sharer, 0.0)))
        return run.position(job_id, sequence) if run else None

    def _until_parked(self, entries: Iterable[_Entry]) -> Iterator[_Entry]:
        """A sharer's jobs may all be parked in the middle of a pass."""
        sharers, lanes = self.parking.open_lanes, self.parking.lane_of
        for entry in entries:
            if lanes[entry[1]].is_open:
                yield entry
            elif entry[2].sharer not in sharers:
                return

    def _unparked(self, rank: int) -> Iterator[_Entry]:
        """Merging costs more for each job, so it begins at the first that is parked."""
        sharers, by_sharer = self.parking.open_lanes, self._by_sharer[rank]
        lanes = self.parking.lane_of
        for entry in self._by_rank[rank]:
            if lanes[entry[1]].is_open:
                yield entry
            elif entry[2].sharer not in sharers:
                lists = [by_sharer[sharer] for sharer in sharers if sharer in by_sharer]
                rests = [islice(each, bisect_left(each, entry[:2]), None) for each in lists]
                yield from merge(*map(self._until_parked, rests))
                return


def decayed(value: float, seconds: float, half_life: float) -> float:
    """What past usage counts for after `seconds`."""
    return float(value * 0.5 ** (max(seconds, 0.0) / half_life))
