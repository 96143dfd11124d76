"""A CSV or TSV file with a header, as a spreadsheet or a person saves it. Values stay text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from hpcnode.formats.files import PathName, label_of, read_text
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.experiments import parameters
from hpcnode.model.experiments.results import NUMBER
from hpcnode.model.specs import TaskSpec
from hpcnode.model.text import portable, quoted

# Of two that fit equally well, the first: names and numbers hold commas more often than semicolons.
_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 100

Row = tuple[int, list[str]]  # its line, and its cells


class _Layout(NamedTuple):
    """A way to read the file. The likelier of two is the greater."""

    placeholders_met: int
    is_split: bool
    rows_that_fit: int
    keeps_quotes_whole: bool


def with_table(task: TaskSpec, path: PathName) -> TaskSpec:
    """The task, run once for each row of the file."""
    if task.rows is not None:
        raise BadInput("The task has both each_row and rows.", "Keep one.")
    return structs.replace(task, rows=read_table(path, _columns_named_by(task)))


def _columns_named_by(task: TaskSpec) -> set[str]:
    """As {NAME} or as $HPCNODE_PARAM_NAME. The shell's ${NAME} says nothing of the table."""
    texts = task.fillable_texts
    names = parameters.names_in(text.replace("${", "$") for text in texts)
    for text in (*texts, task.script or ""):
        names.update(re.findall(r"HPCNODE_PARAM_(\w+)", text, re.ASCII))
    return names - {"index", *(task.grid or ())}


def read_table(path: PathName, placeholders: Collection[str] = ()) -> parameters.Columns:
    """The values of each column. The task's `placeholders` help to find the header.

    A column whose name differs from one of them only in letter case takes its spelling.
    """
    return parse_table(read_text(path, limits.ITEMS_BYTES, "table"), label_of(path), placeholders)


def parse_table(text: str, label: str, placeholders: Collection[str] = ()) -> parameters.Columns:
    text, separators = portable(text), _SEPARATORS
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text):  # Excel's way to say it
        separators, text = declared[1], text[declared.end() :]
    guesses = {one: _guess(text, one, label, placeholders) for one in separators}
    separator = max(guesses, key=lambda one: guesses[one][0])
    above = guesses[separator][1]
    rows: Iterator[Row] = islice(_rows(text, separator, label), above, None)
    line, header = next(rows, (0, []))
    if not header:
        raise BadInput(f"{label} is empty.", "Write a header, and a row for each instance.")
    # Where spaces line up the header, they line up the values too, and may stand before a quote.
    if is_padded := any(name != name.strip() for name in header):
        rows = _rows(text, separator, label, is_padded=True, first_line=line)
        line, header = next(rows, (line, header))
    columns = _columns(header, line, rows, label)
    spellings = {name.casefold(): name for name in sorted(placeholders) if name not in columns}
    columns = {
        name if name in placeholders else spellings.pop(name.casefold(), name): values
        for name, values in columns.items()
    }
    if is_padded:
        return {name: [value.strip() for value in values] for name, values in columns.items()}
    return columns


def _rows(
    text: str, separator: str, label: str, *, is_padded: bool = False, first_line: int = 1
) -> Iterator[Row]:
    """Those that hold anything."""
    lines = islice(io.StringIO(text), first_line - 1, None)
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=is_padded)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + first_line
    except csv.Error as error:
        raise BadInput(
            f"{label}, line {line}: the row cannot be read: {error}.",
            'Close each quote, and write a quote within quotes as "".',
        ) from None


def _guess(
    text: str, separator: str, label: str, placeholders: Collection[str]
) -> tuple[_Layout, int]:
    """How well the separator fits, and how many rows then stand above the header."""
    sample: list[list[str]] = []
    with suppress(BadInput):  # The reading that counts reports it.
        sample.extend(cells for _, cells in islice(_rows(text, separator, label), _SAMPLE_ROWS))
    if not sample:
        return _Layout(0, False, 0, False), 0
    wanted = {name.casefold() for name in placeholders}
    met = [len({cell.strip().casefold() for cell in cells} & wanted) for cells in sample]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    if any(met):
        above = met.index(max(met))
    else:
        [(usual, _)] = Counter(reversed(filled)).most_common(1)
        # A title fills one cell of a wider table.
        above = next(at for at, count in enumerate(filled) if count > 1 or usual == 1)
        # Numbers are no names. Below a single name, as `0,5` below `dose`, they are its values.
        if all(NUMBER.fullmatch(cell.strip()) for cell in sample[above]):
            above = 0
    width = len(sample[above])
    fitting = sum(len(cells) == width for cells in sample[above:])
    is_whole = not any(cell.count('"') % 2 for cell in sample[above])
    return _Layout(max(met), filled[above] > 1, fitting, is_whole), above


def _columns(header: list[str], line: int, rows: Iterator[Row], label: str) -> parameters.Columns:
    names = [cell.strip() for cell in header]
    named = [(at, name) for at, name in enumerate(names) if name]
    columns: parameters.Columns = {name: [] for _, name in named}
    try:
        if len(columns) < len(named):
            [(twice, _)] = Counter(filter(None, names)).most_common(1)
            raise BadInput(f"Two columns are called {quoted(twice)}.", "Rename one.")
        parameters.check_names(columns)
    except BadInput as error:
        raise BadInput(f"{label}, line {line}: {error.cause}", error.remedy) from None
    unnamed, needed = [at for at, name in enumerate(names) if not name], named[-1][0] + 1
    for number, cells in rows:
        if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
            raise BadInput(
                f"{label}, line {number}: the row's cells number {len(cells):,}, but those of the "
                f"header on line {line} number {needed:,}.",
                "Put quotes round a value that holds the separator, and remove notes and totals.",
            )
        for at in unnamed:
            if at < len(cells) and cells[at].strip():
                raise BadInput(
                    f"{label}, line {number}: {quoted(cells[at])} is in column {at + 1}, which has "
                    f"no name on line {line}.",
                    "Name the column, or remove what stands above the header.",
                )
        if cells == header:
            raise BadInput(f"{label}, line {number}: the header comes again.", "Remove that line.")
        for at, name in named:
            columns[name].append(cells[at])
    if not parameters.count_rows(columns):
        raise BadInput(
            f"{label} has no rows below the header on line {line}.",
            "Write the columns' names first, and then a row for each instance.",
        )
    return columns
