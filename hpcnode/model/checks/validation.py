"""Checks on a job that need no cluster. The head repeats them on whatever it is sent."""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations, islice
from typing import TypeVar

from msgspec import structs

from hpcnode.model import limits
from hpcnode.model.checks import exec_limits
from hpcnode.model.checks.parameters import check_parameters
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.specs import GPU_COUNTS, JobSpec, Origin, TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.sweep import Sweep
from hpcnode.model.terms import Trait, given_terms, terms_of, terms_with
from hpcnode.model.text import longest_of, quoted, total_length
from hpcnode.model.units import Span

Spec = TypeVar("Spec", JobSpec, TaskSpec)

_NAMES_TO_COMPARE = 2000
_EITHER = (
    ("sweep", "items"),
    *((one, other) for one in ("sweep", "items") for other in ("grid", "rows")),
    ("memory", "memory_per_core"),
    ("cores_per_node", "max_cores_per_node"),
    *combinations(GPU_COUNTS, 2),
    *(("gpu_share", other) for other in ("gpus_per_rank", "total_gpus")),
)


def check_job(job: JobSpec) -> None:
    """Raise `BadInput` unless the job and its tasks make sense together."""
    check_job_terms(job)
    for task in job.tasks:
        check_task(task, needs_command=not job.app)
    check_task_set(job.tasks)
    check_preemptible(job, job.tasks)


def check_preemptible(job: JobSpec, tasks: Iterable[TaskSpec]) -> None:
    if not job.preemptible:
        return
    if job.immediate:
        raise BadInput("An immediate job holds nothing, so it cannot be pre-emptible.")
    for task in tasks:
        if task.rerunnable is False and task.kind in (None, TaskKind.BASIC):
            raise BadInput(
                f"{_label(task)} is not rerunnable, but a pre-emptible job must be able to "
                "run its tasks again.",
                "Leave out --preemptible or --no-rerunnable.",
            )


def check_job_terms(job: JobSpec) -> None:
    _check_values(job)
    for key in job.order_by or ():
        if key.lower().removeprefix("-") not in ("memory", "cores"):
            raise BadInput(f"order_by: {quoted(key)} is unknown.", "Use memory or cores.")
    _check_variables(job.job_env)
    if job.any_dependency and job.after_each:
        raise BadInput("any_dependency cannot go with after_each.", "Keep one.")


def check_task(task: TaskSpec, *, needs_command: bool = True) -> None:
    _check_values(task)
    if needs_command:
        check_command(task)
    for what, text, most in (
        ("command", task.command, limits.COMMAND_BYTES),
        ("script", task.script, limits.SCRIPT_BYTES),
        ("list of items", task.items, limits.ITEMS_BYTES),
    ):
        if text and (len(text) if isinstance(text, str) else total_length(text)) > most:
            raise BadInput(
                f"{_label(task)} has a {what} of more than {most >> 20} MiB.",
                "Put the data in a file that the task reads.",
            )
    if task.items is not None and not 0 < len(task.items) <= limits.SWEEP_SIZE:
        raise BadInput(
            f"{_label(task)} has {len(task.items):,} items.",
            f"Give it from 1 to {limits.SWEEP_SIZE:,} lines.",
        )
    for one, other in _EITHER:
        if getattr(task, one) is not None and getattr(task, other) is not None:
            raise BadInput(f"{_label(task)} has both {one} and {other}.", "Keep one of them.")
    _check_gpus(task)
    _check_only_indices(task)
    if task.retries and task.rerunnable is False:
        raise BadInput(
            f"{_label(task)} has retries, but is not rerunnable, so it starts at most once.",
            "Keep one of the two terms.",
        )
    if task.kind not in (None, TaskKind.BASIC):
        for name in terms_with(TaskSpec, Trait.BASIC_ONLY):
            if getattr(task, name):
                raise BadInput(f"A {task.kind} task takes no {name}.", "Remove that term.")
    if task.items or task.style == "ccs":
        _check_expansion(task)
    if task.grid or task.rows:
        check_parameters(task, _label(task))
    exec_limits.check_strings(task, _label(task))
    if task.env:
        _check_variables(task.env)


