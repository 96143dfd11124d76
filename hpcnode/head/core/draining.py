"""A running job leaves a Paused or reserved node as its instances there end, if it can.

Otherwise a long sweep would keep the node busy for as long as it lasts.
"""

from dataclasses import replace

from msgspec import structs

from hpcnode.head.core import pools
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.scheduler.eligibility import is_paused_for
from hpcnode.scheduler.placement import is_undersized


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
