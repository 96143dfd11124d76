"""How a CCS verb is declared, and how its words are read."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from hpcnode.cli.compat.ccs.spelling import split_option
from hpcnode.cli.framework import catalog, output
from hpcnode.cli.framework.command import Command
from hpcnode.cli.framework.parsing import (
    combine,
    empty_refusal,
    empty_warnings,
    is_empty,
    spellings,
)
from hpcnode.client.connection import Connection
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.kinds import FLAG, Kind
from hpcnode.model.terms import terms_of
from hpcnode.model.text import quoted

Options = Mapping[str, Kind]

WORD = Kind("TEXT", str)
FILE = Kind("FILE", str)
FORMAT = kinds.choice(("list", "table"))
CREDENTIALS: Options = {"user": Kind("NAME", str), "password": Kind("PASSWORD", str)}
_EVERYWHERE: Options = {"scheduler": Kind("HOST", str), "help": FLAG, "?": FLAG}
# Without these, a verb that lists or deletes would reach further.
_FILTERS = (
    *("user", "jobname", "project", "projectname", "jobtemplate", "submittime"),
    *("state", "status", "group", "jobid"),
)


class Verb:
    """`operands` is written as in a usage line. `refused` says what to do in place of an option."""

    def __init__(
        self,
        name: str,
        summary: str,
        run: Callable[["CcsLine"], int | None],
        operands: str = "",
        options: Options | None = None,
        refused: Mapping[str, str] | None = None,
        *,
        takes_native_options: bool = False,
    ) -> None:
        self.name = name
        self.summary = summary
        self.run = run
        self.operands = operands
        self.options = {**(options or {}), **_EVERYWHERE}
        self.refused = refused or {}
        self.takes_native_options = takes_native_options


class CcsLine:
    """A command line as read. `line["name"]` is the value of `/name`, or None if not given."""

    def __init__(self, verb: Verb, shim: bool) -> None:
        self.verb = verb
        self.shim = shim
        self.values: dict[str, Any] = {}
        self.operands: list[str] = []
        self.command: list[str] = []
        self.native: list[str] = []  # options in the native spelling, with their values
        self.json = False
        self.warnings: list[str] = []

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    def put(self, name: str, kind: Kind, value: object) -> None:
        self.values[name] = combine(f"/{name}", kind, self[name], value, self.warnings)

    def connect(self) -> Connection:
        connection = Connection(self["scheduler"] or None)
        if self["user"] or self["password"]:
            from hpcnode.cli.compat.ccs.credentials import act_as

            act_as(connection, self["user"], self["password"])
        return connection

    def at_most_one(self, *names: str) -> None:
        given = [f"/{name}" for name in names if self[name] not in (None, False)]
        if len(given) > 1:
            raise BadInput(f"{' and '.join(given)} do not go together.", "Keep one of them.")


def speaks_2003() -> bool:
    return os.environ.get("HPCNODE_CCS_GENERATION") == "2003"


def pieces(
    words: Sequence[str], operands: str, known: Iterable[str], native: Command | None
) -> Iterator[tuple[str, list[str]]]:
    """Sort words into "option", "native", "operand" and at last "command"."""
    slots = operands.split()
    command_at = len(slots) - 1 if slots and "COMMAND" in slots[-1] else None
    native_options = spellings(native) if native else {}
    rest, count, options_are_over = iter(words), 0, False
    for word in rest:
        if options_are_over:
            pass
        elif word == "--":
            options_are_over = True
            continue
        elif _is_option(word, known, native_options):
            yield "option", [word]
            continue
        elif word.startswith("-") and word != "-":
            option = native_options.get(word)
            takes_value = word == "--scheduler" or (option and option.kind is not FLAG)
            yield "native", [word, next(rest, "--")] if takes_value else [word]
            continue
        if count == command_at:
            yield "command", [word, *rest]
        else:
            count += 1
            yield "operand", [word]


def _is_option(word: str, known: Iterable[str], native_options: Iterable[str]) -> bool:
    found = split_option(word)
    if found is None:
        return False
    name, value = found
    if name in known:
        return True
    if word.startswith("-"):
        return value is not None and word[:2] not in native_options
    # `/app` may be a program that only the nodes have, and `/exclusiv` is a slip.
    return not os.path.lexists(word) and (value is not None or _resembles(name, known))


def _resembles(name: str, known: Iterable[str]) -> bool:
    import difflib

    return bool(difflib.get_close_matches(name[:100], list(known), n=1))


def read_line(verb: Verb, words: Sequence[str], native: Command | None, shim: bool) -> CcsLine:
    line = CcsLine(verb, shim)
    for role, piece in pieces(words, verb.operands, {*verb.options, *verb.refused}, native):
        if role == "option":
            _take_option(line, piece[0])
        elif role == "native":
            _take_native(line, piece)
        elif role == "command":
            line.command = piece
        else:
            line.operands += piece
        if line["help"] or line["?"]:
            return line
    _check_operands(line)
    output.warn(dict.fromkeys(line.warnings))
    return line


def _take_option(line: CcsLine, word: str) -> None:
    verb = line.verb
    name, text = split_option(word) or ("", None)
    if name in verb.refused:
        if (text or "").lower() in ("false", "0"):
            return  # asks for what hpcnode does anyway
        raise BadInput(f"hpcnode does not honour /{name}.", verb.refused[name])
    if name not in verb.options:
        raise _unknown(verb, f"/{name}")
    kind = verb.options[name]
    if text is None and kind is not FLAG:
        raise BadInput(f"/{name} needs a value.", f"Write /{name}:{kind.metavar}.")
    if text is not None and is_empty(text):
        if name in _FILTERS and verb.name.split()[-1].startswith(("list", "del")):
            raise empty_refusal(f"/{name}")
        if verb.name in ("job new", "job submit", "job add"):
            line.warnings += empty_warnings(f"/{name}", kind)
    try:
        # An empty value comes from a script's unset variable, and gives nothing.
        value = None if text == "" else kind.read("true" if text is None else text)
    except BadInput as error:
        raise BadInput(f"/{name}: {error.cause}", error.remedy) from None
    line.put(name, kind, value)


def _unknown(verb: Verb, spelling: str) -> BadInput:
    from hpcnode.model.vocabulary import option_advice

    # Only the name is shown: the value of a misspelt /password is a password.
    return BadInput(
        f"{quoted(spelling)} is not an option of `{verb.name}`.",
        option_advice(spelling.lstrip("/-"), _ways_to_write(verb))
        or f"`{verb.name} /?` lists them.",
    )


def _ways_to_write(verb: Verb) -> dict[str, str]:
    """The verb's options by their CCS and native names, each spelt the CCS way if it can be."""
    native = catalog.find(*verb.name.split()) if verb.takes_native_options else None
    known = {}
    if native:
        for option in native.options:
            in_ccs = terms_of(option.term[0])[option.term[1]].ccs if option.term else []
            ways = [f"/{name}" for name in in_ccs if name in verb.options]
            known[option.name] = ways[0] if ways else f"--{option.name}"
    return known | {name: f"/{name}" for name in verb.options if name != "?"}


def _take_native(line: CcsLine, piece: list[str]) -> None:
    spelling, _, text = piece[0].partition("=")
    if spelling == "--scheduler":
        line.put("scheduler", WORD, text or piece[-1])
        if line["scheduler"].startswith("--"):
            raise BadInput("--scheduler needs a value.", "Write /scheduler:HOST.")
    elif piece[0] in ("--help", "-h"):
        line.values["help"] = True
    elif piece[0] == "--json":
        line.json = True
    elif line.verb.takes_native_options:
        line.native += piece
    else:
        raise _unknown(line.verb, spelling.partition(":")[0])


def _check_operands(line: CcsLine) -> None:
    verb = line.verb
    slots = verb.operands.split()
    needed = [slot for slot in slots if not slot.startswith("[")]
    given = line.operands + line.command[:1]
    usage = f"Write: {verb.name} {verb.operands}".rstrip()
    if len(given) < len(needed):
        raise BadInput(f"`{verb.name}` needs {needed[len(given)].removesuffix('...')}.", usage)
    if len(given) > len(slots) and "..." not in verb.operands:
        raise BadInput(f"{quoted(given[len(slots)])} is one word too many.", usage)
