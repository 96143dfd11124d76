"""One snapshot for all live screens, made only while one of them is asking."""

import os
import time
from collections import deque
from itertools import islice
from math import inf

import trio
from msgspec import Raw, structs

from hpcnode.head.federation.site_views import site_views
from hpcnode.head.monitoring import sharing, summaries
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.records import JobRecord
from hpcnode.head.store import reads
from hpcnode.head.views import job_views
from hpcnode.model.states import Cause, State
from hpcnode.protocol.framing import encode
from hpcnode.protocol.overview import JobSummary, Overview
from hpcnode.protocol.requests import ListJobs

_LEAST_PAUSE = 0.5
_QUIET_PAUSE = 2.0  # loads and faults change with no commit, so they are looked at this often
_PAUSE_PER_COST = 20  # so that screens take at most a twentieth of the head's time
_SAMPLE_SECONDS = 1.0
_HISTORY_POINTS = 120
_HISTORY_STEPS = (1.0, 5.0, 15.0, 30.0)
_RATE_SECONDS = 10.0
_FAILURES = 20
_SITES = 40
_RECENT_SECONDS = 86400.0
_BAD = [State.FAILED, State.CANCELLED]


def _is_failure(record: JobRecord) -> bool:
    """A job that its time limit ended is Cancelled, though nobody wanted that."""
    was_stopped = record.ending is not None and record.ending.cause is not Cause.CANCELLED
    return record.state is State.FAILED or was_stopped


