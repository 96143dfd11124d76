"""What is lent: it counts as free, and is taken back only as far as it is needed."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.eligibility import is_guest
from hpcnode.scheduler.search.limit_caps import NodeCap
from hpcnode.scheduler.search.placement import licenses_for
from hpcnode.scheduler.simulated import SimulatedCluster
from hpcnode.scheduler.types import (
    Allocation,
    Assignment,
    ClusterSnapshot,
    Demand,
    NodeInfo,
    Placement,
    Requirement,
    cores_in,
    merged,
    without,
)


@dataclass(slots=True, eq=False)
class Borrowed:
    """The borrowed part of one job's allocation."""

    allocation: Allocation
    placement: Placement
    licenses: Resources
    since: float
    is_leaving: bool  # the job is being pre-empted
    has_had_turn: bool = False  # to be converted, in this pass

    @classmethod
    def by(cls, allocation: Allocation) -> "Borrowed":
        loan, held = allocation.loan, allocation.held
        assert loan is not None
        own = {} if loan.due is not None else own_part(allocation)
        kept = licenses_for(allocation.demand, own) if own else NOTHING
        licenses = (allocation.licenses - kept) | NOTHING if allocation.licenses else NOTHING
        return cls(allocation, without(held, own), licenses, loan.since, loan.due is not None)

    @property
    def job(self) -> int:
        return self.allocation.demand.id


def own_part(allocation: Allocation) -> Placement:
    """What the job holds in the ordinary way. It gives back what it has borrowed first."""
    if allocation.loan is None:
        return dict(allocation.held)
    own, held = allocation.loan.own, allocation.held
    return {name: amount & held[name] for name, amount in own.items() if name in held}


def loans_in(cluster: ClusterSnapshot) -> list[Borrowed]:
    """The oldest first."""
    loans = [Borrowed.by(cluster.allocations[job]) for job in cluster.borrowers]
    return sorted(loans, key=lambda loan: (loan.since, loan.job))


def without_loans(cluster: ClusterSnapshot, loans: Collection[Borrowed]) -> ClusterSnapshot:
    """The cluster as if nothing were lent."""
    simulated = SimulatedCluster(cluster, only=cluster.borrowers)
    for loan in loans:
        simulated.give_back(loan.job, loan.placement)
        rest = simulated.allocations[loan.job]
        if rest.held:
            rest.licenses, rest.spare = rest.licenses - loan.licenses, {}
        else:
            del simulated.allocations[loan.job]
    return replace(
        cluster,
        nodes=simulated.nodes,
        allocations=simulated.allocations,
        wants_more=[job for job in cluster.wants_more if job not in cluster.borrowers],
        borrowers=(),
    )


def _first_to_go(loan: Borrowed) -> tuple[bool, float, int]:
    return not loan.is_leaving, -loan.since, -loan.job


class LentAvailability(Availability):
    """Of a cluster without its loans. Its searches keep clear of as many of them as they can."""

    def with_loans(self, loans: Iterable[Borrowed]) -> Self:
        self.loans = list(loans)
        self._on_node: dict[str, list[Borrowed]] = {}
        for loan in self.loans:
            for name in loan.placement:
                self._on_node.setdefault(name, []).append(loan)
        self._claimed: Placement = {}
        return self

    def forget_loan(self, loan: Borrowed) -> None:
        self.loans.remove(loan)
        for name in loan.placement:
            self._on_node[name].remove(loan)

    def find(
        self,
        demand: Demand,
        allocation: Allocation | None = None,
        *,
        to_maximum: bool = False,
        requirements: tuple[Requirement, ...] | None = None,
        cap: NodeCap | None = None,
        licenses: Resources | None = None,
    ) -> Placement | None:
        search = partial(
            super().find, demand, allocation, to_maximum=to_maximum, requirements=requirements
        )
        widest = search(cap=cap, licenses=licenses)
        if not widest or self._is_future or not any(name in self._on_node for name in widest):
            return widest

        def beside(gone: Collection[Borrowed]) -> Placement | None:
            def leaves(node: NodeInfo, free: Resources) -> Resources:
                left = self._beside_loans(demand, node, gone)
                return ((cap(node, free) if cap else free) & left) | NOTHING

            return search(cap=leaves, licenses=licenses)

        return beside(()) or self._after_fewest(beside, cores_in(widest)) or widest

    def _after_fewest(
        self, beside: Callable[[Collection[Borrowed]], Placement | None], cores: int
    ) -> Placement | None:
        """A place of that many cores, with the youngest loans gone that make room for one."""
        order = sorted(self.loans, key=_first_to_go)
        count = bisect_left(
            range(len(order)), cores, 1, key=lambda n: cores_in(beside(set(order[:n])) or {})
        )
        return beside(set(order[:count]))

    def _beside_loans(
        self, demand: Demand, node: NodeInfo, gone: Collection[Borrowed]
    ) -> Resources:
        """What the job could really have there, once only the loans in `gone` have ended."""
        free = self.state(node)[0]
        staying = [loan for loan in self._on_node.get(node.name, ()) if loan not in gone]
        if not staying:
            return free
        others = [loan.allocation.demand for loan in staying]
        if demand.exclusive or any(other.exclusive for other in others):
            return NOTHING
        if node.accounts:
            guests = {other.owner for other in others if is_guest(other, node)}
            if self.lacks_account(demand, node, guests):
                return NOTHING
        leaving = NOTHING
        for loan in staying:
            if loan.is_leaving:
                leaving += loan.placement[node.name]
            else:
                free -= loan.placement[node.name]
        # Claims have been taken from `free`, and they lie first on what is leaving.
        return (free - ((leaving - self._claimed.get(node.name, NOTHING)) | NOTHING)) | NOTHING

    def _is_clear(self, demand: Demand, wanted: Assignment, gone: Collection[Borrowed]) -> bool:
        if wanted.licenses:
            lent = sum((loan.licenses for loan in self.loans if loan not in gone), NOTHING)
            if not (self.licenses - lent).contains(wanted.licenses):
                return False
        return all(
            self._beside_loans(demand, self.nodes[name], gone).contains(amount)
            for name, amount in wanted.placement.items()
            if name in self._on_node
        )

    def take_back(self, demand: Demand, wanted: Assignment) -> list[Borrowed]:
        """The youngest loans that must end for the assignment, which is not yet taken."""
        if self._is_clear(demand, wanted, ()):
            return []
        near = {loan for name in wanted.placement for loan in self._on_node.get(name, ())}
        if wanted.licenses:
            near.update(loan for loan in self.loans if loan.licenses)
        order = sorted(near, key=_first_to_go)
        count = bisect_left(
            range(len(order)), True, 1, key=lambda n: self._is_clear(demand, wanted, set(order[:n]))
        )
        gone = set(order[:count])
        for loan in reversed(order[: count - 1]):  # An older, larger one may be enough alone.
            if self._is_clear(demand, wanted, gone - {loan}):
                gone.remove(loan)
        for loan in gone:
            loan.is_leaving = True
        self._claimed = merged(self._claimed, wanted.placement)
        return [loan for loan in order if loan in gone]
