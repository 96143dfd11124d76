"""The two kinds of format that squeue and sinfo take: `%.8i %j` and `JobID:.8,Name`."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.hostlist import natural_key
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.text import printable, quoted

T = TypeVar("T")

_NAMED_WIDTH = 20


class Field(NamedTuple, Generic[T]):
    letter: str
    name: str
    heading: str
    value: Callable[[T], object]


def _sort_key(field: Field[T], row: T) -> list[tuple[int, str]]:
    text = str(field.value(row))
    if field.heading.startswith("TIME") and text[:1].isdecimal():
        text = f"{values.parse_time(text):.0f}"
    return natural_key(text)


class FormatTable(Generic[T]):
    def __init__(self, fields: Sequence[Field[T]], given: Given, default: str) -> None:
        self._fields, self._has_heading = fields, "noheader" not in given
        self._start = ""
        self._columns: list[tuple[Field[T], bool, int, str]] = []  # to the right?, width, suffix
        if given.last_of("format", "Format") == "Format":
            given.read("Format", self._read_names)
        elif "format" in given:
            given.read("format", self._read_letters)
        else:
            self._read_letters(default)
        self._order = given.read("sort", self._read_order) or []

    def _read_order(self, text: str) -> list[tuple[Field[T], bool]]:
        """The fields of `P,-t`, each with whether it descends."""
        known = {field.letter: field for field in self._fields if field.letter}
        order = []
        for sign, letter in re.findall(r"([+-]?)([^,\s])", text):
            if letter not in known:
                raise BadInput(
                    f"hpcnode cannot sort by {quoted(letter)}.", f"Use {' '.join(sorted(known))}."
                )
            order.append((known[letter], sign == "-"))
        return order

    def _read_letters(self, text: str) -> None:
        known = {field.letter: field for field in self._fields if field.letter}
        text = "|".join(f"%{letter}" for letter in known) if text == "%all" else text
        self._start, *parts = re.split(r"%(\.?)([0-9]{0,4})(.?)", text)
        for at in range(0, len(parts), 4):
            right, width, letter, suffix = parts[at : at + 4]
            if letter not in known:
                raise BadInput(
                    f"The field {quoted('%' + letter)} is not supported by hpcnode.",
                    f"These are: {' '.join('%' + letter for letter in sorted(known))}",
                )
            self._columns.append((known[letter], bool(right), int(width or 0), suffix))

    def _read_names(self, text: str) -> None:
        known = {field.name.lower(): field for field in self._fields}
        for entry in filter(None, map(str.lstrip, text.split(","))):
            name, has_size, size = entry.partition(":")
            name = name.rstrip()
            if name.lower() not in known:
                remedy = suggest(name, (field.name for field in self._fields))
                raise BadInput(f"The field {quoted(name)} is not supported by hpcnode.", remedy)
            _, right, width, suffix = re.split(r"^(\.?)([0-9]{0,4})", size)
            if not has_size:  # A long value must not run into the next: programs count the words.
                width, suffix = str(_NAMED_WIDTH - 1), " "
            self._columns.append((known[name.lower()], bool(right), int(width or 0), suffix))

    @property
    def fields(self) -> list[Field[T]]:
        return [column[0] for column in self._columns]

    def print(self, rows: Iterable[T]) -> None:
        for key, descends in reversed(self._order):
            rows = sorted(rows, key=partial(_sort_key, key), reverse=descends)
        if self._has_heading:
            self._print_line(field.heading for field in self.fields)
        for row in rows:
            self._print_line(str(field.value(row)) for field in self.fields)

    def _print_line(self, cells: Iterable[str]) -> None:
        line = self._start
        for cell, (_, right, width, suffix) in zip(cells, self._columns, strict=True):
            cell = printable(cell)[: width or None]
            line += (cell.rjust(width) if right else cell.ljust(width)) + suffix
        print(line)
