"""Kinds of value that a term can have: how each is read from a person and written back.

`read` takes a word from the command line, a TOML value or a Python value. A bare number is
never bytes or seconds. `write` gives a TOML value that `read` turns into the same thing.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from os import PathLike, fsdecode
from typing import Any

from hpcnode.model import limits, units
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.sweep import Sweep, parse_sweep
from hpcnode.model.text import kept_portable, portable, quoted


class Kind:
    def __init__(
        self,
        metavar: str,
        read: Callable[[Any], Any],
        write: Callable[[Any], Any] = lambda value: value,
        *,
        repeats: bool = False,
    ) -> None:
        self.metavar = metavar
        self.read = read
        self.write = write
        self.repeats = repeats  # a repeated option adds to the list or table


def _wrong(value: object, wanted: str) -> BadInput:
    return BadInput(f"{quoted(value)} is not {wanted}.")


def _text(value: object) -> str:
    if isinstance(value, PathLike | bytes):
        value = portable(fsdecode(value))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str):
        raise _wrong(value, "text")
    if "\0" in value:
        raise BadInput(f"{quoted(value)} holds a NUL character.", "Remove it.")
    return kept_portable(value)


def _name(value: object) -> str:
    text = _text(value)
    if len(text) > limits.NAME_LENGTH:
        raise BadInput(
            f"{quoted(text)} is longer than {limits.NAME_LENGTH} characters.", "Shorten it."
        )
    return text


def _flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise _wrong(value, "true or false")
    return word in ("true", "yes", "on", "1")


def _duration(value: object) -> float:
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}s"
    return units.parse_duration(_text(value))


def _limit(value: object) -> float:
    if str(value).strip().lower() in ("infinite", "unlimited", "none"):
        return 0.0
    return _duration(value)


def _span(value: object) -> units.Span:
    if isinstance(value, tuple | list) and len(value) == 2:
        value = "-".join("*" if side is None else str(side) for side in value)
    return units.parse_span(str(value))


def _write_span(span: units.Span) -> int | str:
    return span.low if span.low and span.low == span.high else str(span)


def _each(value: object, separator: str | None) -> list[object]:
    if isinstance(value, str) and separator:
        return [part.strip() for part in re.split(separator, value) if part.strip()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [value]


def _pairs(value: object, between: str, separator: str | None) -> list[tuple[str, object]]:
    if isinstance(value, Mapping):
        return [(_name(name), item) for name, item in value.items()]
    pairs: list[tuple[str, object]] = []
    for entry in map(_text, _each(value, separator)):
        name, found, rest = entry.partition(between)
        pairs.append((_name(name), rest if found else None))
    return pairs


def _table(value: object) -> dict[str, str]:
    table = {}
    for name, item in _pairs(value, "=", None):
        if item is None or not name or "=" in name:
            raise BadInput(f"{quoted(name)} is not a name with a value.", "Write NAME=VALUE.")
        table[name] = str(item).lower() if isinstance(item, bool) else _text(item)
    return table


def _licenses(value: object) -> dict[str, int]:
    return {
        name: 0 if count == "*" else units.parse_count(str(1 if count is None else count), least=1)
        for name, count in _pairs(value, ":", "[,;]")
    }


def _command(value: object) -> str | list[str]:
    words = [_text(word) for word in _each(value, None)]
    if not words or not words[0].strip():
        raise BadInput("The command is empty.", "Name a program to run.")
    return words[0] if isinstance(value, str) else words


def _sweep(value: object) -> Sweep:
    if isinstance(value, Sweep):
        return Sweep.of(value.ranges())
    if isinstance(value, range):
        return Sweep.of([value if value.step > 0 else value[::-1]])
    return parse_sweep(value if isinstance(value, str) else ",".join(map(str, _each(value, None))))


def _signal(value: object) -> str:
    import signal

    word = str(value).strip().upper()
    for known in signal.Signals:
        if word in (known.name, known.name[3:], str(known.value)):
            return known.name[3:]
    raise BadInput(f"{quoted(value)} is not a signal.", "Name one such as USR1, USR2 or TERM.")


def _moment(value: object) -> datetime:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f"{quoted(value)} is not a time.", "Write it like 2030-01-31T18:00."
        ) from None


def _past_time(value: object) -> datetime:
    text = str(value).strip()
    try:
        if re.fullmatch(r"\d{4}-\d\d", text):
            text += "-01"
        if text[-1:].isalpha() and text[-1] not in "zZ":
            return datetime.now(UTC) - timedelta(seconds=units.parse_duration(text))
        return _moment(text)
    except (BadInput, OverflowError):
        raise BadInput(
            f"{quoted(value)} is not a date.",
            "Write 2030-01-31, 2030-01-31T18:00, or 7d for a week ago.",
        ) from None


def _exit_codes(value: object) -> list[int]:
    codes: set[int] = set()
    for part in _each(value, ","):
        low, _, high = str(part).lower().replace("min", "0").replace("max", "255").partition("..")
        first, last = (units.parse_count(n, least=-(2**31), most=2**32) for n in (low, high or low))
        codes.update(range(max(first, 0), min(last, 255) + 1))
    if not codes:
        raise BadInput(
            f"{quoted(value)} names no exit code from 0 to 255.", "Write it like 0,3..5."
        )
    return sorted(codes)


def _devices(value: object) -> list[str]:
    if isinstance(value, int):
        return [str(number) for number in range(units.parse_count(str(value), most=1024))]
    return [_name(device) for device in _each(value, ",")]


def choice(options: Iterable[str]) -> Kind:
    """One of `options`, in any letter case."""
    known = {re.sub("[-_ ]", "", option.lower()): option for option in options}

    def read(value: object) -> str:
        found = known.get(re.sub("[-_ ]", "", str(value).lower()))
        if found is None:
            raise BadInput(f"{quoted(value)} is not allowed.", suggest(str(value), known.values()))
        return found

    return Kind("|".join(known.values()), read, str)


def count(least: int = 0, most: int = limits.LARGEST_COUNT) -> Kind:
    return Kind("N", lambda value: units.parse_count(str(value), least=least, most=most))


def list_of(metavar: str, read: Callable[[object], object], separator: str | None) -> Kind:
    return Kind(metavar, lambda value: [read(v) for v in _each(value, separator)], repeats=True)


TEXT = Kind("TEXT", _text)
NAME = Kind("NAME", _name)
REMARK = Kind("TEXT", _name)
ADDRESS = Kind("HOST[:PORT]", _name)
PATH = Kind("PATH", _text)
FLAG = Kind("", _flag)
COUNT = count()
SPAN = Kind("MIN[-MAX]", _span, _write_span)
DURATION = Kind("DURATION", _duration, units.format_duration)
# Zero stands for no limit, because `None` already stands for a term that was left out.
LIMIT = Kind("DURATION", _limit, lambda s: units.format_duration(s) if s else "infinite")
SIZE = Kind("SIZE", lambda value: units.parse_size(_text(value)), units.format_size)
NAMES = list_of("A,B", _name, "[,;]")
EVENTS = list_of("A,B", choice(("start", "end", "fail")).read, ",")
PATHS = list_of("PATH", _text, None)
LINES = list_of("TEXT", _text, None)
JOB_IDS = list_of("JOB", count(1, 2**62).read, ",")
TABLE = Kind("NAME=VALUE", _table, repeats=True)
# A count of zero, written `*`, follows the number of cores or nodes that the job holds.
LICENSES = Kind("NAME:N", _licenses, lambda t: {k: n or "*" for k, n in t.items()}, repeats=True)
DEVICES = Kind("N or ID,ID", _devices)
COMMAND = Kind("COMMAND", _command)
SWEEP = Kind("1-100:2,500", _sweep, str)
SIGNAL = Kind("SIGNAL", _signal)
MOMENT = Kind("TIME", _moment)
PAST_TIME = Kind("DATE", _past_time)

EXIT_CODES = Kind("0,3..5", _exit_codes)
