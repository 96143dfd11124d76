"""The head's database in memory: the real schema and SQL, with no threads and no waiting."""

import sqlite3

from hpcnode.head.store import schema
from hpcnode.head.store.database import failure_of
from hpcnode.head.store.interface import transact


class MemoryDatabase:
    """A `Database`. Its coroutines never yield, so they run under any loop, or under none."""

    def __init__(self):
        self.connection = sqlite3.connect(":memory:", isolation_level=None)
        for script in schema.MIGRATIONS:
            self.connection.executescript(script)

    async def read(self, sql, *values):
        try:
            return self.connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise failure_of(error) from None

    async def write(self, statements, *, from_reserve=False):
        try:
            transact(self.connection, statements)
        except sqlite3.Error as error:
            raise failure_of(error) from None

    def close(self):
        self.connection.close()
