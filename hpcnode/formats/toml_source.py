"""A parsed TOML file that can say on which line a key stands."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from msgspec import Struct

from hpcnode.model.errors import BadInput
from hpcnode.model.terms import find_term
from hpcnode.model.text import printable, quoted

FORMAT_VERSION = 1

Place = tuple[str | int, ...]  # keys from the top of the file, and positions in `[[arrays]]`

# The standard parser takes time and memory that grow with the square of a key's depth.
_TOO_DEEP_KEY = (
    r"""(?m)^[ \t\[]*+(?:(?>[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*+\.[ \t]*+){32}"""
)


class TomlSource:
    def __init__(self, text: str, label: str, read_float: Callable[[str], float] = float) -> None:
        self._read_float = read_float
        self.text = text
        self.label = label
        self.values = self._parse()

    def _parse(self) -> dict[str, Any]:
        try:
            if re.search(_TOO_DEEP_KEY, self.text):
                raise RecursionError
            return tomllib.loads(self.text, parse_float=self._read_float)
        except RecursionError:
            raise BadInput(f"{self.label} is nested too deeply.", "Check the file.") from None
        except ValueError as error:
            raise self._syntax_error(str(error)) from None

    def _syntax_error(self, message: str) -> BadInput:
        # Before Python 3.14 the error has its line in its text alone.
        match = re.fullmatch(r"(?s)(.*) \(at (?:line (\d+), column \d+|end of document)\)", message)
        lines = self.text.rstrip().split("\n")
        number = min(int(match[2]), len(lines)) if match and match[2] else len(lines)
        problem = printable(match[1] if match else message)[:120]
        line = lines[number - 1].strip()
        if re.search("[“”‘’\xa0]", line):
            remedy = "Replace typographic quotes and no-break spaces with plain ones."
        elif "\\" in line:
            remedy = "Text with backslashes goes in 'single quotes'."
        else:
            remedy = (
                'The file is TOML: write key = "value", with text in quotes. Give each key once.'
            )
        return BadInput(f"{self.label}, line {number}: {problem} in {quoted(line)}.", remedy)

    def error(self, place: Place, cause: str, remedy: str = "") -> BadInput:
        return BadInput(f"{self.where(place)}: {cause}", remedy)

    def where(self, place: Place) -> str:
        line = self._line_of(place)
        return f"{self.label}, line {line}" if line else self.label

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Give any `BadInput` raised inside the file's name and the line of `place`."""
        try:
            yield
        except BadInput as error:
            raise self.error(place, error.cause, error.remedy) from None

    def table(self, value: object, *place: str | int) -> dict[str, Any]:
        if not isinstance(value, dict):
            name = ".".join(key for key in place if isinstance(key, str))
            raise self.error(
                place,
                f"{quoted(name)} must be a table.",
                f"Write [{printable(name)}] above its keys.",
            )
        return value

    def terms(
        self, holder: type[Struct], values: Mapping[str, object], *place: str | int
    ) -> dict[str, Any]:
        """The fields of a `holder` that the table at `place` gives."""
        fields: dict[str, Any] = {}
        for key, value in values.items():
            with self.at(*place, key):
                term = find_term(holder, key)
                if term.name in fields:
                    raise BadInput(f"{term.name} is given twice.", f"Remove {quoted(key)}.")
                fields[term.name] = term.read(value)
        return fields

    def take(
        self, values: dict[str, Any], *spellings: str, place: Place = ()
    ) -> tuple[str, Any] | None:
        """Remove the key that has one of `spellings`, and return it with its value."""
        wanted = [fold(spelling) for spelling in spellings]
        keys = [key for key in values if fold(key) in wanted]
        if len(keys) > 1:
            raise self.error(
                (*place, keys[1]),
                f"{quoted(keys[0])} and {quoted(keys[1])} mean the same.",
                "Keep to one spelling.",
            )
        return (keys[0], values.pop(keys[0])) if keys else None

    def take_version(self) -> None:
        found = self.take(self.values, "version")
        if found and str(found[1]) != str(FORMAT_VERSION):
            raise self.error(
                found[:1],
                f"The file has format version {quoted(found[1])}; "
                f"this release reads version {FORMAT_VERSION}.",
                "Use the release that wrote it.",
            )

    def _line_of(self, place: Place) -> int:
        """The line of the key at `place`, or else of the nearest table around it; or 0."""
        best_depth, best_offset = 0, -1
        for found, offset in self._places():
            depth = min(len(found), len(place))
            if depth > best_depth and found[:depth] == place[:depth]:
                best_depth, best_offset = depth, offset
                if depth == len(place):
                    break
        return self.text.count("\n", 0, best_offset) + 1 if best_offset >= 0 else 0

    def _places(self) -> Iterator[tuple[Place, int]]:
        """Each key and table with its offset. tomllib keeps no positions, so a lexer finds them."""
        from pygments.lexers.configs import TOMLLexer
        from pygments.token import Keyword, Operator

        # The lexer misreads a multi-line string whose text ends in a quote. Offsets must stay.
        text = re.sub(r'(?<!")("{1,2})(?="""(?!"))', lambda run: "t" * len(run[1]), self.text)
        table: Place = ()
        last_of_array: dict[Place, int] = {}
        for offset, kind, token in TOMLLexer().get_tokens_unprocessed(text):
            is_key = kind is Operator
            if not (is_key or (kind is Keyword and token in ("]", "]]"))):
                continue
            before = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
            try:
                parts = _key_parts(before.strip().lstrip("["))
            except tomllib.TOMLDecodeError:
                return  # The lexer has lost its way; the message does without a line.
            if is_key:
                yield (*table, *parts), offset
                continue
            table = ()
            for part in parts:
                if table in last_of_array:
                    table = (*table, last_of_array[table])
                table = (*table, part)
            if token == "]]":
                last_of_array[table] = last_of_array.get(table, -1) + 1
                table = (*table, last_of_array[table])
            yield table, offset


@lru_cache(maxsize=1024)
def _key_parts(dotted_key: str) -> tuple[str, ...]:
    parts: list[str] = []
    value = tomllib.loads(f"{dotted_key} = 0")
    while value:
        ((part, value),) = value.items()
        parts.append(part)
    return tuple(parts)


def fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")
