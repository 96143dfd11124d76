"""Bars, figures and aligned columns. Users' text comes onto a screen only through `plain`.

Colour only repeats what the characters say, so nothing is lost without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from hpcnode.model.text import printable
from hpcnode.model.units import format_duration

ACCENT, FAINT, GOOD, BAD, WARN = "cyan", "bright_black", "green", "red", "yellow"
TITLE = f"bold {ACCENT}"
LEVELS = " ▁▂▃▄▅▆▇█"
GAP = 2
_LUXURY = 5  # a column this spare stays only if the others have room to breathe

STATE_STYLES = {
    "Not_Submitted": "dim",
    "Queued": WARN,
    "Running": ACCENT,
    "Finished": GOOD,
    "Failed": BAD,
    "Cancelled": "magenta",
    "Pending": WARN,
    "Ready": GOOD,
    "Paused": "magenta",
    "Unreachable": BAD,
}

Cell = Text | str | int | None


def plain(value: object, style: str = "") -> Text:
    return Text("" if value is None else printable(str(value)), style)


def as_text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else plain(cell)


def state_text(state: str) -> Text:
    return plain(state, STATE_STYLES.get(state, ""))


def fitted(cell: Cell, width: int, *, right: bool = False) -> Text:
    """Exactly `width` cells wide."""
    text = as_text(cell).copy()
    if width <= 0:
        return Text()
    if text.cell_len > width:
        text.rstrip()
        text.truncate(width, overflow="ellipsis")
    padding = " " * (width - text.cell_len)
    return Text.assemble(padding, text) if right else Text.assemble(text, padding)


def _part(share: float, width: int) -> int:
    """Something never looks like nothing, nor nearly all like all."""
    if share <= 0 or share >= 1:
        return width if share >= 1 else 0
    return max(1, min(width - 1, round(share * width)))


def gauge(used: float, allocated: float, capacity: float, width: int) -> Text:
    """What is really used, then what is allocated but idle, then what is free."""
    if not capacity:
        return Text()
    busy = max(0, min(width, round(used / capacity * width)))
    idle = max(0, _part(allocated / capacity, width) - busy)
    free = width - busy - idle
    return Text.assemble(("■" * busy, ACCENT), ("□" * idle, ACCENT), ("·" * free, FAINT))


def progress(ended: int, failed: int, size: int, width: int) -> Text:
    done = _part(ended / size, width) if size else 0
    bad = min(done - (ended > failed), _part(failed / size, width)) if size else 0
    return Text.assemble(
        ("━" * (done - bad), GOOD), ("━" * bad, BAD), ("─" * (width - done), FAINT)
    )


def span(seconds: float) -> str:
    """A length of time that is easy on the eye while it ticks."""
    if seconds < 600:
        return format_duration(max(0, round(seconds)))
    step = 60 if seconds < 86400 else 3600
    return format_duration(round(seconds / step) * step)


def compact(count: float) -> str:
    for size, unit in ((1e6, "M"), (1e3, "k")):
        if count >= 10 * size or (unit == "M" and count >= size):
            return f"{count / size:.{int(count < 100 * size)}f}".removesuffix(".0") + unit
    return f"{count:,.0f}"


def gpu_count(gpus: float) -> str | None:
    return f"{round(gpus, 2):g}" if gpus else None


def pace(a_second: float) -> str:
    for seconds, unit in ((1, "s"), (60, "min"), (3600, "h")):
        count = a_second * seconds
        if count >= 1 or unit == "h":
            return f"{count:.1f}/{unit}" if count < 10 else f"{compact(count)}/{unit}"
    raise AssertionError


@dataclass(frozen=True, slots=True)
class Column:
    """One with a `least` width is cut when room is short; one with a `spare` rank may go."""

    heading: str
    right: bool = False
    least: int = 0
    spare: int = 0  # the highest goes first


def column_widths(
    columns: Sequence[Column], rows: Sequence[Sequence[Text]], room: int
) -> dict[int, int]:
    """By position, for the columns that stay."""
    widths = {}
    for at, column in enumerate(columns):
        widest = max((row[at].cell_len for row in rows), default=0)
        if widest or not column.spare:
            widths[at] = min(room, max(widest, cell_len(column.heading)))

    def least(at: int, times: int = 1) -> int:
        return min(widths[at], times * columns[at].least or widths[at])

    for at in sorted(widths, key=lambda at: -columns[at].spare):
        times = 2 if columns[at].spare >= _LUXURY else 1
        if columns[at].spare and sum(least(n, times) + GAP for n in widths) - GAP > room:
            del widths[at]
    for _ in range(sum(widths.values()) + GAP * (len(widths) - 1) - room):
        cuttable = [at for at in widths if widths[at] > least(at)]
        if not cuttable:
            break
        widths[max(cuttable, key=lambda at: widths[at] / columns[at].least)] -= 1
    return widths
