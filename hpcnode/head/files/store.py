"""The store as the head's loops use it. Hashing and all disk work happen in threads."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import trio
from msgspec import Struct, msgpack

from hpcnode.head.files.catalog import (
    SMALL_BYTES,
    Catalog,
    Label,
    NoRoom,
    Stored,
    check_space,
    gone,
)
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.entities import Job
from hpcnode.model.errors import BadInput, Refused, Unreachable
from hpcnode.model.units import format_size, rough_size
from hpcnode.protocol.files import CHUNK_BYTES, MOST_SPANS, Entry, FileSpan, Piece
from hpcnode.security.files import sync_folder
from hpcnode.staging import transfer
from hpcnode.staging.folders import Arriving, Folder

T = TypeVar("T")
_Errand = tuple[Callable[[Catalog], Any], Future[Any]]

_PIN_SECONDS = 600.0
_MOST_UPLOADS = 256  # that keep their file open between pieces
_RECENT_BYTES, _MOST_RECENT, _MOST_ATTEMPTS = 16 << 10, 1024, 20_000
_STORES: "WeakKeyDictionary[Head, Store]" = WeakKeyDictionary()


def store_of(head: Head) -> "Store":
    if head not in _STORES:
        _STORES[head] = Store(head.folder / "files", head.engine)
    return _STORES[head]


class DiskFault(Unreachable):
    """The head's disk is full or failing. A node or a site keeps its files, and tries again."""


class _HasFiles(Struct):
    files: str = ""


@dataclass(slots=True)
class _Batch:
    """Contents that have been put, and that no job or result names yet."""

    until: float = inf
    digests: dict[str, set[str]] = field(default_factory=dict)  # by owner


@dataclass(slots=True)
class _Upload:
    turn: trio.Lock = field(default_factory=trio.Lock)
    arriving: Arriving | None = None
    users: int = 0


