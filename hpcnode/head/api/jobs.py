"""Requests that make and change jobs: check, admit, and apply one event."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

import trio
from msgspec import structs

from hpcnode.head.admission import pipeline
from hpcnode.head.admission.offloading import prepare_if_large, run_check
from hpcnode.head.admission.snapshot import JobSnapshot, load_parents
from hpcnode.head.auth import sealed
from hpcnode.head.events.jobs import (
    AdmittedJob,
    CancelJob,
    EnqueueJob,
    NewInstanceTerms,
    NewJob,
    NewTasks,
    NewTerms,
    Parents,
    RequeueJob,
    SignalJob,
)
from hpcnode.head.runtime.limiter import KeyedLimiter
from hpcnode.head.runtime.registry import TryAgain, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, check_may_change
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.parts.access import check_not_suspended
from hpcnode.head.store import files as stored_files
from hpcnode.head.views import resubmission, selection
from hpcnode.model import kinds, overriding
from hpcnode.model.checks.checked import CheckedJob, check_added, check_change, check_new
from hpcnode.model.checks.validation import check_task
from hpcnode.model.errors import BadInput, NotPermitted, Refused
from hpcnode.model.execution import inheritance
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.terms import find_term, given_terms, overlay
from hpcnode.model.views import JobView
from hpcnode.protocol import requests as r
from hpcnode.protocol.experiments import Resubmit
from hpcnode.protocol.instances import ModifyInstances

_OF_AN_ACCOUNT = tuple(f"{name}=" for name in inheritance.OF_THE_ACCOUNT)
# Past either, no more jobs join a `CreateJobs`, so that nobody waits long for it.
_TASKS_AT_ONCE, _ADMISSION_SECONDS = 200, 1.0


def _origin_for(caller: Caller, origin: Origin) -> Origin:
    """A workstation's account is not the cluster's, so the node describes the owner instead."""
    if not caller.credential:
        return origin
    kept = tuple(entry for entry in origin.env if not entry.startswith(_OF_AN_ACCOUNT))
    return structs.replace(origin, env=kept)


def _is_submitted_and_unended(job: JobEntry) -> bool:
    return job.record.state in (State.QUEUED, State.RUNNING)


def _in_turn(head: Head, job_id: int) -> AbstractAsyncContextManager[None]:
    """Changes to one job are judged one by one, or each would make the others start over."""
    return head.part(KeyedLimiter).take(job_id)


def _overlaid(job: JobEntry, changes: JobSpec, clear: Sequence[str] = ()) -> JobSpec:
    """The job's terms, as the request would have them."""
    cleared = dict.fromkeys(find_term(JobSpec, name).name for name in clear)
    terms = overlay(structs.replace(job.record.spec, **cleared), changes)
    # A variable that is named later is already stored with the environment of earlier tasks.
    if terms.secret != job.record.spec.secret:
        raise Refused("A job's secrets cannot be changed.", "Name them when you make a new job.")
    return terms


def _named(changes: JobSpec, clear: Sequence[str] = ()) -> frozenset[str]:
    return frozenset([*given_terms(changes), *(find_term(JobSpec, name).name for name in clear)])


@handles(r.CreateJob, Access.USER, writes=True)
async def create_job(head: Head, caller: Caller, request: r.CreateJob) -> r.Accepted:
    check_not_suspended(head.state.access, caller.name)
    origin = _origin_for(caller, request.origin)
    checked = await run_check(head, request.spec.tasks, partial(check_new, request.spec, origin))
    job = await pipeline.admit(head, caller, checked) if request.submit else checked
    secrets = sealed.gather(head, job.spec, request.secrets)
    prepared = await prepare_if_large(head, job.spec, job.spec.tasks, origin)
    parents = await load_parents(head, job.spec)
    head.engine.check_writable()
    parts = sealed.seal(head, head.state.counters.job + 1, caller.name, caller, secrets)
    return head.engine.apply(NewJob(caller, job, origin, parents, parts, prepared=prepared))


@handles(r.CreateJobs, Access.USER, writes=True)
async def create_jobs(
    head: Head, caller: Caller, request: r.CreateJobs
) -> list[tuple[int, list[str]]]:
    origin = _origin_for(caller, request.origin)
    jobs = await _admit_some(head, caller, request.specs, origin)
    # Only the first can be very large.
    prepared = (
        await prepare_if_large(head, jobs[0].spec, jobs[0].spec.tasks, origin) if jobs else None
    )
    parents = await load_parents(head, *(job.spec for job in jobs))
    head.engine.check_writable()
    made: list[tuple[int, list[str]]] = []
    try:
        for job in jobs:
            secrets = sealed.gather(head, job.spec, request.secrets)
            parts = sealed.seal(head, head.state.counters.job + 1, caller.name, caller, secrets)
            accepted = head.engine.apply(NewJob(caller, job, origin, parents, parts, (), prepared))
            prepared = None
            made.append((accepted.job.id, accepted.warnings))
    except (BadInput, Refused):
        if not made:
            raise
    return made


