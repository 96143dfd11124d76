"""The node's state machine: what waits, what runs on which cores, and what to report.

It does no I/O and has no clock. Each event brings the time and returns a list of effects.
A connection is `attend`, then `receive` of the `Settings` that answer it, then any messages.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from msgspec import structs

from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.devices import Devices
from hpcnode.compute.state.effects import Effect, Grant
from hpcnode.compute.state.entities import Batch, Holding, Job, Pool
from hpcnode.compute.state.reports import Outbox
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NodeFacts, Resources
from hpcnode.model.states import Affinity, Cause
from hpcnode.protocol import node as wire

CoreMessage = (
    wire.Work | wire.Recall | wire.Stop | wire.Signal | wire.SetDeadline | wire.Ack | wire.Settings
)

# Each `Work` restates its job's deadline, a little off by its time on the way.
_DEADLINE_JITTER = 1.0
_TRAIN_SECONDS = 0.05  # of work in one train
_LONGEST_TRAIN = 100
_TRAINLESS_SECONDS = 1.0  # before a job's deadline, since only the core gives work back then


class NodeCore:
    def __init__(self, cores: int, gpus: int = 0, domains: Sequence[int] = ()) -> None:
        """`domains` gives each core's socket and NUMA node, so that a task's cores lie close."""
        self.settings: wire.Settings | None = None
        self._cores = Devices(domains or [0] * cores)
        self._gpus = Devices([0] * gpus)
        self._jobs: dict[int, Job] = {}
        self._pools: dict[int, Pool] = {}
        self._leases: dict[int, Holding] = {}
        self._blocked: dict[int, Pool] = {}  # these have a free slot, and wait for the node
        self._trains: dict[fx.Key, list[Grant]] = {}  # by the attempt that leads each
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
        coupled = (grant for train in self._trains.values() for grant in train)
        return any(position in batch.waiting for batch in batches) or any(
            (grant.lease, grant.position) == (lease, position) for grant in coupled
        )

    def holds(self, lease: int, position: int) -> bool:
        return lease in self._leases and position in self._leases[lease].positions

    # What a restarted daemon finds in its spool.

    def adopt(self, grant: Grant) -> None:
        grant.cores, grant.gpus = self._cores.claim(grant.cores), self._gpus.claim(grant.gpus)
        pool = self._pool(grant.pool, grant.job, grant.share, grant.job_deadline)
        holding = self._holding(grant.lease, grant.job, grant.pool, grant.share)
        holding.positions.add(grant.position)
        holding.running[grant.position] = pool.running[grant.lease, grant.position] = grant

    def restore(self, grant: Grant, result: wire.Result) -> None:
        self._holding(grant.lease, grant.job, grant.pool, grant.share).positions.add(grant.position)
        self._outbox.add(result, -inf)

    # The connection.

    def attend(self, facts: NodeFacts, boot_id: str, spool_id: str, fault: str = "") -> wire.Attend:
        self._outbox.start_over()
        held = [holding.on_the_wire(lease) for lease, holding in self._leases.items()]
        return wire.Attend(facts, boot_id, spool_id, held, fault)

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
                    self._halt_trains(pool.running.values(), effects)
                    for batch in pool.queue:
                        self._give_back(pool, batch, batch.waiting.copy())
                    self._drop_if_empty(pool)
            case wire.Signal():
                for grant in self._running_among(message.lease, message.positions, effects):
                    effects.append(
                        fx.Notify(grant.lease, grant.position, message.signal, message.to)
                    )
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
        self._post(pool, [result], now)
        return self._settle(now, effects)

    def couple(self, start: fx.Start, now: float) -> list[fx.Start]:
        """A train for an attempt that is about to start: short instances to follow it in its slot.

        If there are any, the shell owes `train_halted` before other news of that slot.
        """
        leader, pool = start.grant, self._pools[start.grant.pool]
        # Ever shorter toward the end, so that the slots finish together.
        length = min(_LONGEST_TRAIN, pool.waiting // (2 * pool.slots or 1))
        length = min(length, int(_TRAIN_SECONDS / max(pool.pace, 1e-4)))
        is_late = leader.job_deadline is not None and leader.job_deadline < now + _TRAINLESS_SECONDS
        if not length or is_late or self._blocked or start.lease.spec.rerunnable is False:
            return []
        if (batch := pool.queue[0]).lease is not start.lease:
            return []
        train = [
            fx.Start(
                structs.replace(leader, position=position),
                start.lease,
                start.job,
                start.origin,
                *batch.index_and_item(position),
                start.pinned,
            )
            for position in batch.waiting.take(length)
        ]
        if train:
            pool.waiting -= len(train)
            self._trains[leader.lease, leader.position] = [each.grant for each in train]
        return train

    def train_halted(self, leader: fx.Key, results: list[wire.Result], now: float) -> list[Effect]:
        """These have ended, the leader first. The next has the slot, and no other will start."""
        lease, position = leader
        train, holding = self._trains.pop(leader), self._leases[lease]
        pool = self._pools[holding.running[position].pool]
        if results:
            del holding.running[position], pool.running[leader]
            grant = train[len(results) - 1]
            holding.running[grant.position] = pool.running[lease, grant.position] = grant
            self._post(pool, results, now)
        # They do not wait here again, since other slots have passed them: see `_keep_order`.
        if rest := RangeSet.of(grant.position for grant in train[len(results) :]):
            self._let_go(lease, rest)
        return self._settle(now, [])

    def never_started(self, lease: int, position: int, now: float) -> list[Effect]:
        """A `Start`, or an adopted attempt, provably ran nothing. It goes back to the head."""
        effects: list[Effect] = []
        self._vacate(lease, position, now, effects)
        self._let_go(lease, RangeSet.span(position, position + 1))
        return self._settle(now, effects)

    def tick(self, now: float) -> list[Effect]:
        return self._settle(now, [])

    def _settle(self, now: float, effects: list[Effect]) -> list[Effect]:
        if now >= self._next_deadline:
            self._expire_jobs(now)
        effects += self._outbox.flush(now)
        return effects

    def _post(self, pool: Pool, results: list[wire.Result], now: float) -> None:
        is_stocked = pool.waiting and pool.waiting * 2 >= pool.stocked
        linger = self.settings.linger if is_stocked and self.settings else 0.0
        for result in results:
            pool.note_pace(result)
            self._outbox.add(result, now + linger)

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
                holding = self._holding(lease.id, work.job.id, work.pool, work.share)
                holding.pool = work.pool
                holding.positions.update(new)
                holding.batches.append(Batch(lease, work, new))
                heapq.heappush(pool.queue, holding.batches[-1])
                pool.waiting += len(new)
        if pool.job.deadline is not None:
            self._next_deadline = min(self._next_deadline, pool.job.deadline)
        self._fill(pool, now, effects)
        self._keep_order(pool)
        pool.stocked = pool.waiting

    def _keep_order(self, pool: Pool) -> None:
        """The head takes a pool's first instances to be those that run. So one that is sent again
        may not wait while a later one runs: it goes back, and returns under a new lease."""
        if pool.waiting and pool.running:
            lease, position = max(pool.running)
            for batch in pool.queue:
                if batch.lease.id < lease:
                    self._give_back(pool, batch, batch.waiting.copy())
                elif batch.lease.id == lease:
                    self._give_back(pool, batch, batch.waiting & RangeSet.span(0, position))

    def _on_stop(self, stop: wire.Stop, effects: list[Effect]) -> None:
        for grant in self._running_among(stop.lease, stop.positions, effects):
            effects.append(fx.End(grant.lease, grant.position, stop.cause, stop.force))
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

    def _running_among(self, lease: int, positions: RangeSet, effects: list[Effect]) -> list[Grant]:
        running = self._leases[lease].running if lease in self._leases else {}
        return [g for g in self._halt_trains(running.values(), effects) if g.position in positions]

    def _halt_trains(self, running: Iterable[Grant], effects: list[Effect]) -> list[Grant]:
        """Returns all that may then have these slots. The shell knows which of them do."""
        candidates: list[Grant] = []
        for grant in running:
            candidates.append(grant)
            if train := self._trains.get((grant.lease, grant.position)):
                effects.append(fx.HaltTrain(grant.lease, grant.position))
                candidates += train
        return candidates

    def _move_deadline(self, job: Job, deadline: float | None, effects: list[Effect]) -> None:
        if deadline == job.deadline:
            return
        job.deadline = deadline
        if deadline is not None:
            self._next_deadline = min(self._next_deadline, deadline)
        for pool in job.pools.values():
            for grant in self._halt_trains(pool.running.values(), effects):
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

    def _vacate(self, lease: int, position: int, now: float, effects: list[Effect]) -> Pool:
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

    def _fill(self, pool: Pool, now: float, effects: list[Effect]) -> None:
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
        if self._trains and not pool.waiting and len(pool.running) < pool.slots:
            self._halt_trains(pool.running.values(), effects)  # They hold what this slot could run.
        self._drop_if_empty(pool)

    def _start_next(self, pool: Pool, batch: Batch) -> fx.Start:
        lease, share = batch.lease, pool.share
        position = pool.take_next(batch)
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

    def _refuse_next(self, pool: Pool, batch: Batch, now: float) -> None:
        message = "The node now offers fewer cores or GPUs than the task was given."
        position = pool.take_next(batch)
        self._outbox.add(
            wire.Result(
                batch.lease.id, position, Cause.NODE_FAULT, None, now, now, message=message
            ),
            now,
        )

    def _give_back(self, pool: Pool, batch: Batch, positions: RangeSet) -> None:
        if positions:
            batch.waiting.remove_all(positions)
            pool.waiting -= len(positions)
            self._let_go(batch.lease.id, positions)

    def _let_go(self, lease: int, positions: RangeSet) -> None:
        """These never started, and go back to the head."""
        self._outbox.give_back(lease, positions)
        held = self._leases[lease].positions
        held.remove_all(positions)
        if not held:
            del self._leases[lease]

    def _pool(self, pool: int, job: int, share: Resources, deadline: float | None) -> Pool:
        if pool not in self._pools:
            if job not in self._jobs:
                self._jobs[job] = Job(job, deadline)
            self._pools[pool] = self._jobs[job].pools[pool] = Pool(pool, self._jobs[job], share)
        return self._pools[pool]

    def _holding(self, lease: int, job: int, pool: int, share: Resources) -> Holding:
        if lease not in self._leases:
            self._leases[lease] = Holding(job, pool, share)
        return self._leases[lease]

    def _drop_if_empty(self, pool: Pool) -> None:
        if not pool.waiting and not pool.running and pool.id in self._pools:
            del self._pools[pool.id]
            self._blocked.pop(pool.id, None)
            del pool.job.pools[pool.id]
            if not pool.job.pools:
                del self._jobs[pool.job.id]


def _deadline(now: float, seconds_left: float | None) -> float | None:
    return None if seconds_left is None else now + seconds_left
