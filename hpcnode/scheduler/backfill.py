"""Start jobs ahead of the head job, where that cannot delay it."""

from collections.abc import Iterable
from functools import cached_property, partial
from math import inf

from msgspec.structs import astuple

from hpcnode.model.faults import WorkingOn
from hpcnode.model.resources import Resources
from hpcnode.scheduler.passes import SchedulingPass
from hpcnode.scheduler.promise import end_of
from hpcnode.scheduler.search.availability import least_cores
from hpcnode.scheduler.search.eligibility import node_limit, resources_of
from hpcnode.scheduler.types import Allocation, Demand, Placement

# Backfill gives up after looking at about this many nodes in vain, so that a pass stays short.
_MOST_FAILED_CHECKS = 20_000


def _smallest_first(demand: Demand) -> tuple[int, float]:
    return -demand.rank, (demand.runtime or inf) * least_cores(demand)


def _any_contains(amounts: list[Resources], wanted: Resources) -> bool:
    for amount in amounts:  # noqa: SIM110 - `any` takes thrice as long, for each job in the window
        if amount.contains(wanted):
            return True
    return False


def _largest(amounts: Iterable[Resources]) -> list[Resources]:
    """Those that no other contains."""
    largest: list[Resources] = []
    for amount in sorted(amounts, key=astuple, reverse=True):
        if not _any_contains(largest, amount):
            largest.append(amount)
    return largest


class Backfill:
    def __init__(self, scheduling: SchedulingPass) -> None:
        self._pass = scheduling
        self._cluster, self._availability = scheduling.cluster, scheduling.availability
        self._refused: set[object] = set()

    def run(self) -> None:
        availability, undersized = self._availability, self._pass.undersized
        cores = availability.cores
        candidates = [
            demand
            for demand in self._pass.behind
            if not demand.requirements
            or demand.requirements[0].min_cores <= cores
            or demand.id in undersized
        ]
        if self._pass.mode == "default" and len(candidates) > 1:
            candidates.sort(key=_smallest_first)
        for at, demand in enumerate(candidates):
            allocation = undersized.get(demand.id)
            if allocation is None and least_cores(demand) > availability.cores:
                continue
            searched = len(self._refused) * len(availability.open)
            if searched > _MOST_FAILED_CHECKS and self._pass.mode == "default":
                self._pass.not_examined = {demand.id for demand in candidates[at:]}
                return
            with WorkingOn(demand.id):
                if searched > len(candidates) and allocation is None and not self._may_fit(demand):
                    continue
                more = self._find_behind_head(demand, allocation)
                if more is not None:
                    self._pass.assign(demand, allocation, more, backfilled=True)

    @cached_property
    def _best_free(self) -> tuple[list[Resources], list[Resources]]:
        """The most that is free: on any node, and on those that are empty."""
        availability = self._availability
        states = [availability.state(node) for node in availability.open.values()]
        on_any = _largest({free for free, _, _ in states})
        on_empty = _largest({free for free, jobs, _ in states if not jobs})
        return on_any, on_empty

    def _may_fit(self, demand: Demand) -> bool:
        """False only if it cannot, and found without a search of the nodes."""
        on_any, on_empty = self._best_free
        best = on_empty if demand.exclusive else on_any
        for requirement in demand.requirements:
            is_single = node_limit(requirement, demand, self._cluster.nodes.values()) == 1
            least = resources_of(requirement, requirement.min_cores if is_single else 1)
            if not _any_contains(best, least):
                return False
        return True

    def _end_if_started(self, demand: Demand, allocation: Allocation | None) -> float:
        return (
            end_of(allocation, self._pass.now)
            if allocation
            else self._pass.now + (demand.runtime or inf)
        )

    def _find_behind_head(self, demand: Demand, allocation: Allocation | None) -> Placement | None:
        availability = self._availability
        shape = demand.id if allocation else self._pass.kind_of(demand)
        if shape in self._refused:
            return None
        if not self._pass.has_promise and availability.find(demand, allocation) is None:
            self._refused.add(shape)  # and the promise, which costs more, is not needed
            return None
        promise = self._pass.promise
        end = self._end_if_started(demand, allocation)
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
