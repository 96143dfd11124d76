"""The handler of each request about a job: find the job, act on it, and give the reply."""

from collections.abc import Sequence

from hpcnode.head.core import quarantine
from hpcnode.head.core.handlers import on
from hpcnode.head.core.jobs import imposing, modifying, requeuing, secrets, stopping, submitting
from hpcnode.head.core.scheduling import cycle
from hpcnode.head.core.sharing import groups
from hpcnode.head.events.jobs import (
    AdmittedJob,
    CancelJob,
    EnqueueJob,
    NewJob,
    NewTasks,
    NewTerms,
    RequeueJob,
    SignalJob,
)
from hpcnode.head.state.callers import Caller, check_may_change, check_owner
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views, reservations
from hpcnode.head.views.nodes import node_owners
from hpcnode.model.checks.checked import CheckedJob
from hpcnode.model.errors import NotFound
from hpcnode.model.states import State
from hpcnode.model.units import format_duration
from hpcnode.model.views import JobView
from hpcnode.protocol.requests import Accepted


@on(NewJob)
def _on_new_job(state: HeadState, event: NewJob) -> Accepted:
    secrets.check_room(state, event.caller.name, event.sealed)
    job = submitting.create(
        state,
        event.job.spec,
        event.origin,
        event.caller.name,
        admin=event.caller.admin,
        groups=tuple(sorted(event.caller.groups)),
        submit=isinstance(event.job, AdmittedJob),
        parents=event.parents,
        prepared=event.prepared,
    )
    if event.task_origins:
        submitting.set_origins(state, job, event.task_origins)
    secrets.keep(state, job.record, event.sealed)
    notice = _notice(state) if isinstance(event.job, AdmittedJob) else []
    return _accepted(state, job, [*notice, *_warnings_of(event.job)])


@on(NewTasks)
def _on_new_tasks(state: HeadState, event: NewTasks) -> Accepted:
    job = _own_job(state, event.caller, event.job_id, event.loaded)
    checked = event.job.checked if isinstance(event.job, AdmittedJob) else event.job
    terms = event.job.spec.terms if isinstance(event.job, AdmittedJob) else job.record.spec
    imposing.check(state, event.caller, job.record, terms)
    added = submitting.add_tasks(
        state, job, terms, checked.new_tasks, event.origin, event.parents, event.prepared
    )
    secrets.keep(state, job.record, event.sealed)
    accepted = _accepted(state, job, _warnings_of(event.job))
    accepted.task_ids = list(added)
    return accepted


@on(EnqueueJob)
def _on_enqueue(state: HeadState, event: EnqueueJob) -> Accepted:
    job = _own_job(state, event.caller, event.job_id, event.loaded)
    before = job.record.spec
    imposing.check(state, event.caller, job.record, event.job.spec)
    secrets.check_room(state, job.record.owner, event.sealed, job.id)
    with groups.as_admitted(state, job, event.job.groups):
        submitting.submit(state, job, event.job.spec, event.parents)
    imposing.note(event.caller, job.record, before, event.named)
    secrets.keep(state, job.record, event.sealed)
    return _accepted(state, job, [*_notice(state), *_warnings_of(event.job)])


@on(NewTerms)
def _on_new_terms(state: HeadState, event: NewTerms) -> Accepted:
    job = _job(state, event.job_id, event.loaded)
    before, terms = job.record.spec, event.job.spec.terms
    check_may_change(event.caller, job.record, event.named)
    imposing.check(state, event.caller, job.record, terms)
    tasks = event.job.spec.tasks or None  # A change of terms alone need not bring them.
    modifying.check_terms(state, job, terms, event.parents, tasks)
    modifying.set_terms(state, job, terms, event.parents)
    imposing.note(event.caller, job.record, before, event.named, binds=event.binds_owner)
    if tasks:
        modifying.set_tasks(state, job, tasks)
    return _accepted(state, job, _warnings_of(event.job))


@on(RequeueJob)
def _on_requeue(state: HeadState, event: RequeueJob) -> Accepted:
    job = _own_job(state, event.caller, event.target.job, event.loaded)
    imposing.check(state, event.caller, job.record, event.job.spec)
    secrets.check_room(state, job.record.owner, event.sealed, job.id)
    with groups.as_admitted(state, job, event.job.groups):
        warnings = requeuing.requeue(
            state, job, event.job.spec, event.target, event.parents, failed_only=event.failed_only
        )
    secrets.keep(state, job.record, event.sealed)
    return _accepted(state, job, [*_warnings_of(event.job), *warnings])


@on(CancelJob)
def _on_cancel(state: HeadState, event: CancelJob) -> JobView:
    target = event.request.target
    job = _job(state, target.job, event.loaded)
    # To finish a job would start those that wait for its success, which is more than to cancel it.
    if event.request.finish or not event.caller.operator:
        check_owner(event.caller, job.record)
    stopping.cancel(state, job, event.request, event.caller.name)
    if target.task is None:
        quarantine.write_off(state, job)
    return _accepted(state, job, []).job


@on(SignalJob)
def _on_signal(state: HeadState, event: SignalJob) -> None:
    job = _own_job(state, event.caller, event.target.job, event.loaded)
    stopping.send_signal(state, job, event.target, event.signal, event.to)


def _job(state: HeadState, job_id: int, loaded: JobEntry | None) -> JobEntry:
    job = state.jobs.by_id.get(job_id, loaded)
    if job is None:
        raise NotFound(f"There is no unended job {job_id}.", "See `hpcnode job list`.")
    return job


def _own_job(state: HeadState, caller: Caller, job_id: int, loaded: JobEntry | None) -> JobEntry:
    job = _job(state, job_id, loaded)
    check_owner(caller, job.record)
    return job


def _notice(state: HeadState) -> list[str]:
    text = state.cluster.notice.get("")
    return [f"Notice: {text}"] if text else []


def _warnings_of(job: CheckedJob | AdmittedJob) -> Sequence[str]:
    if isinstance(job, AdmittedJob):
        return [*job.remarks, *job.checked.warnings]
    return job.warnings


def _accepted(state: HeadState, job: JobEntry, warnings: Sequence[str]) -> Accepted:
    asked_for_no_limit = job.record.spec.runtime == 0
    cycle.advance_touched(state)
    accepted = Accepted(job_views.job_view(state, job.record, with_reason=False), [], [*warnings])
    if asked_for_no_limit and (runtime := job.record.spec.runtime):
        accepted.warnings.append(
            f"Job {job.id} gets a time limit of {format_duration(runtime)}, the longest that "
            "`hpcnode limits` allows it."
        )
    is_local = job.record.spec.site in (None, "local")
    if job.record.state is State.QUEUED and is_local and not state.nodes.approved:
        accepted.warnings.append(
            f"The cluster has no approved node yet, so job {job.id} will wait."
        )
    if job.record.state is State.QUEUED and is_local and state.config.owners:
        accepted.warnings += node_owners.warnings_for(state, job.demand)
    accepted.warnings += reservations.warnings_for(state, job)
    return accepted
