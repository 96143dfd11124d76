"""The end of a batch: act on all that happened, and hand over what to commit and what to say."""

from dataclasses import dataclass

from hpcnode.head.core import demands, lifecycle, nodes, pools, reservations, restores, storage
from hpcnode.head.forwarding import batch as grid
from hpcnode.head.state.head_state import MOST_REPLIES, REPLY_MEMORY_SECONDS, Effect, HeadState
from hpcnode.head.state.records import Changes, Reservation
from hpcnode.model.states import State
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.planner import plan

# A pass can make work for the next. The rest waits for the next batch, so that none is endless.
_PASSES = 8


@dataclass(slots=True)
class Batch:
    changes: Changes
    effects: list[Effect]  # to be carried out only after the commit


def next_wake(state: HeadState) -> float:
    """When a batch is due even if nothing happens."""
    moment = min(state.ticked_at + nodes.tick_interval(state), state.grid.wake_at)
    if state.replan and not state.disk_is_full:
        moment = min(moment, max(state.plan_from, state.now + 0.05))
    return min(moment, state.timers.earliest)


def finish_batch(state: HeadState) -> Batch:
    if state.now >= state.ticked_at + nodes.tick_interval(state):
        nodes.watch(state)
        _forget_replies(state)
        storage.wake_waiting(state)
        restores.forget_old(state)
    for job_id in state.timers.take_due(state.now):
        state.touch(state.jobs[job_id])
    advance_touched(state)
    for _ in range(_PASSES):
        if not state.replan or state.now < state.plan_from or state.disk_is_full:
            break
        _plan(state)
    grid.decide(state)
    advance_touched(state)
    grid.speak(state)
    effects, state.effects = state.effects, []
    return Batch(_take_changes(state), effects)


def advance_touched(state: HeadState) -> None:
    while state.touched:
        touched, state.touched = state.touched, {}
        for job in touched.values():
            if job.id not in state.set_aside:
                lifecycle.advance(state, job)
    if state.replan:
        state.reasons = None


def _plan(state: HeadState) -> None:
    state.replan = False
    if not (len(state.line) or state.hungry or state.yielding or state.idle):
        return
    decided = plan(demands.cluster(state), demands.waiting(state), state.now)
    moved = {job for job in decided.yielding if decided.vacate.get(job) != state.vacate.get(job)}
    for job_id in sorted(decided.yielding ^ state.yielding | moved):
        run = pools.run_of(state.jobs[job_id])
        state.touch(state.jobs[job_id])
        for pool in run.pools.values() if job_id in decided.yielding else ():
            pools.recall(state, pool)
    state.yielding, state.vacate = decided.yielding, decided.vacate
    granted = set()
    for grant in decided.grants:
        job = state.jobs[grant.job]
        granted.add(job.id)
        if job.run:
            reservations.grant(state, job, grant.allocation)
            continue
        state.line.remove(job.id)
        reservations.open_run(state, job).backfilled = grant.backfilled
        reservations.grant(state, job, grant.allocation)
        if not state.params.activation_filter:
            lifecycle.start(state, job)
    for job_id in sorted(state.idle - granted):
        _displace_if_stuck(state, job_id)
    # The plan has seen its own grants.
    state.replan = False
    state.reasons = None
    advance_touched(state)


def _displace_if_stuck(state: HeadState, job_id: int) -> None:
    """A job that can run nothing in what it holds waits in its old place, holding nothing."""
    job = state.jobs[job_id]
    allocation = pools.run_of(job).holding.allocation
    if job.record.spec.run_until_canceled and allocation:
        return
    if all(state.nodes[name].connected for name in allocation):
        job.record.displaced = True
        state.touch(job)


def _forget_replies(state: HeadState) -> None:
    old: list[str] = []
    for key, (at, _) in state.replies.items():
        if at > state.now - REPLY_MEMORY_SECONDS and len(state.replies) - len(old) <= MOST_REPLIES:
            break
        old.append(key)
    for key in old:
        del state.replies[key]


def _take_changes(state: HeadState) -> Changes:
    changes, state.changes = state.changes, Changes()
    items = changes.items
    for job in state.changed_jobs.values():
        record, spec = job.record, job.record.spec
        changes.jobs.append(
            (
                *(job.id, record.owner, spec.name or record.title, spec.project or ""),
                *(spec.template or "Default", record.state.value, record.ended_at),
                *(not job.is_done, encode(record)),
            )
        )
    changes.progress = [(*key, encode(task.progress)) for key, task in state.changed_tasks.items()]
    for job in state.changed_reservations.values():
        # What is held only for the activation filter's answer is planned anew after a restart.
        run = job.run if job.record.state is not State.QUEUED else None
        held = run and Reservation(
            run.holding.allocation, run.holding.licenses, run.phases, run.holding.behind
        )
        items.append(("reservation", str(job.id), encode(held) if held else None))
    for pool_id, pool in state.changed_pools.items():
        items.append(("pool", str(pool_id), encode(pool.record) if pool.outstanding else None))
    for name in state.changed_nodes:
        node = state.nodes.get(name)
        items.append(("node", name, encode(node.record) if node else None))
    items += [("storage", owner, encode(sums)) for owner, sums in state.changed_storage.items()]
    state.changed_storage = {}
    if changes:
        state.counters.now = state.now
        items.append(("counters", "", encode(state.counters)))
    state.changed_jobs, state.changed_tasks, state.changed_reservations = {}, {}, {}
    state.changed_pools, state.changed_nodes = {}, {}
    return changes


def committed(state: HeadState, changes: Changes) -> None:
    """Jobs that are done leave memory, now that they can be read from the store."""
    for row in changes.jobs:
        job = state.jobs.get(row[0])
        if job and job.is_done and job.id not in state.changed_jobs:
            lifecycle.leave(state, job)


def is_quiet(state: HeadState) -> bool:
    """Whether nothing has changed since the last batch."""
    return not (
        state.changed_jobs
        or state.changed_pools
        or state.changed_nodes
        or state.effects
        or state.changes
    )
