"""The node's leases and pools, and which of their instances has which slot, cores and GPUs."""

import heapq
from collections.abc import Iterable

from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.cards import CardTable
from hpcnode.compute.state.devices import Devices
from hpcnode.compute.state.effects import AttemptGrant, Effect
from hpcnode.compute.state.entities import HeldLease, LeasePart, LocalJob, SlotPool
from hpcnode.compute.state.reports import ResultOutbox
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import Resources
from hpcnode.model.states import Affinity, Cause
from hpcnode.protocol import node as wire


class SlotTable:
    def __init__(self, cores: Devices, gpus: CardTable, outbox: ResultOutbox) -> None:
        self.cores, self.gpus, self._outbox = cores, gpus, outbox
        self.affinity = Affinity.NO_JOBS
        self.jobs: dict[int, LocalJob] = {}
        self.pools: dict[int, SlotPool] = {}
        self.leases: dict[int, HeldLease] = {}
        self.blocked: dict[int, SlotPool] = {}  # these have a free slot, and wait for the node
        self.batches: dict[fx.Key, list[AttemptGrant]] = {}  # by the first attempt of each

    def free_slot(self, lease: int, position: int, now: float, effects: list[Effect]) -> SlotPool:
        grant = self.leases[lease].running.pop(position)
        pool = self.pools[grant.pool]
        del pool.running[lease, position]
        self.cores.give_back(grant.cores)
        if grant.gpus:
            self.gpus.give_back(grant.share, grant.gpus)
        if self.blocked:
            self.fill_blocked(now, effects)
        self.fill(pool, now, effects)
        return pool

    def fill_blocked(self, now: float, effects: list[Effect]) -> None:
        blocked, self.blocked = self.blocked, {}
        for pool in blocked.values():
            self.fill(pool, now, effects)

    def fill(self, pool: SlotPool, now: float, effects: list[Effect]) -> None:
        """Start what the pool's slots and the node allow."""
        share, deadline = pool.share, pool.job.deadline
        needs_cards = share.gpus or share.cards
        while pool.waiting and len(pool.running) < pool.slots:
            part = pool.queue[0]
            if not part.waiting:
                heapq.heappop(pool.queue)
            elif deadline is not None and now >= deadline and not part.lease.outlives_job:
                self.give_back(pool, part, part.waiting.copy())
            elif share.cores > self.cores.total or (needs_cards and not self.gpus.has(share)):
                self._refuse_next(pool, part, now)
            elif (
                share.cores > self.cores.free
                or (needs_cards and self.gpus.find(share) is None)
                or self._outbox.is_full
            ):
                self.blocked[pool.id] = pool
                break
            else:
                effects.append(self._start_next(pool, part))
        if self.batches and not pool.waiting and len(pool.running) < pool.slots:
            self.halt_batches(pool.running.values(), effects)  # They hold what this slot could run.
        self.drop_if_empty(pool)

    def _start_next(self, pool: SlotPool, part: LeasePart) -> fx.Start:
        lease, share = part.lease, pool.share
        position = pool.take_next(part)
        grant = AttemptGrant(
            lease.id,
            position,
            pool.id,
            pool.job.id,
            share,
            self.cores.take(share.cores),
            self.gpus.take(share) if share.gpus or share.cards else (),
            None if lease.outlives_job else pool.job.deadline,
            lease.outlives_job,
        )
        self.leases[lease.id].running[position] = pool.running[lease.id, position] = grant
        affinity = self.affinity
        pinned = 0 < share.cores < self.cores.total and (
            affinity is Affinity.ALL_JOBS
            or (affinity is Affinity.NON_EXCLUSIVE_JOBS and not part.job.exclusive)
        )
        index, item = part.index_and_item(position)
        return fx.Start(grant, lease, part.job, part.origin, index, item, pinned)

    def _refuse_next(self, pool: SlotPool, part: LeasePart, now: float) -> None:
        message = "The node now offers fewer cores or GPUs than the task was given."
        position = pool.take_next(part)
        self._outbox.add(
            wire.Result(part.lease.id, position, Cause.NODE_FAULT, None, now, now, message=message),
            now,
        )

    def give_back(self, pool: SlotPool, part: LeasePart, positions: RangeSet) -> None:
        if positions:
            part.waiting.remove_all(positions)
            pool.waiting -= len(positions)
            self.return_to_head(part.lease.id, positions)

    def return_to_head(self, lease: int, positions: RangeSet) -> None:
        """These never started, and go back to the head."""
        self._outbox.give_back(lease, positions)
        held = self.leases[lease].positions
        held.remove_all(positions)
        if not held:
            del self.leases[lease]

    def pool(self, pool: int, job: int, share: Resources, deadline: float | None) -> SlotPool:
        if pool not in self.pools:
            if job not in self.jobs:
                self.jobs[job] = LocalJob(job, deadline)
            self.pools[pool] = self.jobs[job].pools[pool] = SlotPool(pool, self.jobs[job], share)
        return self.pools[pool]

    def held_lease(self, lease: int, job: int, pool: int, share: Resources) -> HeldLease:
        if lease not in self.leases:
            self.leases[lease] = HeldLease(job, pool, share)
        return self.leases[lease]

    def drop_if_empty(self, pool: SlotPool) -> None:
        if not pool.waiting and not pool.running and pool.id in self.pools:
            del self.pools[pool.id]
            self.blocked.pop(pool.id, None)
            del pool.job.pools[pool.id]
            if not pool.job.pools:
                del self.jobs[pool.job.id]

    def keep_order(self, pool: SlotPool) -> None:
        """The head takes a pool's first instances to be those that run. So one that is sent again
        may not wait while a later one runs: it goes back, and returns under a new lease."""
        if pool.waiting and pool.running:
            lease, position = max(pool.running)
            for part in pool.queue:
                if part.lease.id < lease:
                    self.give_back(pool, part, part.waiting.copy())
                elif part.lease.id == lease:
                    self.give_back(pool, part, part.waiting & RangeSet.span(0, position))

    def halt_batches(
        self, running: Iterable[AttemptGrant], effects: list[Effect]
    ) -> list[AttemptGrant]:
        """Returns all that may then have these slots. The shell knows which of them do."""
        candidates: list[AttemptGrant] = []
        for grant in running:
            candidates.append(grant)
            if batch := self.batches.get((grant.lease, grant.position)):
                effects.append(fx.HaltBatch(grant.lease, grant.position))
                candidates += batch
        return candidates
