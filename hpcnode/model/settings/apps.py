"""An application: a table `[apps.NAME]` in the head's configuration."""

import re
import shlex
from collections.abc import Mapping
from typing import Annotated as A

from msgspec import Struct, field, structs

from hpcnode.model import kinds as k
from hpcnode.model.errors import BadInput
from hpcnode.model.execution import staging
from hpcnode.model.specs import TaskSpec
from hpcnode.model.terms import Term, given_terms, read_terms
from hpcnode.model.text import quoted

OWN_USERS = "@"  # At the end of an entry of `users`: it matches no guest.

_OF_THE_FILE = re.compile(r"\{(file|stem)\}")


def _starter(value: object) -> list[str]:
    words = arguments(k.COMMAND.read(value))
    if not words[0].startswith("/"):
        raise BadInput(
            f"{quoted(words[0])} is not an absolute path.",
            "Give the whole path, so that no file of a user's can stand in for it.",
        )
    return words


def _starters(value: object) -> dict[str, list[str]]:
    if not isinstance(value, Mapping):
        raise BadInput(f"{quoted(value)} is not a table.", 'Write { "gpu*" = "/path/to/starter" }.')
    return {k.NAME.read(nodes): _starter(starter) for nodes, starter in value.items()}


def _file(value: object) -> str:
    text: str = k.PATH.read(value)
    for unknown in re.findall(r"\{(?!(?:file|stem|index|item|optional)\})\w*\}", text):
        raise BadInput(f"{quoted(unknown)} stands for nothing.", "Use {file} or {stem}.")
    if not text:
        raise BadInput("A file has an empty name.")
    staging.check_inside(text.removeprefix(staging.OPTIONAL))
    return text


_FILES = k.list_of("PATH", _file, None)

# fmt: off


class App(Struct, frozen=True, kw_only=True):
    description: A[str, Term(k.NAME, "What `app list` says of it.")] = ""
    starter: A[list[str], Term(k.Kind("COMMAND", _starter),
        "The program that sets it up and runs it. The job's arguments follow its own.")] = []
    node_starters: A[dict[str, list[str]], Term(k.Kind("TABLE", _starters),
        "Other starters, by node name or pattern. The first that matches counts.")] = {}
    env: A[dict[str, str], Term(k.TABLE, "Variables for the starter.")] = {}
    inputs: A[list[str], Term(_FILES, "Files that go to the node.")] = []
    outputs: A[list[str], Term(_FILES, "Files that come back.")] = []
    both: A[list[str], Term(_FILES, "Files that go each way, if they exist.")] = []
    users: A[list[str], Term(k.NAMES, "Who may use it: users, patterns or @groups.",
        default="everyone")] = field(default_factory=lambda: ["*"])
    dedicated_nodes: A[list[str], Term(k.NAMES,
        "Names or patterns of nodes that run nothing else.")] = []


# fmt: on


def read_app(name: str, table: Mapping[str, object]) -> App:
    if not re.fullmatch(r"[A-Za-z0-9_][\w.+-]{0,62}", name):
        raise BadInput(
            f"{quoted(name)} cannot be the name of an application.",
            "Use up to 63 letters, digits, dots, dashes and underscores.",
        )
    app = read_terms(App, table)
    if not app.starter:
        raise BadInput(f"The application {name} has no starter.", 'Add starter = "/path/to/it".')
    return app


def normal_table(name: str, table: Mapping[str, object]) -> dict[str, object]:
    """The table, checked, with every key and value in its own form."""
    return given_terms(read_app(name, table))


def arguments(command: str | list[str] | None) -> list[str]:
    """An application's arguments never meet a shell, even if they came as one string."""
    try:
        return shlex.split(command) if isinstance(command, str) else list(command or ())
    except ValueError:
        raise BadInput(f"{quoted(command)} has an unclosed quote.", "Write a list.") from None


def file_argument(words: list[str]) -> int | None:
    """Where the argument is that `{file}` stands for: the first that is not an option."""
    return next((at for at, word in enumerate(words) if not word.startswith("-")), None)


def with_files(name: str, app: App, task: TaskSpec) -> TaskSpec:
    """The task, staging the application's files too. Doing this twice changes nothing more."""
    words = arguments(task.command)
    at = file_argument(words)
    if at is None and any(map(_OF_THE_FILE.search, (*app.inputs, *app.outputs, *app.both))):
        raise BadInput(f"The application {name} needs a file.", f"Write `--app {name} FILE`.")
    file = "" if at is None else words[at]

    def fill(texts: list[str], *, is_input: bool) -> list[str]:
        values = {"file": staging.staged_name(file), "stem": staging.stem(file)}
        if values["stem"].endswith("{item}") and values["stem"] == values["file"]:
            values["stem"] = values["stem"].removesuffix("{item}") + "{item_stem}"
        if is_input and staging.leads_outside(file):
            folder = file.removesuffix(values["file"])
            values = {key: folder + value for key, value in values.items()}
        return [_OF_THE_FILE.sub(lambda found: values[found[1]], text) for text in texts]

    both = [staging.OPTIONAL + text.removeprefix(staging.OPTIONAL) for text in app.both]
    inputs = [*(task.stage_in or ()), *fill([*app.inputs, *both], is_input=True)]
    outputs = [*(task.stage_out or ()), *fill([*app.outputs, *both], is_input=False)]
    return structs.replace(
        task, stage_in=list(dict.fromkeys(inputs)), stage_out=list(dict.fromkeys(outputs))
    )
