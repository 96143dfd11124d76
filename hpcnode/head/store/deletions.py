"""The SQL of each `Deletion`. Its order is fixed, so that each copy loses the same rows."""

import json
from typing import NamedTuple, assert_never

from hpcnode.head.state.deletions import (
    Deletion,
    JobDetails,
    JobOutput,
    OldAudit,
    OldReplies,
    SurplusAudit,
    UnusedOrigins,
)
from hpcnode.head.store.interface import Database, Statement

_OF_JOBS = "job IN (SELECT value FROM json_each(?))"
# Replies are in the order of time, so only the first need be looked at.
_OLD_REPLIES = (
    "rowid<(SELECT min(rowid) FROM replies)+?"
    " AND (at<? OR rowid<=(SELECT max(rowid) FROM replies)-?)"
)
_OLD_AUDIT = "id<(SELECT min(id) FROM audit)+? AND steady<?"
_SURPLUS_AUDIT = (
    "kind=? AND id<=(SELECT id FROM audit WHERE kind=? ORDER BY id DESC LIMIT 1 OFFSET ?)"
)


class _Rows(NamedTuple):
    table: str
    key: str
    where: str
    values: tuple[object, ...]


def _rows_of(deletion: Deletion) -> list[_Rows]:
    match deletion:
        case JobOutput(jobs):
            values = (json.dumps(jobs),)
            return [
                _Rows("outputs", "id", _OF_JOBS, values),
                _Rows("results", "job,task,position,number", _OF_JOBS, values),
            ]
        case JobDetails(jobs):
            values = (json.dumps(jobs),)
            return [
                _Rows("attempts", "job,task,position,number", _OF_JOBS, values),
                _Rows("steps", "job,task,sweep_index,attempt,number", _OF_JOBS, values),
                _Rows("tasks", "job,id", _OF_JOBS, values),
                _Rows("progress", "job,task", _OF_JOBS, values),
            ]
        case UnusedOrigins():
            return [_Rows("origins", "key", "key NOT IN (SELECT origin FROM tasks)", ())]
        case OldReplies(before, newest):
            return [_Rows("replies", "rowid", _OLD_REPLIES, (deletion.most, before, newest))]
        case OldAudit(before):
            return [_Rows("audit", "id", _OLD_AUDIT, (deletion.most, before))]
        case SurplusAudit(kind, newest):
            return [_Rows("audit", "id", _SURPLUS_AUDIT, (kind, kind, newest))]
        case _:
            assert_never(deletion)


def statements_of(deletion: Deletion) -> list[Statement]:
    statements: list[Statement] = []
    for table, key, where, values in _rows_of(deletion):
        some = f"SELECT {key} FROM {table} WHERE {where} ORDER BY {key} LIMIT ?"
        sql = f"DELETE FROM {table} WHERE ({key}) IN ({some})"
        statements.append((sql, [(*values, deletion.most)]))
    return statements


async def has_rows(database: Database, deletion: Deletion) -> bool:
    """Whether anything is left for it to delete."""
    for table, _, where, values in _rows_of(deletion):
        if await database.read(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", *values):
            return True
    return False
