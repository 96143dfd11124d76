"""Options as getopt_long reads them: -k v, -kv, --key v, --key=v, and --k for a unique start."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.model.units import parse_count

T = TypeVar("T")


class Given(dict[str, str]):
    """Values by long name, in the order given. That of a plain flag is empty."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        super().__init__(values or {})
        self.variables: dict[str, str] = {}  # for the options that the environment set

    def label(self, name: str) -> str:
        """The option, as its user wrote it."""
        return self.variables.get(name, f"--{name}")

    def read(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self[name]) if name in self else None
        except BadInput as error:
            raise BadInput(f"{self.label(name)}: {error.cause}", error.remedy) from None

    def count(self, name: str, least: int = 1) -> int | None:
        return self.read(name, lambda text: parse_count(text, least=least))

    def names(self, name: str) -> list[str]:
        return [part.strip() for part in self.get(name, "").split(",") if part.strip()]

    def selection(self, name: str) -> list[str] | None:
        """What a filter lets pass: everything if it is `None`, and nothing if it is empty."""
        return self.names(name) if name in self else None

    def last_of(self, *names: str) -> str | None:
        """Of options that contradict each other, the one that counts."""
        return next((name for name in reversed(self) if name in names), None)

    def put(self, name: str, value: str, variable: str | None = None) -> None:
        self.pop(name, None)
        self.variables.pop(name, None)
        self[name] = value
        if variable:
            self.variables[name] = variable

    def overlaid_with(self, other: "Given") -> "Given":
        both = Given()
        for source in (self, other):
            for name, value in source.items():
                both.put(name, value, source.variables.get(name))
        return both


def long_name(entry: str) -> str:
    return entry.rpartition(",")[2].rstrip("=?").partition("|")[0]


class Options:
    """`table` has words such as `J,job-name=`. `=` takes a value, and `?` may have one.
    In `chdir|workdir=`, the second is another spelling of the first.

    An option named in `lists` may be repeated, to add to its value.
    """

    def __init__(self, table: str, lists: str = "") -> None:
        self._lists = lists.split()
        self._takes: dict[str, str] = {}
        self._letters: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        for entry in table.split():
            letter, _, name = entry.rpartition(",")
            bare, spellings = long_name(entry), name.rstrip("=?")
            self._takes[bare] = name[len(spellings) :]
            self._spellings |= dict.fromkeys(spellings.split("|"), bare)
            if letter:
                self._letters[letter] = bare

    def needs_value(self, name: str) -> bool:
        return self._takes[name] == "="

    def may_have_value(self, name: str) -> bool:
        return self._takes[name] == "?"

    def help(self) -> str:
        lines = self.help_lines(self._takes)
        return "\n".join(["These options of Slurm's are supported:", *lines]) if lines else ""

    def help_lines(self, names: Iterable[str]) -> list[str]:
        letters = {name: f"-{letter}," for letter, name in self._letters.items()}
        values = {"": "", "=": "=VALUE", "?": "[=VALUE]"}
        return [f"  {letters.get(n, ''):3} --{n}{values[self._takes[n]]}" for n in sorted(names)]

    def parse(self, words: list[str], *, anywhere: bool = False) -> tuple[Given, list[str]]:
        """The options and the operands. The first operand ends the options, unless `anywhere`."""
        given, operands, rest = Given(), list[str](), iter(words)
        for word in rest:
            if word == "--":
                break
            if word == "-" or not word.startswith("-"):
                operands.append(word)
                if anywhere:
                    continue
                break
            read = self._long if word.startswith("--") else self._short
            for name, value in read(word, rest):
                joins = name in self._lists and name in given
                given.put(name, f"{given[name]},{value}" if joins else value)
        return given, [*operands, *rest]

    def parse_alone(self, words: list[str]) -> Given:
        given, operands = self.parse(words, anywhere=True)
        if operands:
            raise BadInput(f"{quoted(operands[0])} is not an option.", "--help lists them.")
        return given

    def _long(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        name, has_value, value = word[2:].partition("=")
        name = self._spellings.get(name) or self._completed(name)
        if has_value and not self._takes[name]:
            raise BadInput(f"--{name} takes no value.")
        yield name, _value(name, rest) if self._takes[name] == "=" and not has_value else value

    def _completed(self, start: str) -> str:
        fitting = sorted({n for known, n in self._spellings.items() if known.startswith(start)})
        if not fitting or not start:
            raise _unsupported(f"--{start}")
        if len(fitting) > 1:
            choices = ", ".join(f"--{name}" for name in fitting)
            raise BadInput(f"The option --{start} is ambiguous.", f"It may be {choices}.")
        return fitting[0]

    def _short(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for after, letter in enumerate(word[1:], 2):
            if letter not in self._letters:
                raise _unsupported(f"-{letter}")
            name = self._letters[letter]
            if self._takes[name] == "=":
                yield name, word[after:] or _value(name, rest)
                return
            if self._takes[name] == "?":
                yield name, word[after:]
                return
            yield name, ""


def _value(name: str, rest: Iterator[str]) -> str:
    value = next(rest, None)
    if value is None:
        raise BadInput(f"--{name} needs a value.")
    return value


def _unsupported(option: str) -> BadInput:
    return BadInput(
        f"The option {quoted(option)} is not supported by hpcnode.", "--help lists those that are."
    )


def not_honoured(name: str, value: str, remedy: str) -> BadInput:
    return BadInput(f"--{name}={quoted(value)} is not supported by hpcnode.", remedy)
