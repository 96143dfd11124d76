"""The end of a batch: act on all that happened, and hand over what to commit and what to say."""

from dataclasses import dataclass

from hpcnode.head.core import (
    demands,
    lifecycle,
    nodes,
    pools,
    replies,
    reservations,
    restores,
    storage,
)
from hpcnode.head.forwarding import batch as grid
from hpcnode.head.state.commit import Commit, ItemRow, ProgressRow, job_row
from hpcnode.head.state.effects import Effect
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import AllocationRecord
from hpcnode.model.states import State
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.planner import plan

# A pass can make work for the next. The rest waits for the next batch, so that none is endless.
_PASSES = 8


@dataclass(slots=True)
class Batch:
    changes: Commit
    effects: list[Effect]  # to be carried out only after the commit


def next_wake(state: HeadState) -> float:
    """When a batch is due even if nothing happens."""
    moment = min(state.nodes.ticked_at + nodes.tick_interval(state), state.sites.wake_at)
    if state.queue.replan and not state.usage.disk_is_full:
        moment = min(moment, max(state.queue.plan_from, state.now + 0.05))
    return min(moment, state.jobs.timers.earliest)


def finish_batch(state: HeadState) -> Batch:
    if state.now >= state.nodes.ticked_at + nodes.tick_interval(state):
        nodes.watch(state)
        replies.forget_old(state)
        storage.wake_waiting(state)
        restores.forget_old(state)
    for job_id in state.jobs.timers.take_due(state.now):
        state.touch(state.jobs.by_id[job_id])
    advance_touched(state)
    for _ in range(_PASSES):
        if not state.queue.replan or state.now < state.queue.plan_from or state.usage.disk_is_full:
            break
        _plan(state)
    grid.decide(state)
    advance_touched(state)
    grid.speak(state)
    effects, state.effects = state.effects, []
    return Batch(_take_changes(state), effects)


def advance_touched(state: HeadState) -> None:
    while state.jobs.touched:
        touched, state.jobs.touched = state.jobs.touched, {}
        for job in touched.values():
            if job.id not in state.set_aside:
                lifecycle.advance(state, job)
    if state.queue.replan:
        state.queue.reasons = None


def _plan(state: HeadState) -> None:
    state.queue.replan = False
    if not (
        len(state.queue.waiting)
        or state.queue.wants_more
        or state.queue.yielding
        or state.queue.idle
    ):
        return
    decided = plan(demands.cluster(state), demands.waiting(state), state.now)
    moved = {
        job for job in decided.yielding if decided.vacate.get(job) != state.queue.vacate.get(job)
    }
    for job_id in sorted(decided.yielding ^ state.queue.yielding | moved):
        run = pools.run_of(state.jobs.by_id[job_id])
        state.touch(state.jobs.by_id[job_id])
        for pool in run.pools.values() if job_id in decided.yielding else ():
            pools.recall(state, pool)
    state.queue.yielding, state.queue.vacate = decided.yielding, decided.vacate
    granted = set()
    for grant in decided.assignments:
        job = state.jobs.by_id[grant.job]
        granted.add(job.id)
        if job.run:
            reservations.grant(state, job, grant.placement)
            continue
        state.queue.waiting.remove(job.id)
        reservations.open_run(state, job).backfilled = grant.backfilled
        reservations.grant(state, job, grant.placement)
        if not state.params.activation_filter:
            lifecycle.start(state, job)
    for job_id in sorted(state.queue.idle - granted):
        _displace_if_stuck(state, job_id)
    # The plan has seen its own grants.
    state.queue.replan = False
    state.queue.reasons = None
    advance_touched(state)


def _displace_if_stuck(state: HeadState, job_id: int) -> None:
    """A job that can run nothing in what it holds waits in its old place, holding nothing."""
    job = state.jobs.by_id[job_id]
    placement = pools.run_of(job).allocation.held
    if job.record.spec.run_until_canceled and placement:
        return
    if all(state.nodes.by_name[name].connected for name in placement):
        job.record.displaced = True
        state.touch(job)


def _take_changes(state: HeadState) -> Commit:
    changes, state.changes = state.changes, Commit()
    items = changes.items
    for job in state.jobs.changed.values():
        changes.jobs.append(job_row(job.record, is_live=not job.is_done))
    changes.progress = [
        ProgressRow(*key, encode(task.progress)) for key, task in state.jobs.changed_tasks.items()
    ]
    for job in state.jobs.changed_allocations.values():
        # What is held only for the activation filter's answer is planned anew after a restart.
        run = job.run if job.record.state is not State.QUEUED else None
        held = run and AllocationRecord(
            run.allocation.held, run.allocation.licenses, run.phases, run.allocation.behind
        )
        items.append(ItemRow("reservation", str(job.id), encode(held) if held else None))
    for pool_id, pool in state.jobs.changed_pools.items():
        items.append(
            ItemRow("pool", str(pool_id), encode(pool.record) if pool.outstanding else None)
        )
    for name in state.nodes.changed:
        node = state.nodes.by_name.get(name)
        items.append(ItemRow("node", name, encode(node.record) if node else None))
    for table in state.tables.values():
        table.save_into(items)
    if changes:
        state.counters.now = state.now
        changes.number(state.counters)
    state.jobs.changed, state.jobs.changed_tasks, state.jobs.changed_allocations = {}, {}, {}
    state.jobs.changed_pools, state.nodes.changed = {}, {}
    return changes


def committed(state: HeadState, changes: Commit) -> None:
    """Jobs that are done leave memory, now that they can be read from the store."""
    for row in changes.jobs:
        job = state.jobs.by_id.get(row.id)
        if job and job.is_done and job.id not in state.jobs.changed:
            lifecycle.leave(state, job)


def is_quiet(state: HeadState) -> bool:
    """Whether nothing has changed since the last batch."""
    return not (
        state.jobs.changed
        or state.jobs.changed_pools
        or state.nodes.changed
        or state.effects
        or state.changes
        or any(table.has_unsaved for table in state.tables.values())
    )
