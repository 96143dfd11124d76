"""Jobs that a limit or a reservation holds back are parked, so that a pass need not read them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hpcnode.model.resources import Resources
from hpcnode.model.who import JobNames
from hpcnode.scheduler.rules.limit_set import Allowance, Bound, LimitSet


class HeldBack(NamedTuple):
    job: int
    owner: str
    rank: int
    least: Resources  # that it starts with
    bound: Bound


@dataclass(slots=True, eq=False)
class _Lane:
    """One owner's waiting jobs of one shape and priority. A limit holds back all or none."""

    key: object
    owner: str
    sharer: str
    names: JobNames
    least: Resources  # that each starts with
    size: int = 0
    is_open: bool = True


class Parking:
    def __init__(self) -> None:
        self.lane_of: dict[int, _Lane] = {}  # by job
        self.open_lanes = Counter[str]()  # by sharer; one with none is left out
        self._lanes: dict[object, _Lane] = {}
        self._passed_over: list[_Lane] = []  # for one pass
        self._parked: dict[str, dict[_Lane, HeldBack]] = {}  # by `Allowance.user`
        self._unplaceable: set[_Lane] = set()
        self._least_need: dict[tuple[Allowance, str], int] = {}  # until a lane opens or closes

    def add(
        self, job_id: int, key: object, owner: str, sharer: str, names: JobNames, least: Resources
    ) -> None:
        lane = self._lanes.get(key)
        if lane is None:
            lane = self._lanes[key] = _Lane(key, owner, sharer, names, least)
            self.open_lanes[lane.sharer] += 1
            self._least_need.clear()
        lane.size += 1
        self.lane_of[job_id] = lane

    def remove(self, job_id: int) -> None:
        lane = self.lane_of.pop(job_id)
        lane.size -= 1
        if not lane.size:
            del self._lanes[lane.key]
            self._close(lane)
            self._unplaceable.discard(lane)
            for user in (lane.owner, ""):
                if self._parked.get(user, {}).pop(lane, None) and not self._parked[user]:
                    del self._parked[user]

    def _close(self, lane: _Lane) -> None:
        if lane.is_open:
            lane.is_open = False
            self.open_lanes[lane.sharer] -= 1
            self._least_need.clear()
            if not self.open_lanes[lane.sharer]:
                del self.open_lanes[lane.sharer]

    def _open(self, lanes: Iterable[_Lane]) -> None:
        for lane in lanes:
            if lane.size and not lane.is_open:
                lane.is_open = True
                self.open_lanes[lane.sharer] += 1
                self._least_need.clear()

    def pass_over(self, job_id: int) -> None:
        """Until `end_pass`, since what a pass has decided may never be carried out."""
        lane = self.lane_of.get(job_id)
        if lane and lane.is_open:
            self._close(lane)
            self._passed_over.append(lane)

    def end_pass(self, lasting: Iterable[HeldBack] = ()) -> None:
        self._open(self._passed_over)
        self._passed_over = []
        for held in lasting:
            lane = self.lane_of.get(held.job)
            if lane and lane.is_open:
                self._close(lane)
                self._parked.setdefault(held.bound.allowance.user, {})[lane] = held

    def all_pass(self, bound: Bound, limits: LimitSet) -> bool:
        """Whether every job that is not parked falls under that bound, and needs more."""
        key = bound.allowance, bound.resource
        if key not in self._least_need:
            needs = (
                bound.need(lane.least, ())
                if bound.allowance in limits.allowances(lane.owner, lane.names)
                else 0
                for lane in self._lanes.values()
                if lane.is_open
            )
            self._least_need[key] = min(needs, default=0)
        return self._least_need[key] > bound.most

    def park_unplaceable(self, jobs: Iterable[int]) -> None:
        """Even idle nodes have no place for them, until the nodes or the reservations change."""
        for job_id in jobs:
            lane = self.lane_of.get(job_id)
            if lane and lane.is_open:
                self._close(lane)
                self._unplaceable.add(lane)

    def is_unplaceable(self, job_id: int) -> bool:
        return self.lane_of.get(job_id) in self._unplaceable

    def wake_unplaceable(self) -> None:
        self._open(self._unplaceable)
        self._unplaceable.clear()

    def parked_under(self, user: str) -> Iterable[HeldBack]:
        """A job of each lane that waits for that user's allowances, or with "" for shared ones."""
        return self._parked.get(user, {}).values()

    def wake(self, owner: str) -> None:
        """A job of that owner may now hold less."""
        for user in (owner, ""):
            self._open(self._parked.pop(user, ()))

    def wake_all(self) -> None:
        for user in list(self._parked):
            self._open(self._parked.pop(user))
