"""Making jobs and changing their terms."""

import os
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, structs

from hpcnode.client.staging import copy, with_app_files
from hpcnode.client.submission import refuse_late_secret
from hpcnode.formats.files import decode_text
from hpcnode.formats.jobfile import parse_job_file
from hpcnode.formats.table import parse_table
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import find_term, read_terms, terms_of
from hpcnode.model.text import printable, quoted
from hpcnode.model.views import JobView
from hpcnode.portal.api import inputs, job_keys
from hpcnode.portal.api.job_keys import Keys, UploadedFile
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.route import Count, Id, Name, SpooledBody
from hpcnode.protocol import requests as r
from hpcnode.protocol.experiments import Resubmit
from hpcnode.protocol.files import PutFiles
from hpcnode.protocol.portal import Forecast, ForecastJob

FileName = Annotated[Name, Meta(description="What messages call the file.")]


class AcceptedJob(JobView, kw_only=True):
    """A job, with any warnings, and the ids of any tasks that were added."""

    warnings: list[str] | UnsetType = UNSET
    task_ids: list[int] | UnsetType = UNSET


def accepted(reply: r.Accepted) -> AcceptedJob:
    job = AcceptedJob(**structs.asdict(reply.job))
    job.warnings, job.task_ids = reply.warnings or UNSET, reply.task_ids or UNSET
    return job


def _take(keys: Keys, name: str, wanted: Any, default: Any) -> Any:
    value = keys.pop(name, None)
    try:
        return default if value is None else msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name}: {error}.", "See the API's document.") from None


def _refuse_others(keys: Keys, known: str) -> None:
    for key in keys:
        raise BadInput(f"{quoted(key)} is not a known key here.", f"Choose from: {known}.")


def new_job(body: Keys) -> tuple[JobSpec, list[UploadedFile], dict[str, str]]:
    uploads = _take(body, "uploads", list[UploadedFile], [])
    secrets = _take(body, "secrets", dict[str, str], {})
    spec = job_keys.job_of(body)
    for name, value in secrets.items():
        if not name or {",", "=", "\0"} & set(name) or "\0" in value:
            raise BadInput(
                f"The secret {quoted(name)} cannot be a variable.",
                "Its name may have no comma or =, and neither part a NUL.",
            )
    if secrets:
        spec.secret = kinds.NAMES.read(list(dict.fromkeys([*(spec.secret or ()), *secrets])))
    return spec, uploads, secrets


def create_job(
    head: Head,
    body: job_keys.NewJob,
    submit: Annotated[bool, Meta(description="If false, it stays Not_Submitted.")] = True,
) -> AcceptedJob:
    spec, uploads, secrets = new_job(body)
    spec.tasks, origin = inputs.staged(head, spec, spec.tasks, uploads)
    return accepted(head.call(r.CreateJob(spec, origin, submit, secrets)))


def check_job(head: Head, body: job_keys.NewJob) -> Forecast:
    spec, _, _ = new_job(body)
    if spec.app:
        spec.tasks = with_app_files(head, spec.app, spec.site, spec.tasks)
    return head.call(ForecastJob(spec, os.uname().machine))


def add_tasks(head: Head, job: Id, body: job_keys.NewTasks) -> AcceptedJob:
    uploads, given = _take(body, "uploads", list[UploadedFile], []), body.pop("task", [])
    _refuse_others(body, "task, uploads")
    terms = head.call(r.ExportJob(job, with_tasks=False))
    tasks = job_keys.job_of({"app": terms.app, "task": given}).tasks
    return accepted(head.call(r.AddTasks(job, *inputs.staged(head, terms, tasks, uploads))))


def _changes(keys: Keys) -> tuple[JobSpec, list[str]]:
    """The terms to set, and those to leave out from now on."""
    changes = read_terms(JobSpec, keys)
    refuse_late_secret(changes)
    return changes, [find_term(JobSpec, key).name for key, value in keys.items() if value is None]


def modify_job(head: Head, job: Id, body: job_keys.JobChanges) -> AcceptedJob:
    max_parallel = _take(body, "max_parallel", Count, 0) if "max_parallel" in body else None
    return accepted(head.call(r.ModifyJob(job, *_changes(body), max_parallel=max_parallel)))


class Secrets(Struct, forbid_unknown_fields=True):
    """The head erases a job's secrets when it ends, so they must then be given again."""

    secrets: dict[str, str] = {}


def submit_job(head: Head, job: Id, body: Secrets) -> AcceptedJob:
    return accepted(head.call(r.SubmitJob(job, None, body.secrets)))


def resubmit_job(head: Head, job: Id, body: job_keys.Resubmission) -> AcceptedJob:
    changes, clear = _changes(_take(body, "job", Keys, {}))
    for_tasks = read_terms(TaskSpec, _take(body, "task", Keys, {}))
    if for_tasks.stage_in is not None:
        raise BadInput("A copy has the inputs of the job that it copies.", "Submit a new job.")
    failed_only = _take(body, "failed_only", bool, False)
    secrets = _take(body, "secrets", dict[str, str], {})
    _refuse_others(body, "job, task, failed_only, secrets")
    return accepted(head.call(Resubmit(job, changes, for_tasks, clear, failed_only, secrets)))


class StoredUpload(Struct):
    digest: str
    size: int


def upload_file(head: Head, upload: SpooledBody) -> StoredUpload:
    copy(
        head,
        "Sending",
        {upload.digest: upload.size},
        lambda spans: [os.pread(upload.file.fileno(), span.count, span.offset) for span in spans],
        lambda pieces: head.call(PutFiles(pieces, upload.digest)),
    )
    return StoredUpload(upload.digest, upload.size)


class ParsedTable(Struct):
    rows: dict[str, list[str]]


def read_table(
    data: bytes,
    placeholders: Annotated[str, Meta(description="Columns that the command names.")] = "",
    name: FileName = "the table",
) -> ParsedTable:
    text = decode_text(data, printable(name))
    return ParsedTable(parse_table(text, printable(name), kinds.NAMES.read(placeholders)))


def read_job_file(data: bytes, name: FileName = "the upload") -> job_keys.ParsedJobFile:
    spec, warnings = parse_job_file(data, printable(name), None)
    return {"job": job_keys.keys_of(spec), "warnings": warnings}


class TermView(Struct, kw_only=True):
    key: str
    option: str  # empty if the command line has none, as is the next
    opposite: str
    metavar: str  # empty for a flag
    repeats: bool  # it is a list or a table
    help: str
    default: str  # in words
    traits: list[str]
    choices: list[str]


class TermViews(Struct):
    job: list[TermView]
    task: list[TermView]


def list_terms() -> TermViews:
    def views(holder: type[Struct]) -> list[TermView]:
        return [
            TermView(
                key=name,
                option=term.option,
                opposite=term.opposite,
                metavar=term.kind.metavar,
                repeats=term.kind.repeats,
                help=term.help,
                default=term.default,
                traits=[str(trait.name).lower() for trait in term.traits],
                choices=job_keys.choices_of(term),
            )
            for name, term in terms_of(holder).items()
        ]

    return TermViews(views(JobSpec), views(TaskSpec))
