"""Queries. They see what was last committed."""

import json
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import UnionType
from typing import Any, TypeVar

from msgspec import msgpack, structs

from hpcnode.head.state.origins import with_shared_text
from hpcnode.head.state.records import AttemptRow, JobRecord, Progress, Stored, StoredTask
from hpcnode.head.state.shared_terms import shared_terms
from hpcnode.head.store.database import DamagedRecord
from hpcnode.head.store.interface import Database
from hpcnode.model.specs import Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.protocol.admin.accounts import ListTenancies
from hpcnode.protocol.node import Stream
from hpcnode.protocol.requests import ListJobs

T = TypeVar("T")


def _decoder(kind: type[T] | UnionType) -> Callable[[bytes], T]:
    decode: Callable[[bytes], T] = msgpack.Decoder(kind).decode

    def checked(data: bytes) -> T:
        try:
            return decode(data)
        except (ValueError, TypeError):
            raise DamagedRecord("a job's record is damaged") from None

    return checked


_job = _decoder(JobRecord)
_row: Callable[[bytes], TaskSpec | list[TaskSpec] | bytes] = _decoder(
    TaskSpec | list[TaskSpec] | bytes
)
_progress = _decoder(Progress)
_origin = _decoder(Origin)
_streams = _decoder(tuple[Stream | None, Stream | None])

_LAST = 1 << 62
# Others are served between two reads, and only so much is in memory twice.
_JOBS_A_READ, _TASKS_A_READ, _ORIGINS_A_READ = 500, 2000, 50
_SCANNED_A_ROW = 20

# id, task, position, attempt, stdout and stderr
OutputRow = tuple[int, int, int, int, tuple[Stream | None, Stream | None]]


def specs_in(row: bytes) -> list[TaskSpec]:
    """Those of a `TaskRow`."""
    found = _row(row)
    if not isinstance(found, bytes):
        return found if isinstance(found, list) else [found]
    try:
        return specs_in(zlib.decompress(found))
    except zlib.error:
        raise DamagedRecord("a job's record is damaged") from None


def progress_of(job: JobRecord, number: int, spec: TaskSpec, row: bytes | None) -> Progress:
    if row is not None:
        return _progress(row)
    halt = next((halt for halt in job.halts if number <= halt.last_task), None)
    return Progress.untouched(spec, halt)


async def _load_tasks(
    database: Database, stored: Stored, jobs: list[JobRecord], first: int, last: int
) -> int:
    """Those of the rows that begin between two ids. Returns the id after them, or 0 for none."""
    records = {record.id: record for record in jobs}
    of_jobs, ids = "job IN (SELECT value FROM json_each(?))", json.dumps(list(records))
    sql = f"SELECT * FROM tasks WHERE {of_jobs} AND id BETWEEN ? AND ? ORDER BY job, id"
    packed = await database.read(sql, ids, first, last)
    rows = [(job, start, origin, specs_in(data)) for job, start, origin, data in packed]
    end = max((start + len(specs) for _, start, _, specs in rows), default=0)
    sql = f"SELECT * FROM progress WHERE {of_jobs} AND task>=? AND task<?"
    found = {(job, task): data for job, task, data in await database.read(sql, ids, first, end)}
    for job, start, origin, specs in rows:
        tasks = stored.tasks.setdefault(job, [])
        for number, spec in enumerate(specs, start):
            data = found.get((job, number))
            progress = progress_of(records[job], number, spec, data)
            tasks.append(StoredTask(number, origin, spec, progress, number == start, bool(data)))
    await _load_origins(database, stored, sorted({row[2] for row in rows} - stored.origins.keys()))
    return int(end)


async def _load_origins(database: Database, stored: Stored, keys: list[str]) -> None:
    sql = "SELECT key, value FROM origins WHERE key IN (SELECT value FROM json_each(?))"
    for at in range(0, len(keys), _ORIGINS_A_READ):
        for key, data in await database.read(sql, json.dumps(keys[at : at + _ORIGINS_A_READ])):
            stored.origins[key] = with_shared_text(_origin(data))


def _live_job(data: bytes) -> JobRecord:
    record = _job(data)
    return structs.replace(record, spec=shared_terms(record.spec), owner=sys.intern(record.owner))


async def everything_live(database: Database) -> Stored:
    rows = await database.read("SELECT record FROM jobs WHERE live=1 ORDER BY id")
    stored = Stored([_live_job(record) for (record,) in rows])
    del rows
    for at in range(0, len(stored.jobs), _JOBS_A_READ):
        await _load_tasks(database, stored, stored.jobs[at : at + _JOBS_A_READ], 1, _LAST)
    stored.items = await database.read("SELECT kind, key, value FROM items WHERE kind!='probe'")
    replies = await database.read("SELECT * FROM replies ORDER BY rowid DESC LIMIT 50000")
    stored.replies = replies[::-1]
    return stored


