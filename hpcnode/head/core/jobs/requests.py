"""The handler of each request about a job: find the job, act on it, and give the reply."""

from collections.abc import Sequence

from hpcnode.head.core import quarantine
from hpcnode.head.core.handlers import on
from hpcnode.head.core.jobs import modifying, requeuing, secrets, stopping, submitting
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
from hpcnode.head.state.callers import Caller, check_owner
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views, node_owners, reservations
from hpcnode.model.checks.checked import CheckedJob
from hpcnode.model.errors import NotFound
from hpcnode.model.states import State
from hpcnode.model.views import JobView
from hpcnode.protocol.requests import Accepted


@on(NewJob)
def _on_new_job(state: HeadState, event: NewJob) -> Accepted:
    job = submitting.create(
        state,
        event.job.spec,
        event.origin,
        event.caller.name,
        admin=event.caller.admin,
        groups=tuple(sorted(event.caller.groups)),
        submit=isinstance(event.job, AdmittedJob),
        parents=event.parents,
    )
    secrets.keep(state, job.record, event.sealed)
    return _accepted(state, job, _warnings_of(event.job))


@on(NewTasks)
def _on_new_tasks(state: HeadState, event: NewTasks) -> Accepted:
    job = _own_job(state, event.caller, event.job_id, event.loaded)
    checked = event.job.checked if isinstance(event.job, AdmittedJob) else event.job
    terms = event.job.spec.terms if isinstance(event.job, AdmittedJob) else job.record.spec
    added = submitting.add_tasks(state, job, terms, checked.new_tasks, event.origin, event.parents)
    secrets.keep(state, job.record, event.sealed)
    accepted = _accepted(state, job, _warnings_of(event.job))
    accepted.task_ids = [task.id for task in added]
    return accepted


@on(EnqueueJob)
def _on_enqueue(state: HeadState, event: EnqueueJob) -> Accepted:
    job = _own_job(state, event.caller, event.job_id, event.loaded)
    with groups.as_admitted(state, job, event.job.groups):
        submitting.submit(state, job, event.job.spec, event.parents)
    secrets.keep(state, job.record, event.sealed)
    return _accepted(state, job, _warnings_of(event.job))


@on(NewTerms)
def _on_new_terms(state: HeadState, event: NewTerms) -> Accepted:
    job = _own_job(state, event.caller, event.job_id, event.loaded)
    terms = event.job.spec.terms
    modifying.check_terms(state, job, terms, event.parents)
    modifying.set_terms(state, job, terms, event.parents)
    if isinstance(event.job, AdmittedJob):
        modifying.set_tasks(state, job, event.job.spec.tasks)
    return _accepted(state, job, _warnings_of(event.job))


@on(RequeueJob)
def _on_requeue(state: HeadState, event: RequeueJob) -> Accepted:
    job = _own_job(state, event.caller, event.target.job, event.loaded)
    with groups.as_admitted(state, job, event.job.groups):
        warnings = requeuing.requeue(
            state, job, event.job.spec, event.target, event.parents, failed_only=event.failed_only
        )
    secrets.keep(state, job.record, event.sealed)
    return _accepted(state, job, [*_warnings_of(event.job), *warnings])


@on(CancelJob)
def _on_cancel(state: HeadState, event: CancelJob) -> JobView:
    target = event.request.target
    job = _own_job(state, event.caller, target.job, event.loaded)
    stopping.cancel(state, job, event.request, event.caller.name)
    if target.task is None:
        quarantine.write_off(state, job)
    return _accepted(state, job, []).job


@on(SignalJob)
def _on_signal(state: HeadState, event: SignalJob) -> None:
    job = _own_job(state, event.caller, event.target.job, event.loaded)
    stopping.send_signal(state, job, event.target, event.signal, event.to)


def _own_job(state: HeadState, caller: Caller, job_id: int, loaded: JobEntry | None) -> JobEntry:
    job = state.jobs.by_id.get(job_id, loaded)
    if job is None:
        raise NotFound(f"There is no unended job {job_id}.", "See `hpcnode job list`.")
    check_owner(caller, job.record)
    return job


def _warnings_of(job: CheckedJob | AdmittedJob) -> Sequence[str]:
    if isinstance(job, AdmittedJob):
        return [*job.remarks, *job.checked.warnings]
    return job.warnings


def _accepted(state: HeadState, job: JobEntry, warnings: Sequence[str]) -> Accepted:
    cycle.advance_touched(state)
    accepted = Accepted(job_views.job_view(state, job.record, with_reason=False), [], [*warnings])
    is_local = job.record.spec.site in (None, "local")
    if job.record.state is State.QUEUED and is_local and not state.nodes.approved:
        accepted.warnings.append(
            f"The cluster has no approved node yet, so job {job.id} will wait."
        )
    if job.record.state is State.QUEUED and is_local and state.config.owners:
        accepted.warnings += node_owners.warnings_for(state, job.demand)
    accepted.warnings += reservations.warnings_for(state, job)
    return accepted
