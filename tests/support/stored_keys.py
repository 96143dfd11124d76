"""The keys in a head's database."""

import sqlite3
from contextlib import closing

from msgspec import msgpack


def stored_keys(state):
    with closing(sqlite3.connect(f"file:{state}/head.db?mode=ro", uri=True)) as database:
        rows = database.execute("SELECT key, value FROM items WHERE kind='head_keys'")
        return {name: msgpack.decode(value) for name, value in rows}
