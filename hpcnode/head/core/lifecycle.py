"""The steps of a job's life: entering memory, queuing, starting, halting and ending."""

from math import inf

from hpcnode.head.core import (
    accounts,
    allocations,
    counterparts,
    pools,
    series,
    tasks,
    transitions,
)
from hpcnode.head.state.effects import AskActivation
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import FINAL_PHASES, Phase
from hpcnode.head.state.records import Ending
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State, TaskKind
from hpcnode.model.units import format_duration

_FEW_TASKS = 100


def enter(state: HeadState, job: JobEntry) -> None:
    """Take a job into memory."""
    owner = job.record.owner
    state.jobs.by_id[job.id] = job
    state.jobs.count_of[owner] = state.jobs.count_of.get(owner, 0) + 1
    if state.jobs.count_of[owner] == 1:
        for node in state.nodes.by_name.values():
            accounts.check(state, node, [job])


def leave(state: HeadState, job: JobEntry) -> None:
    owner = job.record.owner
    del state.jobs.by_id[job.id]
    state.jobs.count_of[owner] -= 1
    if not state.jobs.count_of[owner]:
        del state.jobs.count_of[owner]
    state.jobs.timers.cancel(job.id)
    state.jobs.to_fail.pop(job.id, None)
    state.sites.declined.pop(job.id, None)
    series.forget(state, job)
    counterparts.stop_following(state, job)


def enqueue(state: HeadState, job: JobEntry, *, keep_place: bool) -> None:
    record = job.record
    if not keep_place:
        state.counters.sequence += 1
        record.sequence = state.counters.sequence
    record.deadline = record.ended_at = record.ending = record.exit_code = None
    record.timed_out = False
    job.stale_demand = True
    transitions.move(state, job, Phase.QUEUED)


def start(state: HeadState, job: JobEntry) -> None:
    record, run = job.record, pools.run_of(job)
    record.started_at, record.note, run.question = state.now, "", 0
    set_deadline(state, job)
    transitions.move(state, job, Phase.RUNNING)
    state.jobs.changed_allocations[job.id] = job
    allocations.begin_use(state, job, list(run.allocation.held))
    # The end of a reservation cannot be put off.
    if run.node_stages and not run.pools and not job.demand.reservation:
        run.awaits_prologs = True


def restart_clock(state: HeadState, job: JobEntry) -> None:
    """A prolog has ended. The time that it took is not the job's, unless the job used it."""
    if job.run and job.run.awaits_prologs and job.may_start_tasks:
        job.record.started_at = state.now
        set_deadline(state, job)


def set_deadline(state: HeadState, job: JobEntry) -> None:
    record = job.record
    assert record.started_at is not None
    record.deadline = record.started_at + record.spec.runtime if record.spec.runtime else None
    timeline, name = state.queue.timeline, job.demand.reservation
    if timeline and name and (period := timeline.period_of(name, record.started_at)):
        record.deadline = min(period.end, record.deadline or period.end)
    pools.run_of(job).allocation.ends_at = record.deadline
    state.queue.sums.note_change(job.id)
    if record.deadline is not None:
        state.wake_at(record.deadline, job)


def ask_activation(state: HeadState, job: JobEntry) -> None:
    run, runtime = pools.run_of(job), job.record.spec.runtime
    state.queue.questions += 1
    run.question = state.queue.questions
    run.allocation.ends_at = state.now + runtime if runtime else None
    state.queue.sums.note_change(job.id)
    cores = sum(share.cores for share in run.allocation.held.values())
    state.effects.append(AskActivation(job.id, run.question, run.backfilled, cores))


def withdraw(state: HeadState, job: JobEntry) -> None:
    """Give up the allocation of a job that has no pool."""
    if job.run:
        for name in list(job.run.allocation.held):
            allocations.vacate(state, job, name)
        allocations.close_run(state, job)
        job.stale_demand = True


def cut_short(
    state: HeadState,
    job: JobEntry,
    chosen: dict[TaskEntry, RangeSet],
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


def halt(state: HeadState, job: JobEntry, ending: Ending, *, graceful: bool = False) -> None:
    """End the whole job. It shows as ended at once, though its processes may take a moment."""
    job.record.ending = ending
    if len(job.tasks) > _FEW_TASKS:
        tasks.end_untouched(state, job, ending)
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
        finalise(state, job)
    elif job.record.phase is not Phase.COMPLETING:
        transitions.move(state, job, Phase.COMPLETING)
    state.touch(job)


def finalise(state: HeadState, job: JobEntry) -> None:
    record = job.record
    assert record.ending is not None
    record.ended_at, record.held_until = state.now, None
    transitions.stop_waiting(state, job)
    if record.ending.state is State.FINISHED:
        record.exit_code = 0
    elif failed := _first_failure(job):
        record.exit_code = failed.progress.exit_code
    transitions.move(state, job, FINAL_PHASES[record.ending.state])


def _first_failure(job: JobEntry) -> TaskEntry | None:
    failed = [t for t in job.tasks if t.is_touched and t.progress.failed and t.is_basic]
    own = (task for task in failed if task.progress.cause is not Cause.DEPENDENCY)
    return next(own, failed[0] if failed else None)


def verdict(job: JobEntry, *, is_out_of_time: bool = False) -> Ending:
    """How a job ends when nothing is left to run."""
    record = job.record
    if is_out_of_time and (
        record.timed_out or job.open_instances or record.spec.run_until_canceled
    ):
        message = f"The job reached its time limit of {format_duration(record.spec.runtime or 0)}."
        own_end = (record.started_at or 0) + (record.spec.runtime or inf)
        if record.deadline is not None and record.deadline < own_end:
            message = "The job reached the end of its reservation."
        return Ending(State.CANCELLED, Cause.JOB_TIME_LIMIT, message)
    failed = _first_failure(job) if record.failed else None
    if failed and not (failed.progress.cause is Cause.DEPENDENCY and record.cancelled):
        progress = failed.progress
        message = progress.message
        if record.size > 1:
            share = f"{record.failed:,} of {record.size:,}"
            message = f"{share} failed. Task {tasks.label(failed)}: {message}"
        return Ending(State.FAILED, progress.cause or Cause.EXIT_CODE, message)
    if record.cancelled:
        message = f"{record.cancelled:,} of its {record.size:,} tasks were cancelled."
        return Ending(State.CANCELLED, Cause.CANCELLED, message)
    return Ending(State.FINISHED, Cause.SUCCESS)
