"""Cells of CSV that is safe to open in a spreadsheet."""

import json
import re

from hpcnode.model.experiments.results import NUMBER
from hpcnode.model.text import printable


def as_text(text: str) -> str:
    """Never a formula, even where the spreadsheet splits at semicolons."""
    return re.sub(r"""(^|;)(?=[\s"]*[-+=@＝＋－＠])""", r"\1'", printable(text))


def text_of(value: object) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def cell_of(value: object) -> str:
    """A number stays one, even where it is text."""
    text = text_of(value)
    return text if NUMBER.fullmatch(text) else as_text(text)
