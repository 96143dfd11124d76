"""What is due for a job in each phase. `advance` does it, and is safe to repeat."""

from hpcnode.head.core import (
    allocations,
    charging,
    counterparts,
    demands,
    draining,
    lifecycle,
    pools,
    series,
    startup_failures,
    storage,
    transitions,
)
from hpcnode.head.core.scheduling import dispatch, instance_waits, reserving
from hpcnode.head.core.sharing import counting, ownership
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import PHASES, Phase
from hpcnode.head.state.records import NodeStage
from hpcnode.head.views.federation import far_apps
from hpcnode.head.views.sharing import fair_share
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.states import State
from hpcnode.scheduler.demands import interned
from hpcnode.scheduler.search.placement import may_grow, surplus
from hpcnode.scheduler.types import Placement, cores_in

_REMOTE = (Phase.FORWARDED, Phase.RUNNING_REMOTELY)
_PREPARATIONS = frozenset({NodeStage.PROLOG, NodeStage.PREPARING})
_TO_BE_HALTED = (Phase.REJECTING, Phase.ABORTING)


def advance(state: HeadState, job: JobEntry) -> None:
    record = job.record
    if job.to_recheck:
        counterparts.recheck(state, job)
    if record.ending:
        if record.phase in _TO_BE_HALTED:
            lifecycle.halt(state, job, record.ending)
    elif record.phase is not Phase.NEW and record.phase not in _REMOTE:
        _end_if_due(state, job)
    if state.config.limits:
        counting.follow_job(state, job)
    if job.stale_demand and not (record.ending and not job.lease_pools()):  # It asks for no more.
        _rebuild_demand(state, job)
    if job.run and record.phase is Phase.RUNNING:
        _advance_run(state, job, job.run)
    elif job.run and record.state is not State.QUEUED:
        _wind_down(state, job, job.run)
    if record.phase is Phase.QUEUED and not job.stale_demand:
        _advance_queued(state, job)
    else:
        _leave_queue(state, job)
    if job.id in state.jobs.awaited_instances:
        instance_waits.review(state, job)
    if job.is_done and str(job.id) in state.access.sealed:
        state.access.sealed.remove(str(job.id))
        state.changes.erases_secrets = True


def _end_if_due(state: HeadState, job: JobEntry) -> None:
    record = job.record
    is_out_of_time = record.is_out_of_time(state.now) and not _waits_for_first_prolog(job)
    if is_out_of_time:
        # The nodes end what runs. After a restart their results may show that all was in time.
        transitions.move_if_legal(state, job, Phase.EXPIRING)
    fails_early = record.failed and record.spec.fail_on_task_failure and not record.timed_out
    stays_open = record.spec.run_until_canceled and not is_out_of_time
    is_complete = not job.open_instances and not stays_open
    has_expired = record.phase is Phase.EXPIRING and not (job.run and job.run.pools)
    if not (fails_early or is_complete or has_expired):
        return
    ending = lifecycle.verdict(job, is_out_of_time=is_out_of_time)
    if fails_early or record.phase is Phase.QUEUED:
        lifecycle.halt(state, job, ending)
    elif is_complete:
        record.ending = ending
        transitions.move(state, job, Phase.COMPLETING)
    else:
        lifecycle.halt(state, job, ending, graceful=True)


def _waits_for_first_prolog(job: JobEntry) -> bool:
    run = job.run
    return bool(run and run.awaits_prologs and NodeStage.PROLOG in run.node_stages.values())


def _rebuild_demand(state: HeadState, job: JobEntry) -> None:
    startup_failures.reconsider(state, job)
    was_exclusive = job.demand.exclusive
    job.demand, job.stale_demand = demands.build(job.record, job.requirements), False
    reserving.complete_demand(state, job)
    job.demand.sharer = fair_share.sharer_of(state, job.record)
    _leave_queue(state, job)
    if job.run:
        job.run.allocation.demand = job.demand
        state.queue.note_holding(job.id, job.record.owner)
        draining.leave(state, job, job.run, draining.paused_nodes(state, job, job.run))
        if job.record.state is State.RUNNING:
            ownership.respect_owners(state, job, job.run)
            reserving.make_way(state, job, job.run)
        if was_exclusive != job.demand.exclusive:
            for name in job.run.allocation.held:
                allocations.show_exclusivity(state, name)
                charging.follow(state, job, name)
    state.queue.replan = True


def _leave_queue(state: HeadState, job: JobEntry) -> None:
    if job.id in state.queue.waiting:
        state.queue.waiting.remove(job.id)
        state.queue.in_reservations.discard(job.id)
        state.queue.replan = True


def _is_free_to_start(state: HeadState, job: JobEntry) -> bool:
    """Whether only resources are lacking."""
    record, spec = job.record, job.record.spec
    if spec.hold or record.waits_for or record.held_until or storage.must_wait(state, job):
        return False
    if record.owner in state.access.suspensions or job.has_only_blocked_instances:
        return False
    if job.id in state.jobs.to_fail and not job.ready:
        return False
    return series.site_for(state, job) in (LOCAL, ANY) and not far_apps.must_leave(state, spec)


