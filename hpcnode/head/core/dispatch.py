"""Putting a job's instances into the slots of its own allocation."""

import math

from hpcnode.head.core import pools, tasks
from hpcnode.head.state.entities import Job, Offers, Pool, Run, Shape
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import node_settings
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import Cause, State
from hpcnode.scheduler.placement import place_task, slot_size
from hpcnode.scheduler.types import Requirement

# Beside a task this long, the round trip that leasing ahead saves is not worth having.
_LONG_SECONDS = 20.0
_MOST_AHEAD_A_SLOT = 512
_MOST_AHEAD = 4096


def fill(state: HeadState, job: Job) -> None:
    """Start all that fits in the job's spare resources."""
    run = pools.run_of(job)
    if job.record.spec.immediate:
        _fill_immediate(state, job)
        return
    for shape, offers in list(job.offers.items()):
        if not run.allocation.spare:
            break
        share = slot_size(shape.requirement, state.nodes.approved, job.demand)
        if share is None:
            while offers.count and (
                where := place_task(shape.requirement, run.allocation, state.nodes.approved)
            ):
                pools.start_alone(state, job, next(iter(offers.tasks.values())), where)
            continue
        for name, spare in list(run.allocation.spare.items()):
            count = spare.how_many_fit(share, offers.count)
            if count and _is_usable(state, job, name):
                pool = run.shared_pools.get((name, shape))
                if pool is None or pool.record.share != share:
                    pool = pools.open_pool(state, job, name, share, shape)
                pools.add_slots(pool, count)
                run.low_pools[pool.record.id] = pool
                _lease(state, pool, offers, count)
                if not offers.count:
                    break
    _lease_ahead(state, job, run)


def _is_usable(state: HeadState, job: Job, name: str) -> bool:
    return state.nodes.by_name[name].info.available and name not in job.demand.nodes.excluded


def _lease(state: HeadState, pool: Pool, offers: Offers, count: int) -> None:
    parts = []
    while count and offers.count:
        task = next(iter(offers.tasks.values()))
        positions = task.progress.pending.take(min(count, task.offered))
        count -= len(positions)
        parts.append((pools.lease(state, pool, task, positions), positions))
        tasks.offer(pool.job, task)
    pools.send_work(state, pool, parts)


def _lease_ahead(state: HeadState, job: Job, run: Run) -> None:
    """Queue short instances on the nodes, so that no slot waits for the head."""
    low, run.low_pools = run.low_pools, {}
    mean = run.mean_seconds
    if mean is None or mean > _LONG_SECONDS or job.id in state.queue.yielding:
        return
    depth = min(_MOST_AHEAD_A_SLOT, math.ceil(4 * node_settings.linger(state) / max(mean, 1e-4)))
    for pool in low.values():
        offers = job.offers.get(pool.shape) if pool.shape and pool.shape.ahead else None
        target = min(_MOST_AHEAD, depth * pool.record.slots)
        if offers and pool.queued <= target // 2 and _is_usable(state, job, pool.record.node):
            # Ever smaller portions toward the end, so that the pools finish together.
            portion = math.ceil(offers.count / (2 * len(run.pools) - 1))
            _lease(state, pool, offers, min(target - pool.queued, portion))


def recall_for_idle_slots(state: HeadState, job: Job) -> None:
    """No slot may stand idle while an instance waits behind another."""
    run = pools.run_of(job)
    idle: dict[Shape, int] = {}
    busy = [pool for pool in run.pools.values() if pool.queued > 0]
    for pool in sorted(busy, key=lambda pool: (not pool.recalling, -pool.queued)):
        if pool.shape and state.nodes.by_name[pool.record.node].connected:
            if pool.shape not in idle:
                idle[pool.shape] = _idle_slots(state, job, pool.record.share)
            if idle[pool.shape] > 0:
                idle[pool.shape] -= pool.queued
                pools.recall(state, pool)


def _idle_slots(state: HeadState, job: Job, share: Resources) -> int:
    return sum(
        spare.how_many_fit(share, _MOST_AHEAD)
        for name, spare in pools.run_of(job).allocation.spare.items()
        if _is_usable(state, job, name)
    )


def wants(job: Job) -> tuple[tuple[Requirement, int], ...]:
    """Instances that could use a slot, those that wait on a node among them."""
    counts: dict[Requirement, int] = {}
    for shape, offers in job.offers.items():
        counts[shape.requirement] = counts.get(shape.requirement, 0) + offers.count
    for (_, shape), pool in job.run.shared_pools.items() if job.run else ():
        if (queued := pool.outstanding - pool.record.slots) > 0:
            counts[shape.requirement] = counts.get(shape.requirement, 0) + queued
    return tuple(counts.items())


def _fill_immediate(state: HeadState, job: Job) -> None:
    for task in [task for offers in job.offers.values() for task in offers.tasks.values()]:
        name = (task.spec.required_nodes or [""])[0]
        node = state.nodes.by_name.get(name)
        if node is None or node.unreachable:
            pending, message = task.progress.pending.copy(), f"Node {name} cannot be reached."
            tasks.end(state, job, task, pending, State.FAILED, Cause.NODE_LOST, message)
        while node and node.connected and task.offered:
            pools.start_alone(state, job, task, {name: NOTHING})
