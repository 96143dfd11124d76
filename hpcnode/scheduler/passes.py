"""One scheduling pass: start in order, reserve for the head, backfill, then grow and yield."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property, partial
from itertools import chain, islice
from math import inf

from hpcnode.model.resources import NOTHING, Share
from hpcnode.scheduler.availability import (
    Room,
    is_above_minimum,
    least_cores,
    merged,
    more_licenses,
)
from hpcnode.scheduler.eligibility import node_limit, share_of
from hpcnode.scheduler.placement import is_short, surplus
from hpcnode.scheduler.reservation import Claim, Reservation, end_of
from hpcnode.scheduler.types import (
    UNBOUNDED,
    Allocation,
    Cluster,
    Demand,
    Grant,
    Holding,
    Machine,
    Need,
    Plan,
    cores_in,
)

# Growth and yielding look after this many different kinds of waiting job.
_CLAIMS = 8
# Backfill gives up after looking at about this many nodes in vain, so that a pass stays short.
_NODES_IN_VAIN = 20_000


class Verdict(Enum):
    """Why the pass left a job waiting."""

    UNFIT = auto()  # the nodes now Ready could not run it, even if idle
    SHORT = auto()  # what it needs is in use
    RESERVED = auto()  # what it needs is free, but promised to the head job
    UNSEEN = auto()  # backfill did not look this far


def shape_of(demand: Demand) -> tuple[object, ...]:
    """Jobs of one shape fit in the same places."""
    return (
        demand.needs,
        demand.nodes,
        demand.exclusive,
        demand.owner,
        demand.admin,
        demand.foreign,
        demand.max_cores,
        demand.max_nodes,
        *demand.licenses.items(),
    )


def place_of_short(holding: Holding) -> tuple[int, int]:
    """Never ahead of older jobs: one that was backfilled must not take their reservation."""
    return -holding.demand.rank, max(holding.behind, holding.demand.id)


def _smallest_first(demand: Demand) -> tuple[int, float]:
    return -demand.rank, (demand.runtime or inf) * least_cores(demand)


class Pass:
    def __init__(self, cluster: Cluster, now: float, mode: str, *, thorough: bool) -> None:
        """A `thorough` pass examines the queue even when nothing can start."""
        self.cluster, self.now, self.mode, self.thorough = cluster, now, mode, thorough
        self.room = Room(cluster)
        self.plan = Plan()
        self.granted: dict[int, Holding] = {}  # as they will be once the plan is carried out
        self.head: Demand | None = None
        self.unfit: list[Demand] = []  # ahead of the head
        self.behind: list[Demand] = []
        self.short = {
            job: cluster.holdings[job]
            for job in cluster.hungry
            if is_short(cluster.holdings[job], cluster.machines)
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
            if self.room.cores or self.thorough or self.short:
                self.behind = list(window)
                self._backfill()
            elif self.cluster.hungry or self.head.rank > self._lowest_rank:
                self.behind = list(islice(window, _CLAIMS))
        if self.head is not None and self.head.rank > self._lowest_rank:
            self._choose_who_yields(self.head)
        for job in self.cluster.hungry:
            if job not in self.granted and job not in self.plan.yielding:
                self._grow(self.cluster.holdings[job])
        return self.plan

    def queue_of(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        return self._with_short_jobs(waiting) if self.short else iter(waiting)

    def _with_short_jobs(self, waiting: Iterable[Demand]) -> Iterator[Demand]:
        """A running job that cannot hold one of its tasks waits its turn like a new one."""
        short = sorted(self.short.values(), key=place_of_short)[::-1]
        for demand in waiting:
            while short and place_of_short(short[-1]) < (-demand.rank, demand.id):
                yield short.pop().demand
            yield demand
        yield from (holding.demand for holding in reversed(short))

    @cached_property
    def _lowest_rank(self) -> float:
        return min([holding.demand.rank for holding in self.cluster.holdings.values()], default=inf)

    @cached_property
    def idle_room(self) -> Room:
        return Room(self.cluster, idle=True)

    def fits_when_idle(self, demand: Demand) -> bool:
        shape = shape_of(demand)
        if shape not in self._fits_idle:
            self._fits_idle[shape] = self.idle_room.find(demand) is not None
        return self._fits_idle[shape]

    def running(self) -> Iterable[Holding]:
        holdings = self.cluster.holdings
        return {**holdings, **self.granted}.values() if self.granted else holdings.values()

    @cached_property
    def reservation(self) -> Reservation:
        assert self.head is not None
        holding = self.short.get(self.head.id)
        return Reservation(self.head, holding, self.room, self.running(), self.now)

    def start_in_order(self, queue: Iterator[Demand]) -> None:
        """Start jobs until one must wait for others to end. That one is the head."""
        room = self.room
        for demand in queue:
            is_full = not (room.cores or self.thorough or self.cluster.hungry)
            if is_full and demand.rank <= self._lowest_rank:
                return
            holding = self.short.get(demand.id)
            if self.unfit and not self.fits_when_idle(demand):
                self.unfit.append(demand)
                continue
            if holding or least_cores(demand) <= room.cores:
                more = room.find(demand, holding, generous=True)
                if more is not None:
                    self._grant(demand, holding, more)
                    continue
            if self.fits_when_idle(demand):
                self.head = demand
                return
            self.unfit.append(demand)

    def _backfill(self) -> None:
        room, short = self.room, self.short
        cores = room.cores
        candidates = [
            demand
            for demand in self.behind
            if not demand.needs or demand.needs[0].min_cores <= cores or demand.id in short
        ]
        if self.mode == "default" and len(candidates) > 1:
            candidates.sort(key=_smallest_first)
        for at, demand in enumerate(candidates):
            holding = short.get(demand.id)
            if holding is None and least_cores(demand) > room.cores:
                continue
            searched = len(self._refused) * len(room.open)
            if searched > _NODES_IN_VAIN and self.mode == "default":
                self._untried = {demand.id for demand in candidates[at:]}
                return
            if searched > len(candidates) and holding is None and not self._may_fit(demand):
                continue
            more = self._find_behind_head(demand, holding)
            if more is not None:
                self._grant(demand, holding, more, backfilled=True)

    @cached_property
    def _best_free(self) -> dict[bool, list[Share]]:
        """The free shares that no other contains: on any node, and on those that are empty."""
        states = [self.room.state(machine) for machine in self.room.open.values()]
        best: dict[bool, list[Share]] = {False: [], True: []}
        for free, jobs, _ in sorted(states, key=lambda s: (-s[0].cores, -s[0].memory, -s[0].gpus)):
            for shares in best.values() if not jobs else (best[False],):
                if not any(share.holds(free) for share in shares):
                    shares.append(free)
        return best

    def _may_fit(self, demand: Demand) -> bool:
        """False only if it cannot, and found without a search of the nodes."""
        for need in demand.needs:
            is_single = node_limit(need, demand, self.cluster.machines.values()) == 1
            least = share_of(need, need.min_cores if is_single else 1)
            if not any(share.holds(least) for share in self._best_free[demand.exclusive]):
                return False
        return True

    def end_if_started(self, demand: Demand, holding: Holding | None) -> float:
        return end_of(holding, self.now) if holding else self.now + (demand.runtime or inf)

    def _find_behind_head(self, demand: Demand, holding: Holding | None) -> Allocation | None:
        room = self.room
        shape = demand.id if holding else shape_of(demand)
        if shape in self._refused:
            return None
        if "reservation" not in self.__dict__ and room.find(demand, holding) is None:
            self._refused.add(shape)  # and the reservation, which costs more, is not needed
            return None
        reservation = self.reservation
        end = self.end_if_started(demand, holding)
        # The head job may be waiting for this very job to end, which it cannot without more.
        holds_any = holding and (holding.allocation or holding.licenses)
        unblocks = holds_any and end == inf == reservation.start
        if end <= reservation.horizon or unblocks:
            more = room.find(demand, holding, generous=True)
            if more is None:
                self._refused.add(shape)
            return more
        if holding is None and least_cores(demand) > reservation.extra_cores:
            return None
        if (shape, "late") in self._refused:
            return None
        more = room.find(
            demand,
            holding,
            generous=True,
            fence=partial(reservation.leaves, demand),
            licenses=reservation.licenses_left() if demand.licenses else None,
        )
        if more is not None and reservation.admit(demand, holding, more):
            return more
        if not reservation.claim:
            # The head job may be able to lie elsewhere at the same time.
            more = room.find(demand, holding)
            if more is not None and reservation.admit(demand, holding, more):
                return more
        self._refused.add((shape, "late"))
        return None

    def _grant(
        self, demand: Demand, holding: Holding | None, more: Allocation, *, backfilled: bool = False
    ) -> None:
        licenses = more_licenses(demand, holding, more)
        self.room.take(demand, more, licenses, holding.allocation if holding else ())
        self.plan.grants.append(Grant(demand.id, more, licenses, backfilled and not holding))
        if holding is None:
            ends_at = self.now + demand.runtime if demand.runtime else None
            self.granted[demand.id] = Holding(demand, more, ends_at, licenses=licenses)
        else:
            held = {n: holding.licenses.get(n, 0) + count for n, count in licenses.items()}
            allocation = merged(holding.allocation, more)
            self.granted[demand.id] = Holding(
                demand, allocation, holding.ends_at, licenses=holding.licenses | held
            )

    @cached_property
    def _claims(self) -> list[Claim]:
        """Of the head job first, and then of the next waiting jobs that differ from it."""
        kinds: dict[object, Demand] = {}
        for demand in chain([self.head] if self.head else [], self.behind):
            if demand.id not in self.granted:
                kinds.setdefault(shape_of(demand), demand)
                if len(kinds) == _CLAIMS:
                    break
        return [
            Claim(demand, self.short.get(demand.id), self.room)
            for demand in kinds.values()
            if self.fits_when_idle(demand)
        ]

    def _claims_above(self, demand: Demand) -> list[Claim]:
        return [claim for claim in self._claims if claim.demand.rank > demand.rank]

    def _wanted_from(self, holding: Holding) -> frozenset[str]:
        """The job's nodes that would help a waiting job of higher priority."""
        claims, machines = self._claims_above(holding.demand), self.cluster.machines
        if any(_counts_licenses_of(holding.demand, claim.demand) for claim in claims):
            return frozenset(holding.allocation)
        return frozenset(
            name
            for claim in claims
            if claim.place is None
            for name in holding.allocation
            if name in machines and claim.on(machines[name])
        )

    def _choose_who_yields(self, head: Demand) -> None:
        for job, holding in self.cluster.holdings.items():
            if holding.demand.rank >= head.rank or job in self.short:
                continue
            if is_above_minimum(holding) and (nodes := self._wanted_from(holding)):
                self.plan.yielding.add(job)
                self.plan.vacate[job] = nodes

    def _grow(self, holding: Holding) -> None:
        demand, room = holding.demand, self.room
        if not holding.spare and not self._can_get_cores(holding):
            return
        needs: tuple[Need, ...] = ()
        if demand.id not in self.short:
            needs = tuple(need for need in demand.needs if need.reserve)
        more = room.find(demand, holding, generous=True, needs=needs)
        if more and self.head is not None:
            more = self._grow_unnoticed(holding, needs)
        if more and self._would_keep(holding, more):
            self._grant(demand, holding, more)

    def _can_get_cores(self, holding: Holding) -> bool:
        """A quick test that spares a sweep in full flow the search."""
        demand, machines = holding.demand, self.cluster.machines
        if demand.max_cores < UNBOUNDED and cores_in(holding.allocation) >= demand.max_cores:
            return False
        return self.room.cores > 0 or (
            demand.exclusive
            and any(machines[name].free.cores for name in holding.allocation if name in machines)
        )

    def _would_keep(self, holding: Holding, more: Allocation) -> bool:
        """Growth that the job gave straight back would keep the head busy for ever."""
        allocation, spare = merged(holding.allocation, more), merged(holding.spare, more)
        grown = Holding(holding.demand, allocation, holding.ends_at, spare)
        back = surplus(grown, self.cluster.machines, yielding=False)
        return not all(back.get(name, NOTHING).holds(share) for name, share in more.items())

    def _grow_unnoticed(self, holding: Holding, needs: tuple[Need, ...]) -> Allocation | None:
        """Growth that hurts neither the head job nor those behind it."""
        demand, reservation = holding.demand, self.reservation
        is_late = end_of(holding, self.now) > reservation.horizon
        above = self._claims_above(demand)
        peers = [
            claim
            for claim in self._claims
            if claim.demand.rank == demand.rank and claim.demand not in (self.head, demand)
        ]
        # It must not take what it would at once be told to yield.
        is_in_the_way = bool(self._wanted_from(holding))
        fills_own_nodes = demand.exclusive and (not is_in_the_way or len(holding.allocation) == 1)

        def fence(machine: Machine, free: Share) -> Share:
            if machine.name in holding.allocation and fills_own_nodes:
                return free
            if is_in_the_way or any(claim.place is None and claim.on(machine) for claim in above):
                return NOTHING
            for claim in above + peers if is_late else above:
                free = claim.leaves(demand, machine, free)
            return reservation.leaves(demand, machine, free) if is_late else free

        if any(_counts_licenses_of(demand, claim.demand) for claim in above):
            return None
        licenses = reservation.licenses_left() if demand.licenses and is_late else None
        more = self.room.find(
            demand, holding, generous=True, needs=needs, fence=fence, licenses=licenses
        )
        return more if more and (not is_late or reservation.admit(demand, holding, more)) else None

    def verdict(self, demand: Demand) -> Verdict:
        """Why a job that this pass examined, and did not start, must wait."""
        if not self.fits_when_idle(demand):
            return Verdict.UNFIT
        if demand is self.head or self.room.find(demand, self.short.get(demand.id)) is None:
            return Verdict.SHORT
        return Verdict.UNSEEN if demand.id in self._untried else Verdict.RESERVED


def _counts_licenses_of(demand: Demand, other: Demand) -> bool:
    """Whether the job's size decides how many it holds of a licence that `other` asks for."""
    return any(not count and name in other.licenses for name, count in demand.licenses.items())
