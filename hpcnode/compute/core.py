"""The node's state machine: what waits, what runs on which cores, and what to report.

It does no I/O and has no clock. Each event brings the time and returns a list of effects.
A connection is `attend`, then `receive` of the `Settings` that answer it, then any messages.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import inf

from hpcnode.compute import effects as fx
from hpcnode.compute.devices import Devices
from hpcnode.compute.effects import Effect, Grant
from hpcnode.compute.reports import Outbox
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NodeFacts, Share
from hpcnode.model.specs import Origin
from hpcnode.model.states import Affinity, Cause
from hpcnode.wire import node as wire

CoreMessage = (
    wire.Work | wire.Recall | wire.Stop | wire.Signal | wire.SetDeadline | wire.Ack | wire.Settings
)

# Each `Work` restates its job's deadline, a little off by its time on the way.
_DEADLINE_JITTER = 1.0


class _Batch:
    """One arrival of a lease, and which of its positions still wait."""

    __slots__ = ("_index_ranks", "_run_ranks", "_run_starts", "job", "lease", "origin", "waiting")

    def __init__(self, lease: wire.Lease, work: wire.Work, waiting: RangeSet) -> None:
        self.lease, self.job, self.waiting = lease, work.job, waiting
        self.origin = work.origins.get(lease.origin) or Origin()
        if lease.indices or lease.items:
            self._run_starts = lease.positions.edges[::2]
            self._run_ranks = [0, *accumulate(b - a for a, b in lease.positions.runs())]
            self._index_ranks = [0, *accumulate(len(range(*part)) for part in lease.indices)]

    def __lt__(self, other: "_Batch") -> bool:
        mine, theirs = self.lease, other.lease
        return (mine.id, mine.positions.edges) < (theirs.id, theirs.positions.edges)

    def index_and_item(self, position: int) -> tuple[int | None, str | None]:
        lease = self.lease
        if not lease.indices and not lease.items:
            return None, None
        run = bisect_right(self._run_starts, position) - 1
        rank = self._run_ranks[run] + position - self._run_starts[run]
        item = lease.items[rank] if lease.items else None
        if not lease.indices:
            return position + 1, item
        part = bisect_right(self._index_ranks, rank) - 1
        first, _, step = lease.indices[part]
        return first + (rank - self._index_ranks[part]) * step, item


class _Pool:
    __slots__ = ("id", "job", "queue", "running", "share", "slots", "stocked", "waiting")

    def __init__(self, pool: int, job: "_Job", share: Share) -> None:
        self.id, self.job, self.share = pool, job, share
        self.slots = self.waiting = 0
        self.stocked = 0  # how many waited after the last `Work`
        self.queue: list[_Batch] = []  # a heap, from which emptied batches are dropped lazily
        self.running: dict[fx.Key, Grant] = {}


class _Job:
    __slots__ = ("deadline", "id", "pools")

    def __init__(self, job: int, deadline: float | None) -> None:
        self.id, self.deadline = job, deadline
        self.pools: dict[int, _Pool] = {}


class _Holding:
    """All of one lease that the node answers for: waiting, running or unacknowledged."""

    __slots__ = ("batches", "pool", "positions", "running", "share")

    def __init__(self, pool: int, share: Share) -> None:
        self.pool, self.share = pool, share
        self.positions = RangeSet()
        self.running: dict[int, Grant] = {}
        self.batches: list[_Batch] = []


class NodeCore:
    def __init__(self, cores: int, gpus: int = 0, domains: Sequence[int] = ()) -> None:
        """`domains` gives each core's socket and NUMA node, so that a task's cores lie close."""
        self.settings: wire.Settings | None = None
        self._cores = Devices(domains or [0] * cores)
        self._gpus = Devices([0] * gpus)
        self._jobs: dict[int, _Job] = {}
        self._pools: dict[int, _Pool] = {}
        self._leases: dict[int, _Holding] = {}
        self._blocked: dict[int, _Pool] = {}  # these have a free slot, and wait for the node
        self._outbox = Outbox()
        self._next_deadline = inf

    @property
    def wake_at(self) -> float:
        """When to call `tick`; infinite if never. Any event may change it."""
        return min(self._outbox.due, self._next_deadline)

    @property
    def is_idle(self) -> bool:
        return not self._leases

    def grant(self, lease: int, position: int) -> Grant | None:
        """What this attempt holds, if it is running."""
        return self._leases[lease].running.get(position) if lease in self._leases else None

    def running(self) -> Iterator[Grant]:
        for pool in self._pools.values():
            yield from pool.running.values()

    def is_waiting(self, lease: int, position: int) -> bool:
        batches = self._leases[lease].batches if lease in self._leases else ()
        return any(position in batch.waiting for batch in batches)

    def holds(self, lease: int, position: int) -> bool:
        return lease in self._leases and position in self._leases[lease].positions

    # What a restarted daemon finds in its spool.

    def adopt(self, grant: Grant) -> None:
        grant.cores, grant.gpus = self._cores.claim(grant.cores), self._gpus.claim(grant.gpus)
        pool = self._pool(grant.pool, grant.job, grant.share, grant.job_deadline)
        holding = self._holding(grant.lease, grant.pool, grant.share)
        holding.positions.add(grant.position)
        holding.running[grant.position] = pool.running[grant.lease, grant.position] = grant

    def restore(self, grant: Grant, result: wire.Result) -> None:
        self._holding(grant.lease, grant.pool, grant.share).positions.add(grant.position)
        self._outbox.add(result, -inf)

    # The connection.

    def attend(
        self, facts: NodeFacts, boot_id: str, spool_id: str, now: float, fault: str = ""
    ) -> wire.Attend:
        self._outbox.start_over()
        held = [
            wire.Held(lease, holding.positions.copy(), len(holding.running), holding.share)
            for lease, holding in self._leases.items()
        ]
        return wire.Attend(facts, boot_id, spool_id, now, held, fault)

    def disconnected(self) -> None:
        self._outbox.is_connected = False

    def receive(self, message: CoreMessage, now: float) -> list[Effect]:
        effects: list[Effect] = []
        match message:
            case wire.Ack():
                self._on_ack(message, now, effects)
            case wire.Work():
                self._on_work(message, now, effects)
            case wire.Stop():
                self._on_stop(message, effects)
            case wire.Recall():
                self._outbox.owe_report()
                if pool := self._pools.get(message.pool):
                    for batch in pool.queue:
                        self._give_back(pool, batch, batch.waiting.copy())
                    self._drop_if_empty(pool)
            case wire.Signal():
                effects += [
                    fx.Notify(grant.lease, grant.position, message.signal, message.to)
                    for grant in self._running_among(message.lease, message.positions)
                ]
            case wire.SetDeadline():
                if job := self._jobs.get(message.job):
                    self._move_deadline(job, _deadline(now, message.seconds_left), effects)
            case wire.Settings():
                self.settings = message
                self._outbox.is_connected = True
        return self._settle(now, effects)

    # The shell's news.

    def finished(self, result: wire.Result, now: float) -> list[Effect]:
        """An attempt has ended and its processes are gone."""
        effects: list[Effect] = []
        pool = self._vacate(result.lease, result.position, now, effects)
        is_stocked = pool.waiting and pool.waiting * 2 >= pool.stocked
        linger = self.settings.linger if is_stocked and self.settings else 0.0
        self._outbox.add(result, now + linger)
        return self._settle(now, effects)

    def never_started(self, lease: int, position: int, now: float) -> list[Effect]:
        """A `Start`, or an adopted attempt, provably ran nothing. It goes back to the head."""
        effects: list[Effect] = []
        self._vacate(lease, position, now, effects)
        positions = RangeSet.span(position, position + 1)
        self._let_go(lease, positions)
        self._outbox.give_back(lease, positions)
        return self._settle(now, effects)

    def tick(self, now: float) -> list[Effect]:
        return self._settle(now, [])

    def _settle(self, now: float, effects: list[Effect]) -> list[Effect]:
        if now >= self._next_deadline:
            self._expire_jobs(now)
        effects += self._outbox.flush(now)
        return effects

    def _on_work(self, work: wire.Work, now: float, effects: list[Effect]) -> None:
        deadline = _deadline(now, work.job.seconds_left)
        pool = self._pool(work.pool, work.job.id, work.share, deadline)
        known = pool.job.deadline
        if known is None or deadline is None or abs(known - deadline) > _DEADLINE_JITTER:
            self._move_deadline(pool.job, deadline, effects)
        pool.slots = work.slots
        for lease in work.leases:
            holding = self._leases.get(lease.id)
            new = lease.positions - holding.positions if holding else lease.positions.copy()
            if new:
                holding = self._holding(lease.id, work.pool, work.share)
                holding.pool = work.pool
                holding.positions.update(new)
                holding.batches.append(_Batch(lease, work, new))
                heapq.heappush(pool.queue, holding.batches[-1])
                pool.waiting += len(new)
        if pool.job.deadline is not None:
            self._next_deadline = min(self._next_deadline, pool.job.deadline)
        self._fill(pool, now, effects)
        pool.stocked = pool.waiting

    def _on_stop(self, stop: wire.Stop, effects: list[Effect]) -> None:
        effects += [
            fx.End(grant.lease, grant.position, stop.cause, stop.force)
            for grant in self._running_among(stop.lease, stop.positions)
        ]
        holding = self._leases.get(stop.lease)
        if holding and (pool := self._pools.get(holding.pool)):
            for batch in holding.batches:
                self._give_back(pool, batch, batch.waiting & stop.positions)
            self._drop_if_empty(pool)

    def _on_ack(self, ack: wire.Ack, now: float, effects: list[Effect]) -> None:
        results = self._outbox.acknowledge(ack.sequence)
        for result in results:
            positions = self._leases[result.lease].positions
            positions.discard(result.position)
            if not positions:
                del self._leases[result.lease]
        if results:
            effects.append(fx.Forget(results))
            self._fill_blocked(now, effects)

    def _running_among(self, lease: int, positions: RangeSet) -> list[Grant]:
        running = self._leases[lease].running if lease in self._leases else {}
        return [grant for position, grant in running.items() if position in positions]

    def _move_deadline(self, job: _Job, deadline: float | None, effects: list[Effect]) -> None:
        if deadline == job.deadline:
            return
        job.deadline = deadline
        if deadline is not None:
            self._next_deadline = min(self._next_deadline, deadline)
        for pool in job.pools.values():
            for grant in pool.running.values():
                if not grant.outlives_job:
                    grant.job_deadline = deadline
                    effects.append(fx.MoveDeadline(grant.lease, grant.position, deadline))

    def _expire_jobs(self, now: float) -> None:
        self._next_deadline = inf
        for pool in list(self._pools.values()):
            deadline = pool.job.deadline
            if deadline is not None and deadline > now:
                self._next_deadline = min(self._next_deadline, deadline)
            elif deadline is not None:
                for batch in pool.queue:
                    if not batch.lease.outlives_job:
                        self._give_back(pool, batch, batch.waiting.copy())
                self._drop_if_empty(pool)

    def _vacate(self, lease: int, position: int, now: float, effects: list[Effect]) -> _Pool:
        grant = self._leases[lease].running.pop(position)
        pool = self._pools[grant.pool]
        del pool.running[lease, position]
        self._cores.give_back(grant.cores)
        if grant.gpus:
            self._gpus.give_back(grant.gpus)
        if self._blocked:
            self._fill_blocked(now, effects)
        self._fill(pool, now, effects)
        return pool

    def _fill_blocked(self, now: float, effects: list[Effect]) -> None:
        blocked, self._blocked = self._blocked, {}
        for pool in blocked.values():
            self._fill(pool, now, effects)

    def _fill(self, pool: _Pool, now: float, effects: list[Effect]) -> None:
        """Start what the pool's slots and the node allow."""
        share, deadline = pool.share, pool.job.deadline
        while pool.waiting and len(pool.running) < pool.slots:
            batch = pool.queue[0]
            if not batch.waiting:
                heapq.heappop(pool.queue)
            elif deadline is not None and now >= deadline and not batch.lease.outlives_job:
                self._give_back(pool, batch, batch.waiting.copy())
            elif share.cores > self._cores.total or share.gpus > self._gpus.total:
                self._refuse_next(pool, batch, now)
            elif (
                share.cores > self._cores.free
                or share.gpus > self._gpus.free
                or self._outbox.is_full
            ):
                self._blocked[pool.id] = pool
                break
            else:
                effects.append(self._start_next(pool, batch))
        self._drop_if_empty(pool)

    def _start_next(self, pool: _Pool, batch: _Batch) -> fx.Start:
        lease, share = batch.lease, pool.share
        position = _next_position(pool, batch)
        grant = Grant(
            lease.id,
            position,
            pool.id,
            pool.job.id,
            share,
            self._cores.take(share.cores),
            self._gpus.take(share.gpus) if share.gpus else (),
            None if lease.outlives_job else pool.job.deadline,
            lease.outlives_job,
        )
        self._leases[lease.id].running[position] = pool.running[lease.id, position] = grant
        affinity = self.settings.affinity if self.settings else Affinity.NO_JOBS
        pinned = 0 < share.cores < self._cores.total and (
            affinity is Affinity.ALL_JOBS
            or (affinity is Affinity.NON_EXCLUSIVE_JOBS and not batch.job.exclusive)
        )
        index, item = batch.index_and_item(position)
        return fx.Start(grant, lease, batch.job, batch.origin, index, item, pinned)

    def _refuse_next(self, pool: _Pool, batch: _Batch, now: float) -> None:
        message = "The node now offers fewer cores or GPUs than the task was given."
        position = _next_position(pool, batch)
        self._outbox.add(
            wire.Result(
                batch.lease.id, position, Cause.NODE_FAULT, None, now, now, message=message
            ),
            now,
        )

    def _give_back(self, pool: _Pool, batch: _Batch, positions: RangeSet) -> None:
        if positions:
            batch.waiting.remove_all(positions)
            pool.waiting -= len(positions)
            self._let_go(batch.lease.id, positions)
            self._outbox.give_back(batch.lease.id, positions)

    def _let_go(self, lease: int, positions: RangeSet) -> None:
        held = self._leases[lease].positions
        held.remove_all(positions)
        if not held:
            del self._leases[lease]

    def _pool(self, pool: int, job: int, share: Share, deadline: float | None) -> _Pool:
        if pool not in self._pools:
            if job not in self._jobs:
                self._jobs[job] = _Job(job, deadline)
            self._pools[pool] = self._jobs[job].pools[pool] = _Pool(pool, self._jobs[job], share)
        return self._pools[pool]

    def _holding(self, lease: int, pool: int, share: Share) -> _Holding:
        if lease not in self._leases:
            self._leases[lease] = _Holding(pool, share)
        return self._leases[lease]

    def _drop_if_empty(self, pool: _Pool) -> None:
        if not pool.waiting and not pool.running and pool.id in self._pools:
            del self._pools[pool.id]
            self._blocked.pop(pool.id, None)
            del pool.job.pools[pool.id]
            if not pool.job.pools:
                del self._jobs[pool.job.id]


def _next_position(pool: _Pool, batch: _Batch) -> int:
    position = batch.waiting.first()
    batch.waiting.discard(position)
    pool.waiting -= 1
    return position


def _deadline(now: float, seconds_left: float | None) -> float | None:
    return None if seconds_left is None else now + seconds_left
