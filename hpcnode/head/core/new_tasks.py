"""Tasks made ready for a job. It reads no state, so many of them are prepared beside the loop."""

import zlib
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Raw

from hpcnode.head.core import tasks
from hpcnode.head.state.commit import TaskRow
from hpcnode.head.state.entities import JobEntry, PreparedTasks, TaskEntry, TaskGroup, TaskIndex
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.origins import SharedOrigin
from hpcnode.head.state.records import Progress
from hpcnode.model.checks import validation
from hpcnode.model.settings.sites import LOCAL
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.protocol.framing import encode

# A row for each task would make a large job's commit take seconds, and everyone waits for it.
_ROW_TASKS, _ROW_BYTES = 200, 64 << 10
_QUICKLY_WRITTEN_BYTES = 2 << 20


def prepare(
    terms: JobSpec,
    specs: Sequence[TaskSpec],
    origin: SharedOrigin,
    memory_share: int,
    first: int,
    *,
    compress: bool = False,
) -> PreparedTasks:
    """`first` is the id that the first of them gets."""
    typed = zip(specs, tasks.slot_types(specs, memory_share), strict=True)
    entries = [
        TaskEntry(number, spec, origin, Progress.untouched(spec), slot_type)
        for number, (spec, slot_type) in enumerate(typed, first)
    ]
    index = TaskIndex(tasks=entries)
    tasks.link(index, terms)
    rows = list(_rows(entries))
    spec_bytes = sum(len(data) for _, data in rows)
    if compress and spec_bytes > _QUICKLY_WRITTEN_BYTES:
        rows = [(task, encode(zlib.compress(data, level=1))) for task, data in rows]
    return PreparedTasks(
        index=index,
        origin=origin,
        memory_share=memory_share,
        rows=rows,
        spec_bytes=spec_bytes,
        samples=samples(terms, entries),
        instances=sum(task.progress.size for task in entries),
        has_sweep=any(spec.instances is not None for spec in specs),
        most=tasks.most_asked(specs),
    )


def samples(terms: JobSpec, entries: Sequence[TaskEntry]) -> list[TaskSpec]:
    """One of each kind that the checks against the cluster tell apart."""
    if terms.site not in (None, LOCAL) or terms.after_each:
        return [task.spec for task in entries]
    kinds = {
        (task.slot_type, task.spec.kind, task.spec.rerunnable, not task.spec.mount): task.spec
        for task in entries
    }
    return list(kinds.values())


def _rows(entries: Iterable[TaskEntry]) -> Iterator[tuple[TaskEntry, bytes]]:
    """Each with its first task. That stays a first one, so that new rows replace all old ones."""
    first, specs, size = None, list[bytes](), 0
    for task in entries:
        data = encode(task.spec)
        is_full = len(specs) == _ROW_TASKS or size + len(data) > _ROW_BYTES
        if first is None or task.starts_row or task.origin is not first.origin or is_full:
            if first:
                yield first, _joined(specs)
            first, specs, size, task.starts_row = task, [], 0, True
        specs.append(data)
        size += len(data)
    if first:
        yield first, _joined(specs)


def _joined(specs: list[bytes]) -> bytes:
    return specs[0] if len(specs) == 1 else encode([Raw(spec) for spec in specs])


def store_again(state: HeadState, job: JobEntry) -> None:
    """After specs or origins have changed."""
    _store(state, job, _rows(job.tasks))


def _store(state: HeadState, job: JobEntry, rows: Iterable[tuple[TaskEntry, bytes]]) -> None:
    state.changes.tasks += [TaskRow(job.id, task.id, task.origin.key, data) for task, data in rows]


def replace_specs(state: HeadState, job: JobEntry, specs: list[TaskSpec]) -> None:
    """Put in the specs as a template completed them. Their sweeps and names are unchanged."""
    for task, spec in zip(job.tasks, specs, strict=True):
        task.spec = spec
    tasks.note_most(job.record, tasks.most_asked(specs))
    store_again(state, job)
    tasks.retype(state, job)


