"""A batch's changes as one transaction, and the purge of old jobs."""

import json
from collections.abc import Sequence
from itertools import chain, groupby

from hpcnode.head.state.commit import Commit
from hpcnode.head.store.database import DiskDatabase
from hpcnode.head.store.interface import Database, Statement

_BULK_ROWS = 64
_ADD_CPU = (
    "UPDATE attempts SET cpu_seconds=cpu_seconds+?"
    " WHERE job=? AND task=? AND position=? AND number=?"
)
_ADD_OUTPUTS = "INSERT INTO outputs (job, task, position, number, streams) VALUES {}"
_ADD_CHARGES = (
    "INSERT INTO charges VALUES {} ON CONFLICT (job, site, node, hour) DO UPDATE SET"
    " attempts=attempts+excluded.attempts,"
    " cpu_seconds=cpu_seconds+excluded.cpu_seconds,"
    " core_seconds=core_seconds+excluded.core_seconds,"
    " gpu_seconds=gpu_seconds+excluded.gpu_seconds,"
    " peak_memory=max(peak_memory, excluded.peak_memory)"
)
_BEGIN_TENANCY = "INSERT OR IGNORE INTO tenancies VALUES (?,?,?,?,?,NULL)"
_END_TENANCY = (
    "UPDATE tenancies SET ended=?5"
    " WHERE node=?1 AND account=?2 AND owner=?3 AND job=?4 AND ended IS NULL"
)


def _in_bulk(sql: str, rows: Sequence[Sequence[object]]) -> list[Statement]:
    """`sql` has `{}` for its values, and takes many rows at a time.

    Each execution gives up the interpreter's lock, and must then win it back from a busy head.
    """
    if not rows:
        return []
    one = f"({','.join('?' * len(rows[0]))})"
    statements: list[Statement] = []
    for size in (_BULK_ROWS, 8):
        whole = len(rows) - len(rows) % size
        if whole:
            bulks = [
                list(chain.from_iterable(rows[at : at + size])) for at in range(0, whole, size)
            ]
            statements.append((sql.format(",".join([one] * size)), bulks))
            rows = rows[whole:]
    return [*statements, (sql.format(one), rows)]


async def commit(database: Database, changes: Commit, *, from_reserve: bool = False) -> None:
    await database.write(statements_of(changes), from_reserve=from_reserve)


def statements_of(changes: Commit) -> list[Statement]:
    items = {(kind, key): value for kind, key, value in changes.items}
    kept = [(*key, value) for key, value in items.items() if value is not None]
    removed = [key for key, value in items.items() if value is None]
    return [
        *_in_bulk("INSERT OR REPLACE INTO jobs VALUES {}", changes.jobs),
        ("INSERT OR IGNORE INTO origins VALUES (?,?)", list(dict(changes.origins).items())),
        *_in_bulk("INSERT OR REPLACE INTO tasks VALUES {}", changes.tasks),
        *_in_bulk("INSERT OR REPLACE INTO progress VALUES {}", changes.progress),
        *_in_bulk("INSERT OR REPLACE INTO items VALUES {}", kept),
        ("DELETE FROM items WHERE kind=? AND key=?", removed),
        *_in_bulk("INSERT OR REPLACE INTO attempts VALUES {}", changes.attempts),
        (_ADD_CPU, changes.helped),
        *_in_bulk(_ADD_OUTPUTS, changes.outputs),
        *_in_bulk(_ADD_CHARGES, changes.charges),
        *(
            (_BEGIN_TENANCY if begins else _END_TENANCY, [row[1:] for row in rows])
            for begins, rows in groupby(changes.tenancies, key=lambda row: row[0])
        ),
        *_in_bulk("INSERT INTO replies VALUES {}", changes.replies),
        ("DELETE FROM jobs WHERE id=?", [(job,) for job in changes.forgotten]),
    ]


async def probe(database: Database, size: int) -> None:
    """Write and remove `size` bytes, to learn whether the disk has room again."""
    await database.write(
        [("INSERT OR REPLACE INTO items VALUES ('probe','',zeroblob(?))", [(size,)])]
    )
    await database.write([("DELETE FROM items WHERE kind='probe'", [()])])


async def purgeable(database: Database, ended_before: float) -> list[int]:
    rows = await database.read("SELECT id FROM jobs WHERE live=0 AND ended_at<?", ended_before)
    return [job for (job,) in rows]


async def still_purgeable(database: Database, ended_before: float, jobs: list[int]) -> list[int]:
    among = ",".join("?" * len(jobs))
    rows = await database.read(
        f"SELECT id FROM jobs WHERE id IN ({among}) AND +live=0 AND ended_at<?", *jobs, ended_before
    )
    return [job for (job,) in rows]


async def delete_output(database: DiskDatabase, job: int) -> None:
    await database.delete("outputs", "id", "job=?", job)
    await database.shrink()


async def purge(database: DiskDatabase, jobs: list[int]) -> None:
    """All but the jobs' own rows, which go with a batch. Charges and tenancies outlive them."""
    for table, key in (
        ("outputs", "id"),
        ("attempts", "job,task,position,number"),
        ("tasks", "rowid"),
        ("progress", "job,task"),
    ):
        among = "job IN (SELECT value FROM json_each(?))"
        await database.delete(table, key, among, json.dumps(jobs))
    await database.shrink()


async def purge_origins(database: DiskDatabase) -> None:
    await database.delete("origins", "rowid", "key NOT IN (SELECT origin FROM tasks)")
    await database.shrink()


async def purge_replies(database: DiskDatabase, before: float, most: int) -> None:
    """Those that are older, and all but the `most` newest. Rows are in the order of time."""
    surplus = "rowid<=(SELECT max(rowid) FROM replies)-?"
    if await database.read(f"SELECT 1 FROM replies WHERE {surplus} LIMIT 1", most):
        await database.delete("replies", "rowid", surplus, most)
    oldest = "SELECT 1 FROM (SELECT at FROM replies LIMIT 1) WHERE at<?"
    if await database.read(oldest, before - 60):  # so that each sweep finds a minute's worth
        await database.delete("replies", "rowid", "at<?", before)
