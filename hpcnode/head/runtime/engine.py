"""Apply a batch, commit once, then speak. If a commit fails, go back to what is stored."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import trio

from hpcnode.head.apply import apply, recover
from hpcnode.head.events import Event
from hpcnode.head.events.batches import (
    BatchEnded,
    ClockSet,
    Committed,
    DiskMeasured,
    FaultMet,
    Tick,
)
from hpcnode.head.events.cluster import Configured
from hpcnode.head.runtime.clock import SteadyClock, SystemClocks
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.effects import Effect
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import SendToSite
from hpcnode.head.state.records import Stored
from hpcnode.head.store import reads, writes
from hpcnode.head.store.database import DiskDatabase, StoreFailure
from hpcnode.head.views import batches
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.faults import Fault
from hpcnode.model.settings.config import HeadConfig
from hpcnode.protocol.files import Piece
from hpcnode.protocol.grid import Status

log = logging.getLogger(__name__)
R = TypeVar("R")

_PROBE_SECONDS = 0.5
_LONGEST_PAUSE = 8.0
_PROBE_BYTES = 256 << 10
_FULL = "the disk is full"


class RolledBack(Exception):
    """What was done since the last commit has been undone."""


def own_fault(error: Exception) -> HpcnodeError:
    bug = error.__cause__ if isinstance(error, Fault) else error
    return HpcnodeError(
        f"The head met a fault of its own ({type(bug).__name__}), and changed nothing.",
        "Its log has the details; please report them.",
    )


def _cannot_write(folder: Path, cause: str) -> str:
    return f"The head cannot write to {folder}: {cause}."


def _gathering_seconds(state: HeadState, spoke_to_sites_at: float) -> float:
    """News from nodes and sites waits this long after a commit, since each has a fixed cost."""
    least = 0.025 if state.now < spoke_to_sites_at + 0.1 else 0.001
    return min(0.1, least + len(state.nodes.by_name) // 10 * 0.001)


class Standby(Protocol):
    async def commit(self, changes: Commit, write: Callable[[], Awaitable[None]]) -> None:
        """Send it while `write` stores it here, and return when it may be acknowledged."""

    async def confirm_loaded(self) -> None:
        """Return when the commits that this head started with may be acknowledged."""

    async def share(self, owner: str, piece: Piece) -> None:
        """Pass on part of a large file, which a later commit will name."""


class _CommitOutcome:
    def __init__(self) -> None:
        self.done = trio.Event()
        self.failed = False


class Engine:
    def __init__(
        self, database: DiskDatabase, config: HeadConfig, stored: Stored, clocks: SystemClocks
    ) -> None:
        self.database = database
        self.config = config
        self.fault = ""  # while set, nothing may change, but for the next
        self.is_on_reserve = False  # the disk is full, and cancels and deletions are served
        self.faults: dict[str, str] = {}  # what needs an administrator, by who noticed it
        self.perform: Callable[[Effect], None] = lambda effect: None
        self.on_commit: list[Callable[[Commit, float], None]] = []  # and the seconds it took
        self.standby: Standby | None = None
        self.on_higher_term: Callable[[int], None] = lambda term: None  # that a node has seen
        self.on_reset: list[Callable[[], None]] = []  # peers must say again what went unheard
        self._clock = SteadyClock(stored, clocks)
        self._state = recover(config, stored, self._clock.now())
        self._measure_disk()
        apply(self._state, ClockSet(self._clock.align()))
        self._wake = trio.Event()
        self._is_awaited = trio.Event()  # a caller waits for the next commit
        self._spoke_to_sites_at = 0.0
        self._next = _CommitOutcome()
        self._writing: _CommitOutcome | None = None
        self._defect: Exception | None = None
        self._log_holds_secrets = True  # it may, after a crash
        self._pause, self._recovered_at = _PROBE_SECONDS, float("-inf")

    @property
    def state(self) -> HeadState:
        """The state, at this moment. Fetch it anew after every `await`."""
        apply(self._state, Tick(self._clock.now()))
        return self._state

    def apply(self, event: Event[R]) -> R:
        """Change the state. `settled` tells when the change is on disk."""
        try:
            result = apply(self.state, event)
        except HpcnodeError:
            raise
        except Exception as error:
            self.distrust(error)
            raise own_fault(error) from None
        if not batches.is_quiet(self._state):
            self.poke()
        return result

    def poke(self) -> None:
        """Something has changed: end the batch."""
        self._wake.set()

    def configure(self, config: HeadConfig) -> None:
        self.apply(Configured(config))
        self.config = config
        self.poke()

    def set_fault(self, source: str, fault: str) -> None:
        """Log it, and show it in `cluscfg view` until `source` gives an empty one."""
        if not fault:
            self.faults.pop(source, None)
        elif fault != self.faults.get(source):
            self.faults[source] = fault
            log.error(fault)

    def all_faults(self) -> list[str]:
        faults = (self.fault, *self.faults.values(), *self._state.quarantine.aside.values())
        return [fault for fault in faults if fault]

    @property
    def is_read_only(self) -> bool:
        return bool(self.fault) and not self.is_on_reserve

    def check_writable(self, *, frees: bool = False) -> None:
        """A change that `frees` is a cancel or a deletion."""
        if self.is_on_reserve and not frees:
            raise Refused(
                f"{self.fault} Only cancels and deletions are accepted; running tasks go on.",
                "Make room there, as `hpcnode job delete` does. Service resumes by itself.",
            )
        if self.is_read_only:
            raise Refused(
                f"{self.fault} Nothing new is accepted meanwhile; running tasks go on.",
                "Make room if its disk is full, or else see its log. Service resumes by itself.",
            )

    async def settled(self, *, hurry: bool = True) -> None:
        """Wait until all that has been done so far is on disk."""
        if self.is_read_only:
            if self._writing:
                await self._writing.done.wait()
                raise RolledBack
            return
        commit = self._writing if batches.is_quiet(self._state) else self._next
        if commit:
            if commit is self._next:
                self.poke()
                if hurry:
                    self._is_awaited.set()
            await commit.done.wait()
            if commit.failed:
                raise RolledBack

    async def run(self) -> None:
        if self.standby:  # The last commit before a crash may be on this disk alone.
            self._writing = loaded = _CommitOutcome()
            await self.standby.confirm_loaded()
            loaded.done.set()
        while True:
            commit, self._next, self._wake = self._next, _CommitOutcome(), trio.Event()
            self._writing, self._is_awaited = commit, trio.Event()
            try:
                await self._turn()
            except Exception as error:
                await self._roll_back(commit, error)
                continue
            self._writing = None
            commit.done.set()
            if self._log_holds_secrets and not self.is_on_reserve:
                await self._empty_log()
            state = self.state
            gather_until = trio.current_time() + _gathering_seconds(state, self._spoke_to_sites_at)
            if not state.jobs.touched:
                with trio.move_on_after(max(0.0, batches.next_wake(state) - state.now)):
                    await self._wake.wait()
            if not self._is_awaited.is_set():
                with trio.move_on_at(gather_until):
                    await self._is_awaited.wait()

    async def _turn(self) -> None:
        state = self.state
        if self._defect:
            raise self._defect
        self._watch_disk(state)
        apply(state, ClockSet(self._clock.align()))
        batch = apply(state, BatchEnded())
        if batch.changes:
            began = time.monotonic()
            write = partial(
                writes.commit, self.database, batch.changes, from_reserve=self.is_on_reserve
            )
            await (self.standby.commit(batch.changes, write) if self.standby else write())
            seconds = time.monotonic() - began
            self._log_holds_secrets |= batch.changes.erases_secrets
            if batch.changes.erases_secrets:
                await self._empty_log()
            for listener in self.on_commit:
                listener(batch.changes, seconds)
        for effect in batch.effects:
            self.perform(effect)
            if isinstance(effect, SendToSite) and not isinstance(effect.message, Status):
                self._spoke_to_sites_at = state.now
        apply(state, Committed(batch.changes))

    def _watch_disk(self, state: HeadState) -> None:
        """A disk counts as full a little early, before results would lose their output to it."""
        reserve = self.database.reserve
        if state.counters.job or self.is_on_reserve:  # Before, there is nothing to cancel.
            reserve.fill()
        free = self.database.free_bytes()
        if self.is_on_reserve and reserve.is_whole and free >= reserve.size // 2:
            self.is_on_reserve = False
            self._resume()
        elif not self.is_on_reserve and free < reserve.size // 4:
            raise StoreFailure(_FULL, is_full=True)
        apply(state, DiskMeasured(free, self.is_on_reserve))

    def _measure_disk(self) -> None:
        free = self.database.free_bytes()
        apply(self._state, DiskMeasured(free, self.is_on_reserve))

    def _turn_to_reserve(self) -> None:
        self.is_on_reserve, self._defect = True, None
        self._measure_disk()
        for listener in self.on_reset:
            listener()

    def _resume(self) -> None:
        self.fault, self._defect, self._recovered_at = "", None, trio.current_time()
        log.info("The head can write again.")
        for listener in self.on_reset:
            listener()

    def check_still_writable(self, *, frees: bool) -> None:
        """After a handler, which may have made its change as the disk became full."""
        if self.is_on_reserve and not frees:
            self.distrust(StoreFailure(_FULL, is_full=True))
        self.check_writable(frees=frees)

    def distrust(self, error: Exception) -> None:
        """A handler broke off midway, so memory may be inconsistent and must not be stored."""
        if not self._defect:  # Later ones may only be its consequences.
            self._defect = error
        self.poke()

    async def _empty_log(self) -> None:
        try:
            self._log_holds_secrets = not await self.database.empty_log()
        except StoreFailure:
            pass  # Tried again after the next batch.

    async def _roll_back(self, commit: _CommitOutcome, error: Exception) -> None:
        folder, is_full = self.database.path.parent, False
        was_on_reserve, self.is_on_reserve = self.is_on_reserve, False
        if isinstance(error, StoreFailure):
            is_full = was_on_reserve or self.database.free_bytes() < _PROBE_BYTES or error.is_full
            self.fault = _cannot_write(folder, _FULL if is_full else str(error))
            log.error(self.fault)
        else:
            self.fault = "The head met a fault of its own, and is going back to its last commit."
            log.error(self.fault, exc_info=error)
        await self._reload()
        # A request is over once it is refused, but a fault over a job or node may come again.
        is_over = self._blame(error) if isinstance(error, Fault) else error is self._defect
        if is_full and not was_on_reserve:
            self._turn_to_reserve()
        for waiting in (commit, self._next):
            waiting.failed = True
            waiting.done.set()
        self._next, self._writing = _CommitOutcome(), None
        if self.is_on_reserve:
            with suppress(StoreFailure, OSError):
                await self.database.trim_log()
            return
        # A batch may need more room than the probe, and then fails again as soon as it returns.
        is_relapse = not is_over and trio.current_time() - self._recovered_at < _LONGEST_PAUSE
        self._pause = min(2 * self._pause, _LONGEST_PAUSE) if is_relapse else _PROBE_SECONDS
        await trio.sleep(self._pause)
        while not (is_full or await self._can_write()):
            await trio.sleep(self._pause)
            is_full = self.database.free_bytes() < _PROBE_BYTES
        # Once more, so that the nodes' time to reconnect starts now.
        await self._reload()
        if is_full:
            self.fault, self._recovered_at = _cannot_write(folder, _FULL), trio.current_time()
            self._turn_to_reserve()
        else:
            self._resume()

    def _blame(self, fault: Fault) -> bool:
        is_found = apply(self.state, FaultMet(fault))
        if announcement := self._state.quarantine.aside.get(fault.subject):
            log.error(announcement)
        return is_found

    async def _can_write(self) -> bool:
        with suppress(StoreFailure):  # It needs room itself; the probe decides.
            await self.database.empty_log()
        try:
            await writes.probe(self.database, _PROBE_BYTES)
        except StoreFailure:
            return False
        return True

    async def _reload(self) -> None:
        while True:
            try:
                stored = await reads.everything_live(self.database)
                break
            except StoreFailure as error:
                log.error(f"The head cannot read its database: {error}.")
                await trio.sleep(5)
        self._state = recover(self.config, stored, self._clock.now(), self._state)
        self._measure_disk()
        apply(self._state, ClockSet(self._clock.align()))
