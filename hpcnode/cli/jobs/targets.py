"""Reading `JOB`, `JOB.TASK` and `JOB.TASK.INDICES`, and acting on several of them."""

import re
from collections.abc import Callable, Sequence

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args
from hpcnode.cli.framework.errors import report
from hpcnode.client.cluster import InternalCluster
from hpcnode.client.jobs import Job, Task
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.text import quoted
from hpcnode.model.views import JobView
from hpcnode.protocol.requests import Instances


def job_id(word: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", word) or not int(word):
        raise BadInput(f"{quoted(word)} is not a job's id.", "`hpcnode job list` shows the ids.")
    return int(word)


def instances(word: str, *, needs_task: bool = False) -> Instances:
    match = re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,9})(?:\.(.+))?)?", word)
    if not match or (needs_task and not match[2]):
        raise BadInput(
            f"{quoted(word)} does not name a {'task' if needs_task else 'job or a task'}.",
            "Write 7.1 for task 1 of job 7, or 7.1.20 for index 20 of that task.",
        )
    task = int(match[2]) if match[2] else None
    return Instances(job_id(match[1]), task, parse_sweep(match[3]) if match[3] else None)


def one_index(target: Instances) -> int | None:
    if target.indices and len(target.indices) > 1:
        raise BadInput(f"{quoted(target.indices)} names several indices.", "Name one, or none.")
    return target.indices.index_at(0) if target.indices else None


def label(target: Instances) -> str:
    numbers = ".".join(str(n) for n in (target.job, target.task, target.indices) if n is not None)
    return f"{'job' if target.task is None else 'task'} {numbers}"


def work_at(cluster: InternalCluster, target: Instances) -> Job | Task:
    job = cluster.job(target.job)
    return job if target.task is None else Task(job, target.task, target.indices)


def act_on_each(
    args: Args,
    targets: Sequence[Instances],
    act: Callable[[InternalCluster, Instances], JobView],
    done: str,
    *,
    as_array: bool = False,
) -> int:
    """One that is refused does not stop the rest. JSON is the job, or an array for several."""
    views = []
    with args.connect() as cluster:
        for target in targets:
            try:
                views.append(act(cluster, target))
            except Refused as refusal:
                report(refusal)
                continue
            if not args.json:
                output.say(f"{done} {label(target)}.")
    as_array = as_array or len(targets) > 1
    if args.json and (views or as_array):
        output.print_json(views if as_array else views[0])
    return int(len(views) < len(targets))
