"""From words to `Args`, by a command's declaration."""

from collections.abc import Iterator, Sequence
from typing import Any

from hpcnode.cli.framework.command import SCHEDULER, Args, Command, Option
from hpcnode.model.errors import BadInput
from hpcnode.model.kinds import EVENTS, FLAG, JOB_IDS, NAMES, Kind
from hpcnode.model.text import quoted


class UnknownWord(BadInput):
    """An option or a verb that has no native meaning. It may have one in the CCS spelling."""


def spellings(command: Command) -> dict[str, Option]:
    """Each way to write an option of `command`, with its dashes."""
    known = {}
    for option in command.options:
        known[f"--{option.name}"] = option
        if option.opposite:
            known[f"--{option.opposite}"] = option
        if option.short:
            known[f"-{option.short}"] = option
    return known


def parse(command: Command, words: Sequence[str]) -> Args:
    args, known = Args(command), spellings(command)
    slots = command.operands.split()
    command_at = len(slots) - 1 if slots and "COMMAND..." in slots[-1] else None
    rest, options_are_over = iter(words), False
    for word in rest:
        if word == "--" and not options_are_over:
            options_are_over = True
        elif word.startswith("-") and word != "-" and not options_are_over:
            _take_option(args, known, word, rest)
            if args["help"]:
                return args
        elif len(args.operands) == command_at:
            args.command = [word, *rest]
        else:
            args.operands.append(word)
    _check_operands(command, slots, args.operands + args.command[:1])
    if args.warnings:
        from hpcnode.cli.framework.output import warn

        warn(dict.fromkeys(args.warnings))
    return args


def is_empty(text: str) -> bool:
    """As when a script's variables are unset: "$A", or "$A,$B"."""
    return not text.strip(" \t\n,;")


def empty_refusal(spelling: str) -> BadInput:
    return BadInput(f"{spelling} is empty.", "Give it a value, or leave it out.")


def empty_warnings(spelling: str, kind: Kind) -> list[str]:
    """A script may mean an empty list of nodes or dependencies, so that is not refused."""
    is_list = kind in (NAMES, JOB_IDS, EVENTS)
    return [f"{spelling} is empty, so it names nothing."] if is_list else []


def combine(spelling: str, kind: Kind, earlier: Any, value: Any, warnings: list[str]) -> Any:
    """The value of an option that may have been given before.

    The last one wins, since wrappers put their own defaults first. No value is shown in the
    warning: it may be a password.
    """
    if earlier is None:
        return value
    if not kind.repeats:
        if value != earlier:
            warnings.append(f"{spelling} is given more than once, and only the last counts.")
        return value
    if not isinstance(earlier, dict):
        return earlier + (value or [])
    for name, later in (value or {}).items():
        if earlier.get(name, later) != later:
            warnings.append(f"{spelling} sets {quoted(name)} twice, and only the last counts.")
    return earlier | (value or {})


def _take_option(args: Args, known: dict[str, Option], word: str, rest: Iterator[str]) -> None:
    spelling, has_value, text = word.partition("=")
    if spelling not in known and word[:2] in known and known[word[:2]].kind is not FLAG:
        spelling, has_value, text = word[:2], "=", word[2:]
    option = known.get(spelling)
    if option is None:
        raise UnknownWord(
            f"{quoted(spelling)} is not an option of `hpcnode {args.declared.name}`.",
            _nearest_option(spelling, known, args.declared),
        )
    if not has_value:
        text = "true" if option.kind is FLAG else next(rest, "--")
        if text == "--" or text in known:
            raise BadInput(f"{spelling} needs a value.", f"Write {spelling} {option.kind.metavar}.")
    if is_empty(text):
        if option.never_empty:
            raise empty_refusal(spelling)
        if option is SCHEDULER:
            args.warnings.append("--scheduler is empty, so the usual head is used.")
        elif option.term:
            args.warnings += empty_warnings(spelling, option.kind)
    try:
        value = option.kind.read(text)
    except BadInput as error:
        raise BadInput(f"{spelling}: {error.cause}", error.remedy) from None
    if spelling == f"--{option.opposite}":
        value = not value
    if option.term:  # `job add` has two options for some terms
        option = next(first for first in args.declared.options if first.term == option.term)
    named = f"--{option.name} or --{option.opposite}" if option.opposite else f"--{option.name}"
    args.values[option.name] = combine(named, option.kind, args[option.name], value, args.warnings)


def _nearest_option(spelling: str, known: dict[str, Option], command: Command) -> str:
    from hpcnode.model.vocabulary import option_advice

    names = {name[2:]: name for name in known if name[1] == "-"}
    is_short_with_number = spelling[2:3].isdigit() and spelling[1] != "-"  # as in -n4
    word = spelling[1] if is_short_with_number else spelling.lstrip("-")
    return option_advice(word, names) or f"`hpcnode {command.name} --help` lists them."


def _check_operands(command: Command, slots: list[str], given: list[str]) -> None:
    needed = [slot for slot in slots if not slot.startswith("[")]
    example = f"For example: {command.example.splitlines()[0]}"
    if len(given) < len(needed):
        missing = needed[len(given)].removesuffix("...")
        raise BadInput(f"`hpcnode {command.name}` needs {missing}.", example)
    for slot, word in zip(slots, given, strict=False):
        if slot.startswith("[") and "COMMAND" not in slot and is_empty(word):
            raise empty_refusal(slot.strip("[.]"))
    if len(given) > len(slots) and not any("..." in slot for slot in slots):
        raise BadInput(
            f"{quoted(given[len(slots)])} is one word too many for `hpcnode {command.name}`.",
            example,
        )
