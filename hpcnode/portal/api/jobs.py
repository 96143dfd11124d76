"""Reading and steering jobs and their tasks."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from hpcnode.client.jobs import STATES
from hpcnode.formats.job_toml import write_job_toml
from hpcnode.formats.job_xml import write_job_xml
from hpcnode.model import kinds
from hpcnode.model.checks.advice import compare
from hpcnode.model.errors import BadInput
from hpcnode.model.views import FailureGroup, JobStats, JobView, TaskView, Why
from hpcnode.portal import limits
from hpcnode.portal.answers import Download, ListPage
from hpcnode.portal.api import job_keys
from hpcnode.portal.api.submitting import AcceptedJob, Secrets, accepted, modify_job
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.route import Duration, Id, Index, Limit, Name, PastTime
from hpcnode.protocol import requests as r
from hpcnode.protocol.experiments import ListCommands, TaskCommand
from hpcnode.protocol.gpus import ReadJobStats
from hpcnode.protocol.instances import ModifyInstances

States = Annotated[str, Meta(description="States, with commas.", examples=["Queued,Running"])]
Indices = Annotated[str, Meta(description="Only these of the task's sweep.", examples=["1-9:2"])]


def instances(job: int, task: int | None, indices: str | None) -> r.Instances:
    if indices is not None and task is None:
        raise BadInput("Indices are given, but no task.", "Add task=1.")
    return r.Instances(job, task, None if indices is None else kinds.SWEEP.read(indices))


def list_jobs(
    head: Head,
    state: States | None = None,
    owner: Name | None = None,
    name: Name | None = None,
    name_prefix: Name | None = None,
    project: Name | None = None,
    template: Name | None = None,
    since: PastTime | None = None,
    id: Annotated[str, Meta(description="Ids, with commas.", examples=["1,2"])] = "",
    waiting_for: Id | None = None,
    before: Id | None = None,
    limit: Limit = limits.PAGE_ROWS,
) -> ListPage[JobView]:
    query = r.ListJobs(
        ids=kinds.JOB_IDS.read(id),
        states=STATES.read(state) if state else [],
        owner=owner,
        name=name,
        name_prefix=name_prefix,
        project=project,
        template=template,
        since=kinds.PAST_TIME.read(since) if since else None,
        waiting_for=waiting_for,
        before_id=before,
        limit=limit + 1,
    )
    return ListPage.of(head.call(query)[::-1], limit, lambda last: {"before": last.id})


def view_job(head: Head, job: Id) -> JobView:
    return head.call(r.ViewJob(job))


def wait_for_job(
    head: Head, job: Id, seconds: Annotated[float, Meta(ge=0, le=600)] = 30.0
) -> JobView:
    return head.call(r.WaitJob(job, seconds))[0]


def explain_job(head: Head, job: Id) -> Why:
    return head.call(r.WhyJob(job))


def measure_job(head: Head, job: Id) -> JobStats:
    return head.call(ReadJobStats(job))


def list_failures(head: Head, job: Id) -> list[FailureGroup]:
    return head.call(r.ListFailures(job))


def advise(head: Head, job: Id) -> list[str]:
    view = head.call(r.ViewJob(job))
    if not (view.state.has_ended and view.usage.attempts):
        return []
    causes = {view.cause, *(group.cause for group in list_failures(head, job))}
    return [row.advice for row in compare(view, head.call(r.ExportJob(job)), causes) if row.advice]


def list_commands(head: Head, job: Id) -> list[TaskCommand]:
    return head.call(ListCommands(r.Instances(job)))[0]


def view_terms(head: Head, job: Id, tasks: bool = True) -> job_keys.JobFile:
    return job_keys.keys_of(head.call(r.ExportJob(job, tasks)))


def export_job(head: Head, job: Id, format: Literal["toml", "xml"] = "toml") -> Download:
    write = write_job_xml if format == "xml" else write_job_toml
    return Download(f"job-{job}.{format}", [write(head.call(r.ExportJob(job))).encode()])


def list_tasks(
    head: Head,
    job: Id,
    task: Id | None = None,
    expand: Annotated[bool, Meta(description="A row for each instance of a sweep.")] = False,
    state: States | None = None,
    after_task: Id | None = None,
    after_index: Index = -1,
    limit: Limit = limits.PAGE_ROWS,
) -> ListPage[TaskView]:
    def following(last: TaskView) -> dict[str, object]:
        return {"after_task": last.id, "after_index": -1 if last.index is None else last.index}

    after = None if after_task is None else (after_task, after_index)
    states = STATES.read(state) if state else []
    found = head.call(r.ListTasks(job, task, expand, states, after, limit + 1))
    return ListPage.of(found, limit, following)


def view_task(head: Head, job: Id, task: Id, index: Index | None = None) -> TaskView:
    return head.call(r.ViewTask(job, task, index))


class TaskChanges(Struct, forbid_unknown_fields=True):
    """A hold lets what runs go on. The time limit is for those that still wait."""

    hold: bool | None = None
    runtime: Duration | None = None


def modify_tasks(
    head: Head, job: Id, body: TaskChanges, task: Id | None = None, indices: Indices | None = None
) -> JobView:
    if body == TaskChanges():
        raise BadInput("Nothing is to be changed.", "Give hold or runtime.")
    runtime = None if body.runtime is None else kinds.LIMIT.read(body.runtime)
    return head.call(ModifyInstances(instances(job, task, indices), body.hold, runtime))


def _set_hold(head: Head, target: r.Instances, *, hold: bool) -> AcceptedJob:
    if target.task is None:
        return modify_job(head, target.job, {"hold": hold})
    return accepted(r.Accepted(head.call(ModifyInstances(target, hold))))


def hold_job(
    head: Head, job: Id, task: Id | None = None, indices: Indices | None = None
) -> AcceptedJob:
    return _set_hold(head, instances(job, task, indices), hold=True)


def release_job(
    head: Head, job: Id, task: Id | None = None, indices: Indices | None = None
) -> AcceptedJob:
    return _set_hold(head, instances(job, task, indices), hold=False)


class Finishing(Struct, forbid_unknown_fields=True):
    message: Name = ""


class Cancelling(Finishing):
    """`force` skips the grace period. `graceful` lets running tasks end."""

    force: bool = False
    graceful: bool = False


def cancel_job(
    head: Head, job: Id, body: Cancelling, task: Id | None = None, indices: Indices | None = None
) -> JobView:
    if body.force and body.graceful:
        raise BadInput("force and graceful contradict each other.", "Keep one of them.")
    target = instances(job, task, indices)
    return head.call(r.Cancel(target, kinds.NAME.read(body.message), body.force, body.graceful))


def finish_job(head: Head, job: Id, body: Finishing) -> JobView:
    return head.call(r.Cancel(r.Instances(job), kinds.NAME.read(body.message), finish=True))


class Requeuing(Secrets):
    """What Finished stays done. The secrets of a job that has ended must be given again."""

    failed_only: bool = False


def requeue_job(
    head: Head, job: Id, body: Requeuing, task: Id | None = None, indices: Indices | None = None
) -> AcceptedJob:
    target = instances(job, task, indices)
    return accepted(head.call(r.Requeue(target, body.failed_only, body.secrets)))


class Signalling(Struct, forbid_unknown_fields=True):
    signal: Annotated[str, Meta(examples=["USR1"])] | int
    to: Literal["all", "main", "steps"] = "all"


def signal_job(
    head: Head, job: Id, body: Signalling, task: Id | None = None, indices: Indices | None = None
) -> None:
    head.call(r.SendSignal(instances(job, task, indices), kinds.SIGNAL.read(body.signal), body.to))


def delete_job(
    head: Head, job: Id, record: Annotated[bool, Meta(description="The job itself too.")] = False
) -> JobView:
    return head.call(r.DeleteJob(job, record))