class History:
    """The share of cores that were allocated, and how many attempts had ended, at each sample."""

    def __init__(self) -> None:
        most = int(_HISTORY_POINTS * _HISTORY_STEPS[-1] / _SAMPLE_SECONDS) + 1
        self._samples: deque[tuple[float, float, int]] = deque(maxlen=most)

    def add(self, at: float, share: float, ended: int) -> None:
        self._samples.append((at, share, ended))

    def points(self, now: float) -> tuple[list[int], float]:
        """Mean per cent in each whole step, and the step, which grows with the head's age."""
        first = self._samples[0][0]
        step = next(
            (s for s in _HISTORY_STEPS if now - first <= 2 * s * _HISTORY_POINTS),
            _HISTORY_STEPS[-1],
        )
        end = until = now // step * step
        sums = [0.0] * max(0, min(_HISTORY_POINTS, int((end - first) // step)))
        start = end - step * len(sums)
        for at, share, _ in reversed(self._samples):
            while until > max(at, start):
                slot = -int((start - until) // step) - 1
                since = max(at, start + slot * step)
                sums[slot] += share * (until - since)
                until = since
            if at <= start:
                break
        return [round(100 * total / step) for total in sums], step

    def rate(self, now: float, ended: int) -> float:
        since, before = now - _RATE_SECONDS, ended
        for at, _, before in reversed(self._samples):  # noqa: B007
            if at <= since:
                break
        return round((ended - before) / _RATE_SECONDS, 1)


class SummaryCache:
    """It follows commits from its first use on, so that a snapshot never walks the queue."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._ids: dict[str, dict[int, None]] = {}  # of Queued and Running jobs, oldest first
        self._by_owner: dict[tuple[str, str], dict[int, None]] = {}  # the same, by owner and state
        self._failed: dict[int, None] = {}
        self._history = History()
        self._rates = summaries.CompletionRates()
        self._ended = 0
        self._is_sampling = False
        self._changed = trio.Event()  # by a commit since the snapshot
        self._making = trio.Lock()
        self._overview: Overview | None = None
        self._version, self._taken_at, self._encoded = "", 0.0, Raw()
        self._snapshots: dict[str, Raw] = {}  # of this version, by viewer
        self._fresh_until = self._quiet_until = -inf
        self._start_over()
        head.engine.on_commit.append(self._committed)
        head.engine.on_reset.append(self._start_over)

    def _start_over(self) -> None:
        self._ids = {State.QUEUED: {}, State.RUNNING: {}}
        self._by_owner = {}
        for job in self._head.state.jobs.by_id.values():
            self._note(job.id, job.record.owner, job.record.state)
        self._sample()
        self._changed.set()

    def _note(self, job_id: int, owner: str, state: str) -> None:
        for kept, ids in self._ids.items():
            if kept == state:
                ids[job_id] = self._by_owner.setdefault((owner, kept), {})[job_id] = None
            elif job_id in ids:
                del ids[job_id], self._by_owner[owner, kept][job_id]
                if not self._by_owner[owner, kept]:
                    del self._by_owner[owner, kept]

    def _committed(self, changes: Commit, _: float) -> None:
        for row in changes.jobs:
            job_id, state = row.id, row.state
            self._note(job_id, row.owner, state)
            job = self._head.state.jobs.by_id.get(job_id) if state in _BAD else None
            if job and _is_failure(job.record):
                self._failed[job_id] = None
                if len(self._failed) > _FAILURES:
                    del self._failed[next(iter(self._failed))]
        self._ended += len(changes.attempts)
        self._changed.set()
        if not self._is_sampling:
            self._is_sampling = True
            self._head.spawn(self._sample_soon)

    async def _sample_soon(self) -> None:
        await trio.sleep(_SAMPLE_SECONDS)
        self._is_sampling = False
        self._sample()

    def _sample(self) -> None:
        state = self._head.state
        self._history.add(state.now, summaries.allocated_share(state), self._ended)

    async def next_after(self, seen: str, deadline: float, viewer: str = "") -> Raw | None:
        """The encoded snapshot as soon as its version is not `seen`, or None at the deadline."""
        while True:
            async with self._making:
                now = trio.current_time()
                if now >= (self._fresh_until if self._changed.is_set() else self._quiet_until):
                    await self._make()
            # A newcomer waits for what was committed before it came, such as its own submission.
            if not seen and self._changed.is_set() and self._fresh_until > trio.current_time():
                seen = self._version
                await trio.sleep_until(self._fresh_until)
                continue
            if self._version != seen:
                return self._snapshot_for(viewer)
            if trio.current_time() >= deadline:
                return None
            changed, fresh_until = self._changed, self._fresh_until
            with trio.move_on_at(min(deadline, self._quiet_until)):
                await changed.wait()
                await trio.sleep_until(fresh_until)

    def _snapshot_for(self, viewer: str) -> Raw:
        """A `Snapshot`, whose overview is encoded once for all."""
        if viewer not in self._snapshots:
            assert self._overview is not None
            own = sharing.own_jobs(self._head.state, self._overview, self._by_owner, viewer)
            shared = {
                "version": self._version,
                "taken_at": self._taken_at,
                "overview": self._encoded,
            }
            self._snapshots[viewer] = Raw(encode({**shared, "own": own}))
        return self._snapshots[viewer]

    async def _make(self) -> None:
        failed = await self._recent_failures()
        began = time.process_time()
        has_changed, changed = self._changed.is_set(), self._changed
        overview = self._overview_now(
            [summaries.failure(self._head.state, record) for record in failed]
        )
        if has_changed or overview != self._overview:
            state = self._head.state
            self._overview, self._version = overview, os.urandom(8).hex()
            self._taken_at, self._encoded = state.now + state.skew, Raw(encode(overview))
            self._snapshots = {}
            self._changed = trio.Event()
            changed.set()
        pause = max(_LEAST_PAUSE, _PAUSE_PER_COST * (time.process_time() - began))
        self._fresh_until = trio.current_time() + pause
        self._quiet_until = trio.current_time() + max(pause, _QUIET_PAUSE)

    async def _recent_failures(self) -> list[JobRecord]:
        """Those seen to fail, and for the time before this head started, the newest stored."""
        found: dict[int, JobRecord] = {}
        for ids in ([], list(self._failed)) if self._failed else ([],):
            query = ListJobs(ids=ids, states=_BAD if ids else [State.FAILED], limit=_FAILURES)
            found |= {r.id: r for r in await reads.job_records(self._head.database, query, None)}
        since = self._head.state.now - _RECENT_SECONDS
        recent = [r for r in found.values() if (r.ended_at or 0) > since and _is_failure(r)]
        return sorted(recent, key=lambda record: -(record.ended_at or 0))[:_FAILURES]

    def _overview_now(self, failures: list[JobSummary]) -> Overview:
        head, state = self._head, self._head.state
        running, queued = self._ids[State.RUNNING], self._ids[State.QUEUED]
        faults = [*head.engine.all_faults(), *job_views.node_faults(state)]
        overview = Overview(
            name=state.site_name,
            running_count=len(running),
            running=summaries.running(state, running, self._rates),
            waiting_count=len(queued),
            waiting=summaries.waiting(state, queued),
            failures=failures,
            sites=[
                structs.replace(site, apps=[], message=summaries.brief(site.message))
                for site in islice(site_views(head).values(), _SITES)
            ],
            notice=state.cluster.notice.get("", ""),
            faults=[summaries.brief(fault, 240) for fault in faults if fault][:60],
            rate=self._history.rate(state.now, self._ended),
        )
        overview.history, overview.history_step = self._history.points(state.now)
        summaries.add_nodes(state, overview)
        sharing.add_users(state, overview, self._by_owner)
        sharing.add_reservations(state, overview)
        return overview
