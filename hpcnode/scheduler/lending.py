"""The steps of a pass that concern loans: keeping claims, converting loans, and making new ones.

A pass sees what is lent as free (`borrowed`). A job that is given some of that gets a claim, and
starts when the pre-empted jobs are gone. What the pass leaves idle is then lent.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from math import inf

from hpcnode.model.faults import WorkingOn
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.borrowed import Borrowed, LentAvailability
from hpcnode.scheduler.passes import SchedulingPass
from hpcnode.scheduler.promise import end_of
from hpcnode.scheduler.search.availability import Availability, least_cores, more_licenses
from hpcnode.scheduler.search.placement import would_keep
from hpcnode.scheduler.types import Allocation, Assignment, Demand, NodeInfo, Placement

# The search for loans gives up after looking at about this many nodes in vain.
_MOST_FAILED_CHECKS = 20_000


def keep_claims(scheduling: SchedulingPass) -> None:
    """Before all else, so that no job is pre-empted for one that then loses its turn."""
    for claim in scheduling.cluster.claims:
        demand, wanted = claim.demand, claim.assignment
        allocation = scheduling.cluster.allocations.get(demand.id)
        with WorkingOn(demand.id):
            licenses = more_licenses(demand, allocation, wanted.placement)
            if scheduling.availability.admits(demand, allocation, wanted.placement, licenses):
                scheduling.assign(
                    demand, allocation, wanted.placement, backfilled=wanted.backfilled
                )


def with_conversions(scheduling: SchedulingPass, queue: Iterator[Demand]) -> Iterator[Demand]:
    """Where it is first come, first served, each loan has its turn before the jobs behind it."""
    policy = scheduling.cluster.policy
    if not scheduling.with_loans.borrowers or policy.reorder_window or policy.fair_share:
        return queue

    def after_loans_ahead(demand: Demand) -> Demand:
        convert(scheduling, ahead_of=demand)
        return demand

    return map(after_loans_ahead, queue)


def _place(demand: Demand) -> tuple[int, int]:
    return -demand.rank, demand.sequence


def convert(scheduling: SchedulingPass, ahead_of: Demand | None = None) -> None:
    """Loans that could by now start where they are, in the ordinary way, become ordinary."""
    availability = scheduling.availability
    if not isinstance(availability, LentAvailability):
        return
    for loan in list(availability.loans):
        if loan.is_leaving or loan.has_had_turn:
            continue
        if ahead_of is None or _place(loan.allocation.demand) < _place(ahead_of):
            loan.has_had_turn = True
            with WorkingOn(loan.job):
                if _try_to_convert(scheduling, loan):
                    availability.forget_loan(loan)


def _try_to_convert(scheduling: SchedulingPass, loan: Borrowed) -> bool:
    availability, now = scheduling.availability, scheduling.now
    whole, own = loan.allocation, scheduling.cluster.allocations.get(loan.job)
    # A job that winds down no longer needs anything, yet what it runs may go on for long.
    if not whole.demand.requirements:
        return False
    end = end_of(whole, now)
    demand = replace(whole.demand, runtime=None if end == inf else max(end - now, 1.0))
    if not availability.admits(demand, own, loan.placement, loan.licenses):
        return False
    is_late = scheduling.head is not None and end > scheduling.promise.horizon
    holds_any = loan.placement or loan.licenses  # Between two nodes it may hold licences alone.
    if is_late and holds_any and not _leaves_promise(scheduling, demand, own, loan):
        return False
    availability.take(demand, loan.placement, loan.licenses, own.held if own else ())
    scheduling.assigned[loan.job] = whole
    scheduling.plan.converted.append(loan.job)
    return True


def _leaves_promise(
    scheduling: SchedulingPass, demand: Demand, own: Allocation | None, loan: Borrowed
) -> bool:
    promise, availability = scheduling.promise, scheduling.availability
    if promise.headroom:
        for name, amount in loan.placement.items():
            node = availability.nodes[name]
            if not promise.leaves(demand, node, availability.state(node)[0]).contains(amount):
                return False
        if loan.licenses and not promise.licenses_left().contains(loan.licenses):
            return False
    return promise.admit(demand, own, loan.placement)


def lend(scheduling: SchedulingPass) -> None:
    """Let pre-emptible jobs have what the pass has left idle: waiting ones first."""
    cluster, assigned = scheduling.with_loans, scheduling.assigned
    examined = scheduling.examined()
    if cluster.lookahead >= 0:
        examined = islice(examined, cluster.lookahead + len(scheduling.unschedulable) + 1)
    # A reservation's own jobs stay inside it.
    waiting = [
        each
        for each in examined
        if each.preemptible and not each.reservation and each.id not in assigned
    ]
    growing = [
        cluster.allocations[job]
        for job in cluster.wants_more
        if cluster.allocations[job].demand.preemptible
        and job not in assigned
        and job not in scheduling.plan.yielding
        and job not in scheduling.plan.preempted
    ]
    if waiting or growing:
        lender = Lender(scheduling)
        lender.start(demand for demand in waiting if demand.id not in cluster.allocations)
        for allocation in growing:
            with WorkingOn(allocation.demand.id):
                lender.grow(allocation)


def _smallest_first(demand: Demand) -> tuple[int, float]:
    return -demand.rank, (demand.runtime or inf) * least_cores(demand)


class Lender:
    def __init__(self, scheduling: SchedulingPass) -> None:
        self._plan, self._cluster = scheduling.plan, scheduling.with_loans
        self._kind_of = scheduling.kind_of
        # What is really idle: as a borrower may have it, and as any other job may.
        self._idle = Availability(self._cluster, scheduling.now)
        self._ordinary = Availability(self._cluster, scheduling.now)
        claimed = (claim.assignment for claim in self._plan.claims)
        for assignment in chain(self._plan.assignments, claimed):
            self._take(scheduling.assigned[assignment.job].demand, assignment)

    def _take(self, demand: Demand, assignment: Assignment) -> None:
        allocation = self._cluster.allocations.get(demand.id)
        held = allocation.held if allocation else ()
        for availability in (self._idle, self._ordinary):
            availability.take(demand, assignment.placement, assignment.licenses, held)

    def _lend(self, demand: Demand, allocation: Allocation | None, more: Placement) -> None:
        assignment = Assignment(demand.id, more, more_licenses(demand, allocation, more))
        self._take(demand, assignment)
        self._plan.loans.append(assignment)

    def start(self, waiting: Iterable[Demand]) -> None:
        cores = self._idle.cores
        refused: set[object] = set()
        small = [demand for demand in waiting if least_cores(demand) <= cores]
        for demand in sorted(small, key=_smallest_first):
            kind = self._kind_of(demand), demand.was_preempted
            if least_cores(demand) > self._idle.cores or kind in refused:
                continue
            if len(refused) * len(self._idle.open) > _MOST_FAILED_CHECKS:
                return
            with WorkingOn(demand.id):
                # Or it could be pre-empted for one head job after another, and never finish.
                more = self._find(demand, None, may_pass_queue=not demand.was_preempted)
                if more:
                    self._lend(demand, None, more)
                else:
                    refused.add(kind)

    def grow(self, allocation: Allocation) -> None:
        """That puts all that the job runs at stake, so one that has lost it once is spared."""
        demand, loan = allocation.demand, allocation.loan
        if demand.reservation or (self._idle.cores <= 0 and not demand.exclusive):
            return
        if loan.due is not None if loan else demand.was_preempted:
            return
        more = self._find(demand, allocation, may_pass_queue=loan is not None)
        if more and would_keep(allocation, more, self._cluster.nodes):
            self._lend(demand, allocation, more)

    def _find(
        self, demand: Demand, allocation: Allocation | None, *, may_pass_queue: bool
    ) -> Placement | None:
        """Unless it `may_pass_queue`, it gets nothing that only other jobs' turns keep from it."""
        held = allocation.held if allocation else {}

        def only_barred(node: NodeInfo, free: Resources) -> Resources:
            ordinary = self._ordinary.free_for(demand, node, resident=node.name in held)
            return NOTHING if ordinary.contains(free) else free

        is_capped = not may_pass_queue and self._ordinary.find(demand, allocation, to_maximum=True)
        return self._idle.find(
            replace(demand, borrows=True),
            allocation,
            to_maximum=True,
            cap=only_barred if is_capped else None,
        )
