"""Where a database stands in the history of commits, and what a standby reads of it."""

from typing import NamedTuple

from msgspec import msgpack

from hpcnode.head.state.commit import Commit
from hpcnode.head.state.file_changes import SMALL_BYTES
from hpcnode.head.state.records import Counters
from hpcnode.head.store.interface import Database


class Position(NamedTuple):
    """A number may be used again after a crash, so the counters, with their time, go with it."""

    sequence: int
    counters: bytes

    def decoded(self) -> Counters:
        return msgpack.decode(self.counters, type=Counters) if self.counters else Counters()


def position_after(commit: Commit) -> Position:
    return Position(commit.sequence, commit.items[-1].value or b"")


async def position_of(database: Database) -> Position:
    counters = (await items(database, "counters")).get("", b"")
    return Position(Position(0, counters).decoded().commit, counters)


async def items(database: Database, kind: str) -> dict[str, bytes]:
    return dict(await database.read("SELECT key, value FROM items WHERE kind=?", kind))


async def whole_large_contents(database: Database) -> list[tuple[str, str]]:
    """The owner and digest of each."""
    sql = "SELECT owner, digest FROM contents WHERE size>? AND whole"
    return await database.read(sql, SMALL_BYTES)
