"""Putting a job's instances into the slots of its own allocation."""

import math

from hpcnode.head.core import pools, tasks
from hpcnode.head.state.entities import JobEntry, JobRun, LeasePool, ReadyTasks, SlotType
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.nodes import node_settings
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import Cause, State
from hpcnode.scheduler.search.placement import place_task, slot_size
from hpcnode.scheduler.types import Requirement

# Beside a task this long, the round trip that leasing ahead saves is not worth having.
_LONG_SECONDS = 20.0
_MOST_AHEAD_A_SLOT = 512
_MOST_AHEAD = 4096
_MOST_TASKS_A_TURN = 512  # Unlike instances, each costs the head a lease, while everyone waits.


def fill(state: HeadState, job: JobEntry) -> None:
    """Start all that fits in the job's spare resources."""
    run = pools.run_of(job)
    if job.record.spec.immediate:
        _fill_immediate(state, job)
        return
    for slot_type, ready in list(job.ready.items()):
        if not run.allocation.spare:
            break
        share = slot_size(slot_type.requirement, state.nodes.approved, job.demand)
        if share is None:
            _start_one_by_one(state, job, slot_type, ready)
            continue
        for name, spare in list(run.allocation.spare.items()):
            count = spare.how_many_fit(share, ready.count)
            if count and _is_usable(state, job, name):
                pool = run.shared_pools.get((name, slot_type))
                if pool is None or pool.record.share != share:
                    pool = pools.open_pool(state, job, name, share, slot_type)
                pools.add_slots(pool, count)
                run.low_pools[pool.record.id] = pool
                _lease(state, pool, ready, count)
                if not ready.count:
                    break
    _lease_ahead(state, job, run)


def _start_one_by_one(
    state: HeadState, job: JobEntry, slot_type: SlotType, ready: ReadyTasks
) -> None:
    """For tasks that have no slot of one size, such as those that span nodes."""
    allocation = pools.run_of(job).allocation
    while ready.count:
        placement = place_task(slot_type.requirement, allocation, state.nodes.approved)
        if not placement:
            return
        pools.start_alone(state, job, next(iter(ready.tasks.values())), placement)


def _is_usable(state: HeadState, job: JobEntry, name: str) -> bool:
    return state.nodes.by_name[name].info.available and name not in job.demand.nodes.excluded


def _lease(state: HeadState, pool: LeasePool, ready: ReadyTasks, count: int) -> None:
    parts = []
    while count and ready.count:
        task = next(iter(ready.tasks.values()))
        positions = tasks.take_ready(task, min(count, task.ready_count))
        count -= len(positions)
        parts.append((pools.lease(state, pool, task, positions), positions))
        tasks.update_ready(pool.job, task)
    pools.send_work(state, pool, parts)


def _lease_ahead(state: HeadState, job: JobEntry, run: JobRun) -> None:
    """Queue short instances on the nodes, so that no slot waits for the head."""
    low, run.low_pools = run.low_pools, {}
    mean = run.mean_seconds
    if mean is None or mean > _LONG_SECONDS or run.is_shrinking or job.id in state.queue.yielding:
        return
    depth = min(_MOST_AHEAD_A_SLOT, math.ceil(4 * node_settings.linger(state) / max(mean, 1e-4)))
    for pool in low.values():
        ready = (
            job.ready.get(pool.slot_type)
            if pool.slot_type and pool.slot_type.may_lease_ahead
            else None
        )
        target = min(_MOST_AHEAD, depth * pool.record.slots)
        if ready and pool.queued <= target // 2 and _is_usable(state, job, pool.record.node):
            # Ever smaller portions toward the end, so that the pools finish together.
            portion = math.ceil(ready.count / (2 * len(run.pools) - 1))
            if len(ready.tasks) > _MOST_TASKS_A_TURN:
                portion = min(portion, _MOST_TASKS_A_TURN)
            _lease(state, pool, ready, min(target - pool.queued, portion))


def recall_for_idle_slots(state: HeadState, job: JobEntry) -> None:
    """No slot may stand idle while an instance waits behind another."""
    run = pools.run_of(job)
    idle: dict[SlotType, int] = {}
    busy = [pool for pool in run.pools.values() if pool.queued > 0]
    for pool in sorted(busy, key=lambda pool: (not pool.recalling, -pool.queued)):
        if pool.slot_type and state.nodes.by_name[pool.record.node].connected:
            if pool.slot_type not in idle:
                idle[pool.slot_type] = _idle_slots(state, job, pool.record.share)
            if idle[pool.slot_type] > 0:
                idle[pool.slot_type] -= pool.queued
                pools.recall(state, pool)


def _idle_slots(state: HeadState, job: JobEntry, share: Resources) -> int:
    return sum(
        spare.how_many_fit(share, _MOST_AHEAD)
        for name, spare in pools.run_of(job).allocation.spare.items()
        if _is_usable(state, job, name)
    )


def wants(job: JobEntry) -> tuple[tuple[Requirement, int], ...]:
    """Instances that could use a slot, those that wait on a node among them."""
    counts: dict[Requirement, int] = {}
    for slot_type, ready in job.ready.items():
        counts[slot_type.requirement] = counts.get(slot_type.requirement, 0) + ready.count
    shared_pools = job.run.shared_pools if job.run else {}
    for (_, slot_type), pool in shared_pools.items():
        if (queued := pool.outstanding - pool.record.slots) > 0:
            counts[slot_type.requirement] = counts.get(slot_type.requirement, 0) + queued
    return tuple(counts.items())


def _fill_immediate(state: HeadState, job: JobEntry) -> None:
    for task in [task for ready in job.ready.values() for task in ready.tasks.values()]:
        name = (task.spec.required_nodes or [""])[0]
        node = state.nodes.by_name.get(name)
        if node is None or node.unreachable or node.is_switched_off:
            why = "is asleep or rebooting" if node and node.is_switched_off else "cannot be reached"
            pending, message = task.progress.pending.copy(), f"Node {name} {why}."
            tasks.end(state, job, task, pending, State.FAILED, Cause.NODE_LOST, message)
        while node and node.connected and task.ready_count:
            pools.start_alone(state, job, task, {name: NOTHING})
