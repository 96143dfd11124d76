"""Dropping one owner's staged files, a few in each commit. Nothing else of theirs changes then."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from hpcnode.head.events.storage import ChangeFiles
from hpcnode.head.files import catalog
from hpcnode.head.files.disk import LargeFiles
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.state import file_changes as changes
from hpcnode.head.state.file_changes import SMALL_BYTES, FileChange
from hpcnode.head.store import files as stored
from hpcnode.model.errors import NotFound, Refused
from hpcnode.protocol.files import FileSpan
from hpcnode.staging import transfer

# An empty set of outputs answers a node that repeats itself, so it does not make room early.
_EMPTY_KEPT_SECONDS = 3600.0


class Removal:
    def __init__(self, engine: Engine, large: LargeFiles, owner: str, pinned: set[str]) -> None:
        self._engine, self._database, self._large = engine, engine.database, large
        self._owner, self._pinned = owner, pinned
        self._live_manifests = {
            task.origin.value.files
            for job in engine.state.jobs.by_id.values()
            if job.record.owner == owner and not job.is_done
            for task in job.tasks
        } - {""}
        self._has_dropped = False

    async def purge(self, before: float) -> None:
        """Drop what was last of use `before`."""
        database, owner, now = self._database, self._owner, time.time()
        empty_before = min(before, now - _EMPTY_KEPT_SECONDS)
        await self._drop_sets(partial(stored.sets_delivered, database, owner, before, empty_before))
        needed = await self._still_needed()
        unused = await stored.contents_unused(database, owner, before)
        await self._drop_contents({d: size for d, size in unused.items() if d not in needed})
        digests = sorted(needed)
        while digests and not self._engine.is_on_reserve:
            most = database.rows_at_a_time()
            await self._commit(changes.ContentsUsed(owner, digests[:most], now), 0)
            del digests[:most]

    async def delete(self, job: int, inputs: set[str]) -> None:
        """Drop a job's outputs and the manifests `inputs`, but for what others need."""
        own = await self._contents_of(inputs, [job])
        await self._drop_sets(partial(stored.sets_of_job, self._database, job))
        unused = own - await self._still_needed() if own else own
        held = await stored.contents(self._database, self._owner, unused)
        await self._drop_contents({digest: content.size for digest, content in held.items()})

    async def _commit(self, change: FileChange, freed: int) -> None:
        await catalog.commit(self._engine, ChangeFiles(self._owner, [change], -freed), frees=True)

    async def _drop_sets(self, find: Callable[[int], Awaitable[dict[int, int]]]) -> None:
        while sizes := await find(self._database.rows_at_a_time()):
            await self._commit(changes.OutputsDropped(list(sizes)), sum(sizes.values()))
            self._has_dropped = True

    async def _drop_contents(self, sizes: dict[str, int]) -> None:
        digests = sorted(sizes)
        while digests:
            some = digests[: self._database.rows_at_a_time()]
            del digests[: len(some)]
            freed = sum(sizes[digest] for digest in some)
            await self._commit(changes.ContentsDropped(self._owner, some), freed)
            await self._large.unlink(self._owner, (d for d in some if sizes[d] > SMALL_BYTES))
            self._has_dropped = True
        if self._has_dropped:
            await self._database.shrink()

    async def _still_needed(self) -> set[str]:
        jobs = await stored.jobs_with_outputs(self._database, self._owner)
        return await self._contents_of(self._live_manifests, jobs) | self._pinned

    async def _contents_of(self, manifests: set[str], jobs: list[int]) -> set[str]:
        """What these manifests of inputs, and the outputs of these jobs, are made of."""
        digests = set(manifests)
        for digest, content in (
            await stored.contents(self._database, self._owner, manifests)
        ).items():
            with suppress(NotFound, Refused):  # It is not whole, or is no manifest.
                digests.update(await self._named_by(digest, content.size))
        for job in jobs:
            after, has_more = (0, 0), True
            while has_more:
                page, has_more = await stored.output_sets(self._database, job, after)
                for _, source, entries in page:
                    digests.update(transfer.stored_sizes(entries))
                    after = source.task, source.position
        return digests

    async def _named_by(self, digest: str, size: int) -> dict[str, int]:
        if size > transfer.MANIFEST_BYTES:
            return {}
        if size <= SMALL_BYTES:
            found = await stored.parts_of_small(self._database, self._owner, [(digest, 0, size)])
            return _parse(found[0], digest)
        [data] = await self._large.read(self._owner, [FileSpan(digest, 0, size)])
        return await trio.to_thread.run_sync(_parse, data, digest)


def _parse(data: bytes, digest: str) -> dict[str, int]:
    return transfer.stored_sizes(transfer.entries_of(transfer.parse_manifest(data, digest)))
