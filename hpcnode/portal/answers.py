"""What a route's function may return, besides a value that is sent as JSON."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import quote

import msgspec

from hpcnode.model.text import native_bytes

T = TypeVar("T")
Write = Callable[[bytes], Awaitable[None]]

_CHUNK_BYTES = 64 << 10


@dataclass
class ListPage(Generic[T]):
    """An array. `following` is how the query for the next page differs, if there is one."""

    items: list[T]
    following: dict[str, object] = field(default_factory=dict)

    @classmethod
    def of(
        cls, found: list[T], limit: int, after: Callable[[T], dict[str, object]]
    ) -> "ListPage[T]":
        """`found` was asked for with one more than `limit`."""
        return cls(found[:limit], after(found[limit - 1]) if len(found) > limit else {})


class Download:
    """Bytes that a browser saves and never shows. A refusal must come before the first of them."""

    def __init__(self, name: str, parts: Iterable[bytes], size: int | None = None) -> None:
        self.rest = _joined(parts)
        self.first = next(self.rest, b"")
        encoded = quote(native_bytes(name.rpartition("/")[2]), safe="")
        self.headers = {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f"attachment; filename*=UTF-8''{encoded}",
            **({} if size is None else {"Content-Length": str(size)}),
        }


def _joined(parts: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


class EventStream:
    """Server-sent events. The sources run side by side, until one of them ends."""

    def __init__(self, *sources: Callable[[Write], Awaitable[None]]) -> None:
        self.sources = sources


def event(name: str, data: object, event_id: int | None = None) -> bytes:
    """JSON has no line ends, so no user's text can forge an event."""
    numbered = b"" if event_id is None else b"id: %d\n" % event_id
    return b"%sevent: %s\ndata: %s\n\n" % (numbered, name.encode(), msgspec.json.encode(data))
