"""Printing: JSON for programs, tables on a terminal, and one line a record in a pipe.

All text passes through `printable`, or is escaped in JSON, so it cannot drive a terminal.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

import msgspec

from hpcnode.model.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_MOST_ROWS_LAID_OUT = 2000  # a longer table is printed as it comes, as into a pipe

STATE_STYLES = {
    "Not_Submitted": "dim",
    "Queued": "yellow",
    "Running": "cyan",
    "Finished": "green",
    "Failed": "red",
    "Cancelled": "magenta",
    "Pending": "yellow",
    "Ready": "green",
    "Paused": "magenta",
    "Unreachable": "red",
}


def is_terminal(stream: TextIO | None = None) -> bool:
    stream = stream or sys.stdout
    return stream is not None and stream.isatty()


def say(line: str = "", *, file: TextIO | None = None) -> None:
    file = file or sys.stdout
    text = printable(line)
    if file and not text.isascii():
        text = text.encode(file.encoding, "backslashreplace").decode(file.encoding)
    print(text, file=file)


def note(line: str) -> None:
    """A remark that is not part of the result."""
    if sys.stdout:
        sys.stdout.flush()
    say(line, file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"hpcnode: warning: {warning}")


def _json(value: object) -> bytes:
    encoded = msgspec.json.encode(value)
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    from hpcnode.formats.controls import spelt_out_in_quotes

    return spelt_out_in_quotes(encoded.decode()).encode()


def print_json(value: object) -> None:
    """Structs, datetimes (as RFC 3339), enums, lists and dicts."""
    encoded = msgspec.json.format(_json(value), indent=2 if is_terminal() else 0)
    sys.stdout.flush()
    sys.stdout.buffer.write(encoded + b"\n")


def print_json_array(values: Iterable[object]) -> None:
    """An array that may be too long to hold in memory."""
    write, start, is_for_person = sys.stdout.buffer.write, b"[", is_terminal()
    for value in values:
        encoded = _json(value)
        write(start + (msgspec.json.format(encoded) if is_for_person else encoded))
        start = b",\n"
    write(b"[]\n" if start == b"[" else b"]\n")


def print_token(token: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"token": token})
    else:
        say(token)


def with_keys(view: msgspec.Struct, **more: object) -> dict[str, object]:
    """A view's JSON object with further keys."""
    return msgspec.structs.asdict(view) | more


def cell(value: object) -> str:
    """A value for a table: printable, and never empty."""
    if isinstance(value, datetime):
        return value.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    elif isinstance(value, bool):
        value = "true" if value else "false"
    return "-" if value is None or value == "" else printable(str(value))


def console(*, stderr: bool = False) -> "Console":
    """A rich console that takes no text for markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _styled(heading: str, text: str) -> "Text":
    from rich.text import Text

    return Text(text, style=STATE_STYLES.get(text, "") if heading.lower() == "state" else "")


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    wrap: Sequence[str] = (),
    cut: Sequence[str] = (),
) -> None:
    """In a pipe: the headings, then a line for each row, with tabs between the fields.

    On a terminal that is too narrow, the columns named in `wrap` or `cut` give way first.
    """
    rows = iter(rows)
    first = list(islice(rows, _MOST_ROWS_LAID_OUT + 1))
    if not is_terminal() or len(first) > _MOST_ROWS_LAID_OUT:
        say_fields(heading.upper().replace(" ", "_") for heading in headings)
        for row in chain(first, rows):
            say_fields(map(cell, row))
        return
    from rich.cells import cell_len
    from rich.table import Table

    screen, cells = console(), [[cell(value) for value in row] for row in first]
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    gives = [at for at, heading in enumerate(headings) if heading in (*wrap, *cut)]
    for least, columns in ((8, gives), (4, range(len(headings)))):
        while columns and sum(widths) + 2 * (len(widths) - 1) > screen.width:
            widest = max(columns, key=widths.__getitem__)
            if widths[widest] <= least:
                break
            widths[widest] = min(widths[widest] - 1, screen.width)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading, width in zip(headings, widths, strict=True):
        is_cut = heading in cut
        table.add_column(
            heading, width=width, no_wrap=is_cut, overflow="ellipsis" if is_cut else "fold"
        )
    for texts in cells:
        table.add_row(*map(_styled, headings, texts))
    screen.print(table)


def say_fields(fields: Iterable[str]) -> None:
    """One line of printable fields with tabs between them."""
    encoding = sys.stdout.encoding
    print("\t".join(fields).encode(encoding, "backslashreplace").decode(encoding))


def print_fields(fields: Mapping[str, object]) -> None:
    """One record, a field on each line. Fields that are None or empty are left out."""
    shown = {name: cell(value) for name, value in fields.items() if value not in (None, "", [])}
    if not is_terminal():
        width = max(map(len, shown), default=0) + 2
        for name, text in shown.items():
            say(f"{name}:".ljust(width) + text)
        return
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in shown.items():
        table.add_row(_styled("", printable(name)), _styled(name, text))
    console().print(table)