async def _admit_some(
    head: Head, caller: Caller, specs: list[JobSpec], origin: Origin
) -> list[AdmittedJob]:
    """The first of these jobs, and those after it up to one that is refused or must come alone."""
    check_not_suspended(head.state.access, caller.name)
    deadline, tasks, jobs = trio.current_time() + _ADMISSION_SECONDS, 0, list[AdmittedJob]()
    try:
        for spec in specs:
            tasks += len(spec.tasks)
            is_enough = tasks > _TASKS_AT_ONCE or trio.current_time() > deadline
            if jobs and (is_enough or spec.immediate):  # The audit trail looks only at the first.
                break
            checked = await run_check(head, spec.tasks, partial(check_new, spec, origin))
            jobs.append(await pipeline.admit(head, caller, checked))
            await trio.lowlevel.checkpoint()
    except (BadInput, Refused):
        if not jobs:
            raise
    return jobs


@handles(r.AddTasks, Access.USER, writes=True)
async def add_tasks(head: Head, caller: Caller, request: r.AddTasks) -> r.Accepted:
    origin = _origin_for(caller, request.origin)
    async with _in_turn(head, request.job):
        job = await head.own_job(caller, request.job)
        check_not_suspended(head.state.access, job.record.owner)
        if not request.tasks:
            raise BadInput("There is no task to add.")
        before, must_admit = JobSnapshot(job), _is_submitted_and_unended(job)
        check = partial(check_added, job.record.spec, request.tasks, origin)
        checked = await run_check(head, request.tasks, check)
        added: CheckedJob | AdmittedJob = checked
        parents: Parents = Parents()
        if must_admit:
            admitted = await pipeline.admit_tasks(head, caller, job, checked)
            new = admitted.checked.new_tasks
            prepared = await prepare_if_large(head, admitted.spec, new, origin, job)
            job, added, parents = await before.confirm(head, admitted)
        else:
            prepared = await prepare_if_large(head, checked.spec, checked.new_tasks, origin, job)
            job = await before.fetch_unchanged(head)
        parts = sealed.seal(head, job.id, job.record.owner, caller, {})
        return head.engine.apply(
            NewTasks(caller, job.id, added, origin, parents, parts, job, prepared)
        )


@handles(r.SubmitJob, Access.USER, writes=True)
async def submit_job(head: Head, caller: Caller, request: r.SubmitJob) -> r.Accepted:
    async with _in_turn(head, request.job):
        job = await head.own_job(caller, request.job)
        selection.check_unsubmitted(job)
        terms = _overlaid(job, request.changes or JobSpec())
        job, admitted, parents = await _readmit(head, caller, job, terms, "submit")
        secrets = sealed.gather(head, admitted.spec, request.secrets, job.id)
        parts = sealed.seal(head, job.id, job.record.owner, caller, secrets)
        named = _named(request.changes or JobSpec())
        return head.engine.apply(EnqueueJob(caller, job.id, admitted, parents, parts, job, named))


@handles(r.ModifyJob, Access.USER, writes=True)
async def modify_job(head: Head, caller: Caller, request: r.ModifyJob) -> r.Accepted:
    job, named = await head.job(request.job), _named(request.changes, request.clear)
    parents = Parents()
    if "hold_until" in named and job.record.spec.parent_ids:  # All its waits are then set anew.
        parents = await load_parents(head, job.record.spec)
        job = await head.job(request.job)
    if request.max_parallel is not None:
        named |= {"max_parallel"}
    check_may_change(caller, job.record, named)
    terms, binds = _overlaid(job, request.changes, request.clear), not request.owner_may_undo
    tasks = _changed_tasks(job, terms, request.max_parallel)
    needs_admission = bool(tasks) or pipeline.needs_admission(caller, job.record, terms)
    if not (_is_submitted_and_unended(job) and needs_admission):
        checked = check_change(terms, tasks or [])
        return head.engine.apply(NewTerms(caller, job.id, checked, parents, job, named, binds))
    async with _in_turn(head, request.job):
        job = await head.job(request.job)
        if not _is_submitted_and_unended(job):
            raise TryAgain
        terms = _overlaid(job, request.changes, request.clear)
        tasks = _changed_tasks(job, terms, request.max_parallel)
        job, admitted, parents = await _readmit(head, caller, job, terms, "modify", tasks)
        return head.engine.apply(NewTerms(caller, job.id, admitted, parents, job, named, binds))


