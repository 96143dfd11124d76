"""Changing a job's terms, which is also how it is held and released."""

from msgspec import structs

from hpcnode.head.core import (
    charging,
    counterparts,
    lifecycle,
    new_tasks,
    pools,
    remote_jobs,
    storage,
    tasks,
)
from hpcnode.head.core.jobs import checks, queueing
from hpcnode.head.core.sharing import checks as limit_checks
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import planning, quotas, selection
from hpcnode.model.checks.validation import check_preemptible
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JOB_DEPENDENCIES, JobSpec, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.terms import Trait, changed_terms, terms_with
from hpcnode.protocol import node as wire
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.planner import may_extend

_SHORT_TERMS_BYTES = 1024
_WAIT_TERMS = frozenset(
    {*JOB_DEPENDENCIES, "after_each", "after_instances", "any_dependency", "hold_until"}
)


_CHANGEABLE_WHILE_RUNNING = frozenset(terms_with(JobSpec, Trait.CHANGES_WHILE_RUNNING))


def check_room_for(state: HeadState, record: JobRecord, terms: JobSpec) -> None:
    """Short terms pass in any case, so that a job can still be held or report its progress."""
    if len(encode(terms)) > _SHORT_TERMS_BYTES:
        quotas.check_room(state, record.owner, quotas.growth(record, terms))


def check_terms(
    state: HeadState,
    job: JobEntry,
    spec: JobSpec,
    parents: Parents,
    specs: list[TaskSpec] | None = None,
) -> None:
    """Refuse unless `spec` may become all of the job's terms, and `specs`, if any, its tasks."""
    record = job.record
    checks.refuse_if_ending(state, job, "Submit a new job, or requeue this one first.")
    changed = changed_terms(record.spec, spec)
    remote_jobs.check_change(job, changed)
    proposed = structs.replace(record, spec=spec)
    if record.state is State.RUNNING:
        _check_running_change(state, job, spec, changed)
    elif changed & _WAIT_TERMS and record.state is State.QUEUED:
        checks.check_parents(state, proposed, parents)
        counterparts.check(state, spec, selection.task_specs(job), parents)
    if "preemptible" in changed:
        check_preemptible(spec, (task.spec for task in job.tasks))
    if record.state is not State.NOT_SUBMITTED:
        if specs and specs != selection.task_specs(job):
            remote_jobs.refuse_if_away(job, "its tasks cannot change")
            unended = (
                new
                for task, new in zip(job.tasks, specs, strict=True)
                if task.is_basic and not task.has_ended
            )
            checks.check_fits(state, proposed, list(unended), {})
        else:
            named = selection.task_specs(job) if spec.immediate else []
            checks.check_fits(state, proposed, named, job.requirements)
    if record.state is State.QUEUED:
        limit_checks.check_queue_has_room(state, proposed)
    check_room_for(state, record, spec)


def set_terms(state: HeadState, job: JobEntry, spec: JobSpec, parents: Parents) -> None:
    """After `check_terms`. It refuses nothing."""
    record = job.record
    changed = changed_terms(record.spec, spec)
    storage.charge(state, record, records=quotas.growth(record, spec))
    if record.state is State.QUEUED:
        lifecycle.withdraw(state, job)
    if "project" in changed and job.id in state.queue.allocations:
        charging.settle(state, job)  # The time so far is the old project's.
    record.spec, job.stale_demand = spec, True
    state.touch(job)
    if changed & {"cores", "nodes", "sockets", "excluded_nodes", "priority"}:
        queueing.queue_growth_last(state, job)
    if job.run and changed & {"cores", "nodes", "sockets"}:
        job.run.is_shrinking = True
    if "priority" in changed:
        state.counters.sequence += 1
        record.sequence = state.counters.sequence
    if changed & tasks.LINKING_TERMS:
        tasks.relink(state, job)
    if record.state is State.QUEUED and changed & _WAIT_TERMS:
        queueing.set_waits(state, job, parents)
    if record.state is State.RUNNING and "runtime" in changed:
        lifecycle.set_deadline(state, job)
        for name in dict.fromkeys(pool.record.node for pool, _ in job.leases()):
            state.send(
                state.nodes.by_name[name], wire.SetDeadline(job.id, pools.seconds_left(state, job))
            )


def set_tasks(state: HeadState, job: JobEntry, specs: list[TaskSpec]) -> None:
    """Put in the job's tasks as a template has completed them, or their owner changed them."""
    if specs != selection.task_specs(job):
        # What waits on a node would pass a new `max_parallel`.
        for pool, _ in job.leases():
            pools.recall(state, pool)
        new_tasks.replace_specs(state, job, specs)
        job.stale_demand = True
        state.touch(job)


def _check_running_change(
    state: HeadState, job: JobEntry, spec: JobSpec, changed: set[str]
) -> None:
    record = job.record
    if fixed := sorted(changed - _CHANGEABLE_WHILE_RUNNING):
        raise Refused(
            f"Job {job.id} is running, so {' and '.join(fixed)} can no longer change.",
            "Cancel it and submit it again.",
        )
    if "runtime" in changed and record.deadline is not None and record.started_at is not None:
        ends_at = record.started_at + spec.runtime if spec.runtime else None
        if (ends_at is None or ends_at > record.deadline) and job.id in state.queue.allocations:
            cluster, waiting = planning.cluster(state), planning.waiting(state)
            if reason := may_extend(cluster, waiting, job.id, ends_at, state.now):
                raise Refused(reason.sentence, reason.advice)
