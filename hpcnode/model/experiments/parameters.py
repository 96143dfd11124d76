"""The named values that a grid or a table gives each instance. They are worked out on demand.

An axis is a list of values, or the text that was typed for it, as in `0.1,0.01` or `1-1000000`.
A table is a list of values for each column.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod
from numbers import Number

from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.text import longest_of, quoted

Grid = dict[str, str | list[str]]
Columns = dict[str, list[str]]

BRACED = r"\{([^{}]+)\}"  # a placeholder, if it holds the name of a parameter
_RESERVED = ("index", "optional")
_LONGEST_NAME = 100
_RANGE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})(?::([0-9]{1,18}))?")


class TypedAxis:
    """Values and ranges between commas. A range such as 001-120 keeps its zeros."""

    def __init__(self, text: str) -> None:
        self.parts = [_part(word.strip()) for word in text.split(",")]
        self._starts = [0, *accumulate(len(values) for values, _ in self.parts)]

    def __len__(self) -> int:
        return min(self._starts[-1], 1 << 62)

    def __getitem__(self, position: int) -> str:
        at = bisect_right(self._starts, position) - 1
        values, width = self.parts[at]
        return str(values[position - self._starts[at]]).zfill(width)


def _part(word: str) -> tuple[range | tuple[str], int]:
    found = _RANGE.fullmatch(word)
    # What runs backwards is more likely a month, as 2024-05 is.
    if not found or int(found[1]) > int(found[2]) or int(found[3] or 1) == 0:
        return (word,), 0
    width = len(found[1]) if found[1][0] == "0" else 0
    return range(int(found[1]), int(found[2]) + 1, int(found[3] or 1)), width


_typed_axis = lru_cache(maxsize=256)(TypedAxis)


def _values_of(axis: str | list[str]) -> TypedAxis | list[str]:
    return _typed_axis(axis) if isinstance(axis, str) else axis


def count_rows(rows: Columns) -> int:
    return len(next(iter(rows.values()), ()))


def count_instances(rows: Columns | None, grid: Grid | None) -> int:
    points = prod(len(_values_of(axis)) for axis in (grid or {}).values())
    return points * (count_rows(rows) if rows else 1)


def values_at(rows: Columns | None, grid: Grid | None, position: int) -> dict[str, str]:
    """The last axis changes fastest, and the table's row most slowly."""
    point = []
    for name, axis in reversed((grid or {}).items()):
        values = _values_of(axis)
        position, place = divmod(position, len(values))
        point.append((name, values[place]))
    row = {name: column[position] for name, column in (rows or {}).items()}
    return row | dict(reversed(point))


def longest_values(rows: Columns | None, grid: Grid | None) -> dict[str, str]:
    longest = {}
    for name, values in {**(rows or {}), **(grid or {})}.items():
        if isinstance(values, str):
            values = [str(part[-1]).zfill(width) for part, width in _typed_axis(values).parts]
        longest[name] = longest_of(values)
    return longest


def variables_for(names: Iterable[str]) -> dict[str, str]:
    """The environment variable of each. A shell must be able to name it."""
    variables: dict[str, str] = {}
    for name in sorted(names, key=lambda name: not name.isidentifier()):
        variable = "HPCNODE_PARAM_" + re.sub("[^A-Za-z0-9_]", "_", name)
        while variable in variables.values():
            variable += "_"
        variables[name] = variable
    return variables


def fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(BRACED, lambda found: values.get(found[1], found[0]), text)


def names_in(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in re.findall(BRACED, text)}


def check_names(names: Collection[str]) -> None:
    if len(names) > limits.PARAMETERS:
        raise BadInput(
            f"There are {len(names):,} parameters; the limit is {limits.PARAMETERS}.",
            "Leave out those that the task does not need.",
        )
    for name in names:
        if name in _RESERVED:
            raise BadInput(f"{{{name}}} has a meaning of its own.", f"Rename {quoted(name)}.")
        if not name or len(name) > _LONGEST_NAME or re.search("[{}]", name):
            raise BadInput(
                f"{quoted(name)} cannot be the name of a parameter.",
                f"Use from 1 to {_LONGEST_NAME} characters, and no braces.",
            )


class TypedFloat(float):
    """A number of a job file that remembers its spelling, so that 0.10 stays 0.10."""

    def __init__(self, text: str) -> None:
        self.text = text


def _value(value: object) -> str:
    if isinstance(value, TypedFloat):
        return value.text
    if isinstance(value, bool):
        return str(value).lower()
    text: str = kinds.TEXT.read(str(value) if isinstance(value, Number) else value)
    return text


def _value_list(name: str, values: object) -> list[str]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    found = list(map(_value, values if is_many and isinstance(values, Iterable) else [values]))
    if not found:
        raise BadInput(f"{quoted(name)} has no values.", "Give it at least one.")
    return found


def _axis(name: str, values: object) -> str | list[str]:
    if isinstance(values, range) and values and values.start >= 0 and values.step > 0:
        values = f"{values[0]}-{values[-1]}:{values.step}"
    if not isinstance(values, str):
        return _value_list(name, values)
    text = _value(values)
    if len(text) > limits.EXEC_STRING_BYTES:
        raise BadInput(f"The values of {quoted(name)} are too long.", "Use --each-row instead.")
    parts = _typed_axis(text).parts
    if (("",), 0) in parts:
        raise BadInput(f"{quoted(name)} has an empty value.", "Write it like lr=0.1,0.01.")
    if _RANGE.fullmatch(text) and not isinstance(parts[0][0], range):
        raise BadInput(
            f"The range {quoted(text)} of {quoted(name)} does not rise.",
            "Write it like 1-10 or 0-100:5. If it is one value, make it a list in a job file.",
        )
    return text


def _grid(value: object) -> Grid:
    pairs = (value if isinstance(value, Mapping) else kinds.TABLE.read(value)).items()
    grid = {(name := _value(key).strip()): _axis(name, values) for key, values in pairs}
    if not grid:
        raise BadInput("The grid has no axes.", "Write it like lr=0.1,0.01.")
    check_names(grid)
    return grid


def _rows(value: object) -> Columns:
    """From a list for each column, or from a list of rows."""
    if isinstance(value, Sequence) and value and all(isinstance(row, Mapping) for row in value):
        for number, row in enumerate(value, 1):
            if row.keys() != value[0].keys():
                raise BadInput(f"Row {number} has other names than the first.", "Make them equal.")
        value = {name: [row[name] for row in value] for name in value[0]}
    if not isinstance(value, Mapping) or not value:
        raise BadInput(f"{quoted(value)} is not a table.", "To name a file, use each_row.")
    rows = {(name := _value(key)): _value_list(name, values) for key, values in value.items()}
    check_names(rows)
    if len(set(map(len, rows.values()))) > 1:
        raise BadInput("The columns differ in length.", "Give each a value for every row.")
    return rows


GRID = kinds.Kind("NAME=A,B,1-9", _grid, repeats=True)
ROWS = kinds.Kind("TABLE", _rows)