class Store:
    def __init__(self, folder: Path, engine: Engine) -> None:
        self.undelivered: dict[int, str] = {}  # jobs, and their owners
        # These two only spare small jobs a trip to the disk.
        self.last_attempts: dict[tuple[int, int, int], int] = {}  # by job, task and position
        self._recent: dict[tuple[str, str], bytes] = {}  # by owner and digest
        self._folder, self._engine = folder, engine
        self._catalog: Catalog | None = None
        self._turn = trio.Lock()
        self._errands: list[_Errand] = []
        self._threads = trio.CapacityLimiter(8)
        self._batches: dict[str, _Batch] = {}
        self._uploads: dict[Path, _Upload] = {}
        engine.on_commit += (self._release_submitted, self._note_attempts)

    async def open(self) -> None:
        """A head that nobody sends files to makes no store."""
        if self._folder.exists():
            self.undelivered |= await self._ask(Catalog.undelivered)

    def close(self) -> None:
        if self._catalog:
            self._catalog.close()
        self._catalog = None

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise DiskFault(
                f"The head cannot use its store of files, {self._folder}: {reason}.",
                "Ask an administrator to make room there, or to check the disk.",
            ) from None

    def _work(self, work: Callable[[Catalog], T]) -> T:
        with self._disk():
            catalog = self._catalog = self._catalog or Catalog(self._folder)
            try:
                return work(catalog)
            except BaseException:
                catalog.undo()
                raise

    async def _ask(self, work: Callable[[Catalog], T]) -> T:
        """All that is waiting shares one trip to a thread, which costs more than small work."""
        answer: Future[T] = Future()
        self._errands.append((work, answer))
        async with self._turn:
            if not answer.done():
                errands, self._errands = self._errands, []
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._run_errands, errands)
        return answer.result()

    def _run_errands(self, errands: list[_Errand]) -> None:
        for work, answer in errands:
            try:
                answer.set_result(self._work(work))
            except Exception as error:
                answer.set_exception(error)

    async def _within_quota(self, owner: str, work: Callable[[Catalog, int], T]) -> T:
        if self._engine.is_on_reserve:  # Room that shows now is only lent to a cancel or deletion.
            raise DiskFault(self._engine.fault, "Make room there, as `hpcnode job delete` does.")
        quota = self._engine.state.params.file_quota
        try:
            return await self._ask(lambda catalog: work(catalog, quota))
        except (NoRoom, DiskFault):
            await self._purge(owner, inf)
        try:
            return await self._ask(lambda catalog: work(catalog, quota))
        except NoRoom as lack:
            raise Refused(
                f"{rough_size(lack.wanted)} of files would pass the file_quota of {owner}, "
                f"{format_size(quota)}; {rough_size(lack.used)} is in use.",
                "Fetch the outputs of ended jobs with `hpcnode job fetch`, or stage less.",
            ) from None

    # Contents.

    async def put(self, owner: str, batch: str, pieces: list[Piece]) -> list[int]:
        _check_amount([len(piece.data) for piece in pieces])
        sizes = {piece.digest: piece.size for piece in pieces}
        self._pin(owner, batch, sizes)

        def enter(catalog: Catalog, quota: int) -> tuple[Catalog, set[str]]:
            small = {p.digest: p.data for p in pieces if len(p.data) == p.size <= SMALL_BYTES}
            if any(transfer.digest_of(data) != digest for digest, data in small.items()):
                raise Refused("A file changed while it was being sent.", "Try again.")
            return catalog, catalog.enter(owner, sizes, small, quota, time.time())

        try:
            catalog, whole = await self._within_quota(owner, enter)
            self._remember(owner, pieces)
            return [
                await self._put_large(catalog.place_of(owner, piece.digest), piece)
                if piece.size > SMALL_BYTES
                else piece.size * (piece.digest in whole)
                for piece in pieces
            ]
        except Refused:
            self._batches.pop(batch, None)
            raise

    def _pin(self, owner: str, batch: str, digests: Iterable[str]) -> None:
        pin = self._batches.setdefault(batch, _Batch())
        pin.digests.setdefault(owner, set()).update(digests)
        pin.until = trio.current_time() + _PIN_SECONDS

    def _remember(self, owner: str, pieces: list[Piece]) -> None:
        for piece in pieces:
            if len(piece.data) == piece.size <= _RECENT_BYTES:
                self._recent[owner, piece.digest] = piece.data
                if len(self._recent) > _MOST_RECENT:
                    del self._recent[next(iter(self._recent))]

    async def _put_large(self, place: Path, piece: Piece) -> int:
        upload = self._uploads[place] = self._uploads.pop(place, _Upload())  # now the newest
        upload.users += 1
        try:
            async with upload.turn:
                with self._disk():
                    write = partial(_write, upload, place, piece)
                    return await trio.to_thread.run_sync(write, limiter=self._threads)
        finally:
            upload.users -= 1
            if not upload.arriving:
                self._end_upload(place)
            for oldest in list(self._uploads)[:-_MOST_UPLOADS]:
                self._end_upload(oldest)

    def _end_upload(self, place: Path) -> None:
        upload = self._uploads.get(place)
        if upload and not upload.users and self._uploads.pop(place).arriving:
            assert upload.arriving
            upload.arriving.close()

    async def get(self, owner: str, spans: list[FileSpan]) -> list[bytes]:
        _check_amount([span.count for span in spans])
        if all((owner, span.digest) in self._recent for span in spans):
            return [self._recent[owner, s.digest][s.offset : s.offset + s.count] for s in spans]

        def look_up(catalog: Catalog) -> list[bytes | Path]:
            return [
                catalog.place_of(owner, span.digest) / "whole"
                if (data := catalog.small(owner, span.digest)) is None
                else data[span.offset : span.offset + span.count]
                for span in spans
            ]

        def read() -> list[bytes]:
            return [_read(where, span) for where, span in zip(found, spans, strict=True)]

        found = await self._ask(look_up)
        if all(isinstance(where, bytes) for where in found):
            return read()
        with self._disk():
            return await trio.to_thread.run_sync(read, limiter=self._threads)

    def source(self, owner: str) -> transfer.Source:
        return partial(self.get, owner)

    def sink(self, owner: str, batch: str) -> transfer.Sink:
        return partial(self.put, owner, batch)

    # Outputs.

    async def keep(self, batch: str, parcels: list[tuple[Label, list[Entry]]]) -> str:
        """Store outputs of one job, whose contents were put as `batch`."""
        label = parcels[0][0]
        self._pin(label.owner, batch, (e.digest for _, some in parcels for e in some if e.digest))
        try:
            problem = await self._within_quota(
                label.owner, lambda catalog, quota: catalog.keep(parcels, quota, time.time())
            )
        finally:
            self._batches.pop(batch, None)
        if any(entries for _, entries in parcels):
            self.undelivered[label.job] = label.owner
        return problem

    async def parcels(self, job: int, after: tuple[int, int]) -> tuple[list[Stored], bool]:
        if not self._catalog:
            return [], False
        return await self._ask(lambda catalog: catalog.parcels(job, after))

    async def mark_delivered(self, job: int, ids: list[int] | None) -> None:
        if job in self.undelivered and not await self._ask(
            lambda catalog: catalog.mark_delivered(job, ids, time.time())
        ):
            self.undelivered.pop(job, None)

    def _note_attempts(self, changes: Commit, _: float) -> None:
        if len(self.last_attempts) > _MOST_ATTEMPTS:
            self.last_attempts.clear()
        for attempt in changes.attempts if self._catalog else ():
            key = (attempt.job, attempt.task, attempt.position)
            is_watched = attempt.job in self.undelivered or key in self.last_attempts
            if is_watched and attempt.exit_code is not None:
                self.last_attempts[key] = attempt.number

    # Purging.

    def _release_submitted(self, changes: Commit, _: float) -> None:
        for _key, origin in changes.origins if self._batches else ():
            self._batches.pop(msgpack.decode(origin, type=_HasFiles).files, None)

    async def purge(self, unused_for: float) -> None:
        if self._catalog:
            for owner in await self._ask(Catalog.owners):
                await self._purge(owner, time.time() - unused_for)
            self.undelivered = await self._ask(Catalog.undelivered)

    async def _purge(self, owner: str, before: float) -> None:
        await self._remove(
            owner, lambda catalog, *needed: catalog.purge(owner, *needed, before, time.time())
        )

    async def delete(self, job: Job) -> None:
        """Its outputs, delivered or not, and the inputs that no unended job shares."""
        owner, inputs = job.record.owner, {task.origin.value.files for task in job.tasks} - {""}
        if self._catalog:
            await self._remove(
                owner, lambda catalog, *needed: catalog.delete(owner, job.id, inputs, *needed)
            )
            self.undelivered.pop(job.id, None)

    async def _remove(
        self, owner: str, remove: Callable[[Catalog, set[str], set[str]], list[Path]]
    ) -> None:
        """`remove` is given the manifests and the pinned contents that are still needed."""
        async with self._turn:
            self._recent.clear()
            now = trio.current_time()
            self._batches = {name: b for name, b in self._batches.items() if b.until > now}
            pinned = {d for batch in self._batches.values() for d in batch.digests.get(owner, ())}
            manifests = {
                task.origin.value.files
                for job in self._engine.state.jobs.by_id.values()
                if job.record.owner == owner and not job.is_done
                for task in job.tasks
            }
            removed = await trio.to_thread.run_sync(
                self._work, lambda catalog: remove(catalog, manifests - {""}, pinned)
            )
            for place in removed:
                self._end_upload(place)


def _check_amount(counts: list[int]) -> None:
    if len(counts) > MOST_SPANS or sum(counts) > CHUNK_BYTES:
        raise BadInput(f"One request moves at most {format_size(CHUNK_BYTES)} of files.")


def _write(upload: _Upload, place: Path, piece: Piece) -> int:
    terms = (Folder(place), "whole", piece.digest, piece.size, 0o600)
    if not upload.arriving:
        if (place / "whole").exists():
            return piece.size
        if not piece.data:
            return Arriving.already_held(*terms)
        place.mkdir(0o700, exist_ok=True)
        sync_folder(place.parent)
        upload.arriving = Arriving(*terms)
    arriving, goes_on = upload.arriving, False
    try:
        check_space(place, len(piece.data))  # Uploads side by side were promised the same room.
        goes_on = not arriving.add(piece.offset, piece.data, durable=True)
    finally:
        if not goes_on:
            upload.arriving = None
            arriving.close()
    return arriving.held


def _read(where: bytes | Path, span: FileSpan) -> bytes:
    if isinstance(where, bytes):
        return where
    try:
        with open(where, "rb", buffering=0) as file:
            return os.pread(file.fileno(), span.count, span.offset)
    except FileNotFoundError:
        raise gone() from None
