"""The reference page, from the declarations: `python -m hpcnode.cli.reference`."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from hpcnode.cli import catalog, help, submit
from hpcnode.cli.command import HELP, JSON, SCHEDULER, Command
from hpcnode.model import kinds, limits, views
from hpcnode.model.config import ComputeConfig, HeadConfig
from hpcnode.model.params import Params
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, NodeState, State
from hpcnode.model.terms import Term, terms_of
from hpcnode.model.units import format_size

_INTRODUCTION = """\
# Reference

Made by `python -m hpcnode.cli.reference > docs/reference.md`.
Change the declarations, not this page.

[Commands](#commands) | [Job terms](#job-terms) | [Task terms](#task-terms) |
[Values](#values) | [Parameters](#parameters) | [Configuration](#configuration) | [JSON](#json) |
[Exit status](#exit-status) | [Limits](#limits)"""

_VALUES = [
    ("DURATION", "`90s`, `10m`, `1h30m`, `2d`, `1w`. A time limit may be `infinite`."),
    ("SIZE", "`512M`, `24G`. `G`, `GB` and `GiB` all mean 2^30 bytes. A bare number is MiB."),
    ("MIN[-MAX]", "`4`, `2-8`, or `2-*` for as many as the tasks can use."),
    ("TIME", "`2030-01-31T18:00`, in local time unless it has an offset."),
    ("A,B", "Names with commas between them; in a file, also a list."),
    ("NAME=VALUE", "One pair for each use of the option; in a file, a table."),
]
_JSON_OBJECTS: list[tuple[str, str, type[Struct]]] = [
    (
        "job",
        "`job submit`, `new`, `view`, `wait`, `list`, and each verb that changes one",
        views.JobView,
    ),
    ("usage", "`usage` in a job", views.Usage),
    ("failure", "`failures` in `job view`, which also adds `advice`", views.FailureGroup),
    ("task", "`job listtasks`, `task view`", views.TaskView),
    ("attempt", "`history` in a task", views.AttemptView),
    ("output", "`job output`; `data` is Base64, and `text` is the same as UTF-8", views.Output),
    ("reason", "`job why`", views.Why),
    ("node", "`node view`, `list`, and each verb that changes some", views.NodeView),
    ("cluster", "`cluscfg view`", views.ClusterView),
]
_EXIT_STATUS = [
    ("0", "Done."),
    ("1", "Refused, or the awaited job did not finish well."),
    ("2", "Wrong usage, or a bad file."),
    ("3", "The head cannot be reached."),
    ("130", "Interrupted with Ctrl-C. Jobs go on."),
    ("141", "The reader of the output went away."),
]
_LIMITS = [
    ("Tasks in a job", f"{limits.TASKS_IN_JOB:,}"),
    ("Instances in a sweep", f"{limits.SWEEP_SIZE:,}"),
    ("Largest index", f"{limits.LARGEST_INDEX:,}"),
    ("Characters in a name", f"{limits.NAME_LENGTH:,}"),
    ("Command", format_size(limits.COMMAND_BYTES)),
    ("Environment", format_size(limits.ENVIRONMENT_BYTES)),
    ("Script", format_size(limits.SCRIPT_BYTES)),
    ("Job file", format_size(limits.JOB_FILE_BYTES)),
    ("Items of a sweep", format_size(limits.ITEMS_BYTES)),
    ("One request", format_size(limits.FRAME_BYTES)),
]


def page() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield "## Commands"
    yield "These options work before or after the verb, on every command that has a use for them."
    yield _table(
        ("Option", "Meaning"),
        ((_code(help.label(o)), _prose(help.meaning(o))) for o in (JSON, SCHEDULER, HELP)),
    )
    for first in catalog.FIRST_WORDS:
        for command in catalog.commands_of(first):
            yield from _command(command)
    for title, holder in (("Job terms", JobSpec), ("Task terms", TaskSpec)):
        yield f"## {title}"
        yield "The key is the term's name in a job file and in Python."
        rows = map(_term_row, terms_of(holder).values())
        yield _table(("Key", "Option", "Meaning", "Default"), rows)
    yield "## Values"
    yield _table(("Written as", "Examples"), ((_code(name), text) for name, text in _VALUES))
    yield "## Parameters"
    yield "Set them in the head's `[params]` table, or with `hpcnode cluscfg setparams`."
    yield _settings(Params)
    yield "## Configuration"
    for title, config in (("Head", HeadConfig), ("Compute", ComputeConfig)):
        yield f"### {title}"
        yield _settings(config)
        if tables := [name for name in config.__struct_fields__ if name not in terms_of(config)]:
            yield f"Its tables are {_codes(f'[{name}]' for name in tables)}."
    yield "## JSON"
    yield (
        "Times are RFC 3339, and null where there is none. A listing is an array, and so is the\n"
        "answer of a verb that is given several jobs. Later releases may add keys."
    )
    yield _table(
        ("Object", "From", "Keys"),
        ((name, where, _codes(view.__struct_fields__)) for name, where, view in _JSON_OBJECTS),
    )
    names = (("state of a job or task", State), ("state of a node", NodeState), ("cause", Cause))
    yield _table(("Key", "Values"), ((key, _codes(values)) for key, values in names))
    yield "## Exit status"
    yield _table(("Status", "Meaning"), _EXIT_STATUS)
    yield "## Limits"
    yield _table(("What", "At most"), _LIMITS)


def _command(command: Command) -> Iterator[str]:
    yield f"### {command.name}"
    terms = {(o.term, o.name) for o in (*submit.JOB_TERMS, *submit.TASK_TERMS) if o.term}
    shown = [o for o in command.options if o.group and o not in (JSON, SCHEDULER, HELP)]
    own = [option for option in shown if (option.term, option.name) not in terms]
    holders = {option.term[0] for option in shown if option.term and option not in own}
    links = [
        f"[{name} terms](#{name}-terms)"
        for name, holder in (("job", JobSpec), ("task", TaskSpec))
        if holder in holders
    ]
    text = _prose(" ".join(f"{command.summary} {command.details}".split()))
    yield f"{_code(help.usage(command))}\n\n{text}" + (
        f" It takes {' and '.join(links)}." if links else ""
    )
    if own:
        rows = ((_code(help.label(option)), _prose(help.meaning(option))) for option in own)
        yield _table(("Option", "Meaning"), rows)
    yield f"```\n{command.example}\n```"


def _term_row(term: Term) -> tuple[str, ...]:
    options = [f"--{name}" for name in (term.option, term.opposite) if name]
    option = f"{', '.join(options)} {term.kind.metavar}".rstrip() if options else ""
    return _code(term.name), _code(option), _prose(term.help), _prose(term.default)


def _settings(holder: type[Struct]) -> str:
    defaults = structs.asdict(holder())

    def row(term: Term) -> tuple[str, ...]:
        value = defaults[term.name]
        default = term.default or _code(str(term.kind.write(value)) if value else "")
        if term.kind is kinds.FLAG:
            default = _code(str(bool(value)).lower())
        other = f" Also {_codes(term.ccs)}." if term.ccs else ""
        return _code(term.name), _code(term.kind.metavar), _prose(term.help) + other, default

    return _table(("Key", "Value", "Meaning", "Default"), map(row, terms_of(holder).values()))


def _code(text: str) -> str:
    return f"`{text}`" if text else ""


def _codes(texts: Iterable[str]) -> str:
    return ", ".join(map(_code, texts))


def _prose(text: str) -> str:
    """Help is plain text, in which only backquotes mean what they do in Markdown."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*<])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


if __name__ == "__main__":
    sys.stdout.write(page())
