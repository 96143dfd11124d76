"""As their instances end, sweeps give way to those who hold less. No task is killed for it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from hpcnode.model.faults import WorkingOn
from hpcnode.model.resources import NOTHING
from hpcnode.scheduler.fairness.shares import Shares, least_of, next_instance, wanting
from hpcnode.scheduler.passes import SchedulingPass
from hpcnode.scheduler.promise import could_use, end_of
from hpcnode.scheduler.resizing import MOST_HEADROOMS, Resizing
from hpcnode.scheduler.search.availability import Availability, is_above_minimum
from hpcnode.scheduler.types import Allocation, Demand, Placement, Standing, cores_in


def _may_leave(demand: Demand) -> bool:
    """Whether it can run down to nothing without ever holding less than it asked for."""
    tasks = [requirement for requirement in demand.requirements if not requirement.job_level]
    if demand.until_canceled or len(tasks) != 1:
        return False
    return all(
        each is tasks[0] or (each.unit == "core" and each.min_cores <= tasks[0].min_cores)
        for each in demand.requirements
    )


def _place_for(
    demand: Demand, allocation: Allocation | None, availability: Availability
) -> Placement | None:
    """For a waiting job's start, or for one more instance of a running one."""
    if allocation is None:
        return availability.find(demand)
    more = availability.find(wanting(demand, 1), allocation, to_maximum=True, requirements=())
    return more or None


