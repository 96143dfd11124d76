"""SQLite from trio. aiosqlite needs asyncio, so it runs behind an anyio portal in one thread."""

import asyncio
import logging
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite
import trio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from hpcnode.head.store import files, migration, schema
from hpcnode.head.store.interface import Statement, transact
from hpcnode.head.store.reserve import Reserve, free_bytes
from hpcnode.model.errors import Refused
from hpcnode.security.files import sync_folder

log = logging.getLogger(__name__)

T = TypeVar("T")

AUTHORITY_CERTIFICATE = "authority.pem"  # beside the database, and made from it

_PAGE_BYTES = 4096
_INCREMENTAL = 2
_TABLES = "SELECT name FROM sqlite_master WHERE type='table'"
# SQLite's other codes are about the disk, rights, locks or memory.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class StoreFailure(Exception):
    """A read or a commit failed. The text is SQLite's."""

    def __init__(self, text: str, *, is_damage: bool = False, is_full: bool = False) -> None:
        super().__init__(text)
        self.is_damage, self.is_full = is_damage, is_full


def failure_of(error: sqlite3.Error) -> StoreFailure:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)  # Ours have none.
    kind = code & 0xFF  # An extended code holds its kind in the low byte.
    return StoreFailure(str(error), is_damage=kind in _DAMAGE, is_full=kind == sqlite3.SQLITE_FULL)


class DamagedRecord(StoreFailure, ValueError):
    """SQLite found its pages sound, but what one row holds cannot be decoded."""


class NewerDatabase(Refused):
    """Its format is past the last migration of this release."""


class DamagedDatabase(Refused):
    """It is not whole, or not ours."""


class _Batching(sqlite3.Connection):
    """Its `commit` runs a whole transaction, so that one trip to aiosqlite's thread serves.

    A trip for each statement would cost several times what the commit itself does.
    """

    statements: list[Statement]

    def commit(self) -> None:
        try:
            transact(self, self.statements)
        except sqlite3.Error:
            self.execute("PRAGMA secure_delete=ON").close()  # A roll-back leaves a pragma as it is.
            raise


def _tables_of_format(version: int) -> set[str]:
    with closing(sqlite3.connect(":memory:")) as model:
        for script in schema.MIGRATIONS[:version]:
            model.executescript(script)
        return {name for (name,) in model.execute(_TABLES)}


