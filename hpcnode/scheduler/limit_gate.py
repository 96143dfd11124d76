"""Jobs that a limit holds back step out of the queue's way, so that they hold up nobody."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from hpcnode.model.faults import WorkingOn
from hpcnode.scheduler.rules.limit_set import Allowance, Bound
from hpcnode.scheduler.rules.parking import HeldBack
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.limit_caps import least_amount
from hpcnode.scheduler.search.limit_sums import Ledger, Room
from hpcnode.scheduler.search.sizing import fixed_size
from hpcnode.scheduler.types import Demand


class LimitGate:
    def __init__(
        self, ledger: Ledger, when_idle: Callable[[], Availability], *, thorough: bool = False
    ) -> None:
        self.ledger, self.cluster = ledger, ledger.cluster
        self._when_idle, self._thorough = when_idle, thorough
        self.skipped: list[Demand] = []  # those that may borrow; in a thorough pass, all
        self.held_back: list[HeldBack] = []  # one of each lane, until a running job holds less
        self._open: set[object] = set()  # any of these may close when a job starts
        self._full: dict[Allowance, Bound] = {}
        self._kept_for_head: tuple[Allowance, ...] = ()
        self._fits_owned_nodes: dict[object, bool] = {}

    def admitted(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        in_force = self.ledger.in_force
        lanes: Mapping[int, object] = in_force.parking.lane_of
        by_runtime, is_open, closed = in_force.limits.read_runtime, self._open, set[object]()
        for demand in waiting:
            lane = lanes.get(demand.id, demand.id)
            kind = (lane, demand.runtime) if by_runtime else lane
            if kind in is_open:
                yield demand
                continue
            if lane not in closed and kind not in closed:
                with WorkingOn(demand.id):
                    bound = self._known_to_pass(demand) or self.bound_passed(demand)
                if bound is None:
                    is_open.add(kind)
                    yield demand
                    continue
                if self._stops_all(bound):
                    return
                closed.add(lane if self._hold_lane(demand, bound) else kind)
            if self._thorough or self._may_borrow(demand):
                self.skipped.append(demand)

    def _stops_all(self, bound: Bound) -> bool:
        """Then no job is parked, only to be woken with all the others when the next one ends."""
        allowance, in_force = bound.allowance, self.ledger.in_force
        if allowance.user or allowance in self._full or (bound.is_of_time and not bound.is_spent):
            return False
        # Each of these needs to know who waits.
        if self._thorough or self.cluster.wants_more or in_force.loans:
            return False
        if allowance.limit.borrow or not in_force.parking.lane_of:
            return False
        return in_force.parking.all_pass(bound, in_force.limits)

    def _known_to_pass(self, demand: Demand) -> Bound | None:
        """What is full for one user's job is full for the next's, since a pass frees nothing."""
        if self.ledger.in_force.limits.count_hours:
            return None  # No sweep should shrink for a job whose hours are spent.
        if self._full and demand.id not in self.cluster.allocations:
            for allowance in self.ledger.allowances(demand):
                bound = self._full.get(allowance)
                if bound and bound.need(least_amount(demand), ()) > bound.most:
                    return bound
        return None

    def _hold_lane(self, demand: Demand, bound: Bound) -> bool:
        """False if a job like it, but with a shorter time limit, might start."""
        if bound.is_of_time and not bound.is_spent:
            return False
        if demand.id not in self.cluster.allocations:
            self._full[bound.allowance] = bound
        if not (self._thorough or self._may_borrow(demand)):
            self.ledger.in_force.parking.pass_over(demand.id)
            if not bound.is_of_time and bound.allowance not in self._kept_for_head:
                self.held_back.append(held_back_by(bound, demand))
        return True

    def _may_borrow(self, demand: Demand) -> bool:
        if not demand.preemptible:
            return False
        if any(allowance.limit.borrow for allowance in self.ledger.allowances(demand)):
            return True
        return self.cluster.has_owners and self._fits_on_owned_nodes(demand)

    def _fits_on_owned_nodes(self, demand: Demand) -> bool:
        """The only nodes on which it stays within its limits may be those that others lend."""
        kind = self.ledger.in_force.parking.lane_of.get(demand.id, demand.id), demand.runtime
        if kind not in self._fits_owned_nodes:
            room, borrower = self.ledger.room(demand), replace(demand, borrows=True)
            place = room and self._when_idle().find_within(room, borrower)
            self._fits_owned_nodes[kind] = bool(place)
        return self._fits_owned_nodes[kind]

    def note_start(self) -> None:
        self._open.clear()

    def keep_room_for(self, head: Demand) -> None:
        """Or jobs under the same limit could backfill, and take from it its promised start."""
        room = self.ledger.room(head)
        if room and head.id not in self.cluster.allocations:
            self.ledger.take(head, self._when_idle().find_within(room, head) or {})
            self._kept_for_head = self.ledger.allowances(head)
            self.note_start()

    def bound_passed(self, demand: Demand, room: Room | None = None) -> Bound | None:
        """What would keep the job from starting even on idle nodes."""
        room = room or self.ledger.room(demand)
        if room is None:
            return None
        if bound := room.passed_by_amount(least_amount(demand)):
            return bound
        if _has_one_size(demand) and not room.counts_nodes:
            return None
        idle = self._when_idle()
        if idle.find_within(room, demand) is not None:
            return None
        place = idle.find(demand)
        return room.passed_by(place) if place else None


def held_back_by(bound: Bound, demand: Demand) -> HeldBack:
    return HeldBack(demand.id, demand.owner, demand.rank, least_amount(demand), bound)


def _has_one_size(demand: Demand) -> bool:
    """It is on one node, or else nothing but its cores grows with the number of nodes."""
    if demand.exclusive or len(demand.requirements) != 1:
        return False
    [requirement] = demand.requirements
    if requirement.cards and not requirement.per_node.gpus:
        return False  # a share, or all that a node has
    is_on_one_node = requirement.max_cores == 1 or requirement.max_nodes == 1
    return bool(fixed_size(requirement)) and (is_on_one_node or not requirement.per_node)
