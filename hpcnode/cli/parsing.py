"""From words to `Args`, by a command's declaration."""

from collections.abc import Iterator, Sequence

from hpcnode.cli.command import Args, Command, Option
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.kinds import FLAG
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
    return args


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
    try:
        value = option.kind.read(text)
    except BadInput as error:
        raise BadInput(f"{spelling}: {error.cause}", error.remedy) from None
    if spelling == f"--{option.opposite}":
        value = not value
    earlier = args[option.name]
    if option.kind.repeats and earlier is not None:
        value = earlier | value if isinstance(value, dict) else earlier + value
    args.values[option.name] = value


def _nearest_option(spelling: str, known: dict[str, Option], command: Command) -> str:
    # The dashes would make every option look like every other.
    remedy = suggest(spelling.lstrip("-"), [name[2:] for name in known if name[1] == "-"])
    if remedy.startswith("Did you mean "):
        return remedy.replace("mean ", "mean --", 1)
    return f"`hpcnode {command.name} --help` lists them."


def _check_operands(command: Command, slots: list[str], given: list[str]) -> None:
    needed = [slot for slot in slots if not slot.startswith("[")]
    example = f"For example: {command.example.splitlines()[0]}"
    if len(given) < len(needed):
        missing = needed[len(given)].removesuffix("...")
        raise BadInput(f"`hpcnode {command.name}` needs {missing}.", example)
    if len(given) > len(slots) and not any("..." in slot for slot in slots):
        raise BadInput(
            f"{quoted(given[len(slots)])} is one word too many for `hpcnode {command.name}`.",
            example,
        )
