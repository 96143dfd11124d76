"""The running head, as handlers and background loops see it."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import trio

from hpcnode.head.apply import job_from, memory_share, prepare
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.runtime.node_links import NodeLinks
from hpcnode.head.runtime.side_work import SideWork
from hpcnode.head.state.callers import Caller, check_owner
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.entities import JobEntry, PreparedTasks
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import AUTHORITY_KEY, SEALING_KEY
from hpcnode.head.state.records import JobRecord
from hpcnode.head.store import reads
from hpcnode.model.errors import NotFound
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.security.certificates import Authority
from hpcnode.security.sealing import Sealer

log = logging.getLogger(__name__)
T = TypeVar("T")

_MANY = 1000  # records or tasks, to decode or index without a break
_KEEP_READ_SECONDS = 60.0

_loaded_authority = lru_cache(maxsize=1)(Authority)


class Head:
    def __init__(self, folder: Path, engine: Engine, nursery: trio.Nursery) -> None:
        self.folder = folder
        self.engine = engine
        self.database = engine.database
        self.nursery = nursery
        self.sealer = Sealer(engine.state.access.keys[SEALING_KEY])
        self.nodes = NodeLinks(engine)
        self.addresses: list[str] = []  # as tokens give them
        self.purging: set[int] = set()
        self.may_have_unused_origins = False
        self.faults = engine.faults
        self._waiters: dict[int | None, set[trio.Event]] = {}
        self._loading: list[set[int]] = []
        self._last_read: dict[tuple[int, int | None], JobEntry] = {}  # one at most
        self._parts: dict[type, Any] = {}
        engine.on_commit.append(self._wake_waiters)

    @property
    def state(self) -> HeadState:
        """The state, at this moment. Fetch it anew after every `await`."""
        return self.engine.state

    @property
    def authority(self) -> Authority:
        """As the state has it, so that a rotation which is rolled back leaves no trace."""
        return _loaded_authority(self.state.access.keys[AUTHORITY_KEY])

    def add_part(self, part: object) -> None:
        self._parts[type(part)] = part

    def part(self, kind: type[T]) -> T:
        """What a layer above keeps while the head runs. Unless added, it is made at first use."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        part: T = self._parts[kind]
        return part

    def spawn(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Run beside the head. A fault in it is logged, and stops nothing else."""

        async def guarded() -> None:
            try:
                await work(*arguments)
            except Exception as error:
                log.exception("A background task of the head failed.")
                self.faults["background"] = (
                    f"A background task of the head failed with {type(error).__name__}. "
                    "Report the log, and restart the head."
                )

        self.nursery.start_soon(guarded)

    def _wake_waiters(self, changes: Commit, _: float) -> None:
        for row in changes.jobs:
            for event in self._waiters.pop(row.id, ()):
                event.set()
            for changed in self._loading:
                changed.add(row.id)
        for changed in self._loading:
            changed.update(changes.forgotten)
        for job_id, _task in self._last_read:
            if job_id in (*changes.forgotten, *(row.id for row in changes.jobs)):
                self._last_read = {}
        if changes.jobs:
            for event in self._waiters.pop(None, ()):
                event.set()

    async def changed(self, job_id: int | None) -> None:
        """Wait for the next commit that touches this job, or with `None` any job."""
        event = trio.Event()
        waiters = self._waiters.setdefault(job_id, set())
        waiters.add(event)
        try:
            await event.wait()
        finally:
            waiters.discard(event)
            if not waiters and self._waiters.get(job_id) is waiters:
                del self._waiters[job_id]

    async def record(self, job_id: int) -> JobRecord:
        found = (await self.records([job_id])).get(job_id)
        if found is None:
            raise self._no_job(job_id)
        return found

    async def records(self, ids: Iterable[int]) -> dict[int, JobRecord]:
        """Those of these jobs that exist, as they are at the moment of returning."""
        wanted = set(ids)
        stored: dict[int, JobRecord | None] = {}
        while missing := [i for i in wanted if i not in self.state.jobs.by_id and i not in stored]:
            for at in range(0, len(missing), _MANY):
                some = missing[at : at + _MANY]
                stored |= dict.fromkeys(some) | await reads.job_records_by_id(self.database, some)
        live = self.state.jobs.by_id
        found = {i: live[i].record if i in live else stored[i] for i in wanted}
        return {job_id: record for job_id, record in found.items() if record}

    async def job(self, job_id: int, task: int | None = None) -> JobEntry:
        """A job with its tasks. One that is done is read from the store, and not kept.

        Given a `task`, it may lack the others, and so is only for reading.
        """
        while job_id not in self.state.jobs.by_id:
            changed: set[int] = set()
            self._loading.append(changed)
            try:
                job = await self._load(job_id, task)
            finally:
                self._loading[:] = [other for other in self._loading if other is not changed]
            if job_id in changed or job_id in self.state.jobs.by_id:
                continue
            if job is None or job_id in self.purging:
                raise self._no_job(job_id)
            return job
        return self.state.jobs.by_id[job_id]

    async def _load(self, job_id: int, task: int | None) -> JobEntry | None:
        stored = await reads.job_with_tasks(self.database, max(job_id, 0), task)
        if not stored.jobs:
            return None
        build = partial(job_from, self.state.origins, stored.jobs[0], stored)
        count = len(stored.tasks.get(job_id, ()))
        return await self.part(SideWork).run(count, build) if count > _MANY else build()

    async def job_to_read(self, job_id: int, task: int | None = None) -> JobEntry:
        """As `job`, but a large one is kept for a while, since its reader comes for more pages."""
        is_done = job_id not in self.state.jobs.by_id and job_id not in self.purging
        for key in ((job_id, None), (job_id, task)):
            if is_done and key in self._last_read:
                return self._last_read[key]
        job = await self.job(job_id, task)
        if job.record.size > _MANY and job_id not in self.state.jobs.by_id:
            if not self._last_read:
                self.spawn(self._forget_last_read)
            self._last_read = {(job_id, task): job}
        return job

    async def _forget_last_read(self) -> None:
        await trio.sleep(_KEEP_READ_SECONDS)
        self._last_read = {}

    def preparation(
        self, terms: JobSpec, tasks: list[TaskSpec], origin: Origin, job: JobEntry | None
    ) -> Callable[[], PreparedTasks]:
        """Work for a thread: these tasks made ready for a new job, or to follow those of `job`."""
        share = job.record.memory_share if job else memory_share(self.state)
        first = len(job.tasks) + 1 if job else 1
        shared = self.state.origins.find(origin)
        return partial(prepare, terms, tasks, shared, share, first, compress=True)

    async def own_job_to_read(self, caller: Caller, job_id: int, task: int | None) -> JobEntry:
        job = await self.job_to_read(job_id, task)
        check_owner(caller, job.record)
        return job

    async def own_job(self, caller: Caller, job_id: int) -> JobEntry:
        job = await self.job(job_id)
        check_owner(caller, job.record)
        return job

    def _no_job(self, job_id: int) -> NotFound:
        if 0 < job_id <= self.state.counters.job:
            return NotFound(
                f"Job {job_id} is no longer kept.",
                "`keep_ended_jobs` sets how long ended jobs are, unless they are deleted. "
                "A restore drops those that were made after its backup.",
            )
        return NotFound(f"There is no job {job_id}.", "See `hpcnode job list`.")
