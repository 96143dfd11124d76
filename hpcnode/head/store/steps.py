"""The SQL of the steps' records."""

import json

from hpcnode.head.state.commit import Commit, StepRow
from hpcnode.head.store.interface import Database, Statement

_PAGE_ROWS = 2000
_KEY = "job, task, sweep_index, attempt, number"


def statements_of(changes: Commit) -> list[Statement]:
    end = f"UPDATE steps SET ended=?, exit_code=?, signal=? WHERE ({_KEY})=(?,?,?,?,?)"
    add = f"INSERT OR REPLACE INTO steps VALUES ({','.join('?' * len(StepRow._fields))})"
    return [(add, changes.steps), (end, changes.step_ends)]


async def page(database: Database, jobs: list[int], after: tuple[int, ...]) -> list[StepRow]:
    """The next rows of these jobs, after the one that has this key."""
    rows = await database.read(
        f"SELECT * FROM steps WHERE job=? AND ({_KEY})>(?,?,?,?,?) ORDER BY {_KEY} LIMIT ?",
        *(after[0], *after, _PAGE_ROWS),
    ) or await database.read(
        "SELECT * FROM steps WHERE job IN (SELECT value FROM json_each(?))"
        f" ORDER BY {_KEY} LIMIT ?",
        *(json.dumps([job for job in jobs if job > after[0]]), _PAGE_ROWS),
    )
    return [StepRow(*row) for row in rows]
