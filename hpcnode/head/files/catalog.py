"""What the store holds, in a SQLite file of its own, so that no transfer delays the queue's.

Small contents lie in it too, where many cost one sync. Its methods block, and take turns.
"""

import errno
import hashlib
import shutil
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack

from hpcnode.model.errors import NotFound, Refused
from hpcnode.model.units import rough_size
from hpcnode.protocol.files import Entry
from hpcnode.staging import transfer

VERSION = 1
SMALL_BYTES = 128 << 10
_PAGE_ROWS, _PAGE_BYTES = 2000, 1 << 20
_SPARE_BYTES = 8 << 20
_ROW_BYTES = 4096  # Deleting a row may change a page of its own.

_SCHEMA = f"""
BEGIN;
CREATE TABLE contents (
    owner TEXT NOT NULL,
    digest TEXT NOT NULL,
    size INTEGER NOT NULL,
    used_at REAL NOT NULL,
    PRIMARY KEY (owner, digest)
) WITHOUT ROWID;
CREATE TABLE small (
    owner TEXT NOT NULL,
    digest TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (owner, digest)
);
CREATE TABLE parcels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    task INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    lease INTEGER NOT NULL,
    sweep_index INTEGER,
    owner TEXT NOT NULL,
    host TEXT NOT NULL,
    folder TEXT NOT NULL,
    problem TEXT NOT NULL,
    size INTEGER NOT NULL,
    delivered_at REAL,
    entries BLOB NOT NULL,
    UNIQUE (job, task, position)
);
CREATE INDEX parcels_by_owner ON parcels (owner, size);
CREATE INDEX undelivered ON parcels (job) WHERE delivered_at IS NULL;
PRAGMA user_version={VERSION};
COMMIT;
"""


class Label(NamedTuple):
    """Whose outputs a parcel holds. Attempt 0 ran at another site, which has vouched for it."""

    job: int
    task: int
    position: int
    attempt: int
    lease: int
    sweep_index: int | None
    owner: str
    host: str
    folder: str
    problem: str


class Stored(NamedTuple):
    id: int
    label: Label
    entries: list[Entry]


class NoRoom(Exception):
    def __init__(self, used: int, wanted: int) -> None:
        super().__init__(used, wanted)
        self.used, self.wanted = used, wanted


