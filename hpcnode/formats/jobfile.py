"""A job or task file, in TOML or XML. Its content says which."""

import os

from hpcnode.formats.files import PathName, decode_text, is_xml, label_of, read_bytes
from hpcnode.formats.job_toml import parse_job_toml
from hpcnode.model.checks.validation import check_job, check_task
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import given_terms


def read_job_file(path: PathName) -> tuple[JobSpec, list[str]]:
    """The checked job, with no default filled in, and warnings. A task file gives a job of one."""
    data = read_bytes(path, what="job file")
    return parse_job_file(data, label_of(path), os.path.dirname(path))


def parse_job_file(data: bytes, label: str, folder: str | None) -> tuple[JobSpec, list[str]]:
    """With no `folder`, it may name no other file to read."""
    spec, warnings = _parse(data, label, "job file", folder)
    if isinstance(spec, JobSpec):
        if not spec.tasks and not spec.run_until_canceled:
            warnings.append("The job has no tasks.")
        return spec, warnings
    if spec.command is None and spec.script is None:
        warnings.append("The task has no command. Give one with `job add ID /taskfile:FILE`.")
    return JobSpec(tasks=[spec]), warnings


def read_task_file(path: PathName) -> tuple[TaskSpec, list[str]]:
    """The one task in a file, and warnings. Its command may be left to the caller."""
    data = read_bytes(path, what="task file")
    spec, warnings = _parse(data, label_of(path), "task file", os.path.dirname(path))
    if isinstance(spec, TaskSpec):
        return spec, warnings
    if len(spec.tasks) != 1 or given_terms(spec):
        raise BadInput(
            f"{label_of(path)} holds a job, not one task.", "Submit it as a job file instead."
        )
    return spec.tasks[0], warnings


def _parse(
    data: bytes, label: str, what: str, folder: str | None
) -> tuple[JobSpec | TaskSpec, list[str]]:
    warnings: list[str] = []
    if is_xml(data):
        from hpcnode.formats.job_xml import parse_xml_spec

        spec, warnings = parse_xml_spec(data, label)
    else:
        text = decode_text(data, label)
        if not text.strip():
            raise BadInput(f"The {what} {label} is empty.", "Write a [[task]] with a command.")
        if text.startswith("#!"):
            raise BadInput(f"{label} is a script, not a {what}.", "Give it as the command instead.")
        spec = parse_job_toml(text, label, folder)
    try:
        if isinstance(spec, JobSpec):
            check_job(spec)
        else:
            check_task(spec, needs_command=False)
    except BadInput as error:
        raise BadInput(f"{label}: {error.cause}", error.remedy) from None
    return spec, warnings
