"""Showing what a job's tasks run, and where their output goes."""

from hpcnode.cli.framework import output
from hpcnode.client.connection import Connection
from hpcnode.model.errors import Refused
from hpcnode.model.text import plural
from hpcnode.protocol.experiments import ListCommands, TaskCommand
from hpcnode.protocol.requests import Instances


def read(connection: Connection, request: ListCommands) -> tuple[list[TaskCommand], int]:
    """Nothing for someone who may not read the job, or from a head of release 0.1.0."""
    try:
        return connection.call(request)
    except Refused:
        return [], 0


def as_fields(commands: list[TaskCommand], more: int) -> dict[str, object]:
    """Where there are several tasks, a folder is shown only if it differs from the last."""
    fields: dict[str, object] = {}
    folder = ""
    for task in commands:
        number = f" {task.task_id}" if len(commands) > 1 else ""
        fields[f"Command{number}"] = task.command
        if (shown := task.workdir or "a private one, with its staged files") != folder:
            fields[f"Folder{number}"] = folder = shown
        fields[f"Stdout{number}"], fields[f"Stderr{number}"] = task.stdout, task.stderr
    return fields | {"More tasks": more or None}


def tell_of_files(connection: Connection, target: Instances, only: str | None) -> bool:
    """Say which files have the output that the head lacks. False if there are none."""
    commands, more = read(connection, ListCommands(target, with_files_only=True))
    is_told = False
    for task in commands:
        for stream, path in (("stdout", task.stdout), ("stderr", task.stderr)):
            if path and only in (None, stream):
                fetched = "" if task.workdir else f", by `hpcnode job fetch {target.job}`"
                output.note(f"Task {target.job}.{task.task_id}'s {stream} goes to {path}{fetched}.")
                is_told = True
    if more:
        output.note(f"So does that of {plural(more, 'more task')}, each to its own file.")
    return is_told
