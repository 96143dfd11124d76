"""The step to format 2, in which head.db takes in what release 0.1.0 kept beside it.

The old files are only read during its one transaction, and removed after it. So a crash at any
point leaves either format 1 with all of them, or format 2 with some that no longer count.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from hpcnode.head.state.file_changes import SMALL_BYTES
from hpcnode.head.state.parts.access import AUTHORITY_KEY, SEALING_KEY, SERVER_KEY
from hpcnode.head.store import files, job_records_v1
from hpcnode.model.errors import Refused
from hpcnode.protocol.framing import encode
from hpcnode.security.certificates import Authority
from hpcnode.security.sealing import Sealer

OLD_AUTHORITY, OLD_SEAL, _OLD_SERVER = "authority.pem", "seal.key", "server.pem"
_CATALOGUE = f"{files.FOLDER}/files.db"
_ADD_ITEM = "INSERT INTO items VALUES (?,?,?)"


def upgrade(connection: sqlite3.Connection, folder: Path) -> None:
    """Its tables have been made, and its transaction is open."""
    _take_keys(connection, folder)
    connection.create_function("upgraded_record", 1, job_records_v1.upgrade)
    connection.execute("UPDATE jobs SET record=upgraded_record(record)")
    if (folder / _CATALOGUE).exists():
        _take_catalogue(connection, folder / _CATALOGUE)


def remove_old_files(folder: Path) -> None:
    """`OLD_AUTHORITY` stays, for the head to replace with the certificate alone."""
    for name in (OLD_SEAL, _OLD_SERVER, f"{_CATALOGUE}-wal", f"{_CATALOGUE}-shm", _CATALOGUE):
        (folder / name).unlink(missing_ok=True)


def _take_keys(connection: sqlite3.Connection, folder: Path) -> None:
    """Any fault is refused now, while putting a file back would still mend it."""
    has_nodes = connection.execute("SELECT 1 FROM items WHERE kind='node' LIMIT 1").fetchall()
    if has_nodes and not (folder / OLD_AUTHORITY).exists():
        raise Refused(
            f"{folder} has lost {OLD_AUTHORITY}, so no node would trust this head.",
            "Put that file back, or restore the head from a backup.",
        )
    for name, path, check in (
        (AUTHORITY_KEY, folder / OLD_AUTHORITY, Authority),
        (SEALING_KEY, folder / OLD_SEAL, Sealer),
        (SERVER_KEY, folder / _OLD_SERVER, None),  # The head replaces a damaged one.
    ):
        if not path.exists():
            continue
        key = path.read_bytes()
        try:
            if check:
                check(key)
        except ValueError:
            raise Refused(f"{path} is damaged.", "Restore the head from a backup.") from None
        connection.execute(_ADD_ITEM, ("head_keys", name, encode(key)))


def _take_catalogue(connection: sqlite3.Connection, path: Path) -> None:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as old:
        if not _check_catalogue(old, path):
            return
        for owner, digest, size, used_at in old.execute("SELECT * FROM contents"):
            place = files.place_of(path.parent, owner, digest)
            is_whole = size <= SMALL_BYTES or (place / files.WHOLE).exists()
            row = (owner, digest, size, used_at, is_whole)
            connection.execute("INSERT INTO contents VALUES (?,?,?,?,?)", row)
        connection.executemany(
            "INSERT INTO small_contents VALUES (?,?,?)", old.execute("SELECT * FROM small")
        )
        # A client may still hold the id of a set that has gone, so none is given out again.
        connection.executemany(
            "INSERT INTO sqlite_sequence VALUES ('output_sets', ?)",
            old.execute("SELECT seq FROM sqlite_sequence WHERE name='parcels'"),
        )
        connection.executemany(
            f"INSERT INTO output_sets VALUES ({','.join('?' * 14)})",
            old.execute("SELECT * FROM parcels"),
        )
    used = connection.execute(
        "SELECT owner, sum(size) FROM"
        " (SELECT owner, size FROM contents UNION ALL SELECT owner, size FROM output_sets)"
        " WHERE size>0 GROUP BY owner"
    ).fetchall()
    connection.executemany(_ADD_ITEM, [("file_bytes", owner, encode(size)) for owner, size in used])


def _check_catalogue(old: sqlite3.Connection, path: Path) -> bool:
    """Returns whether it has its tables: a head may have died as it was making it."""
    try:
        [(version,)] = old.execute("PRAGMA user_version")
        [(verdict,)] = old.execute("PRAGMA quick_check(1)")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        version, verdict = 0, str(error)
    if version > 1:
        raise Refused(f"{path} was written by a newer release.", "Run that release.")
    if verdict != "ok":
        raise Refused(
            f"{path} is damaged: {' '.join(verdict.split())}.",
            f"Restore a backup, or move {path.parent} aside to start without the staged files.",
        )
    return bool(version)
