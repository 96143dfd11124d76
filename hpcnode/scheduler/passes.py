"""One scheduling pass: start in order, reserve for the head, backfill, then grow and yield."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property, partial
from itertools import chain, islice
from math import inf

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.availability import (
    Availability,
    is_above_minimum,
    least_cores,
    merged,
    more_licenses,
)
from hpcnode.scheduler.eligibility import node_limit, resources_of
from hpcnode.scheduler.placement import is_undersized, surplus
from hpcnode.scheduler.promise import Headroom, PromisedStart, end_of
from hpcnode.scheduler.types import (
    UNBOUNDED,
    Allocation,
    Assignment,
    ClusterSnapshot,
    Demand,
    NodeInfo,
    Placement,
    Plan,
    Requirement,
    cores_in,
)

# Growth and yielding look after this many different kinds of waiting job.
_HEADROOMS = 8
# Backfill gives up after looking at about this many nodes in vain, so that a pass stays short.
_MOST_FAILED_CHECKS = 20_000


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
        demand.admin,
        demand.foreign,
        demand.max_cores,
        demand.max_nodes,
        *demand.licenses.items(),
    )


def place_of_undersized(allocation: Allocation) -> tuple[int, int]:
    """Never ahead of older jobs: one that was backfilled must not take their reservation."""
    return -allocation.demand.rank, max(allocation.behind, allocation.demand.id)


def _smallest_first(demand: Demand) -> tuple[int, float]:
    return -demand.rank, (demand.runtime or inf) * least_cores(demand)


class SchedulingPass:
    def __init__(self, cluster: ClusterSnapshot, now: float, mode: str, *, thorough: bool) -> None:
        """A `thorough` pass examines the queue even when nothing can start."""
        self.cluster, self.now, self.mode, self.thorough = cluster, now, mode, thorough
        self.availability = Availability(cluster)
        self.plan = Plan()
        self.assigned: dict[int, Allocation] = {}  # as they will be once the plan is carried out
        self.head: Demand | None = None
        self.unschedulable: list[Demand] = []  # ahead of the head
        self.behind: list[Demand] = []
        self.undersized = {
            job: cluster.allocations[job]
            for job in cluster.wants_more
            if is_undersized(cluster.allocations[job], cluster.nodes)
        }
        self._fits_idle: dict[object, bool] = {}
        self._refused: set[object] = set()
        self._untried: set[int] = set()

    def run(self, waiting: Iterable[Demand]) -> Plan:
        queue = self.queue_of(waiting)
        self.start_in_order(queue)
        if self.head is not None and self.mode != "fcfs":
            lookahead = self.cluster.lookahead
            window = queue if lookahead < 0 else islice(queue, lookahead)
            if self.availability.cores or self.thorough or self.undersized:
                self.behind = list(window)
                self._backfill()
            elif self.cluster.wants_more or self.head.rank > self._lowest_rank:
                self.behind = list(islice(window, _HEADROOMS))
        if self.head is not None and self.head.rank > self._lowest_rank:
            self._choose_who_yields(self.head)
        for job in self.cluster.wants_more:
            if job not in self.assigned and job not in self.plan.yielding:
                self._grow(self.cluster.allocations[job])
        return self.plan

    def queue_of(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        return self._with_undersized_jobs(waiting) if self.undersized else iter(waiting)

    def _with_undersized_jobs(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        """A running job that cannot hold one of its tasks waits its turn like a new one."""
        undersized = sorted(self.undersized.values(), key=place_of_undersized)[::-1]
        for demand in waiting:
            while undersized and place_of_undersized(undersized[-1]) < (-demand.rank, demand.id):
                yield undersized.pop().demand
            yield demand
        yield from (allocation.demand for allocation in reversed(undersized))

    @cached_property
    def _lowest_rank(self) -> float:
        return min(
            [allocation.demand.rank for allocation in self.cluster.allocations.values()],
            default=inf,
        )

    @cached_property
    def when_idle(self) -> Availability:
        return Availability(self.cluster, idle=True)

    def fits_when_idle(self, demand: Demand) -> bool:
        shape = shape_of(demand)
        if shape not in self._fits_idle:
            self._fits_idle[shape] = self.when_idle.find(demand) is not None
        return self._fits_idle[shape]

    def running(self) -> Iterable[Allocation]:
        allocations = self.cluster.allocations
        return {**allocations, **self.assigned}.values() if self.assigned else allocations.values()

    @cached_property
    def promise(self) -> PromisedStart:
        assert self.head is not None
        allocation = self.undersized.get(self.head.id)
        return PromisedStart(self.head, allocation, self.availability, self.running(), self.now)

    def start_in_order(self, queue: Iterator[Demand]) -> None:
        """Start jobs until one must wait for others to end. That one is the head."""
        availability = self.availability
        for demand in queue:
            is_full = not (availability.cores or self.thorough or self.cluster.wants_more)
            if is_full and demand.rank <= self._lowest_rank:
                return
            allocation = self.undersized.get(demand.id)
            if self.unschedulable and not self.fits_when_idle(demand):
                self.unschedulable.append(demand)
                continue
            if allocation or least_cores(demand) <= availability.cores:
                more = availability.find(demand, allocation, to_maximum=True)
                if more is not None:
                    self._assign(demand, allocation, more)
                    continue
            if self.fits_when_idle(demand):
                self.head = demand
                return
            self.unschedulable.append(demand)

    def _backfill(self) -> None:
        availability, undersized = self.availability, self.undersized
        cores = availability.cores
        candidates = [
            demand
            for demand in self.behind
            if not demand.requirements
            or demand.requirements[0].min_cores <= cores
            or demand.id in undersized
        ]
        if self.mode == "default" and len(candidates) > 1:
            candidates.sort(key=_smallest_first)
        for at, demand in enumerate(candidates):
            allocation = undersized.get(demand.id)
            if allocation is None and least_cores(demand) > availability.cores:
                continue
            searched = len(self._refused) * len(availability.open)
            if searched > _MOST_FAILED_CHECKS and self.mode == "default":
                self._untried = {demand.id for demand in candidates[at:]}
                return
            if searched > len(candidates) and allocation is None and not self._may_fit(demand):
                continue
            more = self._find_behind_head(demand, allocation)
            if more is not None:
                self._assign(demand, allocation, more, backfilled=True)

    @cached_property
    def _best_free(self) -> dict[bool, list[Resources]]:
        """The free shares that no other contains: on any node, and on those that are empty."""
        states = [self.availability.state(node) for node in self.availability.open.values()]
        best: dict[bool, list[Resources]] = {False: [], True: []}
        for free, jobs, _ in sorted(states, key=lambda s: (-s[0].cores, -s[0].memory, -s[0].gpus)):
            for amounts in best.values() if not jobs else (best[False],):
                if not any(amount.contains(free) for amount in amounts):
                    amounts.append(free)
        return best

    def _may_fit(self, demand: Demand) -> bool:
        """False only if it cannot, and found without a search of the nodes."""
        for requirement in demand.requirements:
            is_single = node_limit(requirement, demand, self.cluster.nodes.values()) == 1
            least = resources_of(requirement, requirement.min_cores if is_single else 1)
            if not any(amount.contains(least) for amount in self._best_free[demand.exclusive]):
                return False
        return True

    def end_if_started(self, demand: Demand, allocation: Allocation | None) -> float:
        return end_of(allocation, self.now) if allocation else self.now + (demand.runtime or inf)

    def _find_behind_head(self, demand: Demand, allocation: Allocation | None) -> Placement | None:
        availability = self.availability
        shape = demand.id if allocation else shape_of(demand)
        if shape in self._refused:
            return None
        if "promise" not in self.__dict__ and availability.find(demand, allocation) is None:
            self._refused.add(shape)  # and the reservation, which costs more, is not needed
            return None
        promise = self.promise
        end = self.end_if_started(demand, allocation)
        # The head job may be waiting for this very job to end, which it cannot without more.
        holds_any = allocation and (allocation.held or allocation.licenses)
        unblocks = holds_any and end == inf == promise.start
        if end <= promise.horizon or unblocks:
            more = availability.find(demand, allocation, to_maximum=True)
            if more is None:
                self._refused.add(shape)
            return more
        if allocation is None and least_cores(demand) > promise.extra_cores:
            return None
        if (shape, "late") in self._refused:
            return None
        more = availability.find(
            demand,
            allocation,
            to_maximum=True,
            cap=partial(promise.leaves, demand),
            licenses=promise.licenses_left() if demand.licenses else None,
        )
        if more is not None and promise.admit(demand, allocation, more):
            return more
        if not promise.headroom:
            # The head job may be able to lie elsewhere at the same time.
            more = availability.find(demand, allocation)
            if more is not None and promise.admit(demand, allocation, more):
                return more
        self._refused.add((shape, "late"))
        return None

    def _assign(
        self,
        demand: Demand,
        allocation: Allocation | None,
        more: Placement,
        *,
        backfilled: bool = False,
    ) -> None:
        licenses = more_licenses(demand, allocation, more)
        self.availability.take(demand, more, licenses, allocation.held if allocation else ())
        self.plan.assignments.append(
            Assignment(demand.id, more, licenses, backfilled and not allocation)
        )
        if allocation is None:
            ends_at = self.now + demand.runtime if demand.runtime else None
            self.assigned[demand.id] = Allocation(demand, more, ends_at, licenses=licenses)
        else:
            held = {n: allocation.licenses.get(n, 0) + count for n, count in licenses.items()}
            placement = merged(allocation.held, more)
            self.assigned[demand.id] = Allocation(
                demand, placement, allocation.ends_at, licenses=allocation.licenses | held
            )

    @cached_property
    def _headrooms(self) -> list[Headroom]:
        """Of the head job first, and then of the next waiting jobs that differ from it."""
        kinds: dict[object, Demand] = {}
        for demand in chain([self.head] if self.head else [], self.behind):
            if demand.id not in self.assigned:
                kinds.setdefault(shape_of(demand), demand)
                if len(kinds) == _HEADROOMS:
                    break
        return [
            Headroom(demand, self.undersized.get(demand.id), self.availability)
            for demand in kinds.values()
            if self.fits_when_idle(demand)
        ]

    def _headrooms_above(self, demand: Demand) -> list[Headroom]:
        return [headroom for headroom in self._headrooms if headroom.demand.rank > demand.rank]

    def _wanted_from(self, allocation: Allocation) -> frozenset[str]:
        """The job's nodes that would help a waiting job of higher priority."""
        headrooms, nodes = self._headrooms_above(allocation.demand), self.cluster.nodes
        if any(_counts_licenses_of(allocation.demand, headroom.demand) for headroom in headrooms):
            return frozenset(allocation.held)
        return frozenset(
            name
            for headroom in headrooms
            if headroom.place is None
            for name in allocation.held
            if name in nodes and headroom.on(nodes[name])
        )

    def _choose_who_yields(self, head: Demand) -> None:
        for job, allocation in self.cluster.allocations.items():
            if allocation.demand.rank >= head.rank or job in self.undersized:
                continue
            if is_above_minimum(allocation) and (nodes := self._wanted_from(allocation)):
                self.plan.yielding.add(job)
                self.plan.vacate[job] = nodes

    def _grow(self, allocation: Allocation) -> None:
        demand, availability = allocation.demand, self.availability
        if not allocation.spare and not self._can_get_cores(allocation):
            return
        requirements: tuple[Requirement, ...] = ()
        if demand.id not in self.undersized:
            requirements = tuple(
                requirement for requirement in demand.requirements if requirement.job_level
            )
        more = availability.find(demand, allocation, to_maximum=True, requirements=requirements)
        if more and self.head is not None:
            more = self._grow_harmlessly(allocation, requirements)
        if more and self._would_keep(allocation, more):
            self._assign(demand, allocation, more)

    def _can_get_cores(self, allocation: Allocation) -> bool:
        """A quick test that spares a sweep in full flow the search."""
        demand, nodes = allocation.demand, self.cluster.nodes
        if demand.max_cores < UNBOUNDED and cores_in(allocation.held) >= demand.max_cores:
            return False
        return self.availability.cores > 0 or (
            demand.exclusive
            and any(nodes[name].free.cores for name in allocation.held if name in nodes)
        )

    def _would_keep(self, allocation: Allocation, more: Placement) -> bool:
        """Growth that the job gave straight back would keep the head busy for ever."""
        placement, spare = merged(allocation.held, more), merged(allocation.spare, more)
        grown = Allocation(allocation.demand, placement, allocation.ends_at, spare)
        back = surplus(grown, self.cluster.nodes, yielding=False)
        return not all(back.get(name, NOTHING).contains(amount) for name, amount in more.items())

    def _grow_harmlessly(
        self, allocation: Allocation, requirements: tuple[Requirement, ...]
    ) -> Placement | None:
        """Growth that hurts neither the head job nor those behind it."""
        demand, promise = allocation.demand, self.promise
        is_late = end_of(allocation, self.now) > promise.horizon
        above = self._headrooms_above(demand)
        peers = [
            headroom
            for headroom in self._headrooms
            if headroom.demand.rank == demand.rank and headroom.demand not in (self.head, demand)
        ]
        # It must not take what it would at once be told to yield.
        is_in_the_way = bool(self._wanted_from(allocation))
        fills_own_nodes = demand.exclusive and (not is_in_the_way or len(allocation.held) == 1)

        def cap(node: NodeInfo, free: Resources) -> Resources:
            if node.name in allocation.held and fills_own_nodes:
                return free
            if is_in_the_way or any(
                headroom.place is None and headroom.on(node) for headroom in above
            ):
                return NOTHING
            for headroom in above + peers if is_late else above:
                free = headroom.leaves(demand, node, free)
            return promise.leaves(demand, node, free) if is_late else free

        if any(_counts_licenses_of(demand, headroom.demand) for headroom in above):
            return None
        licenses = promise.licenses_left() if demand.licenses and is_late else None
        more = self.availability.find(
            demand,
            allocation,
            to_maximum=True,
            requirements=requirements,
            cap=cap,
            licenses=licenses,
        )
        return more if more and (not is_late or promise.admit(demand, allocation, more)) else None

    def cause(self, demand: Demand) -> WaitCause:
        """Why a job that this pass examined, and did not start, must wait."""
        if not self.fits_when_idle(demand):
            return WaitCause.UNSCHEDULABLE
        if (
            demand is self.head
            or self.availability.find(demand, self.undersized.get(demand.id)) is None
        ):
            return WaitCause.IN_USE
        return WaitCause.NOT_EXAMINED if demand.id in self._untried else WaitCause.PROMISED


def _counts_licenses_of(demand: Demand, other: Demand) -> bool:
    """Whether the job's size decides how many it holds of a licence that `other` asks for."""
    return any(not count and name in other.licenses for name, count in demand.licenses.items())
