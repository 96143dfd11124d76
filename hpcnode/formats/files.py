"""Reading the files that people give us, however their editor saved them."""

import os
import sys
from json import detect_encoding

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.text import portable, printable
from hpcnode.model.units import rough_size

_DOS_END_OF_FILE = "\x1a"

PathName = str | os.PathLike[str]


def label_of(path: PathName) -> str:
    """How messages name a file."""
    return "standard input" if path == "-" else printable(os.fspath(path))


def read_bytes(path: PathName, most: int = limits.JOB_FILE_BYTES, what: str = "file") -> bytes:
    """All of a file, or of standard input for `-`, unless it has more than `most` bytes."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(most + 1) if sys.stdin else b""
        else:
            with open(path, "rb") as file:
                if os.fstat(file.fileno()).st_size > most:
                    raise _too_large(path, most, what)
                data = file.read(most + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "that is not a file's name"
        raise BadInput(
            f"Cannot read the {what} {label_of(path)}: {reason}.",
            "Check its path and its permissions.",
        ) from None
    if len(data) > most:
        raise _too_large(path, most, what)
    return data


def _too_large(path: PathName, most: int, what: str) -> BadInput:
    return BadInput(
        f"The {what} {label_of(path)} is larger than the limit of {rough_size(most)}.",
        "Check that it is the right file, or split it.",
    )


def decode_text(data: bytes, label: str, *, keep_bytes: bool = False) -> str:
    """Text with no byte-order mark and with LF line ends.

    Bytes that are not UTF-8 are refused, or with `keep_bytes` kept as the system keeps them.
    """
    encoding = detect_encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape" if keep_bytes else "strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(
            f"{label}, line {line}: the text is not {error.encoding.upper()}.",
            "Save the file as UTF-8.",
        ) from None
    text = text.lstrip("\ufeff").removesuffix(_DOS_END_OF_FILE)
    if "\r" in text:
        if "\n" in text:
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").removesuffix("\r")
        else:
            text = text.replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(
            f"{label}, line {line}: there is a NUL character.",
            "Check that it is text, and save it as UTF-8.",
        )
    return text


def read_text(path: PathName, most: int = limits.JOB_FILE_BYTES, what: str = "file") -> str:
    """A text file in UTF-8 or UTF-16, as `decode_text` gives it. `what` names it in errors."""
    return decode_text(read_bytes(path, most, what), label_of(path))


def read_lines(path: PathName) -> list[str]:
    """The items of a sweep, byte for byte, as `portable` text.

    They are the lines that are not blank, or what NULs separate, as from `find -print0`.
    """
    data = read_bytes(path, limits.ITEMS_BYTES, "list of items")
    if b"\0" in data and not _is_wide_text(data):
        return _split_at_nuls(data, label_of(path))
    text = portable(decode_text(data, label_of(path), keep_bytes=True))
    if text.rstrip().count("\n") >= limits.SWEEP_SIZE:
        raise BadInput(
            f"{label_of(path)} has more than {limits.SWEEP_SIZE:,} lines.",
            "Split it over several tasks.",
        )
    lines = [line for line in text.split("\n") if line and not line.isspace()]
    if not lines:
        raise BadInput(f"{label_of(path)} has no lines.", "Write one item on each line.")
    return lines


def _is_wide_text(data: bytes) -> bool:
    """Unmarked UTF-16 has just the bytes of one-letter items with NULs, but for its line ends."""
    encoding = detect_encoding(data)
    if encoding in ("utf-16-le", "utf-16-be"):
        return any(end.encode(encoding) in data for end in "\r\n")
    return not encoding.startswith("utf-8")


def _split_at_nuls(data: bytes, label: str) -> list[str]:
    if data.count(b"\0") > limits.SWEEP_SIZE:
        raise BadInput(
            f"{label} has more than {limits.SWEEP_SIZE:,} items.", "Split it over several tasks."
        )
    *items, last = portable(data.decode(errors="surrogateescape")).split("\0")
    if last not in ("", "\n"):
        items.append(last)
    if "\n" in last[1:] or not all(item and item[-1] != "\n" for item in items):
        raise BadInput(
            f"{label} has NUL characters, but not just one after each item.",
            "End each item with a NUL, as `find -print0` does, or save lines of text as UTF-8.",
        )
    return items


def is_xml(data: bytes) -> bool:
    """Whether a file starts with `<`, as no TOML file does, in any encoding."""
    return data.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"<")
