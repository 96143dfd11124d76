"""Invariants 10 and 11, as far as they concern loans."""

from collections import Counter
from dataclasses import replace

from hpcnode.model.states import Cause, TaskKind
from hpcnode.scheduler.borrowed import loans_in, without_loans
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.types import Assignment
from tests.simulation.invariants import require


def as_if_nothing_were_lent(cluster, waiting, decided, now):
    """The cluster, the queue and the grants, in the form in which invariant 6 judges them.

    A claim counts as a grant, and a converted loan as a job that starts.
    """
    if not (cluster.borrowers or cluster.claims):
        return cluster, waiting, decided.assignments
    loans = loans_in(cluster)
    bare = replace(without_loans(cluster, loans), claims=())
    grants = [*decided.assignments, *(claim.assignment for claim in decided.claims)]
    if not (cluster.claims or decided.converted):
        _check_first_start(bare, waiting, grants, now)
    claimed = {claim.demand.id for claim in cluster.claims} & {grant.job for grant in grants}
    waiting = sorted(waiting, key=lambda demand: demand.id not in claimed)
    for loan in loans:
        if loan.job in decided.converted:
            ends_at = loan.allocation.ends_at
            runtime = ends_at and max(ends_at - now, 1e-9)
            demand = replace(loan.allocation.demand, runtime=runtime)
            behind = (
                at
                for at, other in enumerate(waiting)
                if other.id not in claimed and _is_ahead(cluster, demand, other)
            )
            waiting.insert(next(behind, len(waiting)), demand)
            grants.append(Assignment(loan.job, loan.placement, loan.licenses))
    return bare, waiting, grants


def _is_ahead(cluster, one, other):
    is_in_order = not (cluster.policy.reorder_window or cluster.policy.fair_share)
    return is_in_order and (-one.rank, one.sequence) < (-other.rank, other.sequence)


def _check_first_start(bare, waiting, grants, now):
    """Later ones depend on where the first one lies, which a loan may change."""
    for first in plan(bare, waiting, now).assignments[:1]:
        if not first.backfilled and first.job not in bare.allocations:
            has_turn = any(grant.job == first.job for grant in grants)
            require(has_turn, 10, "it would start now if nothing were lent", first.job)


class LoanWatcher:
    def __init__(self, head):
        self._head = head
        self._preempted = Counter()  # attempts, by instance
        self._came_by_right = set()  # jobs and nodes, from before an owner or in a reservation
        head.disk.on_commit.append(self._committed)

    def _committed(self, rows):
        for row in rows["attempts"]:
            self._preempted[row.job, row.task, row.position] += row.cause == Cause.PREEMPTED
        if state := self._head.state:
            self._check_claims(state)
            for job in state.jobs.by_id.values():
                self._check_owners(state, job)
                self._check_preemptions(job)

    def _check_claims(self, state):
        """What a claim waits for is gone within the grace, since the nodes have been told."""
        for claim in state.queue.claims:
            for job in filter(None, map(state.jobs.by_id.get, claim.awaits)):
                loan = job.run and job.run.allocation.loan
                if loan and loan.since < state.now:
                    is_told = loan.due is not None and all(
                        lease.stops or job.task(lease.task).spec.kind is TaskKind.NODE_RELEASE
                        for _, lease in job.leases()
                    )
                    require(is_told, 10, f"job {claim.demand.id} waits for its loan", job.id)

    def _check_owners(self, state, job):
        allocation = state.queue.allocations.get(job.id)
        for name in allocation.held if allocation else ():
            owner = state.nodes.by_name[name].info.owner
            if owner is None or job.demand.reservation:
                self._came_by_right.add((job.id, name))
            elif not owner.who.matches(job.record.names):
                if (job.id, name) in self._came_by_right:
                    continue
                is_lent = owner.borrow and allocation.loan and name not in allocation.loan.own
                require(is_lent, 10, f"it holds {name}, which is {owner.who}'s", job.id)

    def _check_preemptions(self, job):
        causes = {cause for _, lease in job.leases() for _, cause, _ in lease.stops}
        if Cause.PREEMPTED in causes:
            require(job.record.spec.preemptible, 11, "it had not agreed", job.id)
        for task in job.tasks if job.record.preempted else ():
            counts = task.progress.retry_counts
            if not (counts and task.is_basic):
                continue
            require(task.progress.cause is not Cause.PREEMPTED, 11, "it is given up", job.id)
            for position in range(task.progress.size):
                spent = counts.retries.count(position) + counts.system_failures.count(position)
                others = (
                    counts.attempts.count(position) - self._preempted[job.id, task.id, position]
                )
                require(spent <= max(others, 0), 11, "a pre-emption costs a retry", job.id)