async def job_with_tasks(database: Database, job: int, task: int | None = None) -> Stored:
    """Given a `task`, only those that share its row; the last ones if there is no such task."""
    record = await job_record(database, job)
    stored = Stored([record] if record else [])
    if record and task is not None:
        sql = "SELECT coalesce(max(id), 0) FROM tasks WHERE job=? AND id<=?"
        [(first,)] = await database.read(sql, job, task if 0 < task < _LAST else _LAST)
        await _load_tasks(database, stored, [record], first, first)
    elif record:
        first = 1
        while first:
            first = await _load_tasks(database, stored, [record], first, first + _TASKS_A_READ)
    return stored


async def job_records_by_id(database: Database, jobs: list[int]) -> dict[int, JobRecord]:
    sql = "SELECT id, record FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
    return {job: _job(data) for job, data in await database.read(sql, json.dumps(jobs))}


async def job_record(database: Database, job: int) -> JobRecord | None:
    rows = await database.read("SELECT record FROM jobs WHERE id=?", min(job, _LAST))
    return _job(rows[0][0]) if rows else None


async def sound_records(database: Database, jobs: list[int]) -> list[JobRecord]:
    """Those of these jobs' records that are not damaged."""
    sql = "SELECT record FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
    records = []
    for (data,) in await database.read(sql, json.dumps(jobs)):
        with suppress(DamagedRecord):
            records.append(_job(data))
    return records


async def job_records(database: Database, query: ListJobs, since: float | None) -> list[JobRecord]:
    terms: list[str] = ["id<?"]
    values: list[object] = [min(query.before_id or _LAST, _LAST)]
    # With the states named, an owner's newest jobs come straight from the index, and unsorted.
    states = query.states or (list(State) if query.owner is not None else [])
    for column, allowed in (("id", query.ids), ("state", states)):
        if allowed:
            terms.append(f"{column} IN (SELECT value FROM json_each(?))")
            values.append(json.dumps(allowed))
    for term, value in (
        ("owner=?", query.owner),
        ("+name=?", query.name),
        ("instr(name, ?)=1", query.name_prefix or None),
        ("project=?", query.project),
        ("template=? COLLATE NOCASE", query.template),
        ("coalesce(ended_at>=?, 1)", since),
    ):
        if value is not None:
            terms.append(term)
            values.append(value)
    limit = max(0, min(query.limit, 10_000))

    async def newest(term: str, *more: object) -> list[JobRecord]:
        ids = f"SELECT id FROM jobs WHERE {' AND '.join([*terms, term])} ORDER BY id DESC LIMIT ?"
        sql = f"SELECT record FROM jobs WHERE id IN ({ids}) ORDER BY id"
        return [_job(record) for (record,) in await database.read(sql, *values, *more, limit)]

    if query.ids or not (search := _search_by_index(query, since)):
        return await newest("1")
    # An index gives all of its matches. Where those are many, the newest jobs have enough of them.
    last = "(SELECT max(id) FROM jobs WHERE id<?)"
    recent = await newest(f"id>{last}-?", values[0], _SCANNED_A_ROW * limit)
    return recent if len(recent) == limit else await newest(f"id IN ({search[0]})", *search[1:])


def _search_by_index(query: ListJobs, since: float | None) -> tuple[Any, ...]:
    """SQL and its values, for the ids of at least those jobs that match; or nothing."""
    ids = "SELECT id FROM jobs WHERE"
    if query.name is not None:
        return f"{ids} name=?", query.name
    if query.name_prefix:
        return f"{ids} name>=? AND name<(? || x'ff')", query.name_prefix, query.name_prefix
    if query.project:
        return f"{ids} project!='' AND project=?", query.project
    if since is not None and not query.states and query.owner is None:
        return f"{ids} live=1 OR (live=0 AND ended_at IS NULL) OR (live=0 AND ended_at>=?)", since
    return ()


async def job_counts(database: Database) -> dict[str, int]:
    return dict(await database.read("SELECT state, count(*) FROM jobs GROUP BY state"))


async def attempts(
    database: Database, job: int, task: int, runs: Sequence[tuple[int, int]]
) -> dict[int, list[AttemptRow]]:
    """By position, for the positions in `runs`."""
    rows = await database.read(
        "SELECT attempts.* FROM json_each(?) AS run CROSS JOIN attempts WHERE job=? AND task=?"
        " AND position>=json_extract(run.value, '$[0]')"
        " AND position<json_extract(run.value, '$[1]')"
        " ORDER BY position, number",
        json.dumps(runs),
        job,
        task,
    )
    found: dict[int, list[AttemptRow]] = {}
    for row in rows:
        found.setdefault(row[2], []).append(AttemptRow(*row))
    return found


_IS_LAST = (
    "number=(SELECT max(number) FROM attempts AS a"
    " WHERE a.job=this.job AND a.task=this.task AND a.position=this.position)"
)


async def last_bad_attempts(database: Database, job: int) -> list[Any]:
    """Task, position, number, cause and exit code of each instance's last attempt, if bad."""
    return await database.read(
        "SELECT task, position, number, cause, exit_code FROM attempts AS this"
        f" WHERE job=? AND cause!='success' AND {_IS_LAST}",
        job,
    )