def _advance_queued(state: HeadState, job: JobEntry) -> None:
    record, spec = job.record, job.record.spec
    if record.held_until is not None and record.held_until <= state.now:
        record.held_until = None
    is_free = _is_free_to_start(state, job)
    if job.run:
        job.demand.wants = ()
        is_unfit = any(state.nodes.by_name[name].is_unfit for name in job.run.allocation.held)
        if (
            is_unfit
            or job.has_only_blocked_instances
            or draining.paused_nodes(state, job, job.run)
            or job.id in state.usage.over_quota.get(record.owner, ())
        ):
            lifecycle.withdraw(state, job)
        elif is_free and not job.run.question:
            lifecycle.ask_activation(state, job)
    elif is_free and spec.immediate:
        allocations.open_run(state, job)
        lifecycle.start(state, job)
    elif is_free:
        job.demand.wants = interned(dispatch.wants(job))
        if job.id not in state.queue.waiting:
            state.queue.waiting.add(job.demand, record.sequence)
            if job.demand.reservation:
                state.queue.in_reservations.add(job.id)
        state.queue.replan = True
    else:
        _leave_queue(state, job)


def _advance_run(state: HeadState, job: JobEntry, run: JobRun) -> None:
    allocation, demand = run.allocation, job.demand
    is_preparing = bool(run.node_stages) and not _PREPARATIONS.isdisjoint(run.node_stages.values())
    excluded = demand.nodes.excluded.difference(
        *(requirement.required_nodes for requirement in demand.requirements)
    )
    barred = {
        name: share
        for name, share in allocation.spare.items()
        if name in excluded or state.nodes.by_name[name].is_unfit
    }
    allocations.give_back(state, job, barred)
    if job.id in state.queue.leaving:
        allocations.give_back(state, job, allocation.spare)
        if not run.pools:
            transitions.move(state, job, Phase.DISPLACING)
            return
    elif job.id in state.queue.yielding and allocation.spare:
        allocations.give_back(state, job, _surplus(state, job, run))
    if run.is_shrinking:
        _shrink(state, job, run)
    dispatch.fill(state, job)
    if not run.pools and job.has_only_blocked_instances:
        transitions.move(state, job, Phase.DISPLACING)
    elif not job.record.spec.immediate:
        _resize(state, job, run, is_preparing=is_preparing)


def _shrink(state: HeadState, job: JobEntry, run: JobRun) -> None:
    """What comes free goes back, before new instances take it, until the job is small enough."""
    allocation, demand = run.allocation, job.demand

    def is_too_large() -> bool:
        held = allocation.held
        return len(held) > demand.max_nodes or cores_in(held) > demand.max_cores

    if is_too_large():
        for pool in run.pools.values():
            pools.recall(state, pool)
        by_size = sorted(allocation.held, key=lambda name: (-allocation.held[name].cores, name))
        vacate = frozenset(by_size[demand.max_nodes :])
        extra = surplus(allocation, state.nodes.approved, yielding=True, vacate=vacate)
        allocations.give_back(state, job, extra)
    run.is_shrinking = is_too_large()


def _resize(state: HeadState, job: JobEntry, run: JobRun, *, is_preparing: bool) -> None:
    """Give back what the job cannot use, and tell the planner if it could use more."""
    allocation, demand = run.allocation, job.demand
    before, demand.wants = dict(demand.wants), dispatch.wants(job)
    if allocation.spare and not is_preparing:
        allocations.give_back(state, job, _surplus(state, job, run))
        dispatch.recall_for_idle_slots(state, job)
    if run.node_stages:  # Growth would count on a node that is not yet, or no longer, of use.
        state.queue.wants_more.discard(job.id)
    elif may_grow(allocation, state.nodes.approved):
        has_grown = any(count > before.get(wanted, 0) for wanted, count in demand.wants)
        if has_grown or job.id not in state.queue.wants_more:
            state.queue.replan = True
        state.queue.wants_more.add(job.id)
    else:
        state.queue.wants_more.discard(job.id)
    if not (run.pools or is_preparing) and (demand.wants or not allocation.held):
        state.queue.idle.add(job.id)
        state.queue.replan = True
    else:
        state.queue.idle.discard(job.id)


def _surplus(state: HeadState, job: JobEntry, run: JobRun) -> Placement:
    vacate = state.queue.vacate.get(job.id, frozenset())
    return surplus(
        run.allocation, state.nodes.approved, yielding=job.id in state.queue.yielding, vacate=vacate
    )


def _wind_down(state: HeadState, job: JobEntry, run: JobRun) -> None:
    """Give everything back as it comes free; then end, or queue again."""
    job.demand.requirements = job.demand.wants = ()
    state.queue.wants_more.discard(job.id)
    state.queue.idle.discard(job.id)
    for pool in run.pools.values():
        pools.recall(state, pool)
    held, nodes = run.allocation.held, state.nodes.by_name
    # An epilog follows the job's last process on a node, and comes before any other job's turn.
    free = {
        name: share
        for name, share in run.allocation.spare.items()
        if not nodes[name].record.facts.follows_jobs or share == held[name]
    }
    allocations.give_back(state, job, free)
    phase = job.record.phase
    if run.pools or phase is Phase.EXPIRING:
        return
    lifecycle.withdraw(state, job)
    if PHASES[phase].queues_again:
        lifecycle.enqueue(state, job, keep_place=phase is not Phase.REQUEUING)
    elif phase is Phase.COMPLETING:
        lifecycle.finalise(state, job)
    state.touch(job)
