"""The job that `job resubmit` makes of an earlier one."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.records import JobRecord
from hpcnode.model import overriding
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JOB_DEPENDENCIES, PROGRESS_TERMS, JobSpec, Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep
from hpcnode.model.terms import find_term, given_terms
from hpcnode.protocol.experiments import Resubmit

_NOT_CARRIED_OVER = ("hold", "hold_until", *PROGRESS_TERMS)
# The stored environment and inputs were gathered for these.
_FIXED = ("secret", "app", "stage_in")
_NAMING_JOBS = (*JOB_DEPENDENCIES, "after_each")


class Resubmission(NamedTuple):
    spec: JobSpec
    origins: list[Origin]  # of each task
    warnings: list[str]


def plan(job: JobEntry, request: Resubmit, parents: Mapping[int, JobRecord]) -> Resubmission:
    changes, task_changes = given_terms(request.changes), given_terms(request.task_changes)
    cleared = [find_term(JobSpec, name).name for name in request.clear]
    named = {*changes, *task_changes, *cleared}
    for name in sorted(named.intersection(_FIXED)):
        raise BadInput(f"A resubmitted job's {name} cannot change.", "Submit it as a new job.")
    is_staged = any(task.origin.value.files for task in job.tasks)
    for name in sorted(named.intersection(overriding.SWEEP_TERMS)):
        if request.failed_only:
            raise BadInput(f"--failed and a new {name} contradict each other.", "Keep one.")
        if is_staged:
            raise BadInput(f"Its files were staged for the old {name}.", "Submit it as a new job.")

    before = job.record.spec
    terms = overriding.override(_carried_over(job.record, parents, cleared), changes)
    tasks, warnings = _unfinished(job) if request.failed_only else (_all_of(job), [])
    specs = [spec for _, spec in tasks]
    if terms.after_each and "after_each" not in changes:
        _check_still_paired(job, terms.after_each[0], tasks)
    if len(job.tasks) == 1 and named.isdisjoint(overriding.SWEEP_TERMS):
        specs = overriding.sized_with_job(specs, before, terms)
    specs = [
        overriding.override(spec, task_changes) if task.is_basic else spec
        for (task, _), spec in zip(tasks, specs, strict=True)
    ]
    if named.intersection(("grid", "rows")) and any(
        old.only_indices and not new.only_indices
        for (_, old), new in zip(tasks, specs, strict=True)
    ):
        warnings.append(
            f"Job {job.id} ran only some of its indices, but the copy runs every combination."
        )
    origins = [task.origin.value for task, _ in tasks]
    return Resubmission(structs.replace(terms, tasks=specs), origins, warnings)


def _carried_over(
    record: JobRecord, parents: Mapping[int, JobRecord], cleared: list[str]
) -> JobSpec:
    """What staff imposed was for the old job, and a wait that is over is not repeated."""
    spec = record.spec
    changes: dict[str, list[int] | list[str] | None] = {}
    for term in _NAMING_JOBS:
        changes[term] = [
            other
            for other in getattr(spec, term) or ()
            if other in parents
            and (term == "after_failure" or parents[other].state is not State.FINISHED)
        ] or None
    waits = [
        str(wait)
        for wait in spec.instance_waits
        if wait.job in parents
        and (wait.until == "failure" or parents[wait.job].state is not State.FINISHED)
    ]
    changes["after_instances"] = waits or None
    if spec.any_dependency and sum(len(kept or ()) for kept in changes.values()) < len(
        spec.parent_ids
    ):
        changes = dict.fromkeys(changes)
    changes |= dict.fromkeys((*_NOT_CARRIED_OVER, *(record.imposed or ()), *cleared))
    return structs.replace(spec, **changes)


def _check_still_paired(
    job: JobEntry, parent: int, tasks: list[tuple[TaskEntry, TaskSpec]]
) -> None:
    if any(spec.instances != task.spec.instances for task, spec in tasks):
        raise Refused(
            f"Job {job.id} follows job {parent} index by index, and that has not Finished.",
            f"Resubmit what failed of job {parent} and name the copy with --after-each, requeue "
            "both jobs, or add --clear after_each.",
        )


def _all_of(job: JobEntry) -> list[tuple[TaskEntry, TaskSpec]]:
    return [(task, task.spec) for task in job.tasks]


def _unfinished(job: JobEntry) -> tuple[list[tuple[TaskEntry, TaskSpec]], list[str]]:
    """The instances that Failed or were Cancelled, under their old indices."""
    if not job.record.state.has_ended:
        raise Refused(
            f"Job {job.id} has not ended, so more of it may fail.",
            f"Wait for it with `hpcnode job wait {job.id}`, or cancel it first.",
        )
    again = {
        task: positions
        for task in job.tasks
        if task.is_basic and (positions := task.progress.failed | task.progress.cancelled)
    }
    if not again:
        raise Refused(f"Nothing of job {job.id} failed.", "Leave out --failed to run it all again.")
    count = sum(map(len, again.values()))
    _pair_up(again)
    warnings = []
    if extra := sum(map(len, again.values())) - count:
        warnings.append(
            f"Instances that Finished run again too ({extra:,}), since depend_each needs the "
            f"same indices in both tasks. `hpcnode job requeue {job.id}` does not repeat them."
        )
    names = {task.spec.name for task in again}
    tasks = [
        (task, _narrowed(task, again[task], names) if task.is_basic else task.spec)
        for task in job.tasks
        if task in again or not task.is_basic
    ]
    return tasks, warnings


def _pair_up(again: dict[TaskEntry, RangeSet]) -> None:
    """Give all tasks that `depend_each` joins, directly or not, the same positions."""
    awaited = {task.spec.name for task in again} & {
        name for task in again for name in task.spec.depend_each or ()
    }
    by_name: dict[str | None, list[TaskEntry]] = {}
    names_of: dict[TaskEntry, list[str | None]] = {}
    for task in again:
        names = (task.spec.name, *(task.spec.depend_each or ()))
        names_of[task] = [name for name in names if name in awaited]
        for name in names_of[task]:
            by_name.setdefault(name, []).append(task)
    while by_name:
        joined, positions = by_name.popitem()[1], RangeSet()
        for task in joined:  # It grows meanwhile.
            if names_of[task]:
                positions.update(again[task])
            while names_of[task]:
                joined += by_name.pop(names_of[task].pop(), ())
        again.update(dict.fromkeys(joined, positions))


def _narrowed(task: TaskEntry, positions: RangeSet, names: set[str | None]) -> TaskSpec:
    """It no longer waits for tasks that Finished, since the new job lacks them."""
    spec = structs.replace(
        task.spec,
        depend=[name for name in task.spec.depend or () if name in names] or None,
        depend_each=[name for name in task.spec.depend_each or () if name in names] or None,
    )
    sweep = spec.instances
    if sweep is None or len(positions) == len(sweep):
        return spec
    indices = Sweep.of(sweep.ranges_at(positions))
    if spec.sweep:
        return structs.replace(spec, sweep=indices)
    return structs.replace(spec, only_indices=indices)
