"""Bringing head.db to this release's format, one whole step at a time."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from hpcnode.head.store import format_2, schema
from hpcnode.model.errors import Refused

# What a step does beyond its SQL in `schema.MIGRATIONS`, by the format that it leads to.
_MORE_TO_DO = {2: format_2.upgrade}


def migrate(path: Path, version: int) -> None:
    for number, script in enumerate(schema.MIGRATIONS[version:], version + 1):
        try:
            _step(path, number, script)
        except (sqlite3.Error, OSError) as error:
            raise Refused(
                f"{path} cannot be brought to format {number}: {error}. "
                f"It stays whole, at format {number - 1}.",
                "Check the disk's free space, or run the earlier release.",
            ) from None
    with suppress(OSError):  # Tried again at each start.
        format_2.remove_old_files(path.parent)


def _step(path: Path, number: int, script: str) -> None:
    # Closing it before the commit undoes the whole step.
    with closing(sqlite3.connect(path, isolation_level=None, timeout=10)) as connection:
        connection.executescript(
            f"PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; BEGIN IMMEDIATE; {script};"
            f"PRAGMA user_version={number}; PRAGMA application_id={schema.APPLICATION_ID};"
        )
        if number in _MORE_TO_DO:
            _MORE_TO_DO[number](connection, path.parent)
        connection.execute("COMMIT")
