"""A batch's changes as one transaction, and the purge of old jobs."""

from collections.abc import Sequence
from itertools import chain, groupby

from hpcnode.head.core.records import Changes
from hpcnode.head.store.database import Database, Statement

_PURGE_ROWS = 5000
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


async def commit(database: Database, changes: Changes) -> None:
    items = {(kind, key): value for kind, key, value in changes.items}
    kept = [(*key, value) for key, value in items.items() if value is not None]
    removed = [key for key, value in items.items() if value is None]
    await database.write(
        [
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
        ]
    )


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


async def purge(database: Database, jobs: list[int]) -> None:
    """Charges and tenancies outlive their jobs. A large sweep goes in pieces, between commits."""
    ids = [(job,) for job in jobs]
    large = await database.read(
        f"SELECT job FROM attempts WHERE job IN ({','.join('?' * len(jobs))})"
        " GROUP BY job HAVING count(*)>?",
        *jobs,
        _PURGE_ROWS,
    )
    for (job,) in large:
        for table, key in (("outputs", "id"), ("attempts", "job,task,position,number")):
            some = f"SELECT {key} FROM {table} WHERE job=? LIMIT {_PURGE_ROWS}"
            while await database.read(f"SELECT 1 FROM {table} WHERE job=? LIMIT 1", job):
                await database.write([(f"DELETE FROM {table} WHERE ({key}) IN ({some})", [(job,)])])
    tables = ("outputs", "attempts", "progress", "tasks")
    await database.write(
        [
            *((f"DELETE FROM {table} WHERE job=?", ids) for table in tables),
            ("DELETE FROM jobs WHERE id=?", ids),
        ]
    )


async def purge_origins(database: Database) -> None:
    await database.write(
        [("DELETE FROM origins WHERE key NOT IN (SELECT origin FROM tasks)", [()])]
    )


async def purge_replies(database: Database, before: float) -> None:
    if await database.read("SELECT 1 FROM (SELECT at FROM replies LIMIT 1) WHERE at<?", before):
        await database.write([("DELETE FROM replies WHERE at<?", [(before,)])])