def _check_gpus(task: TaskSpec) -> None:
    if task.gpu_share and task.gpus not in (None, 0, 1):
        raise BadInput(
            f"{_label(task)} asks for {task.gpus:,} GPUs and for a share, which is of one GPU.",
            "Keep either gpus or gpu_share.",
        )
    if task.total_gpus:
        least, most = (task.nodes.low or 1, task.nodes.high) if task.nodes else (1, 1)
        least = max(least, len(set(task.required_nodes or ())))
        if least != most or least > task.total_gpus:
            raise BadInput(
                f"{_label(task)} cannot share total_gpus out, at least one to each node.",
                f"Give it one number of nodes, up to {task.total_gpus:,}.",
            )
    if (task.gpu_model or task.gpu_memory) and not (task.most_gpus or task.gpu_share):
        raise BadInput(
            f"{_label(task)} says which GPUs it needs, but asks for none.",
            "Add --gpus 1, or --gpu-share.",
        )


def check_command(task: TaskSpec) -> None:
    if task.command is None and task.script is None:
        raise BadInput(f"{_label(task)} has no command.", "Give it a program to run.")


def _check_only_indices(task: TaskSpec) -> None:
    if some := task.only_indices:
        whole = structs.replace(task, only_indices=None, sweep=None).instances
        count = whole.parts[0][3] if whole else 0
        if some.index_at(0) < 1 or some.index_at(len(some) - 1) > count:
            raise BadInput(
                f"{_label(task)} has only_indices outside its {count:,} items, rows or points.",
                "They count from 1.",
            )


