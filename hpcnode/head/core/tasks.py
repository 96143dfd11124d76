"""Instances of tasks: which could run now, how they end, and what follows for dependents."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import inf

from hpcnode.head.state.entities import (
    JobEntry,
    ReadyTasks,
    SlotType,
    TaskEntry,
    TaskGroup,
    TaskIndex,
)
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending, Halt, JobRecord
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.text import quoted
from hpcnode.scheduler.demands import memory_classes, requirement_of

LINKING_TERMS = frozenset({"fail_dependent_tasks", "after_each"})  # of a job, which `link` reads

_FAILURES_AT_ONCE = 2000  # of dependents, so that others are served while a failure spreads

_shared_slot_type = lru_cache(maxsize=4096)(SlotType)


def slot_types(specs: Sequence[TaskSpec], memory_share: int) -> list[SlotType]:
    requirements = [requirement_of(spec, memory_share) for spec in specs]
    classes = memory_classes(requirements)
    return [
        _shared_slot_type(classes[own], spec.rerunnable is not False and not spec.max_parallel)
        for spec, own in zip(specs, requirements, strict=True)
    ]


def most_asked(specs: Sequence[TaskSpec]) -> tuple[int, int]:
    """The memory and the GPUs."""
    memory = gpus = 0
    for spec in specs:
        memory = max(memory, spec.memory_limit or 0)
        gpus = max(gpus, spec.most_gpus or int(bool(spec.gpu_share)))
    return memory, gpus


def note_most(record: JobRecord, most: tuple[int, int]) -> None:
    record.most_memory = max(record.most_memory, most[0])
    record.most_gpus = max(record.most_gpus, most[1])


def link(index: TaskIndex, terms: JobSpec) -> None:
    """Fill the empty indexes from the tasks. A name that none of them bears gets an empty group."""
    for task in index.tasks:
        _enter(index, task)
    fails_dependents = terms.fail_dependent_tasks is not False
    for task in index.tasks:
        for name in task.spec.depend or ():
            group = _group(index, name)
            group.dependents.append(task)
            task.awaited += bool(group.unended)
            if fails_dependents:
                task.failed_dependency = task.failed_dependency or group.failed
        for name in task.spec.depend_each or ():
            _group(index, name).dependents_each.append(task)
        if (task.spec.depend_each or terms.after_each) and task.spec.instances:
            task.blocked = RangeSet.span(0, task.progress.size)  # until it is rechecked
            recheck_later(index, [task])
        if task.is_basic:
            update_ready(index, task)


def _group(index: TaskIndex, name: str) -> TaskGroup:
    return index.groups.get(name) or index.groups.setdefault(name, TaskGroup())


def _enter(index: TaskIndex, task: TaskEntry) -> None:
    spec = task.spec
    longest = spec.runtime if spec.runtime and task.is_basic else inf
    for seconds, _ in task.progress.runtimes or ():
        longest = max(longest, seconds or inf)
    index.longest_attempt = max(index.longest_attempt, longest)
    if task.progress.held:
        index.has_held_instances = True
    if spec.kind and not task.is_basic:
        index.node_tasks = {**(index.node_tasks or {}), spec.kind: task}
        return
    if spec.name:
        group = _group(index, spec.name)
        group.members.append(task)
        if not task.has_ended:
            group.unended += 1
        elif task.progress.failed or task.progress.cancelled:
            group.failed = group.failed or task
    if not task.has_ended:
        requirement = task.slot_type.requirement
        index.requirements[requirement] = index.requirements.get(requirement, 0) + 1


def recheck_later(job: TaskIndex, tasks: list[TaskEntry]) -> None:
    if tasks:
        job.to_recheck = job.to_recheck or {}
        job.to_recheck.update((task.id, task) for task in tasks)


def recheck_sweeps(state: HeadState, job: JobEntry) -> None:
    if len(job.to_recheck or ()) < len(job.tasks):
        recheck_later(job, job.tasks)
    state.jobs.touched[job.id] = job


def tell_followers(state: HeadState, job: JobEntry) -> None:
    for follower in state.jobs.followers.get(job.id, {}).values():
        assert follower.followed is not None
        follower.followed[job.id] = job
        recheck_sweeps(state, follower)


def relink(state: HeadState, job: JobEntry) -> None:
    """Build the indexes anew, after ended instances have been opened again."""
    job.groups, job.requirements, job.ready, job.stale_demand = {}, {}, {}, True
    job.longest_attempt, job.has_held_instances = 0.0, False
    state.jobs.to_fail.pop(job.id, None)
    for task in job.tasks:
        task.ready_count, task.blocked, task.awaited, task.failed_dependency = 0, None, 0, None
    link(job, job.record.spec)
    review(state, job, [task for task in job.tasks if task.failed_dependency])


def relink_around(state: HeadState, job: JobEntry, reopened: Collection[TaskEntry]) -> None:
    """As `relink`, but it looks only at these tasks, their namesakes and their dependents."""
    affected, job.stale_demand = set(reopened), True
    for name in dict.fromkeys(task.spec.name for task in reopened if task.spec.name):
        group = job.groups[name]
        ended = [task for task in group.members if task.has_ended]
        group.unended = len(group.members) - len(ended)
        group.failed = next((t for t in ended if t.progress.failed or t.progress.cancelled), None)
        affected.update(group.dependents, group.dependents_each)
    fails_dependents = job.record.spec.fail_dependent_tasks is not False
    in_order = sorted(affected, key=lambda task: task.id)
    for task in in_order:
        groups = [job.groups[name] for name in task.spec.depend or ()]
        task.awaited = sum(bool(group.unended) for group in groups)
        if fails_dependents:
            task.failed_dependency = next((group.failed for group in groups if group.failed), None)
        if task.blocked is not None:
            task.blocked = RangeSet.span(0, task.progress.size)  # until it is rechecked
            recheck_later(job, [task])
    review(state, job, [task for task in in_order if task.is_basic])
    for task in reversed(in_order):  # They had their turn before those that still wait.
        if task.ready_count and task in reopened:
            job.ready[task.slot_type].tasks.move_to_end(task.id, last=False)


def retype(state: HeadState, job: JobEntry) -> None:
    """Work out the slot types anew, and the indexes with them."""
    types = slot_types([task.spec for task in job.tasks], job.record.memory_share)
    for task, slot_type in zip(job.tasks, types, strict=True):
        task.slot_type = slot_type
    relink(state, job)


def join_memory_classes(state: HeadState, job: JobEntry) -> None:
    """For tasks that came a few at a time, once that halves the job's requirements."""
    if 2 * len(set(memory_classes(job.requirements).values())) < len(job.requirements):
        retype(state, job)


