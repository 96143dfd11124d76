"""The command lines that do what the manager does."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from hpcnode.model import kinds
from hpcnode.model.experiments import parameters
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import Term, given_terms, terms_of
from hpcnode.model.text import native_bytes

_SIZES = {"cores", "nodes", "sockets"}
_LONGEST = 2000  # past this, a job file is the better way


def quote(word: str) -> str:
    """One word for bash or zsh, in characters that are safe to show."""
    if word.isprintable():
        return shlex.quote(word)
    spelt = (
        char
        if char.isprintable() and char not in "'\\"
        else "".join(f"\\x{byte:02x}" for byte in native_bytes(char))
        for char in word
    )
    return f"$'{''.join(spelt)}'"


def join(*words: object) -> str:
    return " ".join(quote(str(word)) for word in words)


def option(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]


def values_of(term: Term, value: Any) -> list[str]:
    """The value as it is typed: one text for each time that its option is given."""
    written = term.kind.write(value)
    if term.kind is parameters.GRID:
        axes = {name: v if isinstance(v, str) else ",".join(v) for name, v in written.items()}
        return [f"{name}={values}" for name, values in axes.items()]
    if isinstance(written, dict):
        between = ":" if term.kind is kinds.LICENSES else "="
        return [f"{name}{between}{item}" for name, item in written.items()]
    if isinstance(written, list):
        items = [str(item) for item in written]
        return items if term.kind is kinds.PATHS else [",".join(items)]
    if isinstance(written, bool):
        return [str(written).lower()]
    return [written.isoformat() if term.kind is kinds.MOMENT else str(written)]


def options(holder: type[Struct], given: Mapping[str, Any], without_prefix: str = "") -> list[str]:
    words = []
    for name, value in given.items():
        term = terms_of(holder)[name]
        spelling = term.option.removeprefix(without_prefix)
        opposite = term.opposite.removeprefix(without_prefix)
        if term.kind is kinds.FLAG:
            words.append(f"--{spelling}" if value else f"--{opposite or spelling + '=false'}")
        elif spelling:
            words += [word for text in values_of(term, value) for word in option(spelling, text)]
    return words


def has_shell_syntax(word: str) -> bool:
    """Whether `job submit` takes this word, if it is the whole command, for a shell's."""
    return bool(re.search(r"[^\w@+:,./-]", word))


def _command(task: TaskSpec) -> list[str] | None:
    """None if only a file can say it."""
    if task.command is None or task.script is not None or task.items is not None:
        return None
    if task.rows or any(isinstance(axis, list) for axis in (task.grid or {}).values()):
        return None
    if isinstance(task.command, str):
        return [task.command]
    return None if len(task.command) == 1 and has_shell_syntax(task.command[0]) else task.command


class CommandWriter:
    """Every line names the head that the manager was told to use, if it was told."""

    def __init__(self, scheduler: str | None) -> None:
        self._start = ["hpcnode"]
        if scheduler:
            self._start += option("scheduler", scheduler)

    def line(self, *words: object) -> str:
        return join(*self._start, *words)

    def submission(self, job: JobSpec) -> str | None:
        """None if the job is too long for a line, or holds what only a file can."""
        commands = [found for task in job.tasks if (found := _command(task))]
        if job.app or len(commands) < len(job.tasks):
            return None
        terms = given_terms(job)
        first = given_terms(job.tasks[0]) if job.tasks else {}
        # In one line, the job's size would become the size of its one task too.
        would_spread = _SIZES & terms.keys() and not first.keys() & {"sweep", "grid", *_SIZES}
        if len(job.tasks) == 1 and not would_spread:
            words = *options(JobSpec, terms), *options(TaskSpec, first), "--", *commands[0]
            text = self.line("job", "submit", *words)
        else:
            steps = [f"id=$({self.line('job', 'new', *options(JobSpec, terms))})"]
            for task, command in zip(job.tasks, commands, strict=True):
                words = *options(TaskSpec, given_terms(task), "task-"), "--", *command
                steps.append(f"{self.line('job', 'add')} $id {join(*words)}")
            text = " &&\n".join([*steps, f"{self.line('job', 'submit', '--id')} $id"])
        return text if len(text) <= _LONGEST else None
