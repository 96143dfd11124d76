"""Instances of tasks: which could run now, how they end, and what follows for dependents."""

from math import inf

from hpcnode.head.state.commit import TaskRow
from hpcnode.head.state.entities import JobEntry, ReadyTasks, SlotType, TaskEntry, TaskGroup
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.origins import SharedOrigin
from hpcnode.head.state.records import Progress
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import Cause, State, TaskKind
from hpcnode.model.text import quoted
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.demands import requirement_of


def make_task(
    state: HeadState,
    job: JobEntry,
    number: int,
    spec: TaskSpec,
    origin: SharedOrigin,
    progress: Progress,
) -> TaskEntry:
    return TaskEntry(number, spec, origin, progress, _slot_type(state, job, spec))


def _slot_type(state: HeadState, job: JobEntry, spec: TaskSpec) -> SlotType:
    requirement = requirement_of(spec, job.record.memory_share)
    key = requirement, spec.rerunnable is not False and not spec.max_parallel
    return state.jobs.slot_types.setdefault(key, SlotType(*key))


def add(
    state: HeadState, job: JobEntry, specs: list[TaskSpec], origin: SharedOrigin
) -> list[TaskEntry]:
    added = []
    for spec in specs:
        sweep = spec.instances
        is_basic = spec.kind in (None, TaskKind.BASIC)
        size = len(sweep) if sweep else int(is_basic)
        progress = Progress(
            size=size, pending=RangeSet.span(0, size), failed=RangeSet(), cancelled=RangeSet()
        )
        task = make_task(state, job, len(job.tasks) + 1, spec, origin, progress)
        job.tasks.append(task)
        job.record.size += size
        job.record.is_sweep |= sweep is not None
        state.changes.tasks.append(TaskRow(job.id, task.id, origin.key, encode(spec)))
        state.touch(job, task)
        added.append(task)
    link(state, job, added)
    _tell_followers(state, job)
    return added


def replace_specs(state: HeadState, job: JobEntry, specs: list[TaskSpec]) -> None:
    """Put in the specs as a template completed them. Their sweeps and names are unchanged."""
    for task, spec in zip(job.tasks, specs, strict=True):
        if spec != task.spec:
            task.spec, task.slot_type = spec, _slot_type(state, job, spec)
            state.changes.tasks.append(TaskRow(job.id, task.id, task.origin.key, encode(spec)))
    relink(state, job)


def link(state: HeadState, job: JobEntry, tasks: list[TaskEntry]) -> None:
    """Enter tasks in the job's indexes."""
    reopened: dict[str, TaskGroup] = {}
    for task in tasks:
        spec, record = task.spec, job.record
        record.most_memory = max(record.most_memory, spec.memory_limit or 0)
        record.most_gpus = max(record.most_gpus, spec.gpus or int(bool(spec.gpu_share)))
        longest = spec.runtime if spec.runtime and task.is_basic else inf
        if longest > job.longest_attempt:
            job.longest_attempt, job.stale_demand = longest, True
        if spec.kind and not task.is_basic:
            job.node_tasks = {**(job.node_tasks or {}), spec.kind: task}
            continue
        if spec.name:
            group = job.groups.setdefault(spec.name, TaskGroup())
            group.members.append(task)
            _recheck_later(job, group.dependents_each)
            if not task.has_ended:
                group.unended += 1
                if group.dependents:
                    reopened[spec.name] = group
            elif task.progress.failed or task.progress.cancelled:
                group.failed = group.failed or task
        if not task.has_ended:
            requirement = task.slot_type.requirement
            job.stale_demand |= requirement not in job.requirements
            job.requirements[requirement] = job.requirements.get(requirement, 0) + 1
    for task in tasks:
        for name in task.spec.depend or ():
            job.groups[name].dependents.append(task)
        if task.spec.depend_each or job.record.spec.after_each:
            _block(job, task)
    waiting = [task for group in reopened.values() for task in group.dependents]
    _review(state, job, [task for task in (*tasks, *waiting) if task.is_basic])


def _block(job: JobEntry, task: TaskEntry) -> None:
    """Until `counterparts.recheck` has looked."""
    if task.spec.instances:
        for name in task.spec.depend_each or ():
            job.groups[name].dependents_each.append(task)
        task.blocked = RangeSet.span(0, task.progress.size)
        _recheck_later(job, [task])


