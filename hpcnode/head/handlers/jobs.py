"""Requests that make and change jobs."""

from msgspec import structs

from hpcnode.head.admission import sealed
from hpcnode.head.admission.pipeline import admit
from hpcnode.head.callers import Caller
from hpcnode.head.core import commands, cycle, views
from hpcnode.head.core.entities import Job
from hpcnode.head.handlers.registry import Access, TryAgain, handles
from hpcnode.head.service import Head
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.terms import find_term, overlay
from hpcnode.model.validation import check_job, check_job_terms, check_origin, check_task
from hpcnode.model.views import JobView
from hpcnode.wire import requests as r


def whole_spec(job: Job) -> JobSpec:
    return structs.replace(job.record.spec, tasks=[task.spec for task in job.tasks])


def _accepted(head: Head, job: Job, warnings: list[str] | None = None) -> r.Accepted:
    state = head.state
    cycle.advance_touched(state)
    warnings = warnings or []
    is_local = job.record.spec.site in (None, "local")
    if job.record.state is State.QUEUED and is_local and not state.machines:
        warnings.append(f"The cluster has no approved node yet, so job {job.id} will wait.")
    return r.Accepted(views.job_view(state, job.record, with_reason=False), [], warnings)


async def _admit_change(
    head: Head, caller: Caller, job: Job, spec: JobSpec
) -> tuple[Job, JobSpec, commands.Parents]:
    """Admission takes time, so the job is fetched again, and must not have changed meanwhile."""
    before = job.record.spec, len(job.tasks)
    spec = await admit(head, caller, spec, job.record)
    while True:
        parents = await head.records(commands.parent_ids(spec))
        job = await head.job(job.id)
        live = head.state.jobs
        if all(other.state.has_ended or number in live for number, other in parents.items()):
            break
    if (job.record.spec, len(job.tasks)) != before:
        raise TryAgain
    head.engine.check_writable()
    return job, spec, {n: live[n].record if n in live else p for n, p in parents.items()}


@handles(r.CreateJob, Access.USER, writes=True)
async def create_job(head: Head, caller: Caller, request: r.CreateJob) -> r.Accepted:
    check_origin(request.origin)
    spec = request.spec
    if request.submit:
        spec = await admit(head, caller, spec)
    else:
        check_job(spec)
    secrets = sealed.gather(head, spec, request.secrets)
    parents = await head.records(commands.parent_ids(spec))
    head.engine.check_writable()
    job = commands.create(
        head.state,
        spec,
        request.origin,
        caller.name,
        admin=caller.admin,
        submit=request.submit,
        parents=parents,
    )
    sealed.keep(head, job.record, caller, secrets)
    return _accepted(head, job)


@handles(r.AddTasks, Access.USER, writes=True)
async def add_tasks(head: Head, caller: Caller, request: r.AddTasks) -> r.Accepted:
    check_origin(request.origin)
    job = await head.own_job(caller, request.job)
    specs = request.tasks
    if not specs:
        raise BadInput("There is no task to add.")
    for spec in specs:
        check_task(spec, needs_command=not job.record.spec.app)
    if job.record.state is not State.NOT_SUBMITTED and not job.record.state.has_ended:
        whole = whole_spec(job)
        whole.tasks += specs
        job, admitted, _ = await _admit_change(head, caller, job, whole)
        specs = admitted.tasks[-len(specs) :]
    added = commands.add_tasks(head.state, job, specs, request.origin)
    accepted = _accepted(head, job)
    accepted.task_ids = [task.id for task in added]
    return accepted


@handles(r.SubmitJob, Access.USER, writes=True)
async def submit_job(head: Head, caller: Caller, request: r.SubmitJob) -> r.Accepted:
    job = await head.own_job(caller, request.job)
    commands.check_unsubmitted(job)
    spec = overlay(whole_spec(job), request.changes or JobSpec())
    job, spec, parents = await _admit_change(head, caller, job, spec)
    secrets = sealed.gather(head, spec, request.secrets, job.id)
    commands.submit(head.state, job, spec, parents)
    sealed.keep(head, job.record, caller, secrets)
    return _accepted(head, job)


@handles(r.ModifyJob, Access.USER, writes=True)
async def modify_job(head: Head, caller: Caller, request: r.ModifyJob) -> r.Accepted:
    job = await head.own_job(caller, request.job)
    cleared = dict.fromkeys(find_term(JobSpec, name).name for name in request.clear)
    spec = overlay(structs.replace(whole_spec(job), **cleared), request.changes)
    if spec.secret != job.record.spec.secret:
        raise Refused("A job's secrets cannot be changed.", "Submit a new job.")
    check_job_terms(spec)
    parents: commands.Parents = {}
    if job.record.state is not State.NOT_SUBMITTED and not job.record.state.has_ended:
        job, spec, parents = await _admit_change(head, caller, job, spec)
    commands.modify(head.state, job, spec, parents)
    return _accepted(head, job)


@handles(r.Cancel, Access.USER, writes=True)
async def cancel(head: Head, caller: Caller, request: r.Cancel) -> JobView:
    job = await head.own_job(caller, request.target.job)
    commands.cancel(head.state, job, request, caller.name)
    return _accepted(head, job).job


@handles(r.Requeue, Access.USER, writes=True)
async def requeue(head: Head, caller: Caller, request: r.Requeue) -> r.Accepted:
    job = await head.own_job(caller, request.target.job)
    job, _, parents = await _admit_change(head, caller, job, whole_spec(job))
    secrets = sealed.gather(head, job.record.spec, request.secrets, job.id)
    warnings = commands.requeue(
        head.state, job, request.target, failed_only=request.failed_only, parents=parents
    )
    sealed.keep(head, job.record, caller, secrets)
    return _accepted(head, job, warnings)


@handles(r.SendSignal, Access.USER, writes=True)
async def send_signal(head: Head, caller: Caller, request: r.SendSignal) -> None:
    job = await head.own_job(caller, request.target.job)
    to = kinds.choice(("all", "main", "steps")).read(request.to)
    commands.send_signal(head.state, job, request.target, kinds.SIGNAL.read(request.signal), to)
