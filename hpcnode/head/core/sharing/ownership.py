"""A running job that finds itself on another's node, as after a reload, borrows it or leaves."""

from msgspec import structs

from hpcnode.head.core import draining, preemption
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.scheduler.borrowed import own_part
from hpcnode.scheduler.search.eligibility import is_anothers, is_kept_from
from hpcnode.scheduler.types import Loan


def respect_owners(state: HeadState, job: JobEntry, run: JobRun) -> None:
    """Call it when the demand is built."""
    if not state.config.owners or job.id not in state.queue.allocations:
        return
    allocation, demand = run.allocation, job.demand
    own = own_part(allocation)
    nodes = [state.nodes.by_name[name].info for name in own]
    theirs = {node.name for node in nodes if is_anothers(node, demand)}
    barred = {node.name for node in nodes if is_kept_from(node, demand, borrows=demand.preemptible)}
    if lent := theirs - barred:
        rest = {name: amount for name, amount in own.items() if name not in lent}
        loan = structs.replace(allocation.loan or Loan(state.now), own=rest)
        preemption.set_loan(state, job, loan)
    draining.leave_or_queue(state, job, run, barred)
