"""The last lines of each stream."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import structs

from hpcnode.client.watching import Stream, stream_of
from hpcnode.model.views import Output


def last_lines(pieces: Iterable[Output], count: int) -> Iterator[Output]:
    """Of each instance, whose pieces must come together. Nothing before a gap counts."""
    for _, of_instance in groupby(pieces, lambda piece: (piece.task_id, piece.index)):
        ends: dict[Stream, Output] = {}
        for piece in of_instance:
            end = ends.get(stream_of(piece))
            if end and end.offset + len(end.data) == piece.offset:
                piece = structs.replace(end, data=end.data + piece.data)
            start = _start_of_last(piece.data, count)
            ends[stream_of(piece)] = structs.replace(
                piece, offset=piece.offset + start, data=piece.data[start:]
            )
        yield from ends.values()


def _start_of_last(data: bytes, count: int) -> int:
    at = len(data) - data.endswith(b"\n")
    for _ in range(count):
        at = data.rfind(b"\n", 0, at)
        if at < 0:
            break
    return at + 1
