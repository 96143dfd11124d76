"""Staged files as requests and the head's loops use them."""

import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import TypeVar

import trio
from msgspec import Struct, msgpack

from hpcnode.head.events.storage import ChangeFiles
from hpcnode.head.files import catalog
from hpcnode.head.files.catalog import DiskFault, Outputs
from hpcnode.head.files.disk import LargeFiles
from hpcnode.head.files.locks import KeyLocks
from hpcnode.head.files.removal import Removal
from hpcnode.head.runtime.engine import Engine, RolledBack
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.file_changes import SMALL_BYTES, ContentCompleted, OutputsDelivered
from hpcnode.head.store import files as stored
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.views.file_quota import OverFileQuota
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.units import format_size
from hpcnode.protocol.files import CHUNK_BYTES, MOST_SPANS, FileSpan, Piece
from hpcnode.staging import transfer

T = TypeVar("T")

_PIN_SECONDS = 600.0
_RECENT_BYTES, _MOST_RECENT, _MOST_ATTEMPTS = 16 << 10, 1024, 20_000


class _HasFiles(Struct):
    files: str = ""


@dataclass(slots=True)
class _Pin:
    """Contents that have been put, and that no job or result names yet."""

    until: float = inf
    digests: dict[str, set[str]] = field(default_factory=dict)  # by owner