def check_space(folder: Path, size: int, used: int = 0) -> None:
    """An owner who has `used` bytes may fill half of what the others leave, and not the queue's."""
    total, _, free = shutil.disk_usage(folder)
    room = max(min(free - min(_SPARE_BYTES, total // 16), (free - used) // 2), 0)
    if total and size > room:
        reason = (
            f"{rough_size(size)} of files do not fit in the {rough_size(room)} that it can spare"
        )
        raise OSError(errno.ENOSPC, reason)


def gone() -> NotFound:
    return NotFound(
        "The head no longer has the file: those of ended jobs make room for new ones.",
        "Submit the job again.",
    )


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._folder, self._used = folder, dict[str, int]()
        folder.mkdir(0o700, exist_ok=True)
        db = self._db = sqlite3.connect(folder / "files.db", check_same_thread=False)
        [(version,)] = db.execute("PRAGMA user_version")
        if version > VERSION:
            db.close()
            raise Refused(f"{folder} was written by a newer release.", "Run that release.")
        if not version:
            db.execute("PRAGMA auto_vacuum=FULL")
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;")
        if not version:
            db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def undo(self) -> None:
        """After a method has failed."""
        self._db.rollback()
        self._used.clear()

    def place_of(self, owner: str, digest: str) -> Path:
        """The folder of a large file, which bears the name `whole` once it is."""
        return self._folder / hashlib.sha256(f"{owner}\0{digest}".encode()).hexdigest()[:40]

    def _charge(self, owner: str, size: int, quota: int) -> None:
        if owner not in self._used:
            [(self._used[owner],)] = self._db.execute(
                "SELECT (SELECT coalesce(sum(size), 0) FROM contents WHERE owner=?1)"
                " + (SELECT coalesce(sum(size), 0) FROM parcels WHERE owner=?1)",
                (owner,),
            )
        if size > 0 and self._used[owner] + size > quota:
            raise NoRoom(self._used[owner], size)
        self._used[owner] += size

    def _size_of(self, owner: str, digest: str) -> int | None:
        query = "SELECT size FROM contents WHERE owner=? AND digest=?"
        row = self._db.execute(query, (owner, digest)).fetchone()
        return row[0] if row else None

    def enter(
        self, owner: str, sizes: dict[str, int], small: dict[str, bytes], quota: int, now: float
    ) -> set[str]:
        """Store the `small` contents and reserve room for large ones. Returns the small it has."""
        known = {digest: self._size_of(owner, digest) for digest in sizes}
        if any(size not in (None, sizes[digest]) for digest, size in known.items()):
            raise Refused("A file was announced with two sizes.", "Try again.")
        new = [digest for digest, size in known.items() if size is None]
        entered = [digest for digest in new if digest in small or sizes[digest] > SMALL_BYTES]
        self._charge(owner, sum(sizes[digest] for digest in new), quota)
        self._charge(owner, -sum(sizes[digest] for digest in set(new) - set(entered)), quota)
        if entered:
            size = sum(sizes[digest] for digest in entered)
            check_space(self._folder, size, self._used[owner] - size)
        self._db.executemany(
            "INSERT INTO contents VALUES (?,?,?,?)", [(owner, d, sizes[d], now) for d in entered]
        )
        self._db.executemany(
            "INSERT INTO small VALUES (?,?,?)",
            [(owner, d, small[d]) for d in entered if d in small],
        )
        self._touch(owner, known.keys() - new, now, unless_since=now - 60)
        self._db.commit()
        return {
            d for d in sizes if sizes[d] <= SMALL_BYTES and (d in small or known[d] is not None)
        }

    def _touch(self, owner: str, digests: Iterable[str], now: float, unless_since: float) -> None:
        self._db.executemany(
            "UPDATE contents SET used_at=? WHERE owner=? AND digest=? AND used_at<?",
            [(now, owner, digest, unless_since) for digest in digests],
        )

    def small(self, owner: str, digest: str) -> bytes | None:
        query = "SELECT data FROM small WHERE owner=? AND digest=?"
        row = self._db.execute(query, (owner, digest)).fetchone()
        return row[0] if row else None

    def keep(self, parcels: list[tuple[Label, list[Entry]]], quota: int, now: float) -> str:
        """Each takes the place of its instance's earlier one. Returns the last one's problem."""
        problem = ""
        for label, entries in parcels:
            owner, problem = label.owner, label.problem
            earlier = self._db.execute(
                "SELECT lease, problem, size FROM parcels WHERE job=? AND task=? AND position=?",
                label[:3],
            ).fetchone()
            if earlier and earlier[0] == label.lease != 0:
                problem = earlier[1]
                continue
            for digest, size in transfer.stored_sizes(entries).items():
                is_whole = size <= SMALL_BYTES or (self.place_of(owner, digest) / "whole").exists()
                if self._size_of(owner, digest) != size or not is_whole:
                    raise gone()
            data = msgpack.encode(entries)
            size = len(data) if entries else 0
            self._charge(owner, size - (earlier[2] if earlier else 0), quota)
            if size:
                check_space(self._folder, size, self._used[owner] - size)
            self._db.execute(
                "INSERT OR REPLACE INTO parcels VALUES (NULL,?,?,?,?,?,?,?,?,?,?,?,?,?)",
                (*label, size, None if entries else now, data),
            )
        self._db.commit()
        return problem

    def parcels(self, job: int, after: tuple[int, int]) -> tuple[list[Stored], bool]:
        """A page of those that are not empty, and whether more may follow."""
        page, size = [], 0
        rows = self._db.execute(
            "SELECT * FROM parcels WHERE job=? AND (task, position)>(?,?) AND size>0"
            " ORDER BY task, position",
            (job, *after),
        )
        for row in rows:
            page.append(
                Stored(row[0], Label(*row[1:11]), msgpack.decode(row[13], type=list[Entry]))
            )
            size += row[11]
            if len(page) >= _PAGE_ROWS or size > _PAGE_BYTES:
                rows.close()
                return page, True
        return page, False

    def undelivered(self) -> dict[int, str]:
        query = "SELECT DISTINCT job, owner FROM parcels WHERE delivered_at IS NULL"
        return dict(self._db.execute(query).fetchall())

    def mark_delivered(self, job: int, ids: list[int] | None, now: float) -> bool:
        """Returns whether any of the job's is left."""
        waiting = "job=?1 AND delivered_at IS NULL"
        update = f"UPDATE parcels SET delivered_at=?2 WHERE {waiting}"
        if ids is None:
            self._db.execute(update, (job, now))
        else:
            self._db.executemany(f"{update} AND id=?3", [(job, now, number) for number in ids])
        self._db.commit()
        query = f"SELECT 1 FROM parcels WHERE {waiting} LIMIT 1"
        return self._db.execute(query, (job,)).fetchone() is not None

    def owners(self) -> list[str]:
        query = "SELECT owner FROM contents UNION SELECT owner FROM parcels"
        return [owner for (owner,) in self._db.execute(query)]

    def purge(
        self, owner: str, manifests: set[str], pinned: set[str], before: float, now: float
    ) -> list[Path]:
        """Drop what was last of use `before`. Returns the folders of large files to remove."""
        db = self._db
        db.execute(
            "DELETE FROM parcels WHERE owner=? AND delivered_at<? AND size>0", (owner, before)
        )
        # An empty one answers a node that repeats itself, so it does not make room early.
        db.execute(
            "DELETE FROM parcels WHERE owner=? AND size=0 AND delivered_at<?",
            (owner, min(before, now - 3600)),
        )
        needed = self._needed(owner, manifests) | pinned
        self._touch(owner, needed, now, unless_since=now)
        query = "SELECT digest, size FROM contents WHERE owner=? AND used_at<?"
        unused = [row for row in db.execute(query, (owner, before)) if row[0] not in needed]
        for table in ("contents", "small"):
            rows = [(owner, digest) for digest, _ in unused]
            db.executemany(f"DELETE FROM {table} WHERE owner=? AND digest=?", rows)
        # Files go first: a row without its file is only a reservation, and is purged next time.
        removed = [self.place_of(owner, digest) for digest, size in unused if size > SMALL_BYTES]
        for place in removed:
            shutil.rmtree(place, ignore_errors=True)
        db.commit()
        self._used.pop(owner, None)
        return removed

    def _needed(self, owner: str, manifests: set[str]) -> set[str]:
        """What these manifests of inputs, and all of the owner's parcels, are made of."""
        needed = set(manifests)
        for digest in manifests:
            needed.update(self._named_by(owner, digest))
        query = "SELECT entries FROM parcels WHERE owner=? AND size>0"
        for (data,) in self._db.execute(query, (owner,)):
            needed.update(transfer.stored_sizes(msgpack.decode(data, type=list[Entry])))
        return needed

    def delete(
        self, owner: str, job: int, inputs: set[str], manifests: set[str], pinned: set[str]
    ) -> list[Path]:
        """Drop a job's outputs and `inputs`, but for what others need. Returns as `purge` does."""
        own = self._needed(owner, inputs)
        parcels = self._db.execute("SELECT size, id FROM parcels WHERE job=?", (job,)).fetchall()
        self._delete_in_steps(["DELETE FROM parcels WHERE id=?"], parcels)
        unused = own - self._needed(owner, manifests) - pinned
        sizes = {digest: self._size_of(owner, digest) or 0 for digest in unused}
        removed = [self.place_of(owner, d) for d, size in sizes.items() if size > SMALL_BYTES]
        for place in removed:
            shutil.rmtree(place, ignore_errors=True)
        self._delete_in_steps(
            [f"DELETE FROM {table} WHERE owner=? AND digest=?" for table in ("contents", "small")],
            [(min(size, SMALL_BYTES), owner, digest) for digest, size in sizes.items()],
        )
        self._used.pop(owner, None)
        return removed

    def _delete_in_steps(self, statements: list[str], rows: Sequence[Sequence[Any]]) -> None:
        """A row is a size and the statements' values. What is freed first goes through the log."""
        step, pending = min(32 << 20, shutil.disk_usage(self._folder).free // 8), 0
        for count, (size, *values) in enumerate(rows, 1):
            for sql in statements:
                self._db.execute(sql, values)
            pending += size + _ROW_BYTES
            if pending >= step or count == len(rows):
                self._db.commit()
                self._db.execute("PRAGMA busy_timeout=200")  # A backup may be reading.
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                pending = 0

    def _named_by(self, owner: str, digest: str) -> Iterable[str]:
        try:
            data = self.small(owner, digest)
            if data is None and (self._size_of(owner, digest) or 0) <= transfer.MANIFEST_BYTES:
                data = (self.place_of(owner, digest) / "whole").read_bytes()
            manifest = transfer.parse_manifest(data or b"", digest)
        except (FileNotFoundError, Refused):
            return ()
        return transfer.stored_sizes(transfer.entries_of(manifest))
