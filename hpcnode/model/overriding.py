"""Laying the terms of a command line over those of a job file, or of an earlier job."""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from hpcnode.model.specs import GPU_COUNTS, JobSpec, TaskSpec

Spec = TypeVar("Spec", JobSpec, TaskSpec)

SIZES = ("cores", "nodes", "sockets")
SWEEP_TERMS = ("sweep", "items", "grid", "rows")
_GPU_TERMS = (*GPU_COUNTS, "gpu_share")
# A key here also takes the place of these terms.
_DISPLACES = {
    "sockets": ("cores", "nodes"),
    "cores": ("sockets",),
    "nodes": ("sockets",),
    "sweep": ("items", "grid", "rows", "only_indices"),
    "items": ("sweep", "grid", "rows", "only_indices"),
    "grid": ("sweep", "items", "only_indices"),
    "rows": ("sweep", "items", "only_indices"),
    "memory": ("memory_per_core",),
    "memory_per_core": ("memory",),
    **{one: tuple(other for other in _GPU_TERMS if other != one) for one in _GPU_TERMS},
}


def override(spec: Spec, terms: Mapping[str, Any]) -> Spec:
    """A table, such as `env`, is added to."""
    changes: dict[str, Any] = {other: None for name in terms for other in _DISPLACES.get(name, ())}
    for name, value in terms.items():
        old = getattr(spec, name)
        changes[name] = old | value if isinstance(old, dict) and name != "rows" else value
    return replace(spec, **changes)


def sized_with_job(tasks: list[TaskSpec], old: JobSpec, new: JobSpec) -> list[TaskSpec]:
    """`job submit --cores 8 COMMAND` sizes the job and its one task, so they change together."""
    if len(tasks) != 1 or tasks[0].instances:
        return tasks
    was, wanted = ({size: getattr(terms, size) for size in SIZES} for terms in (old, new))
    if was == wanted or any(getattr(tasks[0], size) not in (None, was[size]) for size in SIZES):
        return tasks
    return [replace(tasks[0], **wanted)]
