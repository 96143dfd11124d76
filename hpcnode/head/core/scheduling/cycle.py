"""The end of a batch: act on all that happened, and hand over what to commit and what to say."""

from hpcnode.head.core import (
    allocations,
    charging,
    demands,
    lifecycle,
    pools,
    preemption,
    replies,
    storage,
    tasks,
    transitions,
)
from hpcnode.head.core.handlers import on
from hpcnode.head.core.nodes import restores, sessions
from hpcnode.head.core.scheduling import advancing, reserving
from hpcnode.head.core.sharing import rationing
from hpcnode.head.events.batches import ClockSet, Committed, DiskMeasured, Tick
from hpcnode.head.state.commit import Commit, ItemRow, ProgressRow, job_row
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import AllocationRecord
from hpcnode.head.views import batches, planning
from hpcnode.model.faults import WorkingOn
from hpcnode.model.states import State
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.borrowed import own_part
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.types import Assignment, Loan

# A pass can make work for the next. The rest waits for the next batch, so that none is endless.
_PASSES = 8


@on(Tick)
def _on_tick(state: HeadState, event: Tick) -> None:
    state.now = event.now


@on(ClockSet)
def _on_clock_set(state: HeadState, event: ClockSet) -> None:
    if state.skew != event.setting.skew:
        state.skew = event.setting.skew
        reserving.rebuild_timeline(state)
    if state.cluster.clock.get("") != event.setting:
        state.cluster.clock.put("", event.setting)


@on(DiskMeasured)
def _on_disk_measured(state: HeadState, event: DiskMeasured) -> None:
    state.usage.disk_is_full = event.is_full
    state.usage.free_bytes = 0 if event.is_full else event.free_bytes


def schedule(state: HeadState) -> None:
    """Act on the time, move on each job that was touched, and start those that can start."""
    if state.now >= state.queue.timeline_due or state.nodes.order_stale:
        reserving.follow_the_clock(state)
    demands.sort_nodes(state)
    if state.now >= state.nodes.ticked_at + batches.tick_interval(state):
        sessions.watch(state)
        replies.forget_old(state)
        storage.wake_waiting(state)
        restores.forget_old(state)
        if state.params.sweeps_give_way and state.queue.wants_more and len(state.queue.waiting):
            state.queue.replan = True  # A sweep's usage rises with no event to say so.
        charging.settle_if_due(state)
        rationing.watch_hours(state)
    for job_id in state.jobs.timers.take_due(state.now):
        state.touch(state.jobs.by_id[job_id])
    for job_id in [job for job in state.jobs.to_fail if job not in state.quarantine.aside]:
        with WorkingOn(job_id):
            tasks.fail_more_dependents(state, state.jobs.by_id[job_id])
    advance_touched(state)
    for _ in range(_PASSES):
        if not state.queue.replan or state.now < state.queue.plan_from or state.usage.disk_is_full:
            break
        _plan(state)


def advance_touched(state: HeadState) -> None:
    while state.jobs.touched:
        touched, state.jobs.touched = state.jobs.touched, {}
        for job in touched.values():
            if job.id not in state.quarantine.aside:
                with WorkingOn(job.id):
                    advancing.advance(state, job)
    if state.queue.replan:
        state.queue.reasons.forget()


