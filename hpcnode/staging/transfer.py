"""Copying contents from a source to a sink, a chunk at a time, from wherever the sink has got to.

A source turns spans into bytes. A sink takes pieces, and says how much of each file it holds.
Either may be a folder, a head's own store, or a head at the other end of a connection.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from itertools import islice
from typing import Protocol, TypeVar

from msgspec import Struct

from hpcnode.model.errors import Refused
from hpcnode.model.execution.staging import Instance, Wanted, inputs_of
from hpcnode.model.specs import TaskSpec
from hpcnode.model.text import quoted
from hpcnode.protocol import framing
from hpcnode.protocol.files import (
    CHUNK_BYTES,
    MANIFEST_VERSION,
    MOST_SPANS,
    Entry,
    FileSpan,
    GetFiles,
    Manifest,
    Piece,
    PutFiles,
)
from hpcnode.protocol.requests import Request

R = TypeVar("R")
Source = Callable[[list[FileSpan]], Awaitable[list[bytes]]]
Sink = Callable[[list[Piece]], Awaitable[list[int]]]

MANIFEST_BYTES = 48 << 20
_NOT_WORTH_ASKING = 128 << 10  # sending this much costs less than asking whether it is needed
_MOST_STALLS = 8


class Peer(Protocol):
    async def call(self, request: Request[R]) -> R: ...


class Copy:
    """Until `spans()` is empty: read them, make `pieces`, put those, and `note` the answer."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.total, self.done = sum(sizes.values()), 0
        self._sizes = sizes
        self._held = OrderedDict.fromkeys(sizes, 0)
        self._unasked = list(sizes) if self.total > _NOT_WORTH_ASKING else []
        self._stalls = 0

    def spans(self) -> list[FileSpan]:
        if self._unasked:
            asked, self._unasked = self._unasked[:MOST_SPANS], self._unasked[MOST_SPANS:]
            return [FileSpan(digest, 0, 0) for digest in asked]
        spans, room = list[FileSpan](), CHUNK_BYTES
        for digest, held in islice(self._held.items(), MOST_SPANS):
            left = self._sizes[digest] - held
            if left > room and spans:
                break
            spans.append(FileSpan(digest, held, min(left, room)))
            room -= spans[-1].count
        return spans

    def pieces(self, spans: list[FileSpan], contents: list[bytes]) -> list[Piece]:
        if [len(data) for data in contents] != [span.count for span in spans]:
            raise Refused("A file changed its size while it was being sent.", "Try again.")
        return [
            Piece(span.digest, self._sizes[span.digest], span.offset, data)
            for span, data in zip(spans, contents, strict=True)
        ]

    def note(self, spans: list[FileSpan], answers: list[int]) -> None:
        before = self.done
        for span, held in zip(spans, answers, strict=False):
            size = self._sizes[span.digest]
            held = min(max(held, 0), size)
            self.done += held - self._held[span.digest]
            self._held[span.digest] = held
            if held == size:
                del self._held[span.digest]
        if self.done <= before and any(span.count for span in spans):
            self._stalls += 1
        if self._stalls > _MOST_STALLS or len(answers) != len(spans):
            raise Refused("The other side keeps losing what it is sent.", "Check its disk.")


def is_question(spans: list[FileSpan]) -> bool:
    """The source need not be troubled for these."""
    return not any(span.count for span in spans)


async def copy(sizes: Mapping[str, int], source: Source, sink: Sink) -> None:
    progress = Copy(sizes)
    while spans := progress.spans():
        contents = [b""] * len(spans) if is_question(spans) else await source(spans)
        progress.note(spans, await sink(progress.pieces(spans, contents)))


def source_at(peer: Peer, owner: str) -> Source:
    return lambda spans: peer.call(GetFiles(spans, owner))


def sink_at(peer: Peer, owner: str, batch: str) -> Sink:
    return lambda pieces: peer.call(PutFiles(pieces, batch, owner))


def stored_sizes(entries: Iterable[Entry]) -> dict[str, int]:
    """The contents that these entries do not carry themselves."""
    return {entry.digest: entry.size for entry in entries if entry.digest and entry.data is None}


def entries_of(manifest: Manifest) -> list[Entry]:
    return [entry for group in manifest.groups.values() for entry in group]


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


async def read_whole(source: Source, digest: str) -> bytes:
    """A manifest's bytes."""
    data = bytearray()
    while len(data) % CHUNK_BYTES == 0 and len(data) <= MANIFEST_BYTES:
        chunk = b"".join(await source([FileSpan(digest, len(data), CHUNK_BYTES)]))
        if not chunk:
            break
        data += chunk
    return bytes(data)


class _Versioned(Struct):
    version: int


def parse_manifest(data: bytes, digest: str) -> Manifest:
    if digest_of(data) != digest:
        raise Refused("The stored list of the task's inputs is damaged.", "Submit the job again.")
    if framing.decode(data, _Versioned).version > MANIFEST_VERSION:
        raise Refused("The task's inputs were sent by a newer release.", "Upgrade hpcnode here.")
    manifest: Manifest = framing.decode(data, Manifest)
    return manifest


def inputs_for(manifest: Manifest | None, task: TaskSpec, instance: Instance) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for wanted in (Wanted(text, instance) for text in inputs_of(task)):
        group = manifest.groups.get(wanted.key) if manifest else None
        if group is None and not wanted.is_optional:
            raise Refused(
                f"The input {quoted(wanted.name)} was not sent with the task.",
                "Name it with --stage-in.",
            )
        entries.update((entry.path, entry) for entry in group or ())
    return list(entries.values())
