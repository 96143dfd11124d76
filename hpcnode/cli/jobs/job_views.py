"""The verbs of `job` that only look: `list`, `view`, `listtasks` and `why`."""

from datetime import UTC, datetime, timedelta

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.jobs import commands, targets
from hpcnode.cli.jobs.waiting import describe_counts, standing
from hpcnode.client.cluster import Cluster
from hpcnode.client.jobs import STATES
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.states import Priority, State
from hpcnode.model.text import plural, quoted
from hpcnode.model.units import (
    format_duration,
    format_size,
    parse_duration,
    rough_duration,
    rough_size,
)
from hpcnode.model.views import AttemptView, JobView, TaskView
from hpcnode.protocol.experiments import ListCommands
from hpcnode.protocol.requests import Instances

_LISTED = 1000
_ENDED_ON_SCREEN = 10
_FILTERS = ("owner", "name", "project", "template", "since")


def elapsed(view: JobView | TaskView | AttemptView) -> str | None:
    if view.started_at is None:
        return None
    seconds = ((view.ended_at or datetime.now(UTC)) - view.started_at).total_seconds()
    return rough_duration(seconds)


def some_nodes(nodes: list[str], most: int = 3) -> str:
    shown = ",".join(nodes[:most])
    return shown if len(nodes) <= most else f"{shown} +{len(nodes) - most}"


def _read_since(text: str) -> datetime:
    try:
        if "-" not in text:
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        moment: datetime = kinds.MOMENT.read(text)
    except BadInput:
        raise BadInput(
            f"{quoted(text)} is neither a time nor a duration.",
            "Write it like 2030-01-31, 2030-01-31T18:00 or 12h.",
        ) from None
    return moment


def list_jobs(args: Args) -> None:
    if args["all"] and args["limit"]:
        raise BadInput("--all and --limit contradict each other.", "Keep one of them.")
    filters = {name: args[name] for name in _FILTERS}
    is_plain = not args["all"] and all(args[n] is None for n in (*_FILTERS, "state", "limit"))
    is_for_screen = output.is_terminal() and not args.json
    limit = args["limit"] or (None if args["all"] else _LISTED)
    with args.connect() as cluster:
        if args["mine"]:
            if args["owner"] is not None:
                raise BadInput("--mine and --owner contradict each other.", "Keep one of them.")
            filters["owner"] = cluster.view().user
        if is_plain and is_for_screen:
            jobs, is_cut = _current_jobs(cluster, filters["owner"])
        else:
            jobs = cluster.jobs(states=args["state"] or None, limit=limit and limit + 1, **filters)
            is_cut = limit is not None and len(jobs) > limit
            jobs = jobs[is_cut:]
    if args.json:
        output.print_json(jobs)
    elif not is_for_screen:
        headings = "Id Name Owner State Priority Done Nodes Submitted Elapsed Message Place"
        output.print_table(headings.split(), map(_full_row, jobs))
    elif jobs:
        headings = "Id Name Owner State Place Done Elapsed Where_or_why"
        output.print_table(
            [heading.replace("_", " ") for heading in headings.split()],
            map(_screen_row, jobs),
            cut=("Name", "Where or why"),
        )
    else:
        output.say("No jobs." if is_plain else "No job matches.")
    if is_cut and not args["limit"]:
        output.note("Older jobs are left out. --all lists every job.")


def _current_jobs(cluster: Cluster, owner: str | None) -> tuple[list[JobView], bool]:
    """The jobs that have not ended and the latest few that have; and whether there are more."""
    jobs: dict[int, JobView] = {}
    is_cut = False
    for have_ended, most in ((False, _LISTED), (True, _ENDED_ON_SCREEN)):
        states = [state for state in State if state.has_ended == have_ended]
        found = cluster.jobs(states=states, owner=owner, limit=most + 1)
        jobs |= {job.id: job for job in found[-most:]}
        is_cut |= len(found) > most
    return [jobs[id] for id in sorted(jobs)], is_cut


def _tasks_done(counts: dict[str, int]) -> str:
    return f"{counts.get(State.FINISHED, 0)}/{sum(counts.values())}"


def _full_row(job: JobView) -> list[object]:
    start = job.id, job.name, job.owner, job.state, job.priority, _tasks_done(job.counts)
    return [*start, job.nodes, job.submitted_at, elapsed(job), job.message, job.queue_position]


def _screen_row(job: JobView) -> list[object]:
    is_well = job.state in (State.RUNNING, State.FINISHED)
    where = (job.site or some_nodes(job.nodes)) if is_well else standing(job)
    if job.state is State.QUEUED and job.priority is not Priority.NORMAL:
        where += f" ({job.priority})"
    start = job.id, job.name, job.owner, job.state, job.queue_position
    return [*start, _tasks_done(job.counts), elapsed(job), where]


