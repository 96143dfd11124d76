"""Requests that make and change jobs."""

from contextlib import AbstractAsyncContextManager, nullcontext
from itertools import islice

from msgspec import structs

from hpcnode.head.admission import pipeline
from hpcnode.head.admission.pipeline import whole_spec as whole_spec
from hpcnode.head.auth import sealed
from hpcnode.head.core import cycle, quarantine, tasks
from hpcnode.head.core.jobs import modifying, requeuing, stopping, submitting
from hpcnode.head.events.jobs import Parents
from hpcnode.head.runtime.limiter import Turns, part_of
from hpcnode.head.runtime.registry import TryAgain, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.entities import Job
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views, selection
from hpcnode.model import inheritance, kinds
from hpcnode.model.checks import exec_limits
from hpcnode.model.checks.slips import warnings_for
from hpcnode.model.checks.validation import check_job, check_job_terms, check_origin, check_task
from hpcnode.model.errors import BadInput, HpcnodeError, Refused
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.terms import find_term, overlay
from hpcnode.model.views import JobView
from hpcnode.protocol import requests as r

_OF_AN_ACCOUNT = tuple(f"{name}=" for name in inheritance.OF_THE_ACCOUNT)


def _origin_for(caller: Caller, origin: Origin) -> Origin:
    """A workstation's account is not the cluster's, so the node describes the owner instead."""
    check_origin(origin)
    if not caller.credential:
        return origin
    kept = tuple(entry for entry in origin.env if not entry.startswith(_OF_AN_ACCOUNT))
    return structs.replace(origin, env=kept)


def _accepted(head: Head, job: Job, warnings: list[str] | None = None) -> r.Accepted:
    state = head.state
    cycle.advance_touched(state)
    warnings = warnings or []
    is_local = job.record.spec.site in (None, "local")
    if job.record.state is State.QUEUED and is_local and not state.nodes.approved:
        warnings.append(f"The cluster has no approved node yet, so job {job.id} will wait.")
    return r.Accepted(job_views.job_view(state, job.record, with_reason=False), [], warnings)


def _slips_in(specs: list[TaskSpec]) -> list[str]:
    return list(islice((warning for spec in specs for warning in warnings_for(spec)), 3))


def _is_admitted(job: Job) -> bool:
    return job.record.state in (State.QUEUED, State.RUNNING)


def _in_turn(head: Head, job_id: int) -> AbstractAsyncContextManager[None]:
    """Changes to one job meet the filter one by one, or each would make the others start over."""
    has_filter = head.state.params.submission_filter
    return part_of(head, Turns).take(job_id) if has_filter else nullcontext()


class _Snapshot:
    """Admission takes time. The job is fetched again after it, and must not have changed."""

    def __init__(self, job: Job) -> None:
        self._id, self._terms = job.id, job.record.spec
        self._shape = job.record.state, len(job.tasks)

    async def confirm(self, head: Head, spec: JobSpec) -> tuple[Job, JobSpec, Parents]:
        """The job, `spec` with any progress reported meanwhile, and the jobs that it waits for."""
        while True:
            parents = await head.records(spec.parent_ids)
            job = await head.job(self._id)
            live = head.state.jobs.by_id
            if all(other.state.has_ended or number in live for number, other in parents.items()):
                break
        record = job.record
        changed = pipeline.changed_terms(self._terms, record.spec)
        if (record.state, len(job.tasks)) != self._shape or not changed <= pipeline.PROGRESS:
            raise TryAgain
        head.engine.check_writable()
        spec = structs.replace(spec, **{name: getattr(record.spec, name) for name in changed})
        return job, spec, {n: live[n].record if n in live else p for n, p in parents.items()}


def _check_same_secrets(job: Job, spec: JobSpec) -> None:
    """A variable that is named later is already stored with the environment of earlier tasks."""
    if spec.secret != job.record.spec.secret:
        raise Refused("A job's secrets cannot be changed.", "Name them when you make a new job.")


def _take_terms(state: HeadState, job: Job, spec: JobSpec, parents: Parents) -> None:
    """What a filter or template changed while another request was judged."""
    if pipeline.changed_terms(job.record.spec, spec):
        modifying.modify(state, job, spec, parents)


def _take_tasks(state: HeadState, job: Job, specs: list[TaskSpec]) -> None:
    if specs != [task.spec for task in job.tasks]:
        tasks.replace_specs(state, job, specs)
        job.stale_demand = True
        state.touch(job)


@handles(r.CreateJob, Access.USER, writes=True)
async def create_job(head: Head, caller: Caller, request: r.CreateJob) -> r.Accepted:
    origin = _origin_for(caller, request.origin)
    spec = request.spec
    remarks: list[str] = []
    if request.submit:
        spec = await pipeline.admit(head, caller, spec, remarks=remarks)
    else:
        check_job(spec)
    exec_limits.check_together(spec, spec.tasks, origin)
    secrets = sealed.gather(head, spec, request.secrets)
    parents = await head.records(spec.parent_ids)
    head.engine.check_writable()
    job = submitting.create(
        head.state,
        spec,
        origin,
        caller.name,
        admin=caller.admin,
        submit=request.submit,
        parents=parents,
    )
    sealed.keep(head, job.record, caller, secrets)
    return _accepted(head, job, remarks + _slips_in(spec.tasks))


