"""What becomes of an attempt: its record, its usage, and its instance's outcome or rerun."""

import signal

from hpcnode.head.core import (
    accounts,
    allocations,
    charging,
    demands,
    pools,
    startup_failures,
    storage,
    tasks,
    transitions,
)
from hpcnode.head.core.nodes import retries
from hpcnode.head.state.commit import CompanionCpu
from hpcnode.head.state.entities import JobEntry, LeasePool, Node, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import AttemptRow, Ending, LeaseRecord
from hpcnode.model.faults import WorkingOn
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State, TaskKind
from hpcnode.model.units import format_duration
from hpcnode.protocol import node as wire

# A companion that ends like this, unasked, has not said what went wrong.
_UNASKED = (Cause.SUCCESS, Cause.CANCELLED, Cause.START_FAILED, Cause.NODE_FAULT)
_LATE_SECONDS = 5.0
_SAID = {
    Cause.TIME_LIMIT: "It ran past its time limit.",
    Cause.JOB_TIME_LIMIT: "The job ran past its time limit.",
    Cause.OUT_OF_MEMORY: "It ran out of memory.",
    Cause.CHECKPOINT: "It stopped at a checkpoint before its time limit.",
    Cause.CANCELLED: "It was cancelled.",
    Cause.REQUEUED: "It was requeued.",
    Cause.PREEMPTED: "It was preempted.",
    Cause.NODE_LOST: "One of its nodes was lost.",
}


def on_report(state: HeadState, node: Node, report: wire.Report) -> None:
    by_lease: dict[int, list[wire.Result]] = {}
    for result in report.results:
        by_lease.setdefault(result.lease, []).append(result)
    for lease_id, results in by_lease.items():
        if pool := node.leases.get(lease_id):
            with WorkingOn(pool.job.id):
                lease = pool.record.leases[lease_id]
                _record(state, node, pool, lease, results, state.now - report.now)
        else:
            _record_late(state, node, lease_id, results)
    for lease_id, positions in report.returned:
        if pool := node.leases.get(lease_id):
            lease = pool.record.leases[lease_id]
            with WorkingOn(pool.job.id):
                take_back(state, pool, lease, positions & lease.positions)
        else:
            _forget(state, node, lease_id, positions)
    if node.recalls:
        for pool in node.recalls:
            pool.recalling = False
            state.touch(pool.job)
        node.recalls = []
    state.send(node, wire.Ack(report.sequence))


def _unrecorded(results: list[wire.Result], positions: RangeSet) -> list[wire.Result]:
    """A node repeats a result until it is acknowledged, and each must count once."""
    return list({r.position: r for r in results if r.position in positions}.values())


def _record_late(state: HeadState, node: Node, lease_id: int, results: list[wire.Result]) -> None:
    """The attempt was replaced, so its result changes only the accounts."""
    lost = node.record.lost_leases.get(lease_id)
    if lost and (fresh := _unrecorded(results, lost.positions)):
        accounts.charge(state, lost.payer, node, fresh)
    _forget(state, node, lease_id, RangeSet.of(result.position for result in results))


def _forget(state: HeadState, node: Node, lease_id: int, positions: RangeSet) -> None:
    if lost := node.record.lost_leases.get(lease_id):
        lost.positions.remove_all(positions)
        if not lost.positions:
            del node.record.lost_leases[lease_id]
        state.nodes.changed[node.name] = node
    if orphan := node.orphans.get(lease_id):
        orphan.positions.remove_all(positions)
        if not orphan.positions:
            node.info.free += node.orphans.pop(lease_id).share
            demands.show_node(state, node)


def _record(
    state: HeadState,
    node: Node,
    pool: LeasePool,
    lease: LeaseRecord,
    results: list[wire.Result],
    offset: float,
) -> None:
    results = _unrecorded(results, lease.positions)
    if not results:
        return
    job, run = pool.job, pools.run_of(pool.job)
    has_gpus = pool.record.share.gpu_amount > 0
    seconds = accounts.charge(
        state, job.payer, node, results, companion=lease.companion, has_gpus=has_gpus
    )
    if pool.slot_type:
        mean = seconds / len(results)
        weight = min(0.5, 0.2 * len(results))
        known = run.mean_seconds
        run.mean_seconds = mean if known is None else known + (mean - known) * weight
    conclude(state, node, pool, lease, results, offset)
    if results[-1].ended + offset < state.now - _LATE_SECONDS:
        charging.forgive_wait(state, job, node, max(result.ended for result in results) + offset)


