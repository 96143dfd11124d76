"""When a task cannot start: is the fault the node's or the job's? Another node tells."""

from collections.abc import Collection

from msgspec import structs

from hpcnode.head.core import demands, pools
from hpcnode.head.state.entities import JobEntry, Node, StartFailure, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.errors import Refused
from hpcnode.model.states import Cause, NodeState
from hpcnode.scheduler.planner import check_fits

_NODES_TRIED = 3
_UNSTARTABLE = 3  # instances that start nowhere, before a task that never ran stops being moved
_FAILURES_TO_PAUSE = 3


def avoid(state: HeadState, job: JobEntry, name: str) -> bool:
    """Keep the job off a node, unless that would leave it nowhere to run."""
    avoided = job.record.avoid or []
    if name in avoided:
        return True
    if not _fits_without(state, job, [*avoided, name]):
        return False
    job.record.avoid = [*avoided, name]
    job.stale_demand = True
    if job.run:
        for pool in job.run.pools.values():
            if pool.record.node == name:
                pools.recall(state, pool)
    return True


def _fits_without(state: HeadState, job: JobEntry, names: list[str]) -> bool:
    rest = {
        name: info
        for name, info in state.nodes.approved.items()
        if not state.nodes.by_name[name].is_unfit and name not in names
    }
    demand = demands.build(job.record, job.requirements)
    demand.nodes = structs.replace(demand.nodes, asked=demand.nodes.asked.intersection(rest))
    if not rest or (job.record.spec.asked_nodes and not demand.nodes.asked):
        return False
    try:
        check_fits(demand, rest, state.config.licenses)
    except Refused:
        return False
    return True


def reconsider(state: HeadState, job: JobEntry) -> None:
    """The job's tasks or the nodes have changed, and it may now need a node that it avoids."""
    if job.record.avoid and not _fits_without(state, job, job.record.avoid):
        _forgive(job, job.record.avoid)


def _forgive(job: JobEntry, names: Collection[str]) -> None:
    job.record.avoid = [name for name in job.record.avoid or () if name not in names] or None
    job.stale_demand = True


def try_elsewhere(
    state: HeadState, job: JobEntry, task: TaskEntry, position: int, node: Node, cause: Cause
) -> bool:
    retry_counts = task.retry_counts
    tried = [*retry_counts.failed_starts.pop(position, ()), (node.name, cause)]
    hopeless = retry_counts.unstartable >= _UNSTARTABLE and not job.record.finished
    if len(tried) < _NODES_TRIED and not hopeless and avoid(state, job, node.name):
        retry_counts.failed_starts[position] = tried
        return True
    retry_counts.unstartable += 1
    _forgive(job, [name for name, _ in tried])
    return False


def ran_elsewhere(
    state: HeadState, job: JobEntry, task: TaskEntry, position: int, there: Node
) -> None:
    """The instance could start after all, which counts against the nodes that failed it."""
    record = job.record
    for name, cause in task.retry_counts.failed_starts.pop(position):
        node = state.nodes.by_name.get(name)
        if node is None or node is there:
            continue
        trusted = record.admin or cause is Cause.NODE_FAULT
        node.start_failures = [
            *node.start_failures[-15:],
            StartFailure(job.id, record.owner, trusted, cause),
        ]
        if sum(failure.job == job.id for failure in node.start_failures) < _FAILURES_TO_PAUSE:
            _forgive(job, [name])
        # A job that fails on most nodes says more about itself than about them.
        elif 2 * len(record.avoid or ()) > len(state.nodes.approved):
            continue
        # One user's word is not enough: a folder may exist on some nodes only.
        owners = {failure.owner for failure in node.start_failures}
        witnessed = len(owners) > 1 or any(failure.trusted for failure in node.start_failures)
        if len(node.start_failures) >= _FAILURES_TO_PAUSE and witnessed and not node.record.broken:
            _pause(state, node)


def _pause(state: HeadState, node: Node) -> None:
    node.record.approval, node.record.broken = NodeState.PAUSED, True
    node.record.reason = (
        f"Paused by the head: {len(node.start_failures)} tasks could not start here and then ran "
        f"elsewhere. The last said: {node.last_start_failure} "
        f"Mend that, then run `hpcnode node resume {node.name}`."
    )
    node.start_failures = []
    state.log(f"Node {node.name}: {node.record.reason}")
    demands.node_changed(state, node)