def update_ready(job: TaskIndex, task: TaskEntry) -> None:
    """Bring up to date how many of the task's instances could be leased now."""
    count = len(task.progress.pending)
    if kept_back := task.kept_back:
        count -= len(task.progress.pending & kept_back)
    if job.is_blocked(task) or task.failed_dependency:
        count = 0
    if count and task.spec.max_parallel:
        count = max(0, min(count, task.spec.max_parallel - task.leased))
    if count == task.ready_count:
        return
    ready = job.ready.get(task.slot_type)
    if ready is None:
        ready = job.ready[task.slot_type] = ReadyTasks()
    ready.count += count - task.ready_count
    task.ready_count = count
    if count:
        ready.tasks[task.id] = task
    else:
        del ready.tasks[task.id]
        if not ready.count:
            del job.ready[task.slot_type]


def take_ready(task: TaskEntry, count: int) -> RangeSet:
    """Take the first positions that may start off those that are pending.

    They are fewer than `count` where the time limits differ, since a lease has only one.
    """
    pending, kept_back = task.progress.pending, task.kept_back
    if not (kept_back or task.progress.runtimes):
        return pending.take(count)
    positions = (pending - (kept_back or RangeSet())).take(count)
    for _, alike in task.progress.runtimes or ():
        positions = positions & alike if positions.first() in alike else positions - alike
    pending.remove_all(positions)
    return positions


def put_back(state: HeadState, job: JobEntry, task: TaskEntry, positions: RangeSet) -> None:
    """Let leased instances wait for a slot again."""
    state.touch(job, task)
    if ending := job.record.ending:
        end(state, job, task, positions, unfinished_as(ending.state), ending.cause, ending.message)
    elif task.is_basic:
        task.progress.pending.update(positions)
        review(state, job, [task])
    else:
        end(state, job, task, positions, State.CANCELLED, Cause.CANCELLED)


def unfinished_as(job_state: State) -> State:
    """What becomes of instances that are cut short when their job ends this way."""
    return State.FINISHED if job_state is State.FINISHED else State.CANCELLED


def end(
    state: HeadState,
    job: JobEntry,
    task: TaskEntry,
    positions: RangeSet,
    outcome: State,
    cause: Cause,
    message: str = "",
    exit_code: int | None = None,
) -> None:
    """Give instances their one outcome."""
    if positions:
        review(state, job, _end(state, job, task, positions, outcome, cause, message, exit_code))


def _end(
    state: HeadState,
    job: JobEntry,
    task: TaskEntry,
    positions: RangeSet,
    outcome: State,
    cause: Cause,
    message: str,
    exit_code: int | None,
) -> list[TaskEntry]:
    """Returns the tasks whose turn may have come."""
    progress, record, count = task.progress, job.record, len(positions)
    state.touch(job, task)
    if not (progress.failed or progress.cancelled):
        progress.cause, progress.message, progress.exit_code = cause, message, exit_code
    progress.pending.remove_all(positions)
    progress.ended += count
    if outcome is State.FAILED:
        progress.failed.update(positions)
    elif outcome is State.CANCELLED:
        progress.cancelled.update(positions)
    if task.has_ended:
        progress.ended_at = state.now
    if not task.is_basic:
        return []
    if outcome is State.FINISHED:
        record.finished += count
    elif outcome is State.FAILED:
        record.failed += count
    else:
        record.cancelled += count
    update_ready(job, task)
    if job.id in state.jobs.followers:
        tell_followers(state, job)
    if task.spec.name:
        recheck_later(job, job.groups[task.spec.name].dependents_each)
    if not task.has_ended:
        return []
    job.requirements[task.slot_type.requirement] -= 1
    if not job.requirements[task.slot_type.requirement]:
        del job.requirements[task.slot_type.requirement]
        job.stale_demand = True
    if not task.spec.name:
        return []
    return _note_end(job, job.groups[task.spec.name], task)


