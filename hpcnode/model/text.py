"""Users' text: carried byte for byte, and shown without letting it drive a terminal.

Arguments and paths on Linux are bytes, while the wire and the store hold UTF-8. A byte that is
not UTF-8 travels as one of the last 128 private-use characters. Text that really holds one of
those travels as its bytes, so the mapping loses nothing.
"""

import re
from collections.abc import Iterator, Sequence

_SLICE = 10_000
_STAND_IN = 0x10FF00
_NEEDS_CARRYING = "[\ud800-\udfff\U0010ff80-\U0010ffff]"
_CARRIED = "[\U0010ff80-\U0010ffff]"


def portable(text: str) -> str:
    """Make text from the operating system (arguments, variables, paths) safe to send."""
    if text.isascii():
        return text
    return re.sub(_NEEDS_CARRYING, _carry, text)


def kept_portable(text: str) -> str:
    """Like `portable`, for text that may be portable already: twice is the same as once."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", _carry, text)


def _carry(match: re.Match[str]) -> str:
    char = match[0]
    errors = "surrogateescape" if "\udc80" <= char <= "\udcff" else "surrogatepass"
    return "".join(chr(_STAND_IN + byte) for byte in char.encode("utf-8", errors))


def native_bytes(text: str) -> bytes:
    """The bytes that `portable` text stands for."""
    if not text.isascii():
        text = re.sub(_CARRIED, lambda match: chr(ord(match[0]) - _STAND_IN + 0xDC00), text)
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """One line for a screen or a log, with control characters spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _spell(char) for char in text)


def _spell(char: str) -> str:
    if ord(char) >= _STAND_IN + 0x80:
        return f"\\x{ord(char) - _STAND_IN:02x}"
    return char.encode("unicode_escape").decode()


def quoted(value: object, most: int = 80) -> str:
    """A user's value for a message: quoted, printable and not too long."""
    text = str(value)
    return f"'{printable(text[:most])}{'...' if len(text) > most else ''}'"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """With commas, and a count of those that are left out."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def first_line(printed: bytes) -> str:
    """Of a program's output, fit for a message."""
    lines = printed.decode("utf-8", "replace").strip().splitlines()
    return printable(lines[0].strip()[:300]) if lines else ""


def total_length(texts: Sequence[str]) -> int:
    return sum(sum(map(len, some)) for some in _in_slices(texts))


def longest_of(texts: Sequence[str]) -> str:
    if len(texts) > _SLICE:
        texts = [max(some, key=len) for some in _in_slices(texts)]
    return max(texts, key=len, default="")


def _in_slices(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """One built-in call over a million texts would keep every other thread waiting."""
    return (texts[at : at + _SLICE] for at in range(0, len(texts), _SLICE))