class FileStore:
    """Changes that share no key go on side by side, and so share a commit.

    The keys are an owner, one content of theirs, a job, and one instance of it.
    """

    def __init__(self, engine: Engine, nursery: trio.Nursery) -> None:
        self.undelivered: dict[int, str] = {}  # jobs, and their owners
        # These two only spare small jobs a trip to the disk.
        self.last_attempts: dict[tuple[int, int, int], int] = {}  # by job, task and position
        self._recent: dict[tuple[str, str], bytes] = {}  # by owner and digest
        self._engine, self._database, self._nursery = engine, engine.database, nursery
        self._large = LargeFiles(engine.database.path.with_name(stored.FOLDER))
        self._locks = KeyLocks()
        self._pins: dict[str, _Pin] = {}  # by batch
        engine.on_commit += (self._release_submitted, self._note_attempts)

    async def open(self) -> None:
        """Before anything is put."""
        with self._disk():
            self.undelivered = await stored.undelivered(self._database)
            if self._large.folder.exists():
                await self._large.unlink_all_but(await stored.large_contents(self._database))

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except (OSError, StoreFailure, RolledBack) as error:
            reason = getattr(error, "strerror", None) or str(error) or "a commit failed"
            raise DiskFault(
                f"The head cannot use its store of files in {self._large.folder.parent}: {reason}.",
                "Ask an administrator to make room there, or to check the disk.",
            ) from None

    async def _locked(
        self,
        work: Callable[[], Awaitable[T]],
        *,
        shared: Collection[Hashable] = (),
        exclusive: Collection[Hashable] = (),
    ) -> T:
        """It runs as a task of the head's: a caller that leaves must not free the keys early."""
        answer: Future[T] = Future()
        done = trio.Event()

        async def run() -> None:
            try:
                async with self._locks.held(shared=shared, exclusive=exclusive):
                    with self._disk():
                        answer.set_result(await work())
            except Exception as error:
                answer.set_exception(error)
            done.set()

        self._nursery.start_soon(run)
        await done.wait()
        return answer.result()

    async def _making_room(self, owner: str, add: Callable[[], Awaitable[T]]) -> T:
        catalog.check_writable(self._engine, frees=False)
        try:
            return await add()
        except (OverFileQuota, DiskFault):
            await self._remove(owner, lambda removal: removal.purge(inf))
        return await add()

    # Contents.

    async def put(self, owner: str, batch: str, pieces: list[Piece]) -> list[int]:
        """Returns how much of each piece's content is held."""
        _check_amount([len(piece.data) for piece in pieces])
        sizes = {piece.digest: piece.size for piece in pieces}
        small = {p.digest: p.data for p in pieces if len(p.data) == p.size <= SMALL_BYTES}
        self._pin(owner, batch, sizes)
        add = partial(
            self._locked,
            partial(catalog.add_contents, self._engine, owner, sizes, small),
            shared=[owner],
            exclusive=[(owner, digest) for digest in sizes],
        )
        try:
            if any(piece.size != sizes[piece.digest] for piece in pieces):
                raise Refused("A file was announced with two sizes.", "Try again.")
            if any(transfer.digest_of(data) != digest for digest, data in small.items()):
                raise Refused("A file changed while it was being sent.", "Try again.")
            whole = await self._making_room(owner, add)
            self._remember(owner, small)
            return [await self._finish(owner, piece, piece.digest in whole) for piece in pieces]
        except Refused:
            self._pins.pop(batch, None)
            raise

    async def _finish(self, owner: str, piece: Piece, is_whole: bool) -> int:
        if piece.size <= SMALL_BYTES:
            return piece.size if is_whole else 0
        with self._disk():
            held = await self._large.write(owner, piece)
            if self._engine.standby and piece.data:
                await self._engine.standby.share(owner, piece)
            if held == piece.size and not is_whole:
                completed = ChangeFiles(owner, [ContentCompleted(owner, piece.digest)])
                await catalog.commit(self._engine, completed)
        return held

    def _pin(self, owner: str, batch: str, digests: Iterable[str]) -> None:
        pin = self._pins.setdefault(batch, _Pin())
        pin.digests.setdefault(owner, set()).update(digests)
        pin.until = trio.current_time() + _PIN_SECONDS

    def _remember(self, owner: str, small: dict[str, bytes]) -> None:
        for digest, data in small.items():
            if len(data) <= _RECENT_BYTES:
                self._recent[owner, digest] = data
                if len(self._recent) > _MOST_RECENT:
                    del self._recent[next(iter(self._recent))]

    async def get(self, owner: str, spans: list[FileSpan]) -> list[bytes]:
        _check_amount([span.count for span in spans])
        if all((owner, span.digest) in self._recent for span in spans):
            return [self._recent[owner, s.digest][s.offset : s.offset + s.count] for s in spans]
        with self._disk():
            wanted = [(span.digest, span.offset, span.count) for span in spans]
            found = await stored.parts_of_small(self._database, owner, wanted)
            if rest := {at: span for at, span in enumerate(spans) if at not in found}:
                parts = await self._large.read(owner, list(rest.values()))
                found.update(zip(rest, parts, strict=True))
        return [found[at] for at in range(len(spans))]

    def source(self, owner: str) -> transfer.Source:
        return partial(self.get, owner)

    def sink(self, owner: str, batch: str) -> transfer.Sink:
        return partial(self.put, owner, batch)

    # Outputs.

    async def keep(self, batch: str, sets: list[Outputs]) -> str:
        """Store outputs of one job, whose contents were put as `batch`."""
        job, owner = sets[0][0].job, sets[0][0].owner
        self._pin(owner, batch, (e.digest for _, entries in sets for e in entries if e.digest))

        async def work() -> str:
            problem = await catalog.keep_outputs(self._engine, sets)
            if any(entries for _, entries in sets):
                self.undelivered[job] = owner
            return problem

        instances = [(job, source.task, source.position) for source, _ in sets]
        try:
            add = partial(self._locked, work, shared=[owner, job], exclusive=instances)
            return await self._making_room(owner, add)
        finally:
            self._pins.pop(batch, None)

    async def output_sets(
        self, job: int, after: tuple[int, int]
    ) -> tuple[list[stored.OutputSetRow], bool]:
        with self._disk():
            return await stored.output_sets(self._database, job, after)

    async def mark_delivered(self, job: int, ids: list[int] | None) -> None:
        async def work() -> None:
            if owner := self.undelivered.get(job):
                delivered = ChangeFiles(owner, [OutputsDelivered(job, ids, time.time())])
                await catalog.commit(self._engine, delivered, frees=True)
                await self._note_if_delivered(job)

        if job in self.undelivered:
            await self._locked(work, exclusive=[job])

    async def _note_if_delivered(self, job: int) -> None:
        if not await stored.has_undelivered(self._database, job):
            self.undelivered.pop(job, None)

    def _note_attempts(self, changes: Commit, _: float) -> None:
        if len(self.last_attempts) > _MOST_ATTEMPTS:
            self.last_attempts.clear()
        if not (self.undelivered or self.last_attempts):
            return
        for attempt in changes.attempts:
            key = (attempt.job, attempt.task, attempt.position)
            is_watched = attempt.job in self.undelivered or key in self.last_attempts
            if is_watched and attempt.exit_code is not None:
                self.last_attempts[key] = attempt.number

    # Purging.

    def _release_submitted(self, changes: Commit, _: float) -> None:
        if self._pins:
            for origin in changes.origins:
                self._pins.pop(msgpack.decode(origin.value, type=_HasFiles).files, None)

    async def purge(self, unused_for: float) -> None:
        with self._disk():
            for owner in await stored.owners(self._database):
                await self._remove(owner, lambda removal: removal.purge(time.time() - unused_for))
            # An empty set may have replaced the last that waited.
            for job in self.undelivered.keys() - (await stored.undelivered(self._database)).keys():
                await self._locked(partial(self._note_if_delivered, job), exclusive=[job])

    async def delete(self, job: JobEntry) -> None:
        """Its outputs, delivered or not, and the inputs that no unended job shares."""
        inputs = {task.origin.value.files for task in job.tasks} - {""}

        async def delete(removal: Removal) -> None:
            await removal.delete(job.id, inputs)
            self.undelivered.pop(job.id, None)

        await self._remove(job.record.owner, delete)

    async def _remove(self, owner: str, remove: Callable[[Removal], Awaitable[None]]) -> None:
        async def work() -> None:
            self._recent.clear()
            now = trio.current_time()
            self._pins = {batch: pin for batch, pin in self._pins.items() if pin.until > now}
            pinned = {d for pin in self._pins.values() for d in pin.digests.get(owner, ())}
            await remove(Removal(self._engine, self._large, owner, pinned))

        await self._locked(work, exclusive=[owner])


def _check_amount(counts: list[int]) -> None:
    if len(counts) > MOST_SPANS or sum(counts) > CHUNK_BYTES:
        raise BadInput(f"One request moves at most {format_size(CHUNK_BYTES)} of files.")
