"""A running job leaves a Paused, reserved or owned node as its instances there end, if it can.

Otherwise a long sweep would keep the node busy for as long as it lasts.
"""

from dataclasses import replace

from msgspec import structs

from hpcnode.head.core import pools, transitions
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.scheduler.search.eligibility import is_paused_for
from hpcnode.scheduler.search.placement import is_undersized


def paused_nodes(state: HeadState, job: JobEntry, run: JobRun) -> set[str]:
    held = run.allocation.held
    return {name for name in held if is_paused_for(state.nodes.by_name[name].info, job.demand)}


def leave(state: HeadState, job: JobEntry, run: JobRun, names: set[str]) -> bool:
    """Whether it can do without those nodes. That holds until its demand is next built."""
    if not names or job.record.spec.run_until_canceled:
        return not names
    rest = {
        name: share
        for name, share in run.allocation.held.items()
        if name not in names and not state.nodes.by_name[name].is_unfit
    }
    if not rest or is_undersized(replace(run.allocation, held=rest), state.nodes.approved):
        return False
    nodes = job.demand.nodes
    job.demand.nodes = structs.replace(nodes, excluded=nodes.excluded | names)
    for pool in run.pools.values():
        if pool.record.node in names:
            pools.recall(state, pool)
    return True


def leave_or_queue(state: HeadState, job: JobEntry, run: JobRun, names: set[str]) -> None:
    """One that cannot do without those nodes starts nothing more, and waits in its old place."""
    record = job.record
    if record.phase is not Phase.RUNNING:
        return
    may_start_more = job.open_instances > 1 or job.demand.longest_attempt or not run.pools
    is_stuck = not leave(state, job, run, names)
    if is_stuck and may_start_more and not record.spec.run_until_canceled:
        transitions.move_if_legal(state, job, Phase.DISPLACING)


def reconsider_all(state: HeadState) -> None:
    """Running jobs leave the nodes that are newly paused, or may come back to resumed ones."""
    for job_id in state.queue.allocations:
        state.jobs.by_id[job_id].stale_demand = True
        state.touch(state.jobs.by_id[job_id])