async def most_attempts(
    database: Database, job: int, task: int | None, position: int | None
) -> int:
    """The highest number among the ended attempts of a job, a task or an instance."""
    terms, values = _of_instances(job, task, position)
    sql = f"SELECT coalesce(max(number), 0) FROM attempts WHERE {' AND '.join(terms)}"
    [(number,)] = await database.read(sql, *values)
    return int(number)


def _of_instances(job: int, task: int | None, position: int | None) -> tuple[list[str], list[int]]:
    given = {"job=?": job, "task=?": task, "position=?": position}
    terms = {term: value for term, value in given.items() if value is not None}
    return list(terms), list(terms.values())


async def outputs(
    database: Database,
    job: int,
    task: int | None,
    position: int | None,
    *,
    as_ended: bool,
    cursor: Sequence[int],
    most_bytes: int,
    attempt: int | None = None,
) -> tuple[list[OutputRow], bool]:
    """A page of kept output, and whether there may be more."""
    terms, values = _of_instances(job, task, position)
    order, width = ("id", 1) if as_ended else ("task, position", 2)
    if attempt is not None:
        terms.append("number=?")
        values.append(min(attempt, _LAST))
    elif not as_ended:
        terms.append(_IS_LAST)
    if len(cursor) == width:
        terms.append(f"({order}) > ({','.join('?' * width)})")
        values += [min(value, _LAST) for value in cursor]
    sizes = await database.read(
        f"SELECT id, length(streams) FROM outputs AS this WHERE {' AND '.join(terms)}"
        f" ORDER BY {order} LIMIT 2000",
        *values,
    )
    ids: list[int] = []
    for row_id, size in sizes:
        if most_bytes > 0:
            ids.append(row_id)
            most_bytes -= size
    rows = await database.read(
        "SELECT id, task, position, number, streams FROM outputs"
        f" WHERE id IN (SELECT value FROM json_each(?)) ORDER BY {order}",
        json.dumps(ids),
    )
    page = [(row[0], row[1], row[2], row[3], _streams(row[4])) for row in rows]
    return page, len(ids) < len(sizes) or len(sizes) == 2000


async def attempts_with_results(
    database: Database, job: int, first: tuple[int, int], last: tuple[int, int]
) -> set[tuple[int, int, int]]:
    """Task, position and number of the last that exited, for each instance in that span."""
    rows = await database.read(
        "SELECT task, position, max(number) FROM attempts WHERE job=? AND exit_code IS NOT NULL"
        " AND (task, position) BETWEEN (?,?) AND (?,?) GROUP BY task, position",
        *(job, *first, *last),
    )
    return set(rows)


async def purgeable(database: Database, ended_before: float) -> list[int]:
    rows = await database.read("SELECT id FROM jobs WHERE live=0 AND ended_at<?", ended_before)
    return [job for (job,) in rows]


async def still_purgeable(database: Database, ended_before: float, jobs: list[int]) -> list[int]:
    among = ",".join("?" * len(jobs))
    rows = await database.read(
        f"SELECT id FROM jobs WHERE id IN ({among}) AND +live=0 AND ended_at<?", *jobs, ended_before
    )
    return [job for (job,) in rows]


async def tenancies(database: Database, query: ListTenancies) -> list[Any]:
    """The newest first."""
    return await database.read(
        "SELECT node, account, owner, job, began, ended FROM tenancies"
        " WHERE ?1 IN ('', account) AND ?2 IN ('', node)"
        " AND (?3 IS NULL OR (began<?3+1 AND (ended IS NULL OR ended>=?3)))"
        " ORDER BY rowid DESC LIMIT ?4",
        query.account,
        query.node,
        query.at.timestamp() if query.at else None,
        min(max(query.limit, 1), 100_000),
    )


async def results(
    database: Database, job: int, instances: list[tuple[int, int]], most_bytes: int
) -> tuple[dict[tuple[int, int], tuple[bytes, str]], tuple[int, int] | None]:
    """The result file of the last attempt of each task and position, as far as they fit.

    With them comes the first instance that did not.
    """
    sizes = await database.read(
        "SELECT this.rowid, task, position, length(data)"
        " FROM json_each(?) AS instance CROSS JOIN results AS this WHERE job=?"
        " AND task=json_extract(instance.value, '$[0]')"
        f" AND position=json_extract(instance.value, '$[1]') AND {_IS_LAST}"
        " ORDER BY task, position",
        json.dumps(instances),
        job,
    )
    ids, first_left_out = [], None
    for row_id, task, position, size in sizes:
        if most_bytes < 0:
            first_left_out = task, position
            break
        ids.append(row_id)
        most_bytes -= size
    rows = await database.read(
        "SELECT task, position, data, problem FROM results"
        " WHERE rowid IN (SELECT value FROM json_each(?)) AND +job=?",
        json.dumps(ids),
        job,
    )
    wanted = set(instances)  # A row's id may have passed to another since it was read.
    return {(row[0], row[1]): (row[2], row[3]) for row in rows if row[:2] in wanted}, first_left_out
