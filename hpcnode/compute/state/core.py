"""The node's state machine: what waits, what runs on which cores, and what to report.

It does no I/O and has no clock. Each event brings the time and returns a list of effects.
A connection is `hello`, then `receive` of the `Settings` that answer it, then any messages.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import inf

from msgspec import structs

from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.cards import CardTable
from hpcnode.compute.state.devices import Devices
from hpcnode.compute.state.effects import AttemptGrant, Effect
from hpcnode.compute.state.entities import LeasePart, LocalJob, SlotPool
from hpcnode.compute.state.reports import ResultOutbox
from hpcnode.compute.state.slots import SlotTable
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NodeFacts
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import Cause
from hpcnode.protocol import node as wire

CoreMessage = (
    wire.Work | wire.Recall | wire.Stop | wire.Signal | wire.SetDeadline | wire.Ack | wire.Settings
)

# Each `Work` restates its job's deadline, a little off by its time on the way.
_DEADLINE_JITTER = 1.0
_BATCH_WORK_SECONDS = 0.05
_LARGEST_BATCH = 100
_UNBATCHED_SECONDS = 1.0  # before a job's deadline, since only the core gives work back then


class NodeCore:
    def __init__(self, cores: int, gpus: Sequence[str] = (), domains: Sequence[int] = ()) -> None:
        """`domains` gives each core's socket and NUMA node, so that a task's cores lie close."""
        self.settings: wire.Settings | None = None
        self._outbox = ResultOutbox()
        self._slots = SlotTable(Devices(domains or [0] * cores), CardTable(gpus), self._outbox)
        self._next_deadline = inf

    @property
    def wake_at(self) -> float:
        """When to call `tick`; infinite if never. Any event may change it."""
        return min(self._outbox.due, self._next_deadline)

    @property
    def is_idle(self) -> bool:
        return not self._slots.leases

    def grant(self, lease: int, position: int) -> AttemptGrant | None:
        """What this attempt holds, if it is running."""
        held = self._slots.leases.get(lease)
        return held.running.get(position) if held else None

    def running(self) -> Iterator[AttemptGrant]:
        for pool in self._slots.pools.values():
            yield from pool.running.values()

    def is_waiting(self, lease: int, position: int) -> bool:
        held = self._slots.leases.get(lease)
        if held and any(position in part.waiting for part in held.parts):
            return True
        for batch in self._slots.batches.values():
            if any((grant.lease, grant.position) == (lease, position) for grant in batch):
                return True
        return False

    def holds(self, lease: int, position: int) -> bool:
        held = self._slots.leases.get(lease)
        return held is not None and position in held.positions

    def withhold_cards(self, ids: frozenset[str]) -> None:
        self._slots.gpus.withheld = ids

    # What a restarted daemon finds in its spool.

    def adopt(self, grant: AttemptGrant) -> None:
        grant.cores = self._slots.cores.claim(grant.cores)
        grant.gpus = self._slots.gpus.claim(grant.share, grant.gpus)
        pool = self._slots.pool(grant.pool, grant.job, grant.share, grant.job_deadline)
        held_lease = self._slots.held_lease(grant.lease, grant.job, grant.pool, grant.share)
        held_lease.positions.add(grant.position)
        held_lease.running[grant.position] = pool.running[grant.lease, grant.position] = grant

    def restore(self, grant: AttemptGrant, result: wire.Result) -> None:
        self._slots.held_lease(grant.lease, grant.job, grant.pool, grant.share).positions.add(
            grant.position
        )
        self._outbox.add(result, -inf)

    # The connection.

    def hello(
        self, facts: NodeFacts, boot_id: str, spool_id: str, fault: str = ""
    ) -> wire.NodeHello:
        self._outbox.reset()
        held = [held_lease.to_wire(lease) for lease, held_lease in self._slots.leases.items()]
        return wire.NodeHello(facts, boot_id, spool_id, held, fault)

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
                self._outbox.request_report()
                if pool := self._slots.pools.get(message.pool):
                    self._slots.halt_batches(pool.running.values(), effects)
                    for part in pool.queue:
                        self._slots.give_back(pool, part, part.waiting.copy())
                    self._slots.drop_if_empty(pool)
            case wire.Signal():
                for grant in self._running_among(message.lease, message.positions, effects):
                    effects.append(
                        fx.Notify(grant.lease, grant.position, message.signal, message.to)
                    )
            case wire.SetDeadline():
                if job := self._slots.jobs.get(message.job):
                    self._move_deadline(job, _deadline(now, message.seconds_left), effects)
            case wire.Settings():
                self.settings, self._slots.affinity = message, message.affinity
                self._outbox.is_connected = True
        return self._finish_event(now, effects)

    # What the shell reports.

    def finished(self, result: wire.Result, now: float) -> list[Effect]:
        """An attempt has ended and its processes are gone."""
        effects: list[Effect] = []
        pool = self._slots.free_slot(result.lease, result.position, now, effects)
        self._queue_results(pool, [result], now)
        return self._finish_event(now, effects)

    def form_batch(self, start: fx.Start, now: float) -> list[fx.Start]:
        """Short instances, of its task or of like ones, to follow an attempt in its slot.

        If there are any, the shell calls `batch_halted` before it reports on that slot.
        """
        first, pool = start.grant, self._slots.pools[start.grant.pool]
        # Ever shorter toward the end, so that the slots finish together.
        length = min(_LARGEST_BATCH, pool.waiting // (2 * pool.slots or 1))
        length = min(length, int(_BATCH_WORK_SECONDS / max(pool.mean_seconds, 1e-4)))
        is_late = first.job_deadline is not None and first.job_deadline < now + _UNBATCHED_SECONDS
        if not length or is_late or self._slots.blocked or start.lease.spec.rerunnable is False:
            return []
        batch: list[fx.Start] = []
        kind = _kind_of(start.lease)
        while len(batch) < length:
            part = pool.queue[0]
            if not part.waiting:
                heapq.heappop(pool.queue)
                continue
            if part.lease is not start.lease and _kind_of(part.lease) != kind:
                break
            for position in part.waiting.take(length - len(batch)):
                grant = structs.replace(first, lease=part.lease.id, position=position)
                index, item = part.index_and_item(position)
                batch.append(
                    fx.Start(grant, part.lease, part.job, part.origin, index, item, start.pinned)
                )
        if batch:
            pool.waiting -= len(batch)
            self._slots.batches[first.lease, first.position] = [each.grant for each in batch]
        return batch

    def batch_halted(self, first: fx.Key, results: list[wire.Result], now: float) -> list[Effect]:
        """These have ended, in order. The next has the slot, and no other will start."""
        batch, leases = self._slots.batches.pop(first), self._slots.leases
        pool = self._slots.pools[batch[0].pool]
        if results:
            del leases[first[0]].running[first[1]], pool.running[first]
            grant = batch[len(results) - 1]
            leases[grant.lease].running[grant.position] = grant
            pool.running[grant.lease, grant.position] = grant
            self._queue_results(pool, results, now)
        # They do not wait here again, since other slots have passed them: see `keep_order`.
        for lease, rest in groupby(batch[len(results) :], key=lambda grant: grant.lease):
            self._slots.return_to_head(lease, RangeSet.of(grant.position for grant in rest))
        return self._finish_event(now, [])

    def never_started(self, lease: int, position: int, now: float) -> list[Effect]:
        """A `Start`, or an adopted attempt, provably ran nothing. It goes back to the head."""
        effects: list[Effect] = []
        self._slots.free_slot(lease, position, now, effects)
        self._slots.return_to_head(lease, RangeSet.span(position, position + 1))
        return self._finish_event(now, effects)

    def tick(self, now: float) -> list[Effect]:
        return self._finish_event(now, [])

    def _finish_event(self, now: float, effects: list[Effect]) -> list[Effect]:
        if now >= self._next_deadline:
            self._expire_jobs(now)
        effects += self._outbox.flush(now)
        return effects

    def _queue_results(self, pool: SlotPool, results: list[wire.Result], now: float) -> None:
        has_enough_waiting = pool.waiting and pool.waiting * 2 >= pool.waiting_after_work
        linger = self.settings.linger if has_enough_waiting and self.settings else 0.0
        for result in results:
            pool.note_duration(result)
            self._outbox.add(result, now + linger)

    def _on_work(self, work: wire.Work, now: float, effects: list[Effect]) -> None:
        deadline = _deadline(now, work.job.seconds_left)
        pool = self._slots.pool(work.pool, work.job.id, work.share, deadline)
        known = pool.job.deadline
        if known is None or deadline is None or abs(known - deadline) > _DEADLINE_JITTER:
            self._move_deadline(pool.job, deadline, effects)
        pool.slots = work.slots
        for lease in work.leases:
            held_lease = self._slots.leases.get(lease.id)
            new = lease.positions - held_lease.positions if held_lease else lease.positions.copy()
            if new:
                held_lease = self._slots.held_lease(lease.id, work.job.id, work.pool, work.share)
                held_lease.pool = work.pool
                held_lease.positions.update(new)
                held_lease.parts.append(LeasePart(lease, work, new))
                heapq.heappush(pool.queue, held_lease.parts[-1])
                pool.waiting += len(new)
        if pool.job.deadline is not None:
            self._next_deadline = min(self._next_deadline, pool.job.deadline)
        self._slots.fill(pool, now, effects)
        self._slots.keep_order(pool)
        pool.waiting_after_work = pool.waiting

    def _on_stop(self, stop: wire.Stop, effects: list[Effect]) -> None:
        is_warned = stop.cause is Cause.PREEMPTED and not stop.force
        notice = self.settings.preempt_grace if is_warned and self.settings else None
        for grant in self._running_among(stop.lease, stop.positions, effects):
            effects.append(fx.End(grant.lease, grant.position, stop.cause, stop.force, notice))
        held_lease = self._slots.leases.get(stop.lease)
        if held_lease and (pool := self._slots.pools.get(held_lease.pool)):
            for part in held_lease.parts:
                self._slots.give_back(pool, part, part.waiting & stop.positions)
            self._slots.drop_if_empty(pool)

    def _on_ack(self, ack: wire.Ack, now: float, effects: list[Effect]) -> None:
        results = self._outbox.acknowledge(ack.sequence)
        for result in results:
            positions = self._slots.leases[result.lease].positions
            positions.discard(result.position)
            if not positions:
                del self._slots.leases[result.lease]
        if results:
            effects.append(fx.Forget(results))
            self._slots.fill_blocked(now, effects)

    def _running_among(
        self, lease: int, positions: RangeSet, effects: list[Effect]
    ) -> list[AttemptGrant]:
        held = self._slots.leases.get(lease)
        if not held:
            return []
        before = [
            self._slots.leases[first[0]].running[first[1]]
            for first, batch in self._slots.batches.items()
            if first[0] != lease and any(grant.lease == lease for grant in batch)
        ]
        candidates = self._slots.halt_batches([*held.running.values(), *before], effects)
        return [each for each in candidates if each.lease == lease and each.position in positions]

    def _move_deadline(self, job: LocalJob, deadline: float | None, effects: list[Effect]) -> None:
        if deadline == job.deadline:
            return
        job.deadline = deadline
        if deadline is not None:
            self._next_deadline = min(self._next_deadline, deadline)
        for pool in job.pools.values():
            for grant in self._slots.halt_batches(pool.running.values(), effects):
                if not grant.outlives_job:
                    grant.job_deadline = deadline
                    effects.append(fx.MoveDeadline(grant.lease, grant.position, deadline))

    def _expire_jobs(self, now: float) -> None:
        self._next_deadline = inf
        for pool in list(self._slots.pools.values()):
            deadline = pool.job.deadline
            if deadline is not None and deadline > now:
                self._next_deadline = min(self._next_deadline, deadline)
            elif deadline is not None:
                for part in pool.queue:
                    if not part.lease.outlives_job:
                        self._slots.give_back(pool, part, part.waiting.copy())
                self._slots.drop_if_empty(pool)


def _kind_of(lease: wire.Lease) -> tuple[str, TaskSpec]:
    """Tasks that agree in this need the same group, limits and hooks, so they may share a batch."""
    return lease.origin, structs.replace(lease.spec.without_command, env=None, workdir=None)


def _deadline(now: float, seconds_left: float | None) -> float | None:
    return None if seconds_left is None else now + seconds_left
