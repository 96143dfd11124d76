"""From a tool's name and its verb to the code that runs it, and the help on both."""

import textwrap
from importlib import import_module

from hpcnode.cli.compat.ccs.line import Verb, pieces, read_line
from hpcnode.cli.compat.ccs.spelling import TOOLS, split_option
from hpcnode.cli.framework import catalog
from hpcnode.cli.framework.command import Command
from hpcnode.cli.framework.parsing import parse
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.text import quoted

_HELP = ("/?", "/help", "-?", "--help", "-h", "help")


def _verbs(tool: str) -> dict[str, Verb]:
    declared: list[Verb] = import_module(f"hpcnode.cli.compat.ccs.{tool}").VERBS
    return {verb.name: verb for verb in declared}


def _find(tool: str, words: list[str]) -> tuple[Verb | None, Command | None, list[str]]:
    """The CCS verb and the native command that the words name, and the words after that name."""
    verbs = _verbs(tool)
    if tool in verbs:
        return verbs[tool], catalog.find(tool, ""), words
    name = words[0].lower() if words else ""
    return verbs.get(f"{tool} {name}"), catalog.find(tool, name), words[1:]


def has_ccs_option(tool: str, words: list[str]) -> bool:
    if words[0] in _HELP:
        return True
    verb, native, rest = _find(tool, words)
    declared = verb or native
    known = {*verb.options, *verb.refused} if verb else {"scheduler", "help", "?"}
    if declared is None:
        return False
    return any(role == "option" for role, _ in pieces(rest, declared.operands, known, native))


def run(argv: list[str], shim: bool) -> int:
    if not argv or argv[0].lower() in _HELP:
        print(f"Usage: hpcnode ccs {'|'.join(TOOLS)} ...\n`hpcnode shims ccs DIR` gives the names.")
        return 0 if argv else BadInput.exit_status
    tool, words = argv[0].lower().removesuffix(".exe"), argv[1:]
    if tool not in TOOLS:
        raise BadInput(f"{quoted(argv[0])} is not a CCS command.", suggest(tool, TOOLS))
    verb, native, rest = _find(tool, words)
    if verb:
        line = read_line(verb, rest, native, shim)
        if line["help"] or line["?"]:
            print(_verb_help(verb))
            return 0
        return verb.run(line) or 0
    if native:
        return run_native(native, list(map(_natively, rest)))
    if words and words[0].lower() not in _HELP:
        from hpcnode.model.vocabulary import command_advice

        known = {name.split()[1]: name.split()[1] for name in _verbs(tool)}
        advice = command_advice(words[0], known, after=tool) or f"`{tool} /?` lists them."
        raise BadInput(f"{quoted(words[0])} is not a verb of `{tool}`.", advice)
    lines = (f"  {verb.name:<22}{verb.summary}" for verb in _verbs(tool).values())
    print(f"Usage: {tool} VERB [/option[:value] ...]\n", *lines, sep="\n")
    print(f"\n`{tool} VERB /?` lists the options of one.")
    return 0 if words else BadInput.exit_status


def _natively(word: str) -> str:
    """The two options that every verb takes, for a verb that CCS does not have."""
    name, value = split_option(word) or ("", None)
    if name == "scheduler" and value is not None:
        return f"--scheduler={value}"
    return "--help" if name in ("?", "help") else word


def run_native(command: Command, words: list[str]) -> int:
    args = parse(command, words)
    if args["help"]:
        from hpcnode.cli.framework.help import command_help

        print(command_help(command))
        return 0
    return command.run(args) or 0


def _verb_help(verb: Verb) -> str:
    options = [
        f"/{name}:{kind.metavar}" if kind.metavar else f"/{name}[:true|false]"
        for name, kind in verb.options.items()
        if name not in ("help", "?")
    ]
    parts = [
        f"Usage: {verb.name} [/option[:value] ...] {verb.operands}".rstrip(),
        verb.summary,
        "Options:\n" + "\n".join(f"  {option}" for option in options),
    ]
    if verb.takes_native_options:
        parts.append(f"The options of `hpcnode {verb.name} --help` may stand among them.")
    if verb.refused:
        parts.append(textwrap.fill(f"Not honoured: /{', /'.join(verb.refused)}.", 80))
    return "\n\n".join(parts)
