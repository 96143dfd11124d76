"""What the instances of a job were given and what they found, and one table of it."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.states import State
from hpcnode.model.text import quoted

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_WITH_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]{1,4})?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_OWN_COLUMNS = ("task_id", "index", "state")
_PROBLEM = "problem"
_DEEPEST = 32
_MOST_COLUMNS = 2000


class ResultView(msgspec.Struct, gc=False):
    task_id: int
    index: int | None
    state: State
    params: dict[str, str]
    result: dict[str, Any] | None
    problem: str  # what is wrong with the result, if anything


def read_result(data: bytes) -> tuple[dict[str, Any] | None, str]:
    """The object, and what is wrong with it.

    A training run that diverged writes NaN, which should not cost it the rest of its result.
    """
    if not data.strip():  # as `program > $HPCNODE_RESULT` leaves it when the program dies
        return None, "The result file is empty."
    unfit: list[str] = []

    def finite(text: str) -> float | None:
        if math.isfinite(number := float(text)):
            return number
        unfit.append(text)
        return None

    try:
        value = json.loads(data, parse_float=finite, parse_constant=finite)
        _check_depth(value, _DEEPEST)
        msgspec.json.encode(value)  # half of a surrogate pair passes `loads`, but cannot be printed
    except RecursionError:
        return None, f"The result is nested more than {_DEEPEST} deep."
    except ValueError as error:
        return None, f"The result is not JSON: {str(error)[:100]}."
    if not isinstance(value, dict):
        return None, 'The result is JSON, but not an object such as {"loss": 0.5}.'
    return value, f"{unfit[0][:20]} is not JSON, and is shown as null." if unfit else ""


def _check_depth(value: object, left: int) -> None:
    if isinstance(value, dict | list):
        if not left:
            raise RecursionError
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, left - 1)


def _leaves(value: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
    for key, inner in value.items():
        if isinstance(inner, dict) and inner:
            yield from _leaves(inner, (*path, key))
        else:
            yield (*path, key), inner


def _cells(view: ResultView) -> dict[tuple[str, ...], Any]:
    """By the path to each in the row's JSON."""
    return {
        **{(name,): getattr(view, name) for name in _OWN_COLUMNS},
        **dict(_leaves(view.params, ("params",))),
        **dict(_leaves(view.result or {}, ("result",))),
        **({(_PROBLEM,): view.problem} if view.problem else {}),
    }


class ResultTable:
    """A column for each parameter and each value of a result, with dots for nested objects.

    Where a name is taken, the column is `params.NAME` or `result.NAME`.
    """

    def __init__(self, views: Sequence[ResultView]) -> None:
        self._entries = [(view, _cells(view)) for view in views]
        paths = dict.fromkeys(path for _, cells in self._entries for path in cells)
        self._paths: dict[str, tuple[str, ...]] = {name: (name,) for name in _OWN_COLUMNS}
        for part in ("params", "result"):
            for path in (path for path in paths if path[0] == part):
                name = ".".join(path[1:])
                while name in self._paths or name == _PROBLEM:
                    name = f"{part}.{name}"
                self._paths[name] = path
        if (_PROBLEM,) in paths:
            self._paths[_PROBLEM] = (_PROBLEM,)

    @property
    def columns(self) -> list[str]:
        if len(self._paths) > _MOST_COLUMNS:
            raise BadInput(
                f"The results have {len(self._paths):,} different keys, too many for a table.",
                "Use `hpcnode job results --json`.",
            )
        return list(self._paths)

    @property
    def views(self) -> list[ResultView]:
        return [view for view, _ in self._entries]

    def rows(self) -> Iterator[list[Any]]:
        for _, cells in self._entries:
            yield [cells.get(path) for path in self._paths.values()]

    def sort(self, keys: Sequence[str]) -> None:
        """By each column, or downwards by `-COLUMN`. Rows that lack it come last either way."""
        for key in reversed(keys):
            falls = key.startswith("-") and key not in self._paths
            path = self._path_of(key[1:] if falls else key)
            having = [entry for entry in self._entries if entry[1].get(path) is not None]
            lacking = [entry for entry in self._entries if entry[1].get(path) is None]
            commas = _has_decimal_commas(cells[path] for _, cells in having)
            having.sort(key=lambda entry: _rank(entry[1][path], falls, commas), reverse=falls)
            self._entries = having + lacking

    def _path_of(self, name: str) -> tuple[str, ...]:
        known = {".".join(path): path for path in self._paths.values()} | self._paths
        if name in known:
            return known[name]
        # A table's headings are printed in capitals.
        alike = {path for other, path in known.items() if other.casefold() == name.casefold()}
        if len(alike) == 1:
            return alike.pop()
        if self._awaits_first_result():
            return ("result", name)
        raise BadInput(f"No row has {quoted(name)} to sort by.", suggest(name, self._paths))

    def _awaits_first_result(self) -> bool:
        """Until one comes, nobody can tell a key from a slip."""
        views = self.views
        is_over = all(view.state.has_ended for view in views)
        return not (is_over or any(view.result for view in views))


def _has_decimal_commas(values: Iterable[object]) -> bool:
    """`0,5` shows that a column has. `1,200` alone does not."""
    return any(
        isinstance(value, str)
        and _WITH_COMMA.fullmatch(value)
        and not _MAYBE_THOUSANDS.fullmatch(value)
        for value in values
    )


def _rank(value: object, falls: bool, decimal_commas: bool) -> tuple[bool, Decimal | str]:
    """Numbers by their size, even where they are text, and all else after them."""
    text = str(value)
    if decimal_commas and _WITH_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return (falls, Decimal(text)) if NUMBER.fullmatch(text) else (not falls, text)