@handles(r.AddTasks, Access.USER, writes=True)
async def add_tasks(head: Head, caller: Caller, request: r.AddTasks) -> r.Accepted:
    origin = _origin_for(caller, request.origin)
    specs = request.tasks
    remarks: list[str] = []
    async with _in_turn(head, request.job):
        job = await head.own_job(caller, request.job)
        if not specs:
            raise BadInput("There is no task to add.")
        for spec in specs:
            check_task(spec, needs_command=not job.record.spec.app)
        exec_limits.check_together(job.record.spec, specs, origin)
        if _is_admitted(job):
            before = _Snapshot(job)
            admitted = await pipeline.admit_tasks(head, caller, job, specs, remarks)
            job, admitted, parents = await before.confirm(head, admitted)
            _take_terms(head.state, job, admitted, parents)
            specs = admitted.tasks
        added = submitting.add_tasks(head.state, job, specs, origin)
    sealed.keep(head, job.record, caller, {})
    accepted = _accepted(head, job, remarks + _slips_in(specs))
    accepted.task_ids = [task.id for task in added]
    return accepted


@handles(r.SubmitJob, Access.USER, writes=True)
async def submit_job(head: Head, caller: Caller, request: r.SubmitJob) -> r.Accepted:
    remarks: list[str] = []
    async with _in_turn(head, request.job):
        job = await head.own_job(caller, request.job)
        selection.check_unsubmitted(job)
        before, spec = _Snapshot(job), overlay(whole_spec(job), request.changes or JobSpec())
        _check_same_secrets(job, spec)
        spec = await pipeline.admit(head, caller, spec, job.record, remarks=remarks)
        job, spec, parents = await before.confirm(head, spec)
        secrets = sealed.gather(head, spec, request.secrets, job.id)
        submitting.submit(head.state, job, spec, parents)
    sealed.keep(head, job.record, caller, secrets)
    return _accepted(head, job, remarks)


def _modified(job: Job, request: r.ModifyJob) -> JobSpec:
    cleared = dict.fromkeys(find_term(JobSpec, name).name for name in request.clear)
    terms = overlay(structs.replace(job.record.spec, **cleared), request.changes)
    _check_same_secrets(job, terms)
    check_job_terms(terms)
    return terms


@handles(r.ModifyJob, Access.USER, writes=True)
async def modify_job(head: Head, caller: Caller, request: r.ModifyJob) -> r.Accepted:
    job = await head.own_job(caller, request.job)
    terms = _modified(job, request)
    if not (_is_admitted(job) and pipeline.needs_admission(caller, job.record, terms)):
        modifying.modify(head.state, job, terms, {})
        return _accepted(head, job)
    remarks: list[str] = []
    async with _in_turn(head, request.job):
        job = await head.job(request.job)
        if not _is_admitted(job):
            raise TryAgain
        before = _Snapshot(job)
        spec = structs.replace(_modified(job, request), tasks=[task.spec for task in job.tasks])
        spec = await pipeline.admit(
            head, caller, spec, job.record, action="modify", remarks=remarks
        )
        job, spec, parents = await before.confirm(head, spec)
        modifying.modify(head.state, job, spec, parents)
        _take_tasks(head.state, job, spec.tasks)
    return _accepted(head, job, remarks)


@handles(r.Cancel, Access.USER, writes=True, frees=True)
async def cancel(head: Head, caller: Caller, request: r.Cancel) -> JobView:
    job = await head.own_job(caller, request.target.job)
    stopping.cancel(head.state, job, request, caller.name)
    if request.target.task is None:
        quarantine.write_off(head.state, job)
    return _accepted(head, job).job


@handles(r.Requeue, Access.USER, writes=True)
async def requeue(head: Head, caller: Caller, request: r.Requeue) -> r.Accepted:
    remarks: list[str] = []
    async with _in_turn(head, request.target.job):
        job = await head.own_job(caller, request.target.job)
        before, spec = _Snapshot(job), whole_spec(job)
        if job.record.state is not State.NOT_SUBMITTED:
            spec = await pipeline.admit(
                head, caller, spec, job.record, action="requeue", remarks=remarks
            )
        job, spec, parents = await before.confirm(head, spec)
        secrets = sealed.gather(head, spec, request.secrets, job.id)
        remarks += _requeue_as(head.state, job, spec, request, parents)
    sealed.keep(head, job.record, caller, secrets)
    return _accepted(head, job, remarks)


def _requeue_as(
    state: HeadState, job: Job, spec: JobSpec, request: r.Requeue, parents: Parents
) -> list[str]:
    """Requeue the job with the terms that admission has given it this time."""
    record, old = job.record, whole_spec(job)
    if not record.state.has_ended:
        _take_terms(state, job, spec, parents)
    elif job.run and spec != old:
        raise Refused(f"Job {job.id} is ending.", f"Requeue it after `hpcnode job wait {job.id}`.")
    terms_before, record.spec = record.spec, structs.replace(spec, tasks=[])
    try:
        warnings = requeuing.requeue(
            state, job, request.target, failed_only=request.failed_only, parents=parents
        )
    except HpcnodeError:
        record.spec = terms_before
        raise
    _take_tasks(state, job, spec.tasks)
    return warnings


@handles(r.SendSignal, Access.USER, writes=True)
async def send_signal(head: Head, caller: Caller, request: r.SendSignal) -> None:
    job = await head.own_job(caller, request.target.job)
    to = kinds.choice(("all", "main", "steps")).read(request.to)
    stopping.send_signal(head.state, job, request.target, kinds.SIGNAL.read(request.signal), to)
