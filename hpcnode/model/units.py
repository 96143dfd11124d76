"""Durations, sizes and counts, as people write and read them."""

import re

from msgspec import Struct

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted

_NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,12})?"
_SECONDS = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_UNIT_WORDS = {
    **dict.fromkeys(("week", "weeks"), "w"),
    **dict.fromkeys(("day", "days"), "d"),
    **dict.fromkeys(("hr", "hrs", "hour", "hours"), "h"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "m"),
    **dict.fromkeys(("sec", "secs", "second", "seconds"), "s"),
}


class Span(Struct, frozen=True, array_like=True):
    """A minimum and a maximum. `None` leaves that side to be worked out from the tasks."""

    low: int | None
    high: int | None

    def __str__(self) -> str:
        low, high = self.low or "*", self.high or "*"
        return str(low) if low == high else f"{low}-{high}"


def parse_count(text: str, *, least: int = 0, most: int = limits.LARGEST_COUNT) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text.strip()) or not least <= int(text) <= most:
        raise BadInput(f"{quoted(text)} is not a whole number from {least} to {most:,}.")
    return int(text)


def parse_span(text: str) -> Span:
    match = re.fullmatch(r"\s*([0-9]{1,19}|\*)\s*(?:-\s*([0-9]{1,19}|\*)\s*)?", text)
    if not match:
        raise BadInput(f"{quoted(text)} is not a count.", "Write it like 4, 2-8 or 2-*.")
    low, high = (
        None if side == "*" else parse_count(side, least=1)
        for side in (match[1], match[2] or match[1])
    )
    if low and high and low > high:
        raise BadInput(f"{quoted(text)} has its minimum above its maximum.", f"Write {high}-{low}.")
    return Span(low, high)


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m` or `2d`. A form with two readings is refused."""
    plain = text.strip().lower()
    if plain == "0":
        return 0.0
    _refuse_ambiguous_duration(plain)
    if len(plain) > 80 or not re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*)+", plain):
        raise BadInput(f"{quoted(text)} is not a duration.", "Write it like 90s, 10m, 1h30m or 2d.")
    seconds = 0.0
    for number, word in re.findall(rf"({_NUMBER})\s*([a-z]+)", plain):
        unit = _UNIT_WORDS.get(word, word)
        if unit not in _SECONDS:
            raise BadInput(f"{quoted(text)} has the unknown unit {word}.", "Use s, m, h, d or w.")
        seconds += float(number) * _SECONDS[unit]
    if seconds > limits.LONGEST_DURATION:
        raise BadInput(f"{quoted(text)} is longer than 100 years.", "Give a shorter duration.")
    return max(round(seconds, 3), 0.001) if seconds else 0.0


def _refuse_ambiguous_duration(text: str) -> None:
    if re.fullmatch(_NUMBER, text):
        raise BadInput(
            f"{quoted(text)} could mean {text} seconds or {text} minutes.",
            f"Write {text}s or {text}m.",
        )
    if re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){1,2}", text):
        fields = [int(field) for field in text.split(":")]
        short, long = (
            "".join(f"{n}{unit}" for n, unit in zip(fields, units[-len(fields) :], strict=True))
            for units in ("hms", "dhm")
        )
        raise BadInput(f"{quoted(text)} could mean {short} or {long}.", "Write one of those.")


def format_duration(seconds: float) -> str:
    """The exact form, to the millisecond, that `parse_duration` reads back."""
    rest = round(max(seconds, 0.0) * 1000)
    parts = []
    for unit in "dhm":
        count, rest = divmod(rest, int(_SECONDS[unit]) * 1000)
        if count:
            parts.append(f"{count}{unit}")
    if rest or not parts:
        parts.append(f"{rest / 1000:g}s")
    return "".join(parts)


def rough_duration(seconds: float) -> str:
    """A duration for a person: its two largest units."""
    if seconds < 10:
        return format_duration(round(seconds, 2))
    if seconds < 3600:
        return format_duration(round(seconds))
    step = 60 if seconds < 86400 else 3600
    return format_duration(round(seconds / step) * step)


def parse_size(text: str) -> int:
    """Bytes in `24G`, `24GB` or `24GiB`, which are all binary. A bare number is MiB."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgtp])(?:i?b?)|(b))?", text.strip().lower())
    if not match:
        raise BadInput(f"{quoted(text)} is not a size.", "Write it like 512M, 24G or 1.5T.")
    unit = 1024 ** "bkmgtp".index(match[2] or match[3] or "m")
    size = int(float(match[1]) * unit if "." in match[1] else int(match[1]) * unit)
    if size > limits.LARGEST_SIZE:
        raise BadInput(f"{quoted(text)} is larger than 1024 PiB.", "Give a smaller size.")
    return int(size)


def format_size(size: int) -> str:
    """The exact form that `parse_size` reads back."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power}{unit}"
    return f"{size}B"


def rough_size(size: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size:.0f} B"
