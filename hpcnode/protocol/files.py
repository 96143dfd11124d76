"""Staged files on the wire. Contents are named by their SHA-256, within one owner's store.

An empty `owner` is the caller. A node may name the owner of a job that it runs, and another
site its own `user@site` names.
"""

from typing import Annotated

from msgspec import Meta, Struct, field

from hpcnode.protocol.requests import Request

MANIFEST_VERSION = 1
CHUNK_BYTES = 1 << 20  # in one request or reply
MOST_SPANS = 2000  # likewise

Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0, le=1 << 60)]


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A file in a private folder, or with no `digest` an empty folder. `path` is `portable`."""

    path: str
    digest: Digest | None = None
    size: Size = 0
    executable: bool = False
    data: bytes | None = None  # a small file travels here, and not through the store


class Manifest(Struct):
    """The inputs of one submission. It is stored like a file, and `Origin.files` is its digest."""

    version: int
    groups: dict[str, list[Entry]]  # by `staging.Wanted.key`


class FileSpan(Struct, array_like=True, gc=False):
    digest: Digest
    offset: Size
    count: Size


class Piece(Struct, array_like=True, gc=False):
    digest: Digest
    size: Size  # of the whole
    offset: Size
    data: bytes


class PutFiles(Request[list[int]]):
    """Answers how many bytes of each the head has; all of them means checked and on disk.

    An empty piece only asks, and reserves the room. Nothing of a `batch` is purged until a job
    or a result has named it: for inputs it is the manifest's digest.
    """

    pieces: list[Piece]
    batch: str
    owner: str = ""


class GetFiles(Request[list[bytes]]):
    """A span that reaches past the end of its file is cut short."""

    spans: list[FileSpan]
    owner: str = ""


class KeepOutputs(Request[str]):
    """From a node, before it reports the result. The first call for an attempt counts.

    It is answered with that call's `problem`. The files were put as the batch LEASE.POSITION.
    """

    lease: int
    position: int
    entries: list[Entry]
    problem: str = ""


class OutputSet(Struct, array_like=True):
    """The outputs of the last recorded attempt of one instance."""

    id: int
    task: int
    position: int
    index: int | None
    host: str  # where the task was submitted
    folder: str
    entries: list[Entry]


class OutputSetPage(Struct):
    output_sets: list[OutputSet] = field(name="parcels")
    after: tuple[int, int] | None = None  # pass it back for the next page
    owner: str = ""
    is_own: bool = True  # the caller is that owner


class ListOutputs(Request[OutputSetPage]):
    """In order of task and position. With `if_undelivered`, none unless some are waiting."""

    job: int
    after: tuple[int, int] | None = None
    if_undelivered: bool = False


class MarkDelivered(Request[None]):
    """These output sets, or all of the job's, may now be purged."""

    job: int
    output_sets: list[int] | None = field(name="parcels")


class AppView(Struct, kw_only=True):
    name: str
    description: str
    inputs: list[str]
    outputs: list[str]
    both: list[str]
    dedicated_nodes: list[str]
    allowed: bool  # to the caller
    site: str = ""  # the linked site that has it; empty for this one
    kept_by: str = ""  # the linked site whose definition of it this one follows


class ListApps(Request[list[AppView]]):
    pass
