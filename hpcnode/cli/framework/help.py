"""The text of `--help`, made from the declarations."""

import shutil
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hpcnode.cli.framework import catalog

if TYPE_CHECKING:
    from hpcnode.cli.framework.command import Command, Option

_LONGEST_LABEL = 28


def overview() -> str:
    parts = ["Usage: hpcnode COMMAND [OPTIONS]", "A batch scheduler for Linux clusters."]
    for heading, section in catalog.SECTIONS.items():
        rows = [(name.ljust(11), summary) for name, (_, summary) in section.items()]
        parts.append(_listing(heading, rows))
    parts.append(_examples("hpcnode head --compute\nhpcnode job submit --wait hostname"))
    parts.append("`hpcnode COMMAND --help` tells more. `hpcnode --version` names the release.")
    return "\n\n".join(parts)


def verbs_help(first: str, commands: list["Command"]) -> str:
    return "\n\n".join(
        [
            f"Usage: hpcnode {first} VERB [OPTIONS]",
            catalog.FIRST_WORDS[first][1],
            _listing("Verbs", ((c.name.split()[-1], c.summary) for c in commands)),
            _examples(commands[0].example),
            f"`hpcnode {first} VERB --help` tells more.",
        ]
    )


def command_help(command: "Command") -> str:
    parts = [f"Usage: {usage(command)}"]
    for paragraph in filter(None, (command.summary, *command.details.split("\n\n"))):
        parts.append(textwrap.fill(" ".join(paragraph.split()), _width()))
    parts.append(_examples(command.example))
    for group in dict.fromkeys(option.group for option in command.options if option.group):
        members = [option for option in command.options if option.group == group]
        parts.append(_listing(group, ((label(option), meaning(option)) for option in members)))
    return "\n\n".join(parts)


def usage(command: "Command") -> str:
    return f"hpcnode {command.name} [OPTIONS] {command.operands}".rstrip()


def label(option: "Option") -> str:
    names = [f"-{option.short}"] if option.short else []
    names.append(f"--{option.name}")
    if option.opposite:
        names.append(f"--{option.opposite}")
    return f"{', '.join(names)} {option.kind.metavar}".rstrip()


def meaning(option: "Option") -> str:
    return option.help + (f" Default: {option.default}." if option.default else "")


def _width() -> int:
    return max(50, min(100, shutil.get_terminal_size().columns - 1))


def _examples(lines: str) -> str:
    heading = "Examples:" if "\n" in lines else "Example:"
    return f"{heading}\n{textwrap.indent(lines, '  ')}"


def _listing(heading: str, entries: Iterable[tuple[str, str]]) -> str:
    rows = list(entries)
    column = 4 + max((len(name) for name, _ in rows if len(name) <= _LONGEST_LABEL), default=0)
    lines = [f"{heading}:"]
    for name, text in rows:
        start = f"  {name}  "
        if len(start) > column:
            lines.append(start.rstrip())
            start = ""
        lines += textwrap.wrap(
            text,
            _width(),
            initial_indent=start.ljust(column),
            subsequent_indent=" " * column,
            break_on_hyphens=False,
        )
    return "\n".join(lines)
