"""Job files in TOML. The keys are the terms' names; each `[[task]]` is a task."""

import os
from typing import Any

from msgspec import Struct

from hpcnode.formats.controls import spelt_out_in_quotes
from hpcnode.formats.files import read_lines
from hpcnode.formats.table import with_table
from hpcnode.formats.toml_source import FORMAT_VERSION, Place, TomlSource, fold
from hpcnode.model import kinds, limits
from hpcnode.model.checks.validation import check_job_terms, check_task
from hpcnode.model.errors import BadInput
from hpcnode.model.experiments import parameters
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import find_term, key_advice, terms_of, write_terms
from hpcnode.model.text import native_bytes, quoted


def parse_job_toml(
    text: str, label: str = "the job file", folder: str | None = ""
) -> JobSpec | TaskSpec:
    """A job; or a task, if the file has a command and no `[[task]]`.

    An `each_line` or `each_row` file is sought in the current folder, and then in `folder`.
    If that is None, the text is not from this machine, and may name no such file.
    """
    # Counted first, because parsing a million tasks takes most of a minute.
    if (count := text.count("\n[[")) > limits.TASKS_IN_JOB:
        raise BadInput(
            f"{label} has about {count:,} tasks; the limit is {limits.TASKS_IN_JOB:,}.",
            "Use a sweep, or several jobs.",
        )
    return _read_job(TomlSource(text, label, parameters.TypedFloat), folder)


def read_job_keys(values: dict[str, Any], label: str) -> JobSpec | TaskSpec:
    """As `parse_job_toml`, for keys that came in another syntax. It changes `values`."""
    source = TomlSource("", label)
    source.values = values
    return _read_job(source, None)


def _read_job(source: TomlSource, folder: str | None) -> JobSpec | TaskSpec:
    source.take_version()
    values = source.values
    found = source.take(values, "task")
    if found is None and any(fold(key) in ("command", "script") for key in values):
        return _read_task(source, values, (), folder, needs_command=False)
    job = JobSpec(**_read_terms(source, JobSpec, values, ()))
    with source.at():
        check_job_terms(job)
    if found:
        key, tables = found
        placed: list[tuple[Place, object]] = [((key,), tables)]
        if isinstance(tables, list):
            placed = [((key, number), table) for number, table in enumerate(tables)]
        for place, table in placed:
            if not isinstance(table, dict):
                raise source.error(place, "A task must be a table.", "Start each with [[task]].")
            job.tasks.append(_read_task(source, table, place, folder, needs_command=not job.app))
    return job


def _read_task(
    source: TomlSource,
    values: dict[str, Any],
    place: Place,
    folder: str | None,
    *,
    needs_command: bool,
) -> TaskSpec:
    each_line = source.take(values, "each_line", place=place)
    each_row = source.take(values, "each_row", place=place)
    task = TaskSpec(**_read_terms(source, TaskSpec, values, place))
    if each_line:
        with source.at(*place, each_line[0]):
            if task.items is not None or task.sweep is not None:
                raise BadInput("The task has both each_line and another sweep.", "Keep one.")
            task.items = read_lines(_find_file(each_line[1], folder))
    if each_row:
        with source.at(*place, each_row[0]):
            task = with_table(task, _find_file(each_row[1], folder))
    with source.at(*place):
        check_task(task, needs_command=needs_command)
    return task


def _find_file(name: object, folder: str | None) -> str:
    if folder is None:
        raise BadInput(f"The file {quoted(name)} cannot be read here.", "Give `items` or `rows`.")
    path = os.fsdecode(native_bytes(kinds.PATH.read(name)))
    beside = os.path.join(folder, path)
    return beside if not os.path.exists(path) and os.path.exists(beside) else path


def _read_terms(
    source: TomlSource, holder: type[Struct], values: dict[str, Any], place: Place
) -> dict[str, Any]:
    """Like `TomlSource.terms`, but `shared = true` and the other opposites count too."""
    terms = terms_of(holder)
    opposites = {}
    for key in [key for key in values if key not in terms]:
        with source.at(*place, key):
            if name := _opposite_of(holder, key):
                if name in opposites or name in map(str.lower, values):
                    raise BadInput(f"{name} is given twice.", f"Remove {quoted(key)}.")
                opposites[name] = not terms[name].read(values.pop(key))
            else:
                _refuse_misplaced_key(holder, key)
    return source.terms(holder, values, *place) | opposites


def _opposite_of(holder: type[Struct], key: str) -> str | None:
    for name, term in terms_of(holder).items():
        if term.opposite and fold(key) in map(
            fold, (term.opposite, term.opposite.removeprefix("task-"))
        ):
            return name
    return None


def _refuse_misplaced_key(holder: type[Struct], key: str) -> None:
    is_job = holder is JobSpec
    try:
        find_term(holder, key)
    except BadInput as unknown:
        try:
            find_term(TaskSpec if is_job else JobSpec, key)
        except BadInput:
            advice = key_advice(holder, key, ["task"] if is_job else ["each_line", "each_row"])
            if is_job and fold(key) == "tasks":  # which as an option would mean cores
                advice = "Did you mean task?"
            raise BadInput(unknown.cause, advice) from None
        if is_job:
            raise BadInput(f"{quoted(key)} is a task's term.", "Move it under [[task]].") from None
        raise BadInput(
            f"{quoted(key)} is a job's term.", "Put it above a [[task]] line, and the task below."
        ) from None


def write_job_toml(spec: JobSpec) -> str:
    """A job file that reads back equal."""
    import tomli_w

    parts = [tomli_w.dumps({"version": FORMAT_VERSION, **write_terms(spec)})]
    # One at a time, because tomli-w would write short tasks as inline tables.
    for task in spec.tasks:
        body = tomli_w.dumps({"task": write_terms(task)}).removeprefix("[task]\n")
        parts.append(f"[[task]]\n{body}")
    return spelt_out_in_quotes("\n".join(parts))
