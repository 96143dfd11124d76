"""What a task runs, in which folder, and where its output goes."""

import os
import shlex

from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.model.execution import batch_logs, staging
from hpcnode.model.experiments.parameters import fill
from hpcnode.protocol.experiments import TaskCommand

_LONGEST = 2000


def writes_files(task: TaskEntry) -> bool:
    spec = task.spec
    return bool(spec.stdout or spec.stderr or batch_logs.LOG in (spec.extended or ()))


def command_of(job: JobEntry, task: TaskEntry, position: int | None) -> TaskCommand:
    """Without a `position`, a sweep's placeholders stay in the paths."""
    spec, terms = task.spec, job.record.spec
    free = (terms.extended or {}) | (spec.extended or {})
    index, item = (None, None) if position is None else staging.instance_at(spec, position)
    values = {} if index is None else {"index": str(index)}
    values |= {"item": item} if isinstance(item, str) else item or {}
    folder = os.path.join(task.origin.value.cwd or "/", fill(spec.workdir or "", values))

    def path(text: str | None) -> str | None:
        return os.path.join(folder, fill(text, values))[:_LONGEST] if text else None

    def batch_path(pattern: str) -> str:
        if index is None and spec.instances:
            return os.path.join(free.get(batch_logs.WORKDIR, "/"), pattern)
        return batch_logs.batch_path(pattern, free, job.id, index, job.record.owner, None)

    stdout, stderr = path(spec.stdout), path(spec.stderr)
    if log := (spec.extended or {}).get(batch_logs.LOG):  # A batch script opens its own files.
        stdout, stderr = batch_path(free.get("slurm.output", log)), batch_path(log)
    words = spec.command if isinstance(spec.command, str) else shlex.join(spec.command or ())
    start = "(script)" if spec.script is not None else f"({terms.app})" if terms.app else ""
    return TaskCommand(
        task_id=task.id,
        command=f"{start} {words}".strip()[:_LONGEST],
        workdir=None if staging.stages(spec) else folder.rstrip("/")[:_LONGEST] or "/",
        stdout=stdout,
        stderr=stderr,
    )
