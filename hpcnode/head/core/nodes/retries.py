"""Whether an instance whose attempt ended badly is run again, and which budget pays."""

from hpcnode.head.core import (
    startup_failures,
    tasks,
    transitions,
)
from hpcnode.head.state.entities import JobEntry, Node, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import LeaseRecord
from hpcnode.model import limits
from hpcnode.model.ranges import RangeSet, Tally
from hpcnode.model.states import Cause, State
from hpcnode.model.text import plural
from hpcnode.protocol import node as wire

_NEVER_STARTED = (Cause.START_FAILED, Cause.NODE_FAULT)
_SYSTEM_FAILURES = (Cause.NODE_LOST, Cause.NODE_FAULT, Cause.SYSTEM)
# The task itself may be what fills the disk, so that the fault clears each time that it leaves.
_FREE_NODE_FAULTS = 20


def judge(
    state: HeadState,
    node: Node,
    job: JobEntry,
    task: TaskEntry,
    lease: LeaseRecord,
    result: wire.Result,
    message: str,
    started: float,
) -> None:
    """Decide what follows an attempt that did not simply succeed."""
    position, cause, retry_counts = result.position, result.cause, task.retry_counts
    one = RangeSet.span(position, position + 1)
    retry_counts.attempts.bump(position)
    if cause in _NEVER_STARTED:
        node.last_start_failure = message
    else:
        if task.spec.rerunnable is False:
            retry_counts.may_have_started.add(position)
        if position in retry_counts.failed_starts and cause is not Cause.NODE_LOST:
            startup_failures.ran_elsewhere(state, job, task, position, node)
    if lease.decided and position in lease.decided:
        return
    may_rerun = task.is_basic and position not in retry_counts.may_have_started
    if may_rerun and lease.redo and position in lease.redo:
        tasks.put_back(state, job, task, one)
    elif cause is Cause.SUCCESS:
        tasks.end(state, job, task, one, State.FINISHED, cause, "", result.exit_code)
    elif may_rerun and (
        _was_preempted(lease, position) or _deserves_rerun(state, node, job, task, result, started)
    ):
        if not (task.progress.failed or task.progress.cancelled):
            task.progress.message = f"To be run again. {message}"
        tasks.put_back(state, job, task, one)
    else:
        if cause is Cause.JOB_TIME_LIMIT:
            job.record.timed_out = True
            transitions.move_if_legal(state, job, Phase.EXPIRING)
        elif cause is Cause.CHECKPOINT and may_rerun:
            message += (
                f" Given up after {plural(_most_checkpoints(task), 'requeue')}, which is its limit."
                " `hpcnode job requeue` grants as many again, and --max-checkpoints sets another."
            )
        elif cause in _SYSTEM_FAILURES and task.is_basic:
            failures = plural(retry_counts.system_failures.count(position) + 1, "system failure")
            message += f" Given up after {failures}." if may_rerun else " It is not rerunnable."
        tasks.end(state, job, task, one, State.FAILED, cause, message, result.exit_code)


def _was_preempted(lease: LeaseRecord, position: int) -> bool:
    """Not the result's cause: a task may fail first because its ranks elsewhere were warned."""
    return any(position in some and cause is Cause.PREEMPTED for some, cause, _ in lease.stops)


def _most_checkpoints(task: TaskEntry) -> int:
    most = task.spec.max_checkpoints
    return limits.CHECKPOINTS if most is None else most


def _spend(tally: Tally, position: int, budget: int) -> bool:
    """Count one more rerun, unless the budget is used up."""
    if tally.count(position) >= budget:
        return False
    tally.bump(position)
    return True


def _deserves_rerun(
    state: HeadState,
    node: Node,
    job: JobEntry,
    task: TaskEntry,
    result: wire.Result,
    started: float,
) -> bool:
    position, cause, retry_counts = result.position, result.cause, task.retry_counts
    if cause is Cause.CHECKPOINT:
        if not _spend(retry_counts.checkpoints, position, _most_checkpoints(task)):
            return False
        deadline, limit = job.record.deadline, task.spec.runtime
        if deadline is not None and not (limit and started + limit < deadline):
            transitions.move_if_legal(state, job, Phase.REQUEUING)
        return True
    may_move = cause in _NEVER_STARTED and not job.record.spec.immediate
    if may_move and startup_failures.try_elsewhere(state, job, task, position, node, cause):
        job.record.note = f"Task {tasks.label(task, position)} could not start: {result.message}"
        return True
    is_nodes_fault = cause is Cause.NODE_FAULT and node.fault
    if is_nodes_fault and _spend(retry_counts.node_faults, position, _FREE_NODE_FAULTS):
        return True
    if cause in _SYSTEM_FAILURES:
        return _spend(retry_counts.system_failures, position, state.params.task_retry_count)
    is_bad_exit = cause in (Cause.EXIT_CODE, Cause.SIGNAL)
    return is_bad_exit and _spend(retry_counts.retries, position, task.spec.retries or 0)