class DiskDatabase:
    def __init__(self, path: Path, portal: BlockingPortal) -> None:
        self.path = path
        self.copies = path.with_name("copies")  # for `copy`; emptied at each start
        self.reserve = Reserve(path.parent)
        self._loop = portal.call(asyncio.get_running_loop)
        self._writing = trio.Lock()
        self._connections: list[aiosqlite.Connection] = []
        self._statements: list[Statement] = []
        self._blocking: sqlite3.Connection | None = None

    async def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        done, token = trio.Event(), trio.lowlevel.current_trio_token()
        # The portal's own way would hold up this thread until the task had been made.
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        future.add_done_callback(lambda _: token.run_sync_soon(done.set))
        # A transaction is never left half done, so it is waited for even under a cancel.
        with trio.CancelScope(shield=True):
            await done.wait()
        try:
            return future.result()
        except sqlite3.Error as error:
            raise failure_of(error) from None

    async def _connect(self, options: str = "") -> aiosqlite.Connection:
        uri = f"{self.path.absolute().as_uri()}{options}"
        factory = type("Connection", (_Batching,), {"statements": self._statements})
        connection = await aiosqlite.connect(
            uri, uri=True, isolation_level=None, timeout=10, factory=factory
        )
        self._connections.append(connection)
        return connection

    async def _open(self) -> None:
        version = 0
        if self.path.exists() and self.path.stat().st_size:
            version = await self._inspect()
        elif any(self.path.with_name(n).exists() for n in (AUTHORITY_CERTIFICATE, files.FOLDER)):
            # Those are made after it. Starting empty would turn the nodes away, with their tasks.
            raise sqlite3.DatabaseError("it is empty or missing, though a head has run here")
        else:
            self.path.touch(0o600)
        self._make_private()
        shutil.rmtree(self.copies, ignore_errors=True)
        self._writer = await self._connect()
        if not version:
            await self._writer.execute("PRAGMA auto_vacuum=INCREMENTAL")
        await self._writer.executescript(self._writer_pragmas())
        migration.migrate(self.path, version)
        await self._make_shrinkable()
        self._reader = await self._connect("?mode=ro")
        await self._reader.execute_fetchall("PRAGMA user_version")

    def _writer_pragmas(self) -> str:
        return (
            # Deleted bytes are zeroed, so that erased secrets do not linger in free pages.
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON;"
            # The reserve must have room for all that a checkpoint adds to the database.
            f"PRAGMA wal_autocheckpoint={self.reserve.size // 4 // _PAGE_BYTES};"
            f"PRAGMA journal_size_limit={self.reserve.size // 2};"
        )

    def _make_private(self) -> None:
        """It holds the cluster's keys. SQLite gives a new log the mode of its database."""
        for ending in ("", "-wal", "-shm"):
            path = Path(f"{self.path}{ending}")
            if path.exists() and path.stat().st_mode & 0o077:
                path.chmod(0o600)

    async def _number(self, pragma: str) -> int:
        [(value,)] = await self._writer.execute_fetchall(f"PRAGMA {pragma}")
        return int(value)

    async def _make_shrinkable(self) -> None:
        """A file of release 0.1.0 only reuses its free pages, until it is rewritten once."""
        if await self._number("auto_vacuum") == _INCREMENTAL:
            return
        pages = await self._number("page_count") - await self._number("freelist_count")
        if free_bytes(self.path.parent) < 3 * pages * _PAGE_BYTES:
            log.warning(f"{self.path} cannot shrink until a start finds the room to rewrite it.")
            return
        try:
            await self._writer.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
            await self._checkpoint()
        except sqlite3.Error as error:
            log.warning(f"{self.path} cannot shrink, since it could not be rewritten: {error}.")

    async def _inspect(self) -> int:
        """The stored version. Read-only, so that a file which is refused stays as it was."""
        connection = await self._connect("?mode=ro")
        [(version, application, tables)] = await connection.execute_fetchall(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_user_version, pragma_application_id"
        )
        if tables and application != schema.APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not an hpcnode database")
        if version > len(schema.MIGRATIONS):
            raise NewerDatabase(
                f"{self.path} was written by a newer release (format {version}; "
                f"this release reads up to {len(schema.MIGRATIONS)}). It was left untouched.",
                "Run the newer release, or restore a backup made by this one.",
            )
        [(verdict,)] = await connection.execute_fetchall("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))
        found = {name for (name,) in await connection.execute_fetchall(_TABLES)}
        if missing := _tables_of_format(version) - found:
            raise sqlite3.DatabaseError(f"it lacks the table {min(missing)}")
        await self._connections.pop().close()
        return int(version)

    async def _close(self) -> None:
        """The reader goes last. It cannot delete the log's index, whose room a start needs."""
        if self._blocking:
            self._blocking.close()
            self._blocking = None
        if len(self._connections) > 1:
            with suppress(sqlite3.Error):
                await self._writer.executescript(
                    "PRAGMA busy_timeout=200; PRAGMA wal_checkpoint(TRUNCATE)"
                )
        while self._connections:
            await self._connections.pop(0).close()

    async def read(self, sql: str, *values: object) -> list[Any]:
        """Rows as of the last commit."""

        async def work() -> list[Any]:
            return list(await self._reader.execute_fetchall(sql, values))

        return await self._run(work)

    @asynccontextmanager
    async def _turn_to_write(self, *, from_reserve: bool) -> AsyncIterator[None]:
        async with self._writing:
            with self.reserve.released() if from_reserve else nullcontext(False) as is_released:
                try:
                    yield
                finally:
                    if is_released:  # The next write then reuses the log, and does not grow it.
                        with suppress(StoreFailure):
                            await self._run(lambda: self._checkpoint("RESTART"))

    async def write(self, statements: Sequence[Statement], *, from_reserve: bool = False) -> None:
        """One transaction, on disk when this returns."""
        async with self._turn_to_write(from_reserve=from_reserve):
            self._statements[:] = [statement for statement in statements if statement[1]]
            try:
                await self._run(self._writer.commit)
            finally:
                self._statements.clear()

    async def write_blocking(self, statements: Sequence[Statement]) -> None:
        """`write` in the caller's thread: quicker, for a standby with nothing else to do."""
        async with self._writing:
            try:
                if not self._blocking:
                    made = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
                    made.executescript(self._writer_pragmas())
                    self._blocking = made
                transact(self._blocking, statements)
            except sqlite3.Error as error:
                raise failure_of(error) from None

    def free_bytes(self) -> int:
        return free_bytes(self.path.parent)

    def rows_at_a_time(self) -> int:
        """For deleting. Each changed page goes through the log, so freeing room takes some."""
        room = self.free_bytes() + self.reserve.held
        return max(16, min(2048, room // _PAGE_BYTES // 4))

    async def shrink(self) -> None:
        """Give free pages back to the file system. Commits pass between the steps."""

        async def step() -> bool:
            before = await self._number("freelist_count")
            await self._writer.executescript(f"PRAGMA incremental_vacuum({self.rows_at_a_time()})")
            if 0 < await self._number("freelist_count") < before:
                return True
            await self._checkpoint()
            return False

        has_more = True
        while has_more:
            async with self._turn_to_write(from_reserve=True):
                has_more = await self._run(step)

    async def _checkpoint(self, mode: str = "TRUNCATE") -> bool:
        await self._writer.execute("PRAGMA busy_timeout=200")
        try:
            rows = await self._writer.execute_fetchall(f"PRAGMA wal_checkpoint({mode})")
            return not next(iter(rows))[0]
        finally:
            await self._writer.execute("PRAGMA busy_timeout=10000")

    async def empty_log(self) -> bool:
        """Move the write-ahead log into the database and cut it. False if a reader prevents it."""
        async with self._writing:
            return await self._run(self._checkpoint)

    async def trim_log(self) -> None:
        """One large commit may itself be what has filled the disk."""
        if Path(f"{self.path}-wal").stat().st_size > self.reserve.size:
            async with self._turn_to_write(from_reserve=True):
                await self._run(self._checkpoint)

    async def copy(self, target: Path) -> None:
        """A consistent copy, made on a connection for which nothing waits."""

        async def work() -> None:
            target.touch(0o600)
            uri = f"{self.path.absolute().as_uri()}?mode=ro"
            async with aiosqlite.connect(uri, uri=True) as connection:
                await connection.execute("VACUUM INTO ?", (str(target),))

        await self._run(work)

    async def replace_with(self, copy: Path, *, former: Path | None) -> None:
        """`copy` becomes the database. The present one is kept as `former`, or else is gone."""

        async def work() -> None:
            await self._close()
            try:
                if former:
                    former.hardlink_to(self.path)
                # The log goes first, or a crash would leave it beside a database not its own.
                for ending in ("-wal", "-shm"):
                    Path(f"{self.path}{ending}").unlink(missing_ok=True)
                sync_folder(self.path.parent)
                copy.replace(self.path)
                sync_folder(self.path.parent)
            finally:
                await self._open()

        async with self._writing:
            await self._run(work)


@asynccontextmanager
async def open_database(path: Path) -> AsyncIterator[DiskDatabase]:
    with start_blocking_portal("asyncio") as portal:
        database = DiskDatabase(path, portal)
        try:
            try:
                await database._run(database._open)
            except (StoreFailure, OSError) as error:
                cause = f"{path} cannot be opened: {error}. It was left untouched."
                if isinstance(error, OSError) or not error.is_damage:
                    remedy = "Check the disk's free space and the folder's rights."
                    raise Refused(cause, remedy) from None
                remedy = "It is damaged. Move the folder aside and run `hpcnode restore FILE`."
                raise DamagedDatabase(cause, remedy) from None
            yield database
        finally:
            await database._run(database._close)
