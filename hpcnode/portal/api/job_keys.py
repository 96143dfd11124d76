"""A job file's keys as JSON: their description, made from the terms, and their reading."""

from functools import reduce
from operator import or_
from types import GenericAlias
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from hpcnode.formats.job_toml import read_job_keys
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import Term, terms_of, write_terms
from hpcnode.portal.route import Count, Name, Shown
from hpcnode.protocol.files import Size

# These are written otherwise than they are held.
_WRITTEN_AS: dict[kinds.Kind, Any] = {
    kinds.DURATION: str,
    kinds.LIMIT: str,
    kinds.SIZE: str,
    kinds.SWEEP: str,
    kinds.SPAN: int | str,
    kinds.LICENSES: dict[str, int | str],
}

Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]


class UploadedFile(Struct, forbid_unknown_fields=True):
    """What `POST /uploads` answered, and the path by which `stage_in` names it."""

    path: Name
    digest: Digest
    size: Size
    executable: bool = False


def choices_of(term: Term) -> list[str]:
    return term.kind.metavar.split("|") if "|" in term.kind.metavar else []


def _fields(holder: type[Struct], *, may_clear: bool = False) -> list[tuple[str, Any, Any]]:
    fields = []
    for name, term in terms_of(holder).items():
        held: Any = get_args(holder.__annotations__[name])[0]
        *types, _none = get_args(held)
        written = _WRITTEN_AS.get(term.kind) or reduce(or_, types)
        if choices := choices_of(term):
            written = Literal[tuple(choices)]
        words = f"{term.help} Default: {term.default}." if term.default else term.help
        if term.kind in _WRITTEN_AS:
            words += f" Written as {term.kind.metavar}."
        whole = (written | None if may_clear else written) | UnsetType
        fields.append((name, Annotated[whole, Meta(description=words)], UNSET))
    return fields


def _struct(name: str, fields: list[tuple[str, Any, Any]], **more: Any) -> Any:
    others = [(key, of | UnsetType, UNSET) for key, of in more.items()]
    return defstruct(name, [*fields, *others], forbid_unknown_fields=True)


_TASK = _struct("TaskTerms", _fields(TaskSpec))
_TASKS: Any = GenericAlias(list, _TASK)
_CHANGES = _struct("CopyChanges", _fields(JobSpec, may_clear=True))
_FILE = _struct("JobFile", _fields(JobSpec), task=_TASKS)
_UPLOADS, _SECRETS = list[UploadedFile], dict[str, str]

Keys = dict[str, Any]
JobFile = Annotated[Keys, Shown(_FILE)]
JobChanges = Annotated[
    Keys, Shown(_struct("JobChanges", _fields(JobSpec, may_clear=True), max_parallel=Count | None))
]
_JOB = _struct("NewJob", _fields(JobSpec), task=_TASKS, uploads=_UPLOADS, secrets=_SECRETS)
NewJob = Annotated[Keys, Shown(_JOB)]
NewJobs = Annotated[list[Keys], Shown(GenericAlias(list, _JOB))]
NewTasks = Annotated[Keys, Shown(_struct("NewTasks", [], task=_TASKS, uploads=_UPLOADS))]
Resubmission = Annotated[
    Keys,
    Shown(
        _struct("Resubmission", [], job=_CHANGES, task=_TASK, failed_only=bool, secrets=_SECRETS)
    ),
]
ParsedJobFile = Annotated[Keys, Shown(_struct("ParsedJobFile", [], job=_FILE, warnings=list[str]))]


def job_of(keys: Keys) -> JobSpec:
    """As in a file, keys with a command and no `task` are a job of that one task."""
    keys = _given(keys)
    if isinstance(tasks := keys.get("task"), list):
        if len(tasks) > limits.TASKS_IN_JOB:
            raise BadInput(f"A job may have {limits.TASKS_IN_JOB:,} tasks.", "Use a sweep.")
        keys["task"] = [_given(task) if isinstance(task, dict) else task for task in tasks]
    spec = read_job_keys(keys, "The request")
    return spec if isinstance(spec, JobSpec) else JobSpec(tasks=[spec])


def _given(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if value is not None}


def keys_of(spec: JobSpec) -> Keys:
    return {**write_terms(spec), "task": [write_terms(task) for task in spec.tasks]}
