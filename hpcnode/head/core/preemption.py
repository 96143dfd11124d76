"""Loans to pre-emptible jobs, and taking them back. `scheduler.loans` decides both."""

from dataclasses import replace

from msgspec import structs

from hpcnode.head.core import lifecycle, pools, transitions
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.model.faults import WorkingOn
from hpcnode.model.states import Cause, State, TaskKind
from hpcnode.scheduler.types import Loan, Plan


def set_loan(state: HeadState, job: JobEntry, loan: Loan | None) -> None:
    state.queue.note_holding(job.id, job.record.owner)
    pools.run_of(job).allocation.loan = loan
    if loan:
        state.queue.borrowers.add(job.id)
    else:
        state.queue.borrowers.discard(job.id)
        if state.queue.timeline:
            job.stale_demand = True  # It must now leave by itself before a reservation.
            state.touch(job)
    state.jobs.changed_allocations[job.id] = job


def settle_loans(state: HeadState, decided: Plan) -> None:
    """End the loans that the plan converts, and take back those that it needs."""
    # Each with the job's own demand, of which the plan may have used a smaller copy.
    state.queue.claims = [
        replace(claim, demand=state.jobs.by_id[claim.demand.id].demand) for claim in decided.claims
    ]
    for job_id in decided.converted:
        set_loan(state, state.jobs.by_id[job_id], None)
    for job_id, claimant in decided.preempted.items():
        with WorkingOn(job_id):
            preempt(state, state.jobs.by_id[job_id], f"job {claimant}")


def preempt(state: HeadState, job: JobEntry, purpose: str) -> None:
    """Have the nodes warn and then end all that the job runs. `purpose` is such as "job 7".

    It is safe to repeat. The job takes its old place in the queue once its processes are gone.
    """
    record, loan = job.record, pools.run_of(job).allocation.loan or Loan(state.now)
    assert record.spec.preemptible, f"job {job.id} has not agreed to be pre-empted"
    if loan.due is not None:
        return
    state.touch(job)
    state.queue.replan = True
    if record.state is State.QUEUED:  # It only waits for the activation filter.
        lifecycle.withdraw(state, job)
        return
    set_loan(state, job, structs.replace(loan, due=state.now + state.params.preempt_grace))
    record.preempted += 1
    record.note = f"It was preempted for {purpose}."
    transitions.move_if_legal(state, job, Phase.PREEMPTING)
    for pool, lease in job.leases():
        if job.task(lease.task).spec.kind is not TaskKind.NODE_RELEASE:
            pools.stop(state, pool, lease, lease.positions, Cause.PREEMPTED)