def _changed_tasks(job: JobEntry, terms: JobSpec, limit: int | None) -> list[TaskSpec] | None:
    """The job's tasks, if they change together with its terms."""
    if limit is not None:
        most = kinds.COUNT.read(limit) or None
        if not job.record.is_sweep:
            raise Refused(f"Job {job.id} has no sweep for --max-parallel to limit.")
        return [
            structs.replace(spec, max_parallel=most) if spec.instances else spec
            for spec in selection.task_specs(job)
        ]
    if len(job.tasks) == 1 and job.tasks[0].is_basic and job.record.state is State.QUEUED:
        old = selection.task_specs(job)
        # A task that names no size was not sized with its job.
        if any(getattr(old[0], size) for size in overriding.SIZES):
            new = overriding.sized_with_job(old, job.record.spec, terms)
            return None if new == old else check_new(structs.replace(terms, tasks=new)).new_tasks
    return None


@handles(ModifyInstances, Access.USER, writes=True)
async def modify_instances(head: Head, caller: Caller, request: ModifyInstances) -> JobView:
    target, runtimes = request.target, {}
    async with _in_turn(head, target.job):
        job = await head.job(target.job)
        if request.runtime is not None:
            check_may_change(caller, job.record, {"runtime"})
            selection.check_submitted(job)
            check_task(TaskSpec(runtime=request.runtime), needs_command=False)
            # The template and the filter judge the time limit as if the whole task had it.
            chosen = selection.choose(job, target)
            specs = [
                structs.replace(task.spec, runtime=request.runtime) if task in chosen else task.spec
                for task in job.tasks
            ]
            job, admitted, _ = await _readmit(head, caller, job, job.record.spec, "modify", specs)
            runtimes = {task.id: admitted.spec.tasks[task.id - 1].runtime or 0.0 for task in chosen}
        return head.engine.apply(NewInstanceTerms(caller, target, request.hold, runtimes, job))


@handles(Resubmit, Access.USER, writes=True)
async def resubmit(head: Head, caller: Caller, request: Resubmit) -> r.Accepted:
    old = await head.own_job(caller, request.job)
    if not caller.owns(old.record):
        raise NotPermitted(
            f"Job {old.id} is {old.record.owner}'s, and a copy would run as yours.",
            "Use `hpcnode job requeue`.",
        )
    waited_for = await head.records(old.record.spec.parent_ids)
    spec, origins, warnings = resubmission.plan(old, request, waited_for)
    first = origins[0] if origins else Origin(arch=old.record.arch)
    checked = await run_check(head, spec.tasks, partial(check_new, spec, first))
    job = await pipeline.admit(head, caller, checked)
    secrets = sealed.gather(head, job.spec, request.secrets)
    inputs = {origin.files for origin in origins} - {""}
    if inputs - (await stored_files.contents(head.database, caller.name, inputs)).keys():
        raise Refused(f"The staged inputs of job {old.id} are no longer kept.", "Submit it anew.")
    prepared = await prepare_if_large(head, job.spec, job.spec.tasks, first)
    parents = await load_parents(head, job.spec)
    head.engine.check_writable()
    parts = sealed.seal(head, head.state.counters.job + 1, caller.name, caller, secrets)
    each = origins if any(origin is not first for origin in origins) else []
    accepted = head.engine.apply(NewJob(caller, job, first, parents, parts, each, prepared))
    accepted.warnings += warnings
    return accepted


@handles(r.Requeue, Access.USER, writes=True)
async def requeue(head: Head, caller: Caller, request: r.Requeue) -> r.Accepted:
    async with _in_turn(head, request.target.job):
        job = await head.own_job(caller, request.target.job)
        selection.check_submitted(job)
        job, admitted, parents = await _readmit(head, caller, job, job.record.spec, "requeue")
        secrets = sealed.gather(head, admitted.spec, request.secrets, job.id)
        parts = sealed.seal(head, job.id, job.record.owner, caller, secrets)
        return head.engine.apply(
            RequeueJob(caller, request.target, admitted, request.failed_only, parents, parts, job)
        )


async def _readmit(
    head: Head,
    caller: Caller,
    job: JobEntry,
    terms: JobSpec,
    action: str,
    tasks: list[TaskSpec] | None = None,
) -> tuple[JobEntry, AdmittedJob, Parents]:
    """Admit a job that the head already has, under these terms."""
    before, checked = JobSnapshot(job), check_change(terms, tasks or selection.task_specs(job))
    admitted = await pipeline.admit(head, caller, checked, job.record, action)
    return await before.confirm(head, admitted)


@handles(r.Cancel, Access.USER, writes=True, frees=True)
async def cancel(head: Head, caller: Caller, request: r.Cancel) -> JobView:
    job = await head.job(request.target.job)
    return head.engine.apply(CancelJob(caller, request, job))


@handles(r.SendSignal, Access.USER, writes=True)
async def send_signal(head: Head, caller: Caller, request: r.SendSignal) -> None:
    job = await head.own_job(caller, request.target.job)
    to = kinds.choice(("all", "main", "steps")).read(request.to)
    head.engine.apply(SignalJob(caller, request.target, kinds.SIGNAL.read(request.signal), to, job))
