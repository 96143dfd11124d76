"""Spelling out the characters that TOML, JSON and XML allow but a terminal obeys."""

import re

# The 8-bit controls, and those that reorder or break a line.
_OBEYED = "[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"


def spelt_out_in_quotes(document: str) -> str:
    """For JSON, and what tomli-w wrote, where they can stand only between double quotes."""
    return re.sub(_OBEYED, lambda match: f"\\u{ord(match[0]):04x}", document)


def spelt_out_in_xml(document: str) -> str:
    return re.sub(_OBEYED, lambda match: f"&#{ord(match[0])};", document)
