"""CSV that is safe to open in a spreadsheet."""

import csv
import sys
from collections.abc import Iterable, Sequence

from hpcnode.formats.spreadsheet import as_text


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The caller passes each user's text in the rows through `as_text`."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_text, headings))
    writer.writerows(rows)