def conclude(
    state: HeadState,
    node: Node,
    pool: LeasePool,
    lease: LeaseRecord,
    results: list[wire.Result],
    offset: float,
) -> None:
    """End attempts of one lease. `offset` takes their times to the head's clock."""
    job, task = pool.job, pool.job.task(lease.task)
    pools.close(state, pool, lease, RangeSet.of(result.position for result in results))
    if lease.companion:
        [result] = results
        _count_companion(state, job, lease, result)
        if not lease.stops:
            cause = result.cause
            pools.stop_members(state, lease, Cause.SYSTEM if cause in _UNASKED else cause)
        return
    pools.stop_members(state, lease, Cause.CANCELLED)
    names = tuple(member.node for member in lease.members) or (node.name,)
    cores = sum(member.cores for member in lease.members) or pool.record.share.cores
    progress, joined = task.progress, ",".join(names)
    progress.attempts += len(results)
    if task.spec.instances is None and task.is_basic:
        progress.nodes = names
    elif len(progress.nodes) < 64:
        progress.nodes += tuple(name for name in names if name not in progress.nodes)
    is_plain = not (
        lease.stops or lease.redo or (progress.retry_counts and progress.retry_counts.failed_starts)
    )
    succeeded = []
    for result in results:
        position, number = result.position, task.attempt_number(result.position)
        ended = max(lease.granted_at, min(state.now, result.ended + offset))
        started = ended - max(0.0, result.ended - result.started)
        message = (
            result.message if result.cause is Cause.SUCCESS else describe(result, task, node.name)
        )
        storage.keep_attempt(
            state,
            job,
            AttemptRow(
                job.id, task.id, position, number, joined, cores, started, ended,
                str(result.cause), result.exit_code, result.signal,
                result.cpu_seconds + lease.helped_cpu_seconds, result.peak_memory, message,
            )
        )  # fmt: skip
        if result.result_file:
            storage.keep_result(state, job, task.id, position, number, result.result_file)
        if result.stdout or result.stderr:
            streams = result.stdout, result.stderr
            storage.keep_output(state, job, task.id, position, number, streams)
        if is_plain and result.cause is Cause.SUCCESS:
            succeeded.append(position)
        else:
            retries.judge(state, node, job, task, lease, result, message, started)
    if succeeded:
        node.start_failures.clear()
        code = results[0].exit_code if task.spec.instances is None else 0
        tasks.end(state, job, task, RangeSet.of(succeeded), State.FINISHED, Cause.SUCCESS, "", code)
    if not task.is_basic:
        _node_task_ended(state, job, task, node, results[0])
    else:
        tasks.update_ready(job, task)
        state.touch(job, task)
        storage.stop_if_exhausted(state, job)


def _count_companion(
    state: HeadState, job: JobEntry, lease: LeaseRecord, result: wire.Result
) -> None:
    """The attempt's row exists only once its first node has reported, which may be later."""
    first = lease.members[0]
    node = state.nodes.by_name.get(first.node)
    if node and (pool := node.leases.get(first.lease)):
        pool.record.leases[first.lease].helped_cpu_seconds += result.cpu_seconds
        state.jobs.changed_pools[pool.record.id] = pool
    else:
        row = CompanionCpu(result.cpu_seconds, job.id, lease.task, result.position, lease.number)
        state.changes.helped.append(row)


def describe(result: wire.Result, task: TaskEntry, node: str) -> str:
    if result.message:
        return result.message[:4000]
    if result.cause is Cause.SIGNAL and result.signal:
        name = signal.strsignal(result.signal) if result.signal < signal.NSIG else "unknown"
        return f"It was ended by signal {result.signal} ({name}) on {node}."
    if result.cause is Cause.EXIT_CODE:
        return f"It exited with code {result.exit_code} on {node}."
    if result.cause is Cause.TIME_LIMIT and task.spec.runtime:
        return f"It ran past its time limit of {format_duration(task.spec.runtime)} on {node}."
    return _SAID.get(result.cause, f"It could not be run to its end on {node}.")


def _node_task_ended(
    state: HeadState, job: JobEntry, task: TaskEntry, node: Node, result: wire.Result
) -> None:
    failed = task.spec.kind is TaskKind.NODE_PREP and result.cause is not Cause.SUCCESS
    goes_on = job.may_start_tasks and result.cause is not Cause.NODE_LOST
    if failed and goes_on and not startup_failures.avoid(state, job, node.name):
        message = "Node preparation failed, and no other node is left. "
        message += describe(result, task, node.name)
        transitions.halt_soon(state, job, Ending(State.FAILED, result.cause, message))
    allocations.node_task_ended(state, job, node.name)


def take_back(state: HeadState, pool: LeasePool, lease: LeaseRecord, positions: RangeSet) -> None:
    """These never started, and the node no longer has them."""
    if not positions:
        return
    job, task = pool.job, pool.job.task(lease.task)
    pools.close(state, pool, lease, positions)
    if lease.companion:
        if not lease.stops:
            pools.stop_members(state, lease, Cause.SYSTEM)
        return
    pools.stop_members(state, lease, Cause.CANCELLED)
    tasks.put_back(state, job, task, positions - lease.decided if lease.decided else positions)
    if not task.is_basic:
        allocations.node_task_ended(state, job, pool.record.node)


def lose(
    state: HeadState, node: Node, pool: LeasePool, missing: dict[int, RangeSet], message: str
) -> None:
    """The node cannot say what became of these positions, by lease."""
    presumed_running = {lease.id: positions for lease, positions in pool.running()}
    for lease_id, positions in missing.items():
        lease = pool.record.leases[lease_id]
        started = positions & presumed_running.get(lease_id, RangeSet())
        if pool.job.task(lease.task).spec.rerunnable is False:
            started = positions
        unstarted = positions - started
        if started:
            results = [
                wire.Result(
                    lease_id, p, Cause.NODE_LOST, None, lease.granted_at, state.now, message=message
                )
                for p in started
            ]
            conclude(state, node, pool, lease, results, 0.0)
        take_back(state, pool, lease, unstarted)