def end_untouched(state: HeadState, job: JobEntry, ending: Ending) -> None:
    """For a job that is halted. One note in its record stands for all of their progress."""
    record, is_finished = job.record, ending.state is State.FINISHED
    halt = Halt(len(job.tasks), is_finished, ending.cause, ending.message, state.now)
    count, others = 0, []
    for task in job.tasks:
        task.ready_count, progress = 0, task.progress
        if task.is_touched:
            others.append(task)
        elif progress.ended < progress.size:
            count += progress.size
            progress.end_untouched(halt)
    if count:
        record.halts += (halt,)
        record.finished += count * is_finished
        record.cancelled += count * (not is_finished)
    # Its groups stay as they were, since nothing more starts before a requeue links them anew.
    unended = [task for task in others if task.is_basic and not task.has_ended]
    job.requirements = dict(Counter(task.slot_type.requirement for task in unended))
    job.ready, job.stale_demand = {}, True
    for task in unended:
        update_ready(job, task)
    tell_followers(state, job)


def _note_end(job: JobEntry, group: TaskGroup, task: TaskEntry) -> list[TaskEntry]:
    group.unended -= 1
    is_first_failure = not group.failed and bool(task.progress.failed or task.progress.cancelled)
    if is_first_failure:
        group.failed = task
        if job.record.spec.fail_dependent_tasks is not False:
            for dependent in group.dependents:
                dependent.failed_dependency = dependent.failed_dependency or task
    if not group.unended:
        for dependent in group.dependents:
            dependent.awaited -= 1
    return group.dependents if is_first_failure or not group.unended else []


def review(state: HeadState, job: JobEntry, tasks: list[TaskEntry]) -> None:
    """Count each task as ready, or fail it if it can never run. A loop, since chains are long."""
    todo, failures = tasks[::-1], 0
    while todo:
        task = todo.pop()
        failed = task.failed_dependency if task.progress.pending else None
        if failed is None or job.record.ending:
            update_ready(job, task)
            continue
        failures += 1
        if failures > _FAILURES_AT_ONCE:
            update_ready(job, task)
            state.jobs.to_fail.setdefault(job.id, []).append(task)
            continue
        what = "failed" if failed.progress.failed else "was cancelled"
        message = (
            f"Not run: it depends on task {failed.id} {quoted(failed.spec.name)}, which {what}."
        )
        pending = task.progress.pending.copy()
        todo += _end(state, job, task, pending, State.FAILED, Cause.DEPENDENCY, message, None)[::-1]


def fail_more_dependents(state: HeadState, job: JobEntry) -> None:
    """Some of those that `review` has left. It is called once in each batch."""
    left = state.jobs.to_fail.pop(job.id)
    if rest := left[_FAILURES_AT_ONCE:]:
        state.jobs.to_fail[job.id] = rest
    review(state, job, left[:_FAILURES_AT_ONCE])
    state.touch(job)


def reopen_untouched(state: HeadState, job: JobEntry, untouched: list[TaskEntry]) -> None:
    """All that `end_untouched` has cancelled, by taking back its notes. Then call `relink`."""
    for task in untouched:
        job.record.cancelled -= task.progress.size
        task.progress.reopen_untouched()
    job.record.halts = ()
    tell_followers(state, job)


def reopen(state: HeadState, job: JobEntry, task: TaskEntry, positions: RangeSet) -> None:
    """Take back the bad outcome of instances. The caller places them, and then relinks."""
    progress, requirement = task.progress, task.slot_type.requirement
    if task.has_ended:
        job.requirements[requirement] = job.requirements.get(requirement, 0) + 1
    job.record.failed -= len(progress.failed & positions)
    job.record.cancelled -= len(progress.cancelled & positions)
    progress.failed.remove_all(positions)
    progress.cancelled.remove_all(positions)
    progress.ended -= len(positions)
    progress.ended_at = None
    if not (progress.failed or progress.cancelled):
        progress.cause, progress.message, progress.exit_code = None, "", None
    if retry_counts := progress.retry_counts:
        retry_counts.retries.reset(positions)
        retry_counts.system_failures.reset(positions)
        retry_counts.checkpoints.reset(positions)
        retry_counts.node_faults.reset(positions)
        retry_counts.failed_starts = {
            p: at for p, at in retry_counts.failed_starts.items() if p not in positions
        }
        retry_counts.unstartable = 0
    tell_followers(state, job)
    state.touch(job, task)


def label(task: TaskEntry, position: int | None = None) -> str:
    sweep = task.spec.instances
    name = f" {quoted(task.spec.name)}" if task.spec.name else ""
    index = f" at index {sweep.index_at(position)}" if sweep and position is not None else ""
    return f"{task.id}{name}{index}"