class GivingWay:
    """The steps of a pass that apply when several sharers want the cluster."""

    def __init__(self, scheduling: SchedulingPass, standings: Mapping[str, Standing]) -> None:
        self._pass, self._plan = scheduling, scheduling.plan
        self._shares = Shares(scheduling, standings)
        cluster = scheduling.cluster
        self._growing = [cluster.allocations[job] for job in cluster.wants_more]
        self._sweeps = [
            each
            for each in self._growing
            if each.demand.wants and each.demand.id not in scheduling.undersized
        ]

    def _least_loaded_first(self, allocations: list[Allocation]) -> list[Allocation]:
        return sorted(
            allocations, key=lambda each: (-each.demand.rank, self._shares.load(each.demand))
        )

    def before_starts(self, queue: Iterator[Demand]) -> Iterator[Demand]:
        """Sweeps grow ahead of the waiting jobs of one who holds more. Returns the queue."""
        first = next(queue, None)
        if first is None:
            return queue
        if self._pass.availability.cores:
            ahead = [each for each in self._sweeps if self._grows_before(each.demand, first)]
            if ahead and self._pass.fits_when_idle(first):
                self._grow(Resizing(self._pass), ahead, [first])
        queue = chain([first], queue)
        return queue if self._pass.thorough else map(self._shares.at_start, queue)

    def _grows_before(self, sweep: Demand, waiting: Demand) -> bool:
        shares = self._shares
        if sweep.rank != waiting.rank or shares.is_owed_by(waiting, sweep):
            return False
        return shares.load(sweep, next_instance(sweep)) <= shares.load(waiting)

    def after_starts(self, resizing: Resizing) -> None:
        """Choose who gives way, and let the others grow."""
        scheduling = self._pass
        for demand in self._first_of_each_sharer():
            with WorkingOn(demand.id):
                self._claim(demand, None)
        # Before growth, or what has been given up would be taken back bit by bit.
        self._level_sweeps()
        assigned = len(self._plan.assignments)
        started = [
            each.demand
            for job, each in scheduling.assigned.items()
            if job not in scheduling.cluster.allocations and each.demand.wants
        ]
        self._grow(resizing, self._growing, started)
        if len(self._plan.assignments) > assigned:
            self._level_sweeps()
        self._plan.is_partial = bool(self._plan.assignments and self._sweeps)

    def _first_of_each_sharer(self) -> list[Demand]:
        scheduling = self._pass
        first: dict[str, Demand] = {}
        if scheduling.head and self._sweeps:
            for demand in chain([scheduling.head], scheduling.behind):
                if demand.id not in scheduling.assigned and demand.id not in scheduling.undersized:
                    first.setdefault(demand.sharer, demand)
                    if len(first) == MOST_HEADROOMS:
                        break
        return list(first.values())

    def _grow(
        self, resizing: Resizing, allocations: list[Allocation], rivals: list[Demand]
    ) -> None:
        """Each leaves a share to `rivals`, and to the jobs whose turn is still to come."""
        ordered = [
            each
            for each in self._least_loaded_first(allocations)
            if each.demand.id not in self._pass.assigned
            and each.demand.id not in self._plan.yielding
        ]
        for at, allocation in enumerate(ordered):
            demand = allocation.demand
            if self._pass.availability.cores:
                others = chain(rivals, (each.demand for each in ordered[at + 1 :]))
                peers = [each for each in others if each.rank == demand.rank]
                demand = self._shares.in_growth(demand, peers)
            with WorkingOn(demand.id):
                resizing.grow(replace(allocation, demand=demand))

    def _level_sweeps(self) -> None:
        for sweep in self._least_loaded_first(self._sweeps)[:MOST_HEADROOMS]:
            job = sweep.demand.id
            if job not in self._plan.yielding:
                with WorkingOn(job):
                    self._claim(sweep.demand, self._pass.assigned.get(job, sweep))

    @staticmethod
    def _is_rival(sweep: Demand, claimant: Demand) -> bool:
        return sweep.rank == claimant.rank and sweep.sharer != claimant.sharer

    def _who_must_give_way(self, claimant: Demand, is_waiting: bool) -> list[Allocation]:
        shares = self._shares
        load = shares.load(claimant, least_of(claimant) if is_waiting else next_instance(claimant))
        return [
            each
            for each in self._sweeps
            if self._is_rival(each.demand, claimant)
            and each.demand.id not in self._pass.assigned
            and (
                load < shares.load(each.demand)
                or (is_waiting and shares.is_owed_by(claimant, each.demand))
            )
        ]

    def _claim(self, claimant: Demand, allocation: Allocation | None) -> None:
        """Sweeps give way only if that lets the claimant in, so that no core is idle in vain."""
        sweeps = self._who_must_give_way(claimant, allocation is None)
        if not sweeps and any(self._is_rival(each.demand, claimant) for each in self._sweeps):
            self._plan.outranked.add(claimant.id)
        if not sweeps or _place_for(claimant, allocation, self._pass.availability):
            return
        larger = [each for each in sweeps if is_above_minimum(each)]
        if self._give_way(claimant, allocation, larger, []) or allocation:
            return
        sweeps = [each for each in sweeps if _may_leave(each.demand) or is_above_minimum(each)]
        if len(sweeps) > len(larger) and self._give_way(claimant, None, sweeps, []):
            return
        # Short jobs backfill into what has been given up, which must not call the claim off.
        if short := self._short_jobs(sweeps):
            self._give_way(claimant, None, sweeps, short)

    def _short_jobs(self, sweeps: list[Allocation]) -> list[Allocation]:
        now, counted = self._pass.now, {each.demand.id for each in sweeps}
        soon = now + self._pass.cluster.policy.short_job
        return [
            each
            for each in self._pass.running()
            if end_of(each, now) <= soon and each.demand.id not in counted
        ]

    def _give_way(
        self,
        claimant: Demand,
        allocation: Allocation | None,
        sweeps: list[Allocation],
        ending: list[Allocation],
    ) -> bool:
        """Whether the claimant has a place once `ending` have ended and `sweeps` have yielded."""
        if not sweeps:
            return False
        later = self._pass.availability.later()
        for each in chain(sweeps, ending):
            later.release(each)
        place = _place_for(claimant, allocation, later)
        if place is None:
            return False
        later.take(claimant, place, NOTHING, allocation.held if allocation else ())
        wanted, leaving = {}, set()
        for sweep in sweeps:
            if nodes := self._nodes_wanted(sweep, claimant, place):
                wanted[sweep.demand.id] = nodes
                if not self._has_room_left(sweep, later):
                    if allocation or not _may_leave(sweep.demand):
                        return False
                    leaving.add(sweep.demand.id)
        plan = self._plan
        for job, nodes in wanted.items():
            plan.vacate[job] = plan.vacate.get(job, frozenset()) | nodes
        plan.yielding.update(wanted)
        plan.leaving |= leaving
        plan.gives_way_to[claimant.id] = list(wanted)
        return True

    @staticmethod
    def _has_room_left(sweep: Allocation, later: Availability) -> bool:
        """Whether it can keep its minimum beside the claimant. If so, that is set aside."""
        minimum = later.find(sweep.demand) if is_above_minimum(sweep) else None
        if minimum is not None:
            later.take(sweep.demand, minimum, NOTHING)
        return minimum is not None

    def _nodes_wanted(
        self, sweep: Allocation, claimant: Demand, place: Placement
    ) -> frozenset[str]:
        """Any that suits, if one instance's end is enough. Else only those of `place`."""
        is_shared = not (claimant.exclusive or sweep.demand.exclusive)
        if is_shared and cores_in(place) <= next_instance(sweep.demand).cores:
            nodes = self._pass.cluster.nodes
            gpus = least_of(claimant).gpus
            return frozenset(
                name
                for name, held in sweep.held.items()
                if name in place
                or (name in nodes and held.gpus >= gpus and could_use(claimant, nodes[name]))
            )
        return frozenset(sweep.held.keys() & place.keys())
