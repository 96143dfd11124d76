"""Running again what ended badly, and restarting what runs."""

from dataclasses import dataclass

from msgspec import structs

from hpcnode.head.core import (
    counterparts,
    lifecycle,
    new_tasks,
    pools,
    remote_jobs,
    tasks,
    transitions,
)
from hpcnode.head.core.jobs import checks, modifying, queueing
from hpcnode.head.core.sharing import checks as limit_checks
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.views import selection
from hpcnode.model.errors import Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause
from hpcnode.model.terms import changed_terms
from hpcnode.model.text import plural
from hpcnode.protocol.requests import Instances


@dataclass(slots=True)
class _RequeuePlan:
    again: dict[TaskEntry, RangeSet]  # ended instances to open again
    restart: dict[TaskEntry, RangeSet]  # running ones
    leased: dict[TaskEntry, RangeSet]
    barred: int  # how many may be neither
    untouched: list[TaskEntry]  # to open again too; only the notes of halts say that they ended

    @property
    def warnings(self) -> list[str]:
        if not self.barred:
            return []
        return [f"{plural(self.barred, 'task')} may have started and must not be rerun."]


def requeue(
    state: HeadState,
    job: JobEntry,
    spec: JobSpec,
    target: Instances,
    parents: Parents,
    *,
    failed_only: bool,
) -> list[str]:
    """`spec` is the job as it was admitted this time, with all its tasks. Returns warnings."""
    record, terms = job.record, spec.terms
    has_new_terms = not record.state.has_ended and bool(changed_terms(record.spec, terms))
    if has_new_terms:
        modifying.check_terms(state, job, terms, parents)
    _check_phase(state, job, spec)
    plan = _plan(job, target, failed_only=failed_only)
    _check_plan(state, job, terms, plan, target, parents)

    has_stale_groups = record.state.has_ended and job.id in state.jobs.by_id  # after a halt
    if job.id not in state.jobs.by_id:
        lifecycle.enter(state, job)
    if has_new_terms:
        modifying.set_terms(state, job, terms, parents)
        _add_dependents(job, plan.again)  # The new terms may have failed more of them.
    record.spec = terms
    if plan.untouched:
        tasks.reopen_untouched(state, job, plan.untouched)
    _reopen(state, job, plan.again, plan.restart, plan.leased)
    if record.state.has_ended and job.run is None:
        queueing.queue(state, job, parents)
    elif record.state.has_ended:
        # Its last processes are still going down; it queues when they are gone.
        record.ending = record.ended_at = None
        transitions.move(state, job, Phase.REQUEUING)
    elif target.task is None and plan.restart and not record.spec.immediate:
        transitions.move_if_legal(state, job, Phase.REQUEUING)
    if plan.again or plan.untouched:
        queueing.queue_growth_last(state, job)
    if has_stale_groups or plan.untouched or 2 * len(plan.again) > len(job.tasks):
        tasks.relink(state, job)
    else:
        tasks.relink_around(state, job, plan.again)
    counterparts.follow(state, job, parents)
    state.touch(job)
    modifying.set_tasks(state, job, spec.tasks)
    return plan.warnings


def _check_phase(state: HeadState, job: JobEntry, spec: JobSpec) -> None:
    record = job.record
    remote_jobs.refuse_if_away(job, "it cannot be requeued yet")
    selection.check_submitted(job)
    if not record.state.has_ended and (record.ending or record.is_out_of_time(state.now)):
        raise Refused(f"Job {job.id} is ending.", f"Requeue it after `hpcnode job wait {job.id}`.")
    if record.state.has_ended and job.run and spec != selection.whole_spec(job):
        raise Refused(f"Job {job.id} is ending.", f"Requeue it after `hpcnode job wait {job.id}`.")


def _plan(job: JobEntry, target: Instances, *, failed_only: bool) -> _RequeuePlan:
    candidates, untouched, halts = selection.each_chosen(job, target, 1), [], job.record.halts
    if halts and not (target.task or failed_only or any(halt.is_finished for halt in halts)):
        untouched = [t for t in job.tasks if not t.is_touched and t.progress.cancelled]
        candidates = ((t, RangeSet.span(0, t.progress.size)) for t in job.tasks if t.is_touched)
    chosen = {
        task: positions
        for task, positions in candidates
        if task.is_basic and (task.leased or task.progress.failed or task.progress.cancelled)
    }
    leased: dict[TaskEntry, RangeSet] = {}
    for _, lease in job.leases():
        task = job.task(lease.task)
        if not lease.companion:
            leased.setdefault(task, RangeSet()).update(lease.positions)
        if lease.decided and task in chosen:
            # Those that were declared Finished stay done, though their processes linger.
            finished = (lease.decided & lease.positions) - task.progress.cancelled
            chosen[task] = chosen[task] - finished
    again, restart, barred = _sort_out(chosen, leased, failed_only=failed_only)
    _add_dependents(job, again)
    return _RequeuePlan(again, restart, leased, barred, untouched)


