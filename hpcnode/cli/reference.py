"""The reference page, from the declarations: `python -m hpcnode.cli.reference`."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from hpcnode.cli import json_objects
from hpcnode.cli.framework import catalog, help
from hpcnode.cli.framework.command import HELP, JSON, SCHEDULER, Command
from hpcnode.cli.jobs import submit
from hpcnode.model import kinds, limits
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.failover import FailoverConfig
from hpcnode.model.settings.notify import NotifyConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.settings.sharing import NodeOwner, Project, SharingLimit
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, NodeState, State
from hpcnode.model.terms import Term, terms_of
from hpcnode.model.units import format_size

_INTRODUCTION = """\
# Reference

Made by `python -m hpcnode.cli.reference > docs/reference.md`.
Change the declarations, not this page.

[Commands](#commands) | [Job terms](#job-terms) | [Task terms](#task-terms) |
[Job files](#job-files) | [Values](#values) | [Parameters](#parameters) |
[Configuration](#configuration) | [JSON](#json) | [Exit status](#exit-status) | [Limits](#limits)"""

_JOB_FILES = """\
## Job files

A TOML job file has the job's terms, and a `[[task]]` table with each task's. An option's name may
stand for its key, and letter case, dashes and underscores in keys do not count. There are also:

| Key | Meaning |
| --- | --- |
| `shared = true`, `no_rerunnable = true` | An option that says false can be a key too. |
| `each_line` | In a task: a file whose lines are its `items`. |
| `each_row` | In a task: a CSV or TSV file that gives its `rows`. |
| `version` | The file's format, which is 1. It is optional; `job export` writes it. |"""

_VALUES = [
    ("DURATION", "`90s`, `10m`, `1h30m`, `2d`, `1w`. A time limit may be `infinite`."),
    ("SIZE", "`512M`, `24G`. `G`, `GB` and `GiB` all mean 2^30 bytes. A bare number is MiB."),
    ("MIN[-MAX]", "`4`, `2-8`, or `2-*` for as many as the tasks can use."),
    ("TIME", "`2030-01-31T18:00`, in local time unless it has an offset."),
    ("HOST[:PORT]", "`head`, `10.0.0.1:5800`, `[::1]:5800`."),
    ("A,B", "Names with commas between them; in a file, also a list."),
    ("NAME=VALUE", "One pair for each use of the option; in a file, a table."),
]
_TABLES = {
    "params": "#parameters",
    "notify": "#notify",
    "failover": "#failover",
    "licenses": "scheduling.md#sizes",
    "node_groups": "../conf/head.toml",
    "gpu": "gpus.md#nodes",
    "containers": "containers.md#nodes",
    "apps": "files.md#applications",
    "sites": "grid.md#linking-two-sites",
}
_SHARING_TABLES: dict[str, type[Struct]] = {
    "[[limit]]": SharingLimit,
    "[[owner]]": NodeOwner,
    "[projects.NAME]": Project,
}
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
    ("Workers of a Python executor", f"{limits.WORKERS:,}"),
    ("Largest index", f"{limits.LARGEST_INDEX:,}"),
    ("Characters in a name", f"{limits.NAME_LENGTH:,}"),
    ("Command", format_size(limits.COMMAND_BYTES)),
    ("One argument, shell command, item or variable", format_size(limits.EXEC_STRING_BYTES)),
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
    yield (
        "`hpcnode --version` names the release, and `hpcnode help COMMAND` is `COMMAND --help`.\n"
        "The scripts that `shims` writes call `hpcnode ccs NAME` and `hpcnode slurm NAME`."
    )
    for first in catalog.FIRST_WORDS:
        for command in catalog.commands_of(first):
            yield from _command(command)
    for title, holder in (("Job terms", JobSpec), ("Task terms", TaskSpec)):
        yield f"## {title}"
        yield "The key is the term's name in a job file and in Python."
        rows = map(_term_row, terms_of(holder).values())
        yield _table(("Key", "Option", "Meaning", "Default"), rows)
    yield _JOB_FILES
    yield "## Values"
    yield _table(("Written as", "Examples"), ((_code(name), text) for name, text in _VALUES))
    yield "## Parameters"
    yield "Set them in the head's `[params]` table, or with `hpcnode cluscfg setparams`."
    yield _settings(Params)
    yield "## Configuration"
    for title, config in (("Head", HeadConfig), ("Compute", ComputeConfig)):
        yield f"### {title}"
        yield _settings(config)
        if tables := [name for name in config.__struct_fields__ if name in _TABLES]:
            yield f"Its tables are {', '.join(f'[`[{n}]`]({_TABLES[n]})' for n in tables)}."
    yield "### Notify"
    yield "The head's table for [notifications](notifications.md)."
    yield _settings(NotifyConfig)
    yield "### Failover"
    yield "The head's table for a [standby](standby.md) that takes over by itself."
    yield _settings(FailoverConfig)
    yield "### Sharing"
    yield "The head's tables for [sharing a cluster](sharing.md)."
    for title, keys in _SHARING_TABLES.items():
        yield f"#### {_code(title)}"
        yield _settings(keys)
    yield "## JSON"
    yield (
        "Times are RFC 3339, and null where there is none. A listing is an array, and so is the\n"
        "answer of a verb that is given several jobs. Later releases may add keys."
    )
    yield _table(
        ("Object", "From", "Keys"),
        ((name, where, _codes(keys)) for name, (where, keys) in json_objects.OBJECTS.items()),
    )
    yield (
        "`job export` and `config show` give the keys of their files, `cluscfg` gives parameters\n"
        "and variables by name, and `shims` gives an array of the paths that it wrote."
    )
    names = (("state of a job or task", State), ("state of a node", NodeState), ("cause", Cause))
    yield _table(("Key", "Values"), ((key, _codes(values)) for key, values in names))
    yield "## Exit status"
    yield _table(("Status", "Meaning"), _EXIT_STATUS)
    yield "## Limits"
    yield _table(("What", "At most"), _LIMITS)


def _command(command: Command) -> Iterator[str]:
    yield f"### {command.name}"
    own = [o for o in command.options if o.group and o not in (JSON, SCHEDULER, HELP)]
    accepted, links = {(o.term, o.name) for o in command.options}, []
    for name, options in (("job", submit.JOB_TERMS), ("task", submit.TASK_TERMS)):
        terms = [(o.term, o.name) for o in options if o.term]
        missing = [f"--{term[1]}" for term in terms if term not in accepted]
        if len(missing) < len(terms) / 2:
            own = [o for o in own if (o.term, o.name) not in terms]
            but = f" (not {_codes(missing)})" if missing else ""
            links.append(f"[{name} terms](#{name}-terms){but}")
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
