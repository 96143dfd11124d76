"""A head's disk: the real schema and SQL in SQLite in memory, with the faults of a real one."""

import sqlite3
from collections import defaultdict, namedtuple
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

import trio
from msgspec import msgpack

from hpcnode.head.state.records import JobRecord, Progress
from hpcnode.head.store import schema
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.store.interface import transact
from hpcnode.head.store.reads import progress_of, specs_in

FAULTS = ("crashes before", "crashes after", "fails at")
_FREE_BYTES = 1 << 40
_WATCHED_TABLES = ("jobs", "progress", "attempts", "charges")
_BAD_STATEMENT = ("INSERT INTO replies (key) VALUES (?)", [(None,)])


@cache
def _empty_database():
    """Its image, in which each row put into a watched table is reported, and the rows' types."""
    connection, row_types = sqlite3.connect(":memory:"), {}
    for script in schema.MIGRATIONS:
        connection.executescript(script)
    for table in _WATCHED_TABLES:
        columns = [column[1] for column in connection.execute(f"PRAGMA table_info({table})")]
        row_types[table] = namedtuple(table, columns)
        values = ", ".join(f"NEW.{column}" for column in columns)
        connection.execute(
            f"CREATE TRIGGER watch_{table} BEFORE INSERT ON {table}"
            f" BEGIN SELECT inserted('{table}', {values}); END"
        )
    image = connection.serialize()
    connection.close()
    return image, row_types


class Disk:
    """It outlives the head's crashes. The checks read it directly, and at no cost in time."""

    def __init__(self):
        image, self._row_types = _empty_database()
        self.load(image)
        self.is_full = False
        self.fault_rate = 0.0
        self.on_commit = []  # called with the rows that it wrote, by table
        self._rows = defaultdict(list)

    def load(self, image):
        """On a new connection, since statements cached for another image can crash SQLite."""
        self.connection = sqlite3.connect(":memory:", isolation_level=None)
        self.connection.deserialize(image)
        self.connection.create_function("inserted", -1, self._note_row)

    def _note_row(self, table, *values):
        self._rows[table].append(self._row_types[table](*values))

    def commit(self, statements):
        self._rows = defaultdict(list)
        transact(self.connection, statements)
        for listener in self.on_commit:
            listener(self._rows)

    def query(self, sql, *values):
        return self.connection.execute(sql, values).fetchall()

    def record(self, job):
        for (data,) in self.query("SELECT record FROM jobs WHERE id=?", job):
            return msgpack.decode(data, type=JobRecord)
        return None

    def records(self):
        rows = self.query("SELECT record FROM jobs ORDER BY id")
        return [msgpack.decode(data, type=JobRecord) for (data,) in rows]

    def specs(self, job):
        rows = self.query("SELECT id, spec FROM tasks WHERE job=? ORDER BY id", job)
        specs = {}
        for first, data in rows:
            specs.update(enumerate(specs_in(data), first))
        return specs

    def progress(self, job, task):
        rows = self.query("SELECT value FROM progress WHERE job=? AND task=?", job, task)
        if not rows:
            return progress_of(self.record(job), task, self.specs(job)[task], None)
        return msgpack.decode(rows[0][0], type=Progress)

    def cpu_seconds(self, job, node):
        sql = "SELECT total(cpu_seconds) FROM charges WHERE job=? AND node=?"
        return self.query(sql, job, node)[0][0]


class _Reserve:
    size, is_whole = 16 << 20, True

    def fill(self):
        pass

    def released(self):
        return nullcontext()


class SimDatabase:
    """The disk as one life of the head sees it. Reads and writes take time, and may fail."""

    path = Path("/simulated/head.db")
    reserve = _Reserve()

    def __init__(self, world, disk, crash):
        self._world, self._disk, self._crash = world, disk, crash
        self._writing = trio.Lock()

    def free_bytes(self):
        return 0 if self._disk.is_full else _FREE_BYTES

    def rows_at_a_time(self):
        return 2  # So that a deletion takes several commits, between which anything may happen.

    async def read(self, sql, *values):
        rows = self._disk.query(sql, *values)
        # A commit may pass while the rows are on their way.
        if self._world.is_faulty and self._world.chance(0.2):
            await trio.sleep(0.003)
        else:
            await trio.lowlevel.checkpoint()
        return rows

    async def write(self, statements, *, from_reserve=False):
        world, disk = self._world, self._disk
        async with self._writing:
            await trio.sleep(world.random.choice((0.002, 0.002, 0.05)))
            if disk.is_full and not from_reserve:
                raise StoreFailure("database or disk is full", is_full=True)
            fault = None
            if world.is_faulty and world.chance(disk.fault_rate):
                fault = world.random.choice(FAULTS)
            if fault == "fails at":
                world.note("head fails at a commit")
                with suppress(sqlite3.IntegrityError):
                    disk.commit([*statements, _BAD_STATEMENT])
                raise StoreFailure("disk I/O error")
            if fault != "crashes before":
                disk.commit(statements)
            if fault:
                self._crash(f"{fault} a commit")
                await trio.lowlevel.checkpoint()  # It never returns.

    # In memory there is no log, and there are no pages to give back.

    async def empty_log(self):
        return True

    async def trim_log(self):
        pass

    async def shrink(self):
        pass
