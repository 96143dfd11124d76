"""A job's way from state to state. `advance` does whatever is due, and is safe to repeat."""

from hpcnode.head.core import (
    accounts,
    demands,
    dispatch,
    draining,
    pools,
    reservations,
    series,
    startup_failures,
    storage,
    tasks,
)
from hpcnode.head.state.effects import AskActivation
from hpcnode.head.state.entities import Job, Run, Task
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending, JobRecord
from hpcnode.head.views import far_apps
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State, TaskKind
from hpcnode.model.units import format_duration
from hpcnode.model.views import JobEvent
from hpcnode.scheduler.placement import may_grow, surplus
from hpcnode.scheduler.types import Placement


def enter(state: HeadState, job: Job) -> None:
    """Take a job into memory."""
    owner = job.record.owner
    state.jobs.by_id[job.id] = job
    state.jobs.count_of[owner] = state.jobs.count_of.get(owner, 0) + 1
    if state.jobs.count_of[owner] == 1:
        for node in state.nodes.by_name.values():
            accounts.check(state, node, [job])


def leave(state: HeadState, job: Job) -> None:
    owner = job.record.owner
    del state.jobs.by_id[job.id]
    state.jobs.count_of[owner] -= 1
    if not state.jobs.count_of[owner]:
        del state.jobs.count_of[owner]
    state.jobs.timers.cancel(job.id)
    state.sites.declined.pop(job.id, None)
    series.forget(state, job)


def set_state(state: HeadState, job: Job, new: State) -> None:
    record = job.record
    record.state = new
    state.touch(job)
    state.jobs.event_sequence += 1
    at = state.wall(state.now)
    assert at is not None
    state.jobs.events.append(
        JobEvent(
            sequence=state.jobs.event_sequence,
            at=at,
            job_id=job.id,
            name=record.spec.name or record.title,
            owner=record.owner,
            state=new,
            message=record.ending.message if record.ending else "",
        )
    )
    for child_id in sorted(state.jobs.dependents.pop(job.id, ())):
        if child := state.jobs.by_id.get(child_id):
            state.touch(child)
            follow(state, child, record)


def follow(state: HeadState, job: Job, parent: JobRecord) -> None:
    """Note how far a job that this one waits for has come."""
    record = job.record
    if record.state is not State.QUEUED or record.ending:
        return
    for term in [term for other, term in record.waits_for or () if other == parent.id]:
        met = {
            "after": parent.state is State.FINISHED,
            "after_end": parent.state.has_ended,
            "after_failure": parent.state in (State.FAILED, State.CANCELLED),
            "after_start": parent.state is State.RUNNING or parent.state.has_ended,
        }[term]
        if met:
            assert record.waits_for is not None
            record.waits_for.remove((parent.id, term))
        elif parent.state.has_ended and record.spec.fail_dependent_tasks is not False:
            message = f"Not run: it waited for job {parent.id}, which ended {parent.state}."
            record.ending = Ending(State.CANCELLED, Cause.DEPENDENCY, message)
            job.must_halt = True
        else:
            state.jobs.dependents.setdefault(parent.id, set()).add(job.id)


def stop_waiting(state: HeadState, job: Job) -> None:
    """Take the job off the lists of the jobs that it waits for."""
    for other in dict.fromkeys(other for other, _ in job.record.waits_for or ()):
        if waiting := state.jobs.dependents.get(other):
            waiting.discard(job.id)
            if not waiting:
                del state.jobs.dependents[other]
    job.record.waits_for = None


def enqueue(state: HeadState, job: Job, *, keep_place: bool) -> None:
    record = job.record
    if not keep_place:
        state.counters.sequence += 1
        record.sequence = state.counters.sequence
    record.deadline = record.ended_at = record.ending = record.exit_code = None
    record.expired = record.timed_out = record.checkpointed = record.displaced = False
    job.stale_demand = True
    set_state(state, job, State.QUEUED)


def start(state: HeadState, job: Job) -> None:
    record, run = job.record, pools.run_of(job)
    record.started_at, record.note, run.question = state.now, "", 0
    set_deadline(state, job)
    set_state(state, job, State.RUNNING)
    state.jobs.changed_allocations[job.id] = job
    reservations.begin_use(state, job, list(run.allocation.held))


def set_deadline(state: HeadState, job: Job) -> None:
    record = job.record
    assert record.started_at is not None
    record.deadline = record.started_at + record.spec.runtime if record.spec.runtime else None
    pools.run_of(job).allocation.ends_at = record.deadline
    if record.deadline is not None:
        state.wake_at(record.deadline, job)


def ask_activation(state: HeadState, job: Job) -> None:
    run, runtime = pools.run_of(job), job.record.spec.runtime
    state.queue.questions += 1
    run.question = state.queue.questions
    run.allocation.ends_at = state.now + runtime if runtime else None
    cores = sum(share.cores for share in run.allocation.held.values())
    state.effects.append(AskActivation(job.id, run.question, run.backfilled, cores))


