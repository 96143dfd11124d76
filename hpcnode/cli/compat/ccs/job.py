"""The `job` tool. The verbs that take terms are in `submit`."""

from datetime import UTC, datetime, timedelta
from functools import partial

from hpcnode.cli.compat.ccs import ids, printing, submit, task
from hpcnode.cli.compat.ccs.accounts import account_of
from hpcnode.cli.compat.ccs.line import FORMAT, CcsLine, Verb
from hpcnode.cli.compat.ccs.printing import STATES, Record
from hpcnode.cli.framework import output
from hpcnode.client import watching
from hpcnode.client.connection import Connection
from hpcnode.model import kinds
from hpcnode.model.errors import NotPermitted
from hpcnode.model.kinds import FLAG, NAME
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.terms import write_terms
from hpcnode.model.views import JobView
from hpcnode.protocol import requests


def _summary(job: JobView) -> dict[str, object]:
    return {
        "Id": job.id,
        "State": printing.state_word(job.state),
        "Name": job.name,
        "Project Name": job.project,
        "Owner": job.owner,
        "Template": job.template,
        "Priority": job.priority,
        "Cores": job.cores,
        "Allocated Nodes": job.nodes,
        "Submit Time": job.submitted_at,
    }


def list_jobs(line: CcsLine) -> None:
    line.at_most_one("state", "status")
    states = line["state"] if line["state"] is not None else line["status"]
    if states is None:
        states = list(State) if line["all"] else [State.QUEUED, State.RUNNING]
    name: str = line["jobname"] or "*"
    query = requests.ListJobs(
        states=states,
        name=None if name.endswith("*") else name,
        name_prefix=name[:-1] or None if name.endswith("*") else None,
        project=line["project"] or line["projectname"],
        template=line["jobtemplate"],
    )
    # Here /user picks whose jobs to show; it is no login.
    with Connection(line["scheduler"] or None) as connection:
        if line["user"] not in (None, "*"):
            query.owner = account_of(line["user"])
        elif line["user"] is None and not line["all"]:
            query.owner = connection.call(requests.ViewCluster()).user
        jobs = watching.list_jobs(connection, query, None) if states else []
    if line["submittime"] is not None:
        earliest = datetime.now(UTC) - timedelta(days=line["submittime"])
        jobs = [job for job in jobs if job.submitted_at and job.submitted_at >= earliest]
    if line.json:
        output.print_json(jobs)
    else:
        columns = ("Id", "Owner", "Name", "State", "Priority", "Cores")
        printing.print_records(map(_summary, jobs), line["format"] or "table", columns)


def _resource_request(spec: JobSpec) -> str:
    sizes = {name: getattr(spec, name) for name in ("cores", "sockets", "nodes")}
    asked = [f"{s.low or 'Auto'}-{s.high or 'Auto'} {name}" for name, s in sizes.items() if s]
    return ", ".join(asked) or "Auto-Auto cores"


def _description(job: JobView, spec: JobSpec | None) -> Record:
    from hpcnode.cli.jobs.waiting import count_ended, describe_counts

    total = sum(job.counts.values())
    progress = spec.progress if spec else None
    return {
        **_summary(job),
        "Status": printing.status_word(job.state),
        "Resource Request": spec and _resource_request(spec),
        "Node Groups": spec and spec.node_groups,
        "Requested Nodes": spec and spec.asked_nodes,
        "Excluded Nodes": spec and spec.excluded_nodes,
        "Start Time": job.started_at,
        "End Time": job.ended_at,
        "Elapsed Time": printing.between(job.started_at, job.ended_at),
        "Wait Time": printing.between(job.submitted_at, job.started_at or job.ended_at),
        "Run Time": printing.duration(job.runtime_seconds) if job.runtime_seconds else "Infinite",
        "Pending Reason": job.message if job.state is State.QUEUED else "",
        "Error Message": job.message if job.state in (State.FAILED, State.CANCELLED) else "",
        "Progress": 100 * count_ended(job.counts) // (total or 1) if progress is None else progress,
        "Progress Message": spec and spec.progress_message,
        "Task Count": total,
        "Tasks": describe_counts(job.counts),
    }


def view(line: CcsLine) -> None:
    with line.connect() as connection:
        job = connection.call(requests.ViewJob(ids.job_id(line.operands[0], connection)))
        if line.json:
            output.print_json(job)
            return
        try:
            spec = connection.call(requests.ExportJob(job.id, with_tasks=False))
        except NotPermitted:
            spec = None  # another user's job shows only what is public
    if line["history"] and not line["detailed"]:
        times = (job.submitted_at, job.started_at, job.ended_at)
        events = zip(times, ("Submitted", "Started", printing.state_word(job.state)), strict=True)
        rows = [{"Time": time, "Event": event} for time, event in events if time]
        printing.print_records(rows, "table", ("Time", "Event"))
        return
    printing.print_record(_description(job, spec))
    if line["detailed"]:
        printing.print_record(
            {
                "Total CPU Time": printing.duration(job.usage.cpu_seconds),
                **task.properties(write_terms(spec) if spec else {}, _description(job, spec)),
            }
        )


def list_tasks(line: CcsLine) -> None:
    line.at_most_one("state", "status")
    states = line["state"] if line["state"] is not None else line["status"]
    with line.connect() as connection:
        job = ids.job_id(line.operands[0], connection)
        query = requests.ListTasks(job, expand=bool(line["expand"]), states=states or [])
        rows = watching.list_tasks(connection, query) if states != [] else iter(())
        if line.json:
            output.print_json_array(rows)
            return
        describer = task.TaskDetails(connection, job, by_position=line.shim)
        columns = ("Task Id", "State", "Name", "Exit Code", "Allocated Nodes")
        printing.print_records(map(describer.summary, rows), line["format"] or "list", columns)


_FILTERS = {"state": STATES, "status": STATES, "format": FORMAT}

VERBS = [
    *submit.VERBS,
    Verb(
        "job cancel",
        "End jobs.",
        partial(task.end, finish=False),
        "ID...",
        {"message": NAME, "force": FLAG, "graceful": FLAG},
    ),
    Verb(
        "job finish",
        "End jobs as Finished.",
        partial(task.end, finish=True),
        "ID...",
        {"message": NAME, "graceful": FLAG},
    ),
    Verb("job requeue", "Queue jobs again. What Finished stays done.", task.requeue, "ID..."),
    Verb(
        "job list",
        "List your Queued and Running jobs, or others.",
        list_jobs,
        options={
            "all": FLAG,
            **_FILTERS,
            **dict.fromkeys(("user", "jobname", "project", "projectname", "jobtemplate"), NAME),
            "submittime": kinds.Kind("DAYS", kinds.count(0, 36500).read),
        },
        refused={"pool": "There are no resource pools; use /project or /jobtemplate."},
    ),
    Verb("job listtasks", "List a job's tasks.", list_tasks, "ID", {"expand": FLAG, **_FILTERS}),
    Verb("job view", "Show a job.", view, "ID", {"detailed": FLAG, "history": FLAG}),
]
