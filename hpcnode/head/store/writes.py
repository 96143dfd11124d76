"""A `Commit` as one transaction. Nothing else changes what the database holds."""

from collections.abc import Sequence
from itertools import chain, groupby

from hpcnode.head.state.commit import Commit
from hpcnode.head.state.file_changes import ContentsDropped, OutputsDropped
from hpcnode.head.store import deletions, files, steps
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
    """Freeing room first takes some, so a commit that deletes may always use the reserve."""
    await database.write(statements_of(changes), from_reserve=from_reserve or frees_room(changes))


def frees_room(changes: Commit) -> bool:
    return bool(changes.deletions) or any(
        isinstance(change, ContentsDropped | OutputsDropped) for change in changes.files
    )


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
        *_in_bulk("INSERT OR REPLACE INTO results VALUES {}", changes.results),
        *steps.statements_of(changes),
        *_in_bulk(_ADD_CHARGES, changes.charges),
        *(
            (_BEGIN_TENANCY if begins else _END_TENANCY, [row[1:] for row in rows])
            for begins, rows in groupby(changes.tenancies, key=lambda row: row[0])
        ),
        *_in_bulk("INSERT INTO replies VALUES {}", changes.replies),
        ("INSERT INTO audit VALUES (NULL,?,?,?,?,?,?,?,?)", changes.audit),
        ("DELETE FROM jobs WHERE id=?", [(job,) for job in changes.forgotten]),
        *_files_and_deletions(changes),
    ]


def _files_and_deletions(changes: Commit) -> list[Statement]:
    statements: list[Statement] = []
    for change in changes.files:
        statements += files.statements_of(change)
    for deletion in changes.deletions:
        statements += deletions.statements_of(deletion)
    if frees_room(changes):
        # Zeroing would take as much room in the log as is freed; `shrink` removes the pages.
        return [("PRAGMA secure_delete=FAST", [()]), *statements, ("PRAGMA secure_delete=ON", [()])]
    return statements


async def probe(database: Database, size: int) -> None:
    """Write and remove `size` bytes, to learn whether the disk has room again."""
    await database.write(
        [("INSERT OR REPLACE INTO items VALUES ('probe','',zeroblob(?))", [(size,)])]
    )
    await database.write([("DELETE FROM items WHERE kind='probe'", [()])])