def _check_plan(
    state: HeadState,
    job: JobEntry,
    terms: JobSpec,
    plan: _RequeuePlan,
    target: Instances,
    parents: Parents,
) -> None:
    record = structs.replace(job.record, spec=terms)
    allocates_again = terms.run_until_canceled and record.state.has_ended and target.task is None
    reopened = [*plan.again, *plan.untouched]
    if not (reopened or plan.restart or allocates_again):
        if plan.barred:
            raise Refused(plan.warnings[0], "Submit a new job if it is safe to run that again.")
        raise Refused(f"Job {job.id} has nothing failed, cancelled or running there to requeue.")
    if record.state.has_ended:
        checks.check_parents(state, record, parents)
        limit_checks.check_queue_has_room(state, record)
    if reopened or record.state.has_ended:
        samples = new_tasks.samples(terms, reopened)
        needs = job.requirements | {task.slot_type.requirement: 1 for task in reopened}
        checks.check_fits(state, record, samples, needs)
    if job.id not in state.jobs.by_id:
        checks.check_room_for_job(state, record.owner)


def _reopen(
    state: HeadState,
    job: JobEntry,
    again: dict[TaskEntry, RangeSet],
    restart: dict[TaskEntry, RangeSet],
    leased: dict[TaskEntry, RangeSet],
) -> None:
    for task, positions in again.items():
        tasks.reopen(state, job, task, positions)
        task.progress.pending.update(positions - leased.get(task, RangeSet()))
    for pool, lease in job.leases():
        task = job.task(lease.task)
        positions = lease.positions & (again.get(task, RangeSet()) | restart.get(task, RangeSet()))
        if positions and not lease.companion:
            lease.redo = positions | (lease.redo or RangeSet())
            lease.decided = lease.decided - positions if lease.decided else None
            pools.stop(state, pool, lease, positions, Cause.REQUEUED)
            state.jobs.changed_pools[pool.record.id] = pool


def _sort_out(
    chosen: dict[TaskEntry, RangeSet], leased: dict[TaskEntry, RangeSet], *, failed_only: bool
) -> tuple[dict[TaskEntry, RangeSet], dict[TaskEntry, RangeSet], int]:
    """Ended instances to open again, running ones to restart, and how many may not be."""
    again, restart, barred = {}, {}, 0
    for task, positions in chosen.items():
        progress, held = task.progress, leased.get(task, RangeSet())
        ended = positions & (
            progress.failed if failed_only else progress.failed | progress.cancelled
        )
        running = RangeSet() if failed_only else (positions & held) - ended
        if task.spec.rerunnable is False:
            unsafe = (
                held | progress.retry_counts.may_have_started if progress.retry_counts else held
            )
            barred += len((ended | running) & unsafe)
            ended, running = ended - unsafe, RangeSet()
        if ended:
            again[task] = ended
        if running:
            restart[task] = running
    return again, restart, barred


def _add_dependents(job: JobEntry, again: dict[TaskEntry, RangeSet]) -> None:
    """Instances that failed only because of these get another chance too."""
    todo, reopened_names = list(again), set[str]()
    while todo:
        source = todo.pop()
        if not source.spec.name:
            continue
        group = job.groups[source.spec.name]
        found = [
            (task, task.progress.failed)
            for task in (() if source.spec.name in reopened_names else group.dependents)
            if task not in again and task.progress.cause is Cause.DEPENDENCY
        ]
        reopened_names.add(source.spec.name)
        if job.record.spec.fail_dependent_tasks is not False:
            found += [(t, t.progress.failed & again[source]) for t in group.dependents_each]
        for task, failed in found:
            counts, before = task.progress.retry_counts, again.get(task, RangeSet())
            if more := failed - before - (counts.may_have_started if counts else RangeSet()):
                again[task] = before | more
                todo.append(task)