def withdraw(state: HeadState, job: Job) -> None:
    """Give up the allocation of a job that has no pool."""
    if job.run:
        for name in list(job.run.allocation.held):
            reservations.vacate(state, job, name)
        reservations.close_run(state, job)
        job.stale_demand = True


def cut_short(
    state: HeadState,
    job: Job,
    chosen: dict[Task, RangeSet],
    ending: Ending,
    *,
    graceful: bool = False,
) -> bool:
    """Give unended instances their outcome now, and stop those that run. False if none."""
    cut = {task: positions & task.progress.pending for task, positions in chosen.items()}
    for pool, lease in job.leases():
        task = job.task(lease.task)
        if graceful:
            pools.recall(state, pool)
        elif task in chosen and not lease.companion:
            positions = chosen[task] & lease.positions
            pools.stop(state, pool, lease, positions, Cause.CANCELLED, force=ending.force)
            cut[task].update(positions - (lease.decided or RangeSet()))
            lease.decided = positions | (lease.decided or RangeSet())
            state.jobs.changed_pools[pool.record.id] = pool
    outcome = tasks.unfinished_as(ending.state)
    for task, positions in cut.items():
        tasks.end(state, job, task, positions, outcome, ending.cause, ending.message)
    return any(cut.values())


def halt(state: HeadState, job: Job, ending: Ending, *, graceful: bool = False) -> None:
    """End the whole job. It shows as ended at once, though its processes may take a moment."""
    job.record.ending, job.must_halt = ending, False
    everything = {
        task: RangeSet.span(0, task.progress.size)
        for task in job.tasks
        if not task.has_ended
        and (task.is_basic or task.spec.kind is TaskKind.NODE_PREP or ending.force)
    }
    cut_short(state, job, everything, ending, graceful=graceful)
    if job.record.state is not State.RUNNING:
        withdraw(state, job)
    if not (graceful and job.run):
        _finalise(state, job)
    state.touch(job)


def _finalise(state: HeadState, job: Job) -> None:
    record = job.record
    assert record.ending is not None
    record.ended_at, record.held_until = state.now, None
    stop_waiting(state, job)
    if record.ending.state is State.FINISHED:
        record.exit_code = 0
    elif culprit := _first_failure(job):
        record.exit_code = culprit.progress.exit_code
    set_state(state, job, record.ending.state)


def _first_failure(job: Job) -> Task | None:
    failed = [task for task in job.tasks if task.progress.failed and task.is_basic]
    own = (task for task in failed if task.progress.cause is not Cause.DEPENDENCY)
    return next(own, failed[0] if failed else None)


def verdict(job: Job) -> Ending:
    """How a job ends when nothing is left to run."""
    record = job.record
    if record.expired and (
        record.timed_out or job.open_instances or record.spec.run_until_canceled
    ):
        message = f"The job reached its time limit of {format_duration(record.spec.runtime or 0)}."
        return Ending(State.CANCELLED, Cause.JOB_TIME_LIMIT, message)
    culprit = _first_failure(job) if record.failed else None
    if culprit and not (culprit.progress.cause is Cause.DEPENDENCY and record.cancelled):
        progress = culprit.progress
        message = progress.message
        if record.size > 1:
            share = f"{record.failed:,} of {record.size:,}"
            message = f"{share} failed. Task {tasks.label(culprit)}: {message}"
        return Ending(State.FAILED, progress.cause or Cause.EXIT_CODE, message)
    if record.cancelled:
        message = f"{record.cancelled:,} of its {record.size:,} tasks were cancelled."
        return Ending(State.CANCELLED, Cause.CANCELLED, message)
    return Ending(State.FINISHED, Cause.SUCCESS)


def advance(state: HeadState, job: Job) -> None:
    record = job.record
    if job.must_halt and record.ending:
        halt(state, job, record.ending)
    if record.state in (State.QUEUED, State.RUNNING) and not record.ending and not record.away:
        _end_if_due(state, job)
    if job.stale_demand:
        startup_failures.reconsider(state, job)
        was_exclusive = job.demand.exclusive
        job.demand, job.stale_demand = demands.build(record, job.requirements), False
        if job.id in state.queue.waiting:
            state.queue.waiting.remove(job.id)
        if job.run:
            job.run.allocation.demand = job.demand
            draining.exclude_paused(state, job, job.run)
            for name in job.run.allocation.held if was_exclusive != job.demand.exclusive else ():
                reservations.show_exclusivity(state, name)
        state.queue.replan = True
    if job.run and record.state is not State.QUEUED:
        _advance_run(state, job, job.run)
    if record.state is State.QUEUED and not job.stale_demand:
        _advance_queued(state, job)
    elif job.id in state.queue.waiting:
        state.queue.waiting.remove(job.id)
        state.queue.replan = True
    if job.is_done and str(job.id) in state.access.sealed:
        state.access.sealed.remove(str(job.id))
        state.changes.erases_secrets = True