def _plan(state: HeadState) -> None:
    state.queue.replan = False
    if not (
        len(state.queue.waiting)
        or state.queue.wants_more
        or state.queue.yielding
        or state.queue.idle
        or state.queue.borrowers
    ):
        state.queue.claims = []
        return
    parking = state.queue.waiting.parking
    parking.end_pass()  # of a forecast
    cluster = planning.cluster(state, skip_parked=True)
    decided = plan(cluster, planning.waiting(state, skip_parked=True), state.now)
    moved = {
        job for job in decided.yielding if decided.vacate.get(job) != state.queue.vacate.get(job)
    }
    moved |= decided.leaving ^ state.queue.leaving
    state.queue.leaving = decided.leaving
    for job_id in sorted(decided.yielding ^ state.queue.yielding | moved):
        job = state.jobs.by_id[job_id]
        state.touch(job)
        if job_id in decided.yielding:
            for pool in pools.run_of(job).pools.values():
                pools.recall(state, pool)
    state.queue.yielding, state.queue.vacate = decided.yielding, decided.vacate
    state.queue.head_job = decided.head_job or state.queue.head_job
    granted = {claim.demand.id for claim in decided.claims}
    preemption.settle_loans(state, decided)
    for assignment in decided.assignments:
        granted.add(assignment.job)
        with WorkingOn(assignment.job):
            _assign(state, assignment)
    for assignment in decided.loans:
        granted.add(assignment.job)
        with WorkingOn(assignment.job):
            _lend(state, assignment)
    parking.end_pass(() if decided.claims else decided.held_back)  # A claim may come to nothing.
    parking.park_unplaceable(decided.unplaceable)
    for job_id in sorted(state.queue.idle - granted):
        _displace_if_stuck(state, job_id)
    # The plan has seen its own grants. But a job that got what was idle may now take back more.
    state.queue.replan = bool(state.queue.borrowers and (decided.assignments or decided.loans))
    state.queue.replan |= decided.is_partial
    state.queue.reasons.forget()
    advance_touched(state)


def _assign(state: HeadState, assignment: Assignment) -> None:
    job = state.jobs.by_id[assignment.job]
    if job.run:
        allocations.grant(state, job, assignment.placement)
        return
    state.queue.waiting.remove(job.id)
    state.queue.in_reservations.discard(job.id)
    allocations.open_run(state, job).backfilled = assignment.backfilled
    allocations.grant(state, job, assignment.placement)
    if not state.params.activation_filter:
        lifecycle.start(state, job)


def _lend(state: HeadState, assignment: Assignment) -> None:
    job = state.jobs.by_id[assignment.job]
    loan = Loan(state.now)
    if job.run:
        before = job.run.allocation
        loan = Loan(before.loan.since if before.loan else state.now, own_part(before))
    _assign(state, assignment)
    preemption.set_loan(state, job, loan)


def _displace_if_stuck(state: HeadState, job_id: int) -> None:
    """A job that can run nothing in what it holds waits in its old place, holding nothing."""
    job = state.jobs.by_id[job_id]
    placement = pools.run_of(job).allocation.held
    if job.record.spec.run_until_canceled and placement:
        return
    if all(state.nodes.by_name[name].connected for name in placement):
        transitions.move_if_legal(state, job, Phase.DISPLACING)


def take_changes(state: HeadState) -> Commit:
    changes, state.changes = state.changes, Commit()
    items = changes.items
    for job in state.jobs.changed.values():
        with WorkingOn(job.id):
            changes.jobs.append(job_row(job.record, is_live=not job.is_done))
    changes.progress = [
        ProgressRow(*key, encode(task.progress)) for key, task in state.jobs.changed_tasks.items()
    ]
    for job in state.jobs.changed_allocations.values():
        # What is held only for the activation filter's answer is planned anew after a restart.
        run = job.run if job.record.state is not State.QUEUED else None
        held = run and AllocationRecord(
            run.allocation.held,
            dict(run.allocation.licenses.named),
            run.node_stages,
            run.allocation.behind,
            run.allocation.loan,
            run.meters,
        )
        items.append(ItemRow("reservation", str(job.id), encode(held) if held else None))
    for pool_id, pool in state.jobs.changed_pools.items():
        items.append(
            ItemRow("pool", str(pool_id), encode(pool.record) if pool.outstanding else None)
        )
    for name in state.nodes.changed:
        node = state.nodes.by_name.get(name)
        items.append(ItemRow("node", name, encode(node.record) if node else None))
    state.origins.save_into(changes.origins)
    for table in state.tables.values():
        table.save_into(items)
    if changes:
        state.counters.now = state.now
        changes.number(state.counters)
    state.jobs.changed, state.jobs.changed_tasks, state.jobs.changed_allocations = {}, {}, {}
    state.jobs.changed_pools, state.nodes.changed = {}, {}
    return changes


@on(Committed)
def _on_committed(state: HeadState, event: Committed) -> None:
    """Jobs that are done leave memory, now that they can be read from the store."""
    for row in event.changes.jobs:
        job = state.jobs.by_id.get(row.id)
        if job and job.is_done and job.id not in state.jobs.changed:
            with WorkingOn(job.id):
                lifecycle.leave(state, job)
