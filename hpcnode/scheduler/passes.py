"""What one scheduling pass has decided so far, and its first step: starting jobs in order."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from math import inf

from hpcnode.model.faults import WorkingOn
from hpcnode.scheduler.borrowed import LentAvailability, loans_in, without_loans
from hpcnode.scheduler.limit_gate import LimitGate
from hpcnode.scheduler.promise import PromisedStart
from hpcnode.scheduler.search.availability import Availability, least_cores, more_licenses
from hpcnode.scheduler.search.placement import is_undersized
from hpcnode.scheduler.types import (
    Allocation,
    Assignment,
    Claim,
    ClusterSnapshot,
    Demand,
    Placement,
    Plan,
    merged,
)


class WaitCause(Enum):
    """Why the pass left a job waiting."""

    UNSCHEDULABLE = auto()  # the nodes now Ready could not run it, even if idle
    IN_USE = auto()  # what it needs is in use
    PROMISED = auto()  # what it needs is free, but promised to the head job
    NOT_EXAMINED = auto()  # backfill did not look this far


def shape_of(demand: Demand) -> tuple[object, ...]:
    """Jobs of one shape fit in the same places."""
    return (
        demand.requirements,
        demand.nodes,
        demand.exclusive,
        demand.owner,
        demand.names,
        demand.admin,
        demand.foreign,
        demand.preemptible,
        demand.max_cores,
        demand.max_nodes,
        *demand.licenses.items(),
    )


def place_of_undersized(allocation: Allocation) -> tuple[int, int]:
    """Never ahead of older jobs: one that was backfilled must not break their promised start."""
    return -allocation.demand.rank, max(allocation.behind, allocation.demand.id)


class SchedulingPass:
    def __init__(self, cluster: ClusterSnapshot, now: float, mode: str, *, thorough: bool) -> None:
        """A `thorough` pass examines the queue even when nothing can start."""
        self.with_loans = cluster
        if cluster.borrowers:
            loans = loans_in(cluster)
            cluster = without_loans(cluster, loans)
        self.cluster, self.now, self.mode, self.thorough = cluster, now, mode, thorough
        self.availability = Availability(cluster, now)
        if self.with_loans.borrowers:
            self.availability = LentAvailability(cluster, now).with_loans(loans)
        self.plan = Plan()
        self.assigned: dict[int, Allocation] = {}  # as they will be once the plan is carried out
        self.head: Demand | None = None
        self.unschedulable: list[Demand] = []  # ahead of the head
        self.behind: list[Demand] = []
        self.not_examined: set[int] = set()  # of those, where backfill gave up
        # Running jobs whose whole allocation could not hold one of their tasks.
        self.undersized: dict[int, Allocation] = {}
        for job in cluster.wants_more:
            with WorkingOn(job):
                if is_undersized(cluster.allocations[job], cluster.nodes):
                    self.undersized[job] = cluster.allocations[job]
        self._fits_idle: dict[object, bool] = {}
        self._promise: PromisedStart | None = None
        ledger = self.availability.ledger
        self.gate = LimitGate(ledger, lambda: self.when_idle, thorough=thorough) if ledger else None

    def queue_of(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        if self.cluster.timeline:
            waiting = (demand for demand in waiting if not demand.reservation)
        if self.undersized:
            waiting = self._with_undersized_jobs(waiting)
        if self.cluster.claims:
            waiting = (demand for demand in waiting if demand.id not in self.assigned)
        return self.gate.admitted(waiting) if self.gate else iter(waiting)

    def _with_undersized_jobs(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        """A running job that cannot hold one of its tasks waits its turn like a new one."""
        undersized = sorted(self.undersized.values(), key=place_of_undersized)[::-1]
        for demand in waiting:
            while undersized and place_of_undersized(undersized[-1]) < (-demand.rank, demand.id):
                yield undersized.pop().demand
            yield demand
        yield from (allocation.demand for allocation in reversed(undersized))

    @cached_property
    def lowest_rank(self) -> float:
        return min(
            [allocation.demand.rank for allocation in self.cluster.allocations.values()],
            default=inf,
        )

    @cached_property
    def when_idle(self) -> Availability:
        return Availability(self.cluster, self.now, idle=True)

    def kind_of(self, demand: Demand) -> object:
        """Jobs of one kind fit in the same places in this pass."""
        reserved = self.availability.reserved
        return (shape_of(demand), reserved.kind_of(demand)) if reserved else shape_of(demand)

    def fits_when_idle(self, demand: Demand) -> bool:
        """One that a reservation would keep off idle nodes does not, so it holds up nobody."""
        shape = self.kind_of(demand)
        if shape not in self._fits_idle:
            self._fits_idle[shape] = self.when_idle.find(demand) is not None
        return self._fits_idle[shape]

    def running(self) -> Iterable[Allocation]:
        allocations = self.cluster.allocations
        return {**allocations, **self.assigned}.values() if self.assigned else allocations.values()

    @property
    def has_promise(self) -> bool:
        return self._promise is not None

    @property
    def promise(self) -> PromisedStart:
        """The head job's. It is worked out when first asked for, since most passes need none."""
        if self._promise is None:
            head = self.head
            assert head is not None
            with WorkingOn(head.id):
                self._promise = PromisedStart(
                    head, self.undersized.get(head.id), self.availability, self.running(), self.now
                )
        return self._promise

    def start_in_reservations(self) -> None:
        """Each of their jobs starts as soon as it fits: no promise counts on what they hold."""
        refused = set()
        # A limit on time may refuse one job, and allow a shorter one of the same kind.
        by_runtime = self.cluster.limits is not None and self.cluster.limits.limits.read_runtime
        for demand in self.cluster.in_reservations():
            kind = self.kind_of(demand), by_runtime and demand.runtime
            with WorkingOn(demand.id):
                if kind in refused or not self._try_to_start(demand):
                    refused.add(kind)
                    self.unschedulable.append(demand)

    def start_in_order(self, queue: Iterator[Demand]) -> None:
        """Start jobs until one must wait for others to end. That one is the head."""
        for demand in queue:
            is_full = not (self.availability.cores or self.thorough or self.cluster.wants_more)
            # Where jobs are reordered, the head job must be named now to keep its place.
            may_stop = is_full and not self.cluster.policy.reorder_window
            if may_stop and demand.rank <= self.lowest_rank:
                return
            with WorkingOn(demand.id):
                if self._try_to_start(demand):
                    continue
                if self.fits_when_idle(demand):
                    self.head, self.plan.head_job = demand, demand.id
                    if self.gate:
                        self.gate.keep_room_for(demand)
                    return
            self.unschedulable.append(demand)

    def _try_to_start(self, demand: Demand) -> bool:
        if demand.id in self.assigned:  # by its claim
            return True
        # Such jobs come in runs, and this answer is remembered for each shape.
        if self.unschedulable and not self.fits_when_idle(demand):
            return False
        allocation = self.undersized.get(demand.id)
        if allocation is None and least_cores(demand) > self.availability.cores:
            return False
        more = self.availability.find(demand, allocation, to_maximum=True)
        if more is not None:
            self.assign(demand, allocation, more)
        return more is not None

    def assign(
        self,
        demand: Demand,
        allocation: Allocation | None,
        more: Placement,
        *,
        backfilled: bool = False,
    ) -> None:
        licenses = more_licenses(demand, allocation, more)
        assignment = Assignment(demand.id, more, licenses, backfilled and not allocation)
        if awaits := self._take_back(demand, assignment):
            self.plan.claims.append(Claim(demand, assignment, awaits))
        else:
            self.plan.assignments.append(assignment)
        self.availability.take(demand, more, licenses, allocation.held if allocation else ())
        if self.gate:
            self.gate.note_start()
        if allocation is None:
            ends_at = self.now + demand.runtime if demand.runtime else None
            self.assigned[demand.id] = Allocation(demand, more, ends_at, licenses=licenses)
        else:
            held = merged(allocation.held, more)
            self.assigned[demand.id] = Allocation(
                demand, held, allocation.ends_at, licenses=allocation.licenses + licenses
            )

    def _take_back(self, demand: Demand, assignment: Assignment) -> list[int]:
        """Pre-empt the jobs that have borrowed what is assigned."""
        if not isinstance(self.availability, LentAvailability):
            return []
        jobs = [loan.job for loan in self.availability.take_back(demand, assignment)]
        for job in jobs:
            self.plan.preempted.setdefault(job, demand.id)
        return jobs

    def examined(self) -> Iterable[Demand]:
        held_back = self.gate.skipped if self.gate else []
        return chain(self.unschedulable, [self.head] if self.head else [], self.behind, held_back)

    def cause(self, demand: Demand) -> WaitCause:
        """Why a job that this pass examined, and did not start, must wait."""
        if not self.fits_when_idle(demand):
            return WaitCause.UNSCHEDULABLE
        if (
            demand is self.head
            or self.availability.find(demand, self.undersized.get(demand.id)) is None
        ):
            return WaitCause.IN_USE
        return WaitCause.NOT_EXAMINED if demand.id in self.not_examined else WaitCause.PROMISED
