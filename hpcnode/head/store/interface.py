"""What the store's queries and writes need of a database, be it on disk or in memory."""

import sqlite3
from collections.abc import Sequence
from typing import Any, Protocol

Statement = tuple[str, Sequence[Sequence[object]]]  # SQL, and the values of each execution


class Database(Protocol):
    async def read(self, sql: str, *values: object) -> list[Any]:
        """Rows as of the last commit."""

    async def write(self, statements: Sequence[Statement], *, from_reserve: bool = False) -> None:
        """`transact`, durable when this returns. It raises `StoreFailure`."""


def transact(connection: sqlite3.Connection, statements: Sequence[Statement]) -> None:
    """All or nothing. The connection must not begin transactions by itself."""
    try:
        connection.execute("BEGIN IMMEDIATE")
        for sql, rows in statements:
            if len(rows) == 1:  # `executemany` takes no pragma.
                connection.execute(sql, rows[0]).close()
            elif rows:
                connection.executemany(sql, rows)
        connection.execute("COMMIT")
    except BaseException:
        connection.rollback()
        raise
