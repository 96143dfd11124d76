"""The verbs of `task`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.jobs import job, targets
from hpcnode.cli.jobs.job_views import elapsed, task_number
from hpcnode.cli.jobs.waiting import describe_counts
from hpcnode.client.cluster import InternalCluster
from hpcnode.client.jobs import Task
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.units import format_size, rough_duration, rough_size
from hpcnode.model.views import AttemptView, JobView
from hpcnode.protocol.instances import ModifyInstances
from hpcnode.protocol.requests import Instances


def _tasks(args: Args) -> list[Instances]:
    return [targets.instances(word, needs_task=True) for word in args.operands]


def view(args: Args) -> None:
    (target,) = _tasks(args)
    with args.connect() as cluster:
        task = Task(cluster.job(target.job), target.task or 0, target.indices).view()
    if args.json:
        output.print_json(task)
        return
    is_whole_sweep = task.sweep and task.index is None
    output.print_fields(
        {
            "Task": task_number(task),
            "Name": task.name,
            "State": task.state,
            "Message": task.message,
            "Exit code": task.exit_code,
            "Sweep": task.sweep if is_whole_sweep else None,
            "Instances": describe_counts(task.counts) if is_whole_sweep else None,
            "Memory": task.memory_bytes and format_size(task.memory_bytes),
            "GPUs": task.gpus or None,
            "Attempts": task.attempts,
            "Nodes": task.nodes,
            "Started": task.started_at,
            "Ended": task.ended_at,
        }
    )
    if task.history:
        output.say()
        headings = ("Attempt", "Node", "Started", "Elapsed", "CPU", "Memory", "Outcome")
        output.print_table(headings, map(_attempt_row, task.history), wrap=["Outcome"])


def _attempt_row(attempt: AttemptView) -> list[object]:
    start = attempt.number, attempt.nodes or attempt.node, attempt.started_at, elapsed(attempt)
    if attempt.cause is None:
        return [*start, None, None, "running"]
    if attempt.signal:
        outcome = f"signal {attempt.signal}"
    else:
        outcome = "" if attempt.exit_code is None else f"exit {attempt.exit_code}"
    if attempt.cause not in ("success", "exit_code", "signal"):
        outcome = ", ".join(filter(None, (attempt.cause.replace("_", " "), outcome)))
    used = rough_duration(attempt.cpu_seconds), rough_size(attempt.peak_memory_bytes)
    return [*start, *used, outcome]


def _modify(args: Args, done: str, hold: bool | None = None, runtime: float | None = None) -> int:
    def act(cluster: InternalCluster, target: Instances) -> JobView:
        return cluster.connection.call(ModifyInstances(target, hold, runtime))

    return targets.act_on_each(args, list(map(targets.instances, args.operands)), act, done)


def modify(args: Args) -> int:
    if args["runtime"] is None:
        raise BadInput("Nothing is to be changed.", "Give --runtime.")
    return _modify(args, "Changed", runtime=args["runtime"])


COMMANDS = [
    Command(
        "task view",
        "Show a task and each of its attempts.",
        view,
        operands="JOB.TASK[.INDEX]",
        example="hpcnode task view 7.1.20",
    ),
    Command(
        "task cancel",
        "End tasks, or some instances of a sweep.",
        lambda args: job.cancel(args, _tasks(args)),
        operands="JOB.TASK[.INDICES]...",
        options=job.CANCEL_OPTIONS,
        example="hpcnode task cancel 7.1.50-100",
    ),
    Command(
        "task requeue",
        "Queue tasks again, or some instances of a sweep.",
        lambda args: job.requeue(args, _tasks(args)),
        operands="JOB.TASK[.INDICES]...",
        options=job.REQUEUE_OPTIONS,
        example="hpcnode task requeue 7.1.3,17-19\nhpcnode task requeue 7.1 --failed",
    ),
    Command(
        "task hold",
        "Keep tasks, or some instances of a sweep, from starting. What runs goes on.",
        lambda args: _modify(args, "Held", hold=True),
        operands="JOB[.TASK[.INDICES]]...",
        example="hpcnode task hold 7.1.50-100",
    ),
    Command(
        "task release",
        "Lift the holds of `task hold`.",
        lambda args: _modify(args, "Released", hold=False),
        operands="JOB[.TASK[.INDICES]]...",
        example="hpcnode task release 7.1.50\nhpcnode task release 7",
    ),
    Command(
        "task modify",
        "Change the time limit of tasks, or of some instances of a sweep, that still wait.",
        modify,
        operands="JOB[.TASK[.INDICES]]...",
        options=[Option("runtime", "The time limit of each attempt.", kinds.LIMIT)],
        example="hpcnode task modify 7.1.3 --runtime 4h",
    ),
]