def check_joined(job: JobEntry, new: TaskIndex) -> None:
    """Judge new tasks, which go with each other, with only those of the job that they touch."""
    validation.check_task_count(len(job.tasks) + len(new.tasks))
    for name, group in new.groups.items():
        if not group.members and name not in job.groups:
            task = (group.dependents or group.dependents_each)[0]
            raise validation.no_such_task(task.spec, name, job.groups)
    concerned = list((job.node_tasks or {}).values()) if new.node_tasks else []
    newly_waiting = []
    for name in sorted(new.groups.keys() & job.groups.keys()):
        old, added = job.groups[name], new.groups[name]
        if added.dependents_each:  # Members that others already follow have the same indices.
            concerned += old.members[:1] if old.dependents_each else old.members
        if added.members:
            concerned += old.dependents_each[:1]
        awaited = {other for task in added.members for other in validation.awaited(task.spec)}
        if awaited.difference(validation.awaited(old.members[-1].spec)):
            newly_waiting.append(name)
    concerned += _all_that_wait_for(job, newly_waiting)  # Any new cycle runs through these.
    if concerned:
        together = dict.fromkeys((*concerned, *new.tasks))
        validation.check_task_set([task.spec for task in together], is_whole=False)


def _all_that_wait_for(job: JobEntry, names: list[str]) -> Iterator[TaskEntry]:
    todo, seen = names[:], set(names)
    while todo:
        group = job.groups[todo.pop()]
        for task in (*group.dependents, *group.dependents_each):
            if name := task.spec.name:
                yield task
                if name not in seen:
                    seen.add(name)
                    todo.append(name)


def add(state: HeadState, job: JobEntry, prepared: PreparedTasks) -> None:
    """Merge their indexes into the job's, with no step for each task."""
    record, new = job.record, prepared.index
    state.origins.keep(prepared.origin)
    _store(state, job, prepared.rows)
    record.size += prepared.instances
    record.is_sweep |= prepared.has_sweep
    tasks.note_most(record, prepared.most)
    job.tasks += new.tasks
    if new.node_tasks:
        job.node_tasks = (job.node_tasks or {}) | new.node_tasks
    if new.to_recheck:
        job.to_recheck = (job.to_recheck or {}) | new.to_recheck
    if new.longest_attempt > job.longest_attempt:
        job.longest_attempt, job.stale_demand = new.longest_attempt, True
    for requirement, count in new.requirements.items():
        job.stale_demand |= requirement not in job.requirements
        job.requirements[requirement] = job.requirements.get(requirement, 0) + count
    for slot_type, ready in new.ready.items():
        own = job.ready.setdefault(slot_type, ready)
        if own is not ready:
            own.count += ready.count
            own.tasks.update(ready.tasks)
    due = []
    for name in sorted(new.groups.keys() & job.groups.keys()):
        due += _join(job, job.groups[name], new.groups.pop(name))
    job.groups.update(new.groups)
    state.touch(job)
    tasks.review(state, job, due)
    tasks.tell_followers(state, job)


def _join(job: JobEntry, old: TaskGroup, added: TaskGroup) -> list[TaskEntry]:
    """Returns the tasks that have come to wait, or can now never run."""
    due: list[TaskEntry] = []
    if bool(old.unended) != bool(added.unended):
        due += added.dependents if old.unended else old.dependents
        for task in due:
            task.awaited += 1
    if old.failed and job.record.spec.fail_dependent_tasks is not False:
        due += added.dependents
        for task in added.dependents:
            task.failed_dependency = task.failed_dependency or old.failed
    if added.members:
        tasks.recheck_later(job, old.dependents_each)
    old.unended += added.unended
    old.members += added.members
    old.dependents += added.dependents
    old.dependents_each += added.dependents_each
    return due