def _check_expansion(task: TaskSpec) -> None:
    """The node fills in items and variables, which must not blow a small task up."""
    words = task.command if isinstance(task.command, list) else [task.command or ""]
    paths = [path or "" for path in (task.workdir, task.stdin, task.stdout, task.stderr)]
    size = 0
    if task.items:
        size += sum(text.count("{item}") for text in (*words, *paths)) * len(longest_of(task.items))
    if task.style == "ccs":
        # In a command line, the shell looks variables up.
        is_line = isinstance(task.command, str) and task.script is None
        texts = paths if is_line else (*words, *paths)
        size += sum(text.count("%") // 2 for text in texts) * limits.ENVIRONMENT_BYTES
    if size > limits.FRAME_BYTES:
        raise BadInput(
            f"{_label(task)} names its item or variables so often that it could pass "
            f"{limits.FRAME_BYTES >> 20} MiB.",
            "Read them from the environment in a script.",
        )


def check_origin(origin: Origin) -> None:
    _check_environment(origin.env)
    if "\0" in origin.cwd or any("\0" in entry for entry in origin.env):
        raise BadInput("The submitter's folder or environment holds a NUL character.")
    if len(origin.group) > limits.NAME_LENGTH or sum(map(len, origin.limits)) > limits.NAME_LENGTH:
        raise BadInput("The submitter's group or resource limits have too long a name.")


def _check_values(spec: Spec) -> None:
    """A spec built by hand, or by another program, must obey the same rules as a typed one."""
    terms = terms_of(type(spec))
    for name, value in given_terms(spec).items():
        term = terms[name]
        try:
            if isinstance(value, Sweep | Span):
                if term.read(value) != value:
                    raise ValueError
            elif isinstance(value, int | float) and not value >= 0:
                raise ValueError
            else:
                term.read(term.kind.write(value))
        except (ValueError, OverflowError, IndexError):
            raise BadInput(f"{name} has a value that is out of range.") from None
    if spec.sockets and (spec.cores or spec.nodes):
        raise BadInput("A size is given in sockets and in cores or nodes.", "Keep one unit.")
    if spec.cores and spec.nodes and (spec.nodes.low or 1) > (spec.cores.high or 1 << 62):
        raise BadInput(
            f"{spec.cores} cores cannot be spread over {spec.nodes} nodes.",
            "Ask for at least one core a node.",
        )


def _check_variables(env: dict[str, str] | None) -> None:
    entries = exec_limits.entries_of(env)
    _check_environment(entries)
    exec_limits.check_variables(entries)


def _check_environment(entries: Sequence[str]) -> None:
    if sum(map(len, entries)) > limits.ENVIRONMENT_BYTES:
        largest = max(entries, key=len).partition("=")[0]
        raise BadInput(
            f"The environment is larger than {limits.ENVIRONMENT_BYTES >> 20} MiB.",
            f"Unset what the job does not need; the largest variable is {quoted(largest)}.",
        )


def _label(task: TaskSpec) -> str:
    return f"Task {quoted(task.name)}" if task.name else "A task"


def check_task_count(count: int) -> None:
    if count > limits.TASKS_IN_JOB:
        raise BadInput(
            f"The job has {count:,} tasks; the limit is {limits.TASKS_IN_JOB:,}.",
            "Use a sweep, or several jobs.",
        )


def no_such_task(task: TaskSpec, name: str, known: Collection[str]) -> BadInput:
    some = islice(known, _NAMES_TO_COMPARE)
    return BadInput(
        f"{_label(task)} depends on {quoted(name)}, but no task has that name.",
        suggest(name, some) if known else "Name that task with --task-name.",
    )


def check_task_set(tasks: Sequence[TaskSpec], *, is_whole: bool = True) -> None:
    """Refuse too many tasks and cycles, and in a whole job unknown dependencies."""
    check_task_count(len(tasks))
    for kind in (TaskKind.NODE_PREP, TaskKind.NODE_RELEASE):
        if sum(task.kind is kind for task in tasks) > 1:
            raise BadInput(f"The job has more than one {kind} task.", "Join them in one script.")
    needs: dict[str, set[str]] = {}
    for task in tasks:
        if task.name and task.kind in (None, TaskKind.BASIC):
            needs.setdefault(task.name, set()).update(awaited(task))
    for task in tasks if is_whole else ():
        for name in awaited(task):
            if name not in needs:
                raise no_such_task(task, name, needs)
    if any(needs.values()):
        _refuse_cycle(needs)
    if any(task.depend_each for task in tasks):
        _check_counterparts(tasks)


def awaited(task: TaskSpec) -> Sequence[str]:
    return [*(task.depend or ()), *task.depend_each] if task.depend_each else task.depend or ()


def _check_counterparts(tasks: Sequence[TaskSpec]) -> None:
    indices: dict[str | None, set[Sweep | None]] = {
        name: set() for task in tasks for name in task.depend_each or ()
    }
    for task in tasks:
        if task.name in indices and task.kind in (None, TaskKind.BASIC):
            indices[task.name].add(task.instances)
    for task in tasks:
        for name in task.depend_each or ():
            if (own := task.instances) is None or None in indices[name]:
                which = "it" if own is None else quoted(name)
                raise BadInput(
                    f"{_label(task)} has depend_each, but {which} is not a sweep.",
                    "Use depend to wait for a whole task.",
                )
            for other in indices[name] - {own}:
                raise BadInput(
                    f"{_label(task)} has the indices {quoted(own)}, "
                    f"but {quoted(name)} has {quoted(other)}.",
                    "depend_each pairs instances by index, so give both the same indices.",
                )


def _refuse_cycle(needs: dict[str, set[str]]) -> None:
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = " -> ".join(map(quoted, error.args[1][::-1][:12]))
        raise BadInput(
            f"The tasks depend on each other in a cycle: {cycle}.",
            "Remove one of those dependencies.",
        ) from None
