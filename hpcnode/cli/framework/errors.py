"""Printing an error with its remedy. It is apart from `output`, which is slower to import."""

import sys

from hpcnode.model.errors import HpcnodeError
from hpcnode.model.text import printable


def report(error: HpcnodeError) -> None:
    lines = [f"hpcnode: {error.cause}", error.remedy]
    text = "\n".join(printable(part) for line in lines if line for part in line.split("\n"))
    print(text, file=sys.stderr)