def _preemption(job: JobView) -> str | None:
    parts = ["yes"] if job.preemptible else []
    if job.borrowing:
        parts.append("it runs on borrowed resources")
    if job.preempted:
        parts.append(f"preempted {plural(job.preempted, 'time')}")
    return "; ".join(parts) or None


def view(args: Args) -> None:
    from hpcnode.cli.jobs import review

    id = targets.job_id(args.operands[0])
    with args.connect() as cluster:
        job = cluster.job(id).view()
        failures, comparisons = review.look_back(cluster.connection, job)
        tasks, more = commands.read(cluster.connection, ListCommands(Instances(id)))
    advice = [row.advice for row in comparisons if row.advice]
    if args.json:
        output.print_json(output.with_keys(job, failures=failures, advice=advice, commands=tasks))
        return
    output.print_fields(
        {
            "Job": job.id,
            "Name": job.name,
            "State": job.state,
            "Message": job.message,
            "Place in queue": job.queue_position,
            "Owner": job.owner,
            "Project": job.project,
            "Template": job.template,
            "Priority": job.priority,
            "Pre-emptible": _preemption(job),
            "Comment": job.comment,
            "Tasks": describe_counts(job.counts) or "none",
            **commands.as_fields(tasks, more),
            "Site": job.site,
            "Nodes": job.nodes,
            "Cores": job.cores or None,
            "Memory": job.memory_bytes and f"at most {format_size(job.memory_bytes)} a task",
            "GPUs": f"at most {job.gpus} a task" if job.gpus else None,
            "Time limit": format_duration(job.runtime_seconds) if job.runtime_seconds else None,
            "Submitted": job.submitted_at,
            "Started": job.started_at,
            "Ended": job.ended_at,
            "Elapsed": elapsed(job),
            "Output": f"{rough_size(job.output_bytes)} kept" if job.output_bytes else None,
            "Note": job.output_note,
        }
    )
    review.print_comparisons(comparisons)
    review.print_failures(job, failures)


def task_number(task: TaskView) -> str:
    return f"{task.job_id}.{task.id}" + ("" if task.index is None else f".{task.index}")


def list_tasks(args: Args) -> None:
    id = targets.job_id(args.operands[0])
    with args.connect() as cluster:
        tasks = cluster.job(id).tasks(expand=bool(args["expand"]), states=args["state"] or None)
        if args.json:
            output.print_json_array(tasks)
        else:
            headings = ("Task", "Name", "State", "Exit", "Tries", "Nodes", "Elapsed", "Message")
            output.print_table(headings, map(_task_row, tasks), cut=("Name", "Nodes", "Message"))


def _task_row(task: TaskView) -> list[object]:
    message = task.message
    if task.sweep and task.index is None:
        message = describe_counts(task.counts)
    start = task_number(task), task.name, task.state, task.exit_code, task.attempts
    return [*start, task.nodes, elapsed(task), message]


def why(args: Args) -> None:
    id = targets.job_id(args.operands[0])
    with args.connect() as cluster:
        answer = cluster.job(id).why()
    if args.json:
        output.print_json(answer)
        return
    output.say(answer.message)
    if answer.expected_start:
        output.say(f"Expected start: {output.cell(answer.expected_start)}.")


_STATE = Option("state", "Only those in these states.", STATES, never_empty=True)

COMMANDS = [
    Command(
        "job list",
        "List jobs, the oldest first.",
        list_jobs,
        options=[
            _STATE,
            Option("mine", "Only your jobs."),
            Option("owner", "Only this user's jobs.", kinds.NAME),
            Option("name", "Only jobs with this name.", kinds.NAME),
            Option("project", "Only jobs of this project.", kinds.NAME),
            Option("template", "Only jobs with this template.", kinds.NAME),
            Option(
                "since",
                "Leave out jobs that ended before this time, or longer ago than this.",
                kinds.Kind("TIME|DURATION", _read_since),
            ),
            Option("limit", "The newest N jobs.", kinds.count(1), default=f"{_LISTED}"),
            Option("all", "Every job, however many.", short="a"),
        ],
        details=f"With no option, a terminal shows only the latest {_ENDED_ON_SCREEN} ended jobs.",
        example="hpcnode job list --mine --state Queued,Running",
    ),
    Command(
        "job view",
        "Show a job: its state, what it asked for and used, and its failures.",
        view,
        operands="JOB",
        example="hpcnode job view 7",
    ),
    Command(
        "job listtasks",
        "List a job's tasks.",
        list_tasks,
        operands="JOB",
        options=[Option("expand", "A row for each instance of a sweep."), _STATE],
        example="hpcnode job listtasks 7 --expand --state Failed",
    ),
    Command(
        "job why",
        "Say why a job waits, and when it should start.",
        why,
        operands="JOB",
        example="hpcnode job why 7",
    ),
]
