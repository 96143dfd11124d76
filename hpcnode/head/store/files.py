"""The catalogue of staged files: its queries, and the SQL of each `FileChange`."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, assert_never

from msgspec import msgpack

from hpcnode.head.state import file_changes as changes
from hpcnode.head.state.file_changes import SMALL_BYTES, OutputSource
from hpcnode.head.store.interface import Database, Statement
from hpcnode.protocol.files import Entry

FOLDER = "files"  # of large contents, beside the database
WHOLE = "whole"

_PAGE_ROWS, _PAGE_BYTES = 2000, 1 << 20
_LISTED = "IN (SELECT value FROM json_each(?))"
_UNDELIVERED = "job=? AND delivered_at IS NULL"


class Content(NamedTuple):
    size: int
    used_at: float
    is_whole: bool


class OutputSetRow(NamedTuple):
    id: int
    source: OutputSource
    entries: list[Entry]


class EarlierOutputs(NamedTuple):
    lease: int
    problem: str
    size: int


def place_of(folder: Path, owner: str, digest: str) -> Path:
    """The folder of a large content. The file in it bears the name `WHOLE` once it is."""
    return folder / hashlib.sha256(f"{owner}\0{digest}".encode()).hexdigest()[:40]


def statements_of(change: changes.FileChange) -> list[Statement]:
    match change:
        case changes.ContentsAdded(owner, small, large, at):
            rows = [(owner, digest, len(data), at, True) for digest, data in small.items()]
            rows += [(owner, digest, size, at, False) for digest, size in large.items()]
            return [
                ("INSERT INTO contents VALUES (?,?,?,?,?)", rows),
                ("INSERT INTO small_contents VALUES (?,?,?)", [(owner, *c) for c in small.items()]),
            ]
        case changes.ContentCompleted(owner, digest):
            return [_once("UPDATE contents SET whole=1 WHERE owner=? AND digest=?", owner, digest)]
        case changes.ContentsUsed(owner, digests, at):
            sql = f"UPDATE contents SET used_at=? WHERE owner=? AND digest {_LISTED}"
            return [_once(sql, at, owner, json.dumps(digests))]
        case changes.OutputsKept(source, size, entries, at):
            sql = "INSERT OR REPLACE INTO output_sets VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?,?,?)"
            return [_once(sql, *source, size, None if size else at, entries)]
        case changes.OutputsDelivered(job, ids, at):
            sql = f"UPDATE output_sets SET delivered_at=? WHERE {_UNDELIVERED}"
            if ids is None:
                return [_once(sql, at, job)]
            return [_once(f"{sql} AND id {_LISTED}", at, job, json.dumps(ids))]
        case changes.OutputsDropped(ids):
            return [_once(f"DELETE FROM output_sets WHERE id {_LISTED}", json.dumps(ids))]
        case changes.ContentsDropped(owner, digests):
            where, listed = f"owner=? AND digest {_LISTED}", json.dumps(digests)
            return [
                _once(f"DELETE FROM {table} WHERE {where}", owner, listed)
                for table in ("contents", "small_contents")
            ]
        case _:
            assert_never(change)


def _once(sql: str, *values: object) -> Statement:
    return sql, [values]


async def owners(database: Database) -> list[str]:
    rows = await database.read("SELECT owner FROM contents UNION SELECT owner FROM output_sets")
    return [owner for (owner,) in rows]


# Contents.


async def contents(database: Database, owner: str, digests: Iterable[str]) -> dict[str, Content]:
    """Those of them that are in the catalogue."""
    wanted = list(digests)
    if not wanted:
        return {}
    rows = await database.read(
        f"SELECT digest, size, used_at, whole FROM contents WHERE owner=? AND digest {_LISTED}",
        owner,
        json.dumps(wanted),
    )
    return {digest: Content(size, used_at, bool(whole)) for digest, size, used_at, whole in rows}


async def parts_of_small(
    database: Database, owner: str, spans: list[tuple[str, int, int]]
) -> dict[int, bytes]:
    """Each span is a digest, an offset and a count. By their place in the list, if small."""
    rows = await database.read(
        "SELECT span.key,"
        " substr(data, json_extract(span.value, '$[1]')+1, json_extract(span.value, '$[2]'))"
        " FROM json_each(?) AS span CROSS JOIN small_contents"
        " WHERE owner=? AND digest=json_extract(span.value, '$[0]')",
        json.dumps([(digest, min(offset, SMALL_BYTES), count) for digest, offset, count in spans]),
        owner,
    )
    return {place: data or b"" for place, data in rows}


async def contents_unused(database: Database, owner: str, since: float) -> dict[str, int]:
    """Their sizes."""
    sql = "SELECT digest, size FROM contents WHERE owner=? AND used_at<?"
    return dict(await database.read(sql, owner, since))


async def large_contents(database: Database) -> list[tuple[str, str]]:
    """The owner and digest of each."""
    return await database.read("SELECT owner, digest FROM contents WHERE size>?", SMALL_BYTES)


# Sets of outputs.


async def earlier_outputs(
    database: Database, job: int, instances: list[tuple[int, int]]
) -> dict[tuple[int, int], EarlierOutputs]:
    """By task and position."""
    rows = await database.read(
        "SELECT task, position, lease, problem, size"
        " FROM json_each(?) AS instance CROSS JOIN output_sets WHERE job=?"
        " AND task=json_extract(instance.value, '$[0]')"
        " AND position=json_extract(instance.value, '$[1]')",
        json.dumps(instances),
        job,
    )
    return {(row[0], row[1]): EarlierOutputs(*row[2:]) for row in rows}


async def output_sets(
    database: Database, job: int, after: tuple[int, int]
) -> tuple[list[OutputSetRow], bool]:
    """A page of those that are not empty, and whether more may follow."""
    rows = await database.read(
        "SELECT * FROM output_sets WHERE id IN (SELECT id FROM"
        " (SELECT id, sum(size) OVER (ORDER BY task, position)-size AS before FROM"
        "  (SELECT id, task, position, size FROM output_sets"
        "   WHERE job=? AND (task, position)>(?,?) AND size>0 ORDER BY task, position LIMIT ?))"
        " WHERE before<=?) ORDER BY task, position",
        *(job, *after, _PAGE_ROWS, _PAGE_BYTES),
    )
    page = [OutputSetRow(row[0], OutputSource(*row[1:11]), _entries(row[13])) for row in rows]
    return page, len(rows) == _PAGE_ROWS or sum(row[11] for row in rows) > _PAGE_BYTES


def _entries(data: bytes) -> list[Entry]:
    return msgpack.decode(data, type=list[Entry])


async def jobs_with_outputs(database: Database, owner: str) -> list[int]:
    sql = "SELECT DISTINCT job FROM output_sets WHERE owner=? AND size>0"
    return [job for (job,) in await database.read(sql, owner)]


async def sets_of_job(database: Database, job: int, most: int) -> dict[int, int]:
    """Their sizes, by id."""
    sql = "SELECT id, size FROM output_sets WHERE job=? LIMIT ?"
    return dict(await database.read(sql, job, most))


async def sets_delivered(
    database: Database, owner: str, before: float, empty_before: float, most: int
) -> dict[int, int]:
    """Their sizes, by id."""
    sql = "SELECT id, size FROM output_sets WHERE owner=? AND delivered_at<iif(size, ?, ?) LIMIT ?"
    return dict(await database.read(sql, owner, before, empty_before, most))


async def undelivered(database: Database) -> dict[int, str]:
    """Jobs with outputs that wait, and their owners."""
    sql = "SELECT DISTINCT job, owner FROM output_sets WHERE delivered_at IS NULL"
    return dict(await database.read(sql))


async def has_undelivered(database: Database, job: int) -> bool:
    return bool(await database.read(f"SELECT 1 FROM output_sets WHERE {_UNDELIVERED} LIMIT 1", job))
