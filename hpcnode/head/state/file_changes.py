"""What a commit changes in the catalogue of staged files. Times are on the wall clock."""

from typing import NamedTuple

from msgspec import Struct

SMALL_BYTES = 128 << 10  # Up to this size a content lies in the database, where many cost one sync.


class OutputSource(NamedTuple):
    """Whose outputs a set holds. Attempt 0 ran at another site, which has vouched for it."""

    job: int
    task: int
    position: int
    attempt: int
    lease: int
    sweep_index: int | None
    owner: str
    host: str
    folder: str
    problem: str


class _FileChange(Struct, frozen=True, tag=True):
    pass


class ContentsAdded(_FileChange, frozen=True):
    """By digest. A large one only has room set aside, until `ContentCompleted`."""

    owner: str
    small: dict[str, bytes]
    large: dict[str, int]  # sizes
    at: float


class ContentCompleted(_FileChange, frozen=True):
    """A large file has been written and synced, so that others may now refer to it."""

    owner: str
    digest: str


class ContentsUsed(_FileChange, frozen=True):
    owner: str
    digests: list[str]
    at: float


class OutputsKept(_FileChange, frozen=True):
    """They take the place of the instance's earlier ones."""

    source: OutputSource
    size: int  # of `entries`, or 0 if there are none
    entries: bytes
    at: float


class OutputsDelivered(_FileChange, frozen=True):
    job: int
    ids: list[int] | None  # or all of the job's
    at: float


class OutputsDropped(_FileChange, frozen=True):
    ids: list[int]


class ContentsDropped(_FileChange, frozen=True):
    """Large files are unlinked only after the commit."""

    owner: str
    digests: list[str]


FileChange = (
    ContentsAdded
    | ContentCompleted
    | ContentsUsed
    | OutputsKept
    | OutputsDelivered
    | OutputsDropped
    | ContentsDropped
)
