"""Watching the cards: their faults, who uses them, and how much each attempt does."""

from collections.abc import Callable
from dataclasses import dataclass

import psutil
import trio
from msgspec import structs

from hpcnode.compute.hardware.gpu_drivers import Reading
from hpcnode.compute.hardware.gpu_inventory import Inventory
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.effects import AttemptGrant, Key, Start
from hpcnode.compute.supervisor.hooks import AttemptSetup
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.launcher import processes
from hpcnode.launcher.protocol import boot_clock
from hpcnode.model.gpus import CardUse, OutsideProcess
from hpcnode.model.text import portable
from hpcnode.protocol.node import Result

_LONGEST_PAUSE = 5.0
_PATIENCE_SECONDS = 60.0
_MOST_NAMED = 5  # of the outside processes on one card


@dataclass(slots=True)
class AttemptGpuUse:
    """None is what no driver has measured."""

    job: int
    busy: float = 0.0  # now, as is the next
    memory: int = 0
    busy_seconds: float | None = None
    peak_memory: int | None = None


class GpuWatch:
    """It is also a hook, which adds to each result what its attempt used."""

    name = "gpus"

    def __init__(self, inventory: Inventory, core: NodeCore, supervisor: Supervisor) -> None:
        self._inventory, self._core, self._supervisor = inventory, core, supervisor
        self.cards: tuple[CardUse, ...] = ()
        self.attempts: dict[Key, AttemptGpuUse] = {}
        self._idle_since: dict[tuple[int, int], float] = {}  # by job and card
        self._unplaced: set[int] = set()  # pids that the last look could not find
        self._looked_at = boot_clock()

    def concerns(self, start: Start) -> bool:
        return bool(start.grant.gpus)

    async def before(self, setup: AttemptSetup) -> str:
        return ""

    async def after(self, note: str, result: Result) -> Result:
        use = self.attempts.pop((result.lease, result.position), None)
        if use is None:
            return result
        return structs.replace(
            result, gpu_busy_seconds=use.busy_seconds, peak_gpu_memory=use.peak_memory
        )

    async def run(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a card goes out of service or comes back."""
        while True:
            settings = self._core.settings
            await trio.sleep(min(settings.heartbeat_interval if settings else 1, _LONGEST_PAUSE))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._give_up_waiting, on_change)
                readings = await trio.to_thread.run_sync(
                    self._inventory.read, abandon_on_cancel=True
                )
                nursery.cancel_scope.cancel()
            if self.note(readings):
                on_change()

    async def _give_up_waiting(self, on_change: Callable[[], None]) -> None:
        await trio.sleep(_PATIENCE_SECONDS)
        self.note([Reading(fault="The driver does not answer.")] * len(self._inventory.cards))
        on_change()

    def note(self, readings: list[Reading]) -> bool:
        """Returns whether other cards than before may be handed out."""
        now, before = boot_clock(), _standing(self.cards)
        seconds, self._looked_at = now - self._looked_at, now
        grants = [grant for grant in self._core.running() if grant.gpus]
        earlier, self.attempts = self.attempts, {}
        for grant in grants:
            use = self.attempts[_key(grant)] = earlier.get(_key(grant), AttemptGpuUse(grant.job))
            use.busy, use.memory = 0.0, 0
        idle_since, self._idle_since = self._idle_since, {}
        unplaced, self._unplaced = self._unplaced, set()
        uses = []
        for number, (card, reading) in enumerate(zip(self._inventory.cards, readings, strict=True)):
            holders = [grant for grant in grants if number in grant.gpus]
            memory, outside = self._attribute(reading, holders, unplaced)
            idle = []
            for job in self._charge(reading, holders, memory, seconds):
                since = self._idle_since[job, number] = idle_since.get((job, number), now)
                idle.append((job, now - since))
            is_by_count = any(card.id not in dict(grant.share.cards) for grant in holders)
            uses.append(
                CardUse(
                    card.id,
                    reading.busy,
                    reading.memory,
                    reading.fault,
                    outside,
                    tuple(idle),
                    is_by_count,
                )
            )
        self.cards = tuple(uses)
        self._core.withhold_cards(frozenset(use.id for use in uses if use.fault or use.outside))
        return _standing(self.cards) != before

    def _attribute(
        self, reading: Reading, holders: list[AttemptGrant], unplaced: set[int]
    ) -> tuple[dict[Key, int], tuple[OutsideProcess, ...]]:
        """The card's memory by the attempts that have processes on it, and all other processes."""
        shepherds = {self._supervisor.shepherd_pid(_key(grant)): _key(grant) for grant in holders}
        memory: dict[Key, int] = {}
        outside = []
        for pid, size in reading.processes.items():
            line = _ancestry(pid)
            if key := next((shepherds[each] for each in line if each in shepherds), None):
                memory[key] = memory.get(key, 0) + size
            elif line:
                outside.append(_outside_process(pid))
            elif not holders:
                # It has just ended, or the daemon is in a container and cannot see it.
                self._unplaced.add(pid)
                if pid in unplaced:
                    outside.append(_outside_process(pid))
        return memory, tuple(outside[:_MOST_NAMED])

    def _charge(
        self, reading: Reading, holders: list[AttemptGrant], memory: dict[Key, int], seconds: float
    ) -> list[int]:
        """Divide the card's work among those that are on it. Returns the jobs that did none."""
        if not memory:  # The driver does not say who is, so all may be.
            memory = {_key(grant): (reading.memory or 0) // len(holders) for grant in holders}
        work: dict[int, float] = {}
        for grant in holders:
            use = self.attempts[_key(grant)]
            if reading.memory is not None:
                use.memory += memory.get(_key(grant), 0)
                use.peak_memory = max(use.peak_memory or 0, use.memory)
            if reading.busy is not None:
                busy = reading.busy / len(memory) if _key(grant) in memory else 0.0
                use.busy += busy
                use.busy_seconds = (use.busy_seconds or 0.0) + busy * seconds
                work[grant.job] = work.get(grant.job, 0.0) + busy
        return [job for job, busy in work.items() if not busy]


def _key(grant: AttemptGrant) -> Key:
    return grant.lease, grant.position


def _standing(uses: tuple[CardUse, ...]) -> list[object]:
    return [(use.fault, use.outside, use.is_held_by_count) for use in uses]


def _ancestry(pid: int) -> list[int]:
    """The process and all above it; empty if it cannot be seen."""
    line: list[int] = []
    while pid not in line and (process := processes.describe(pid)):
        line.append(pid)
        pid = process.parent
    return line


def _outside_process(pid: int) -> OutsideProcess:
    try:
        process = psutil.Process(pid)
        return OutsideProcess(pid, portable(process.username()), portable(process.name()))
    except psutil.Error:
        return OutsideProcess(pid, "unknown", "a process")