def _end_if_due(state: HeadState, job: Job) -> None:
    record = job.record
    if record.deadline is not None and record.deadline <= state.now:
        # The nodes end what runs. After a restart their results may show that all was in time.
        record.expired = True
    is_quiet = not (job.run and job.run.pools)
    if record.failed and record.spec.fail_on_task_failure and not record.timed_out:
        halt(state, job, verdict(job))
    elif not job.open_instances and not (record.spec.run_until_canceled and not record.expired):
        record.ending = verdict(job)
        if record.state is State.QUEUED:
            halt(state, job, record.ending)
    elif record.expired and is_quiet and not (record.checkpointed or record.displaced):
        halt(state, job, verdict(job), graceful=True)


def _advance_queued(state: HeadState, job: Job) -> None:
    record, spec = job.record, job.record.spec
    if record.held_until is not None and record.held_until <= state.now:
        record.held_until = None
    is_free = not (spec.hold or record.waits_for or record.held_until or record.away)
    is_free = is_free and not storage.must_wait(state, job)
    is_free = is_free and series.site_for(state, job) in ("local", "any")
    is_free = is_free and not far_apps.must_leave(state, spec)
    if job.run:
        job.demand.wants = ()
        is_unfit = any(state.nodes.by_name[name].is_unfit for name in job.run.allocation.held)
        if (
            is_unfit
            or draining.paused_nodes(state, job, job.run)
            or job.id in state.usage.over_quota.get(record.owner, ())
        ):
            withdraw(state, job)
        elif is_free and not job.run.question:
            ask_activation(state, job)
    elif is_free and spec.immediate:
        reservations.open_run(state, job)
        start(state, job)
    elif is_free:
        job.demand.wants = dispatch.wants(job)
        if job.id not in state.queue.waiting:
            state.queue.waiting.add(job.demand, record.sequence)
        state.queue.replan = True
    elif job.id in state.queue.waiting:
        state.queue.waiting.remove(job.id)
        state.queue.replan = True


def _advance_run(state: HeadState, job: Job, run: Run) -> None:
    if not job.may_start_tasks:
        _wind_down(state, job, run)
        return
    allocation, demand = run.allocation, job.demand
    is_preparing = reservations.PREPARING in run.phases.values()
    excluded = demand.nodes.excluded.difference(
        *(requirement.required_nodes for requirement in demand.requirements)
    )
    barred = {
        name: share
        for name, share in allocation.spare.items()
        if name in excluded or state.nodes.by_name[name].is_unfit
    }
    reservations.give_back(state, job, barred)
    if job.id in state.queue.yielding and allocation.spare:
        reservations.give_back(state, job, _surplus(state, job, run))
    dispatch.fill(state, job)
    if job.record.spec.immediate:
        return
    before, demand.wants = dict(demand.wants), dispatch.wants(job)
    if allocation.spare and not is_preparing:
        reservations.give_back(state, job, _surplus(state, job, run))
        dispatch.recall_for_idle_slots(state, job)
    if run.phases:  # Growth would count on a node that is not yet, or no longer, of use.
        state.queue.wants_more.discard(job.id)
    elif may_grow(allocation, state.nodes.approved):
        if job.id not in state.queue.wants_more or any(
            n > before.get(requirement, 0) for requirement, n in demand.wants
        ):
            state.queue.replan = True
        state.queue.wants_more.add(job.id)
    else:
        state.queue.wants_more.discard(job.id)
    if not run.pools and (demand.wants or not allocation.held):
        state.queue.idle.add(job.id)
        state.queue.replan = True
    else:
        state.queue.idle.discard(job.id)


def _surplus(state: HeadState, job: Job, run: Run) -> Placement:
    vacate = state.queue.vacate.get(job.id, frozenset())
    return surplus(
        run.allocation, state.nodes.approved, yielding=job.id in state.queue.yielding, vacate=vacate
    )


def _wind_down(state: HeadState, job: Job, run: Run) -> None:
    """Give everything back as it comes free; then end, or queue again."""
    record = job.record
    job.demand.requirements = job.demand.wants = ()
    state.queue.wants_more.discard(job.id)
    state.queue.idle.discard(job.id)
    for pool in run.pools.values():
        pools.recall(state, pool)
    reservations.give_back(state, job, run.allocation.spare)
    if run.pools or not (record.ending or record.checkpointed or record.displaced):
        return
    withdraw(state, job)
    if not record.ending:
        enqueue(state, job, keep_place=not record.checkpointed)
    elif not record.state.has_ended:
        _finalise(state, job)
    state.touch(job)