def _recheck_later(job: JobEntry, tasks: list[TaskEntry]) -> None:
    if tasks:
        job.to_recheck = job.to_recheck or {}
        job.to_recheck.update((task.id, task) for task in tasks)


def recheck_sweeps(state: HeadState, job: JobEntry) -> None:
    _recheck_later(job, job.tasks)
    state.jobs.touched[job.id] = job


def _tell_followers(state: HeadState, job: JobEntry) -> None:
    for follower in state.jobs.followers.get(job.id, {}).values():
        assert follower.followed is not None
        follower.followed[job.id] = job
        recheck_sweeps(state, follower)


def relink(state: HeadState, job: JobEntry) -> None:
    """Build the indexes anew, after ended instances have been opened again."""
    job.groups, job.requirements, job.ready, job.stale_demand = {}, {}, {}, True
    job.longest_attempt = 0.0
    for task in job.tasks:
        task.ready_count, task.blocked = 0, None
    link(state, job, job.tasks)


def _failed_dependency(job: JobEntry, task: TaskEntry) -> TaskEntry | None:
    if job.record.spec.fail_dependent_tasks is not False:
        for name in task.spec.depend or ():
            if failed := job.groups[name].failed:
                return failed
    return None


def update_ready(job: JobEntry, task: TaskEntry) -> None:
    """Bring up to date how many of the task's instances could be leased now."""
    count = len(task.progress.pending)
    if task.blocked:
        count -= len(task.progress.pending & task.blocked)
    if count and task.spec.depend and (job.is_blocked(task) or _failed_dependency(job, task)):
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
    """Take the first positions that may start off those that are pending."""
    pending = task.progress.pending
    if not task.blocked:
        return pending.take(count)
    positions = (pending - task.blocked).take(count)
    pending.remove_all(positions)
    return positions


def put_back(state: HeadState, job: JobEntry, task: TaskEntry, positions: RangeSet) -> None:
    """Let leased instances wait for a slot again."""
    state.touch(job, task)
    if ending := job.record.ending:
        end(state, job, task, positions, unfinished_as(ending.state), ending.cause, ending.message)
    elif task.is_basic:
        task.progress.pending.update(positions)
        _review(state, job, [task])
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
        _review(state, job, _end(state, job, task, positions, outcome, cause, message, exit_code))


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
        _tell_followers(state, job)
    if task.spec.name:
        _recheck_later(job, job.groups[task.spec.name].dependents_each)
    if not task.has_ended:
        return []
    job.requirements[task.slot_type.requirement] -= 1
    if not job.requirements[task.slot_type.requirement]:
        del job.requirements[task.slot_type.requirement]
        job.stale_demand = True
    if not task.spec.name:
        return []
    group = job.groups[task.spec.name]
    group.unended -= 1
    if not group.failed and (progress.failed or progress.cancelled):
        group.failed = task
        return group.dependents
    return [] if group.unended else group.dependents


def _review(state: HeadState, job: JobEntry, tasks: list[TaskEntry]) -> None:
    """Count each task as ready, or fail it if it can never run. A loop, since chains are long."""
    todo = tasks[::-1]
    while todo:
        task = todo.pop()
        failed = _failed_dependency(job, task) if task.progress.pending else None
        if failed is None or job.record.ending:
            update_ready(job, task)
            continue
        what = "failed" if failed.progress.failed else "was cancelled"
        message = (
            f"Not run: it depends on task {failed.id} {quoted(failed.spec.name)}, which {what}."
        )
        pending = task.progress.pending.copy()
        todo += _end(state, job, task, pending, State.FAILED, Cause.DEPENDENCY, message, None)[::-1]


def reopen(state: HeadState, job: JobEntry, task: TaskEntry, positions: RangeSet) -> None:
    """Take back the bad outcome of instances. The caller places them, and then calls `relink`."""
    progress = task.progress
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
    _tell_followers(state, job)
    state.touch(job, task)


def label(task: TaskEntry, position: int | None = None) -> str:
    sweep = task.spec.instances
    name = f" {quoted(task.spec.name)}" if task.spec.name else ""
    index = f" at index {sweep.index_at(position)}" if sweep and position is not None else ""
    return f"{task.id}{name}{index}"
