"""Apply a batch, commit once, then speak. If a commit fails, go back to what is stored."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio

from hpcnode.head.apply import apply
from hpcnode.head.core import cycle, recovery, settings
from hpcnode.head.events import Event
from hpcnode.head.runtime.clock import SteadyClock
from hpcnode.head.runtime.quarantine import Quarantine
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.effects import Effect
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Stored
from hpcnode.head.state.sites import SendToSite
from hpcnode.head.store import reads, writes
from hpcnode.head.store.database import DiskDatabase, StoreFailure
from hpcnode.head.store.reserve import free_bytes
from hpcnode.model.errors import Refused
from hpcnode.model.settings.config import HeadConfig
from hpcnode.protocol.grid import Status

log = logging.getLogger(__name__)
R = TypeVar("R")

_PROBE_SECONDS = 0.5
_LONGEST_PAUSE = 8.0
_PROBE_BYTES = 256 << 10
_FULL = "the disk is full"


class RolledBack(Exception):
    """What was done since the last commit has been undone."""


def _cannot_write(folder: Path, cause: str) -> str:
    return f"The head cannot write to {folder}: {cause}."


def _gathering_seconds(state: HeadState, spoke_to_sites_at: float) -> float:
    """News from nodes and sites waits this long after a commit, since each has a fixed cost."""
    least = 0.025 if state.now < spoke_to_sites_at + 0.1 else 0.001
    return min(0.1, least + len(state.nodes.by_name) // 10 * 0.001)


class _CommitOutcome:
    def __init__(self) -> None:
        self.done = trio.Event()
        self.failed = False


class Engine:
    def __init__(self, database: DiskDatabase, config: HeadConfig, stored: Stored) -> None:
        self.database = database
        self.config = config
        self.fault = ""  # while set, nothing may change, but for the next
        self.is_on_reserve = False  # the disk is full, and cancels and deletions are served
        self.faults: dict[str, str] = {}  # what needs an administrator, by who noticed it
        self.quarantine = Quarantine(self.faults)
        self.perform: Callable[[Effect], None] = lambda effect: None
        self.on_commit: list[Callable[[Commit, float], None]] = []  # and the seconds it took
        self.on_reset: list[Callable[[], None]] = []  # peers must say again what went unheard
        self._clock = SteadyClock(stored)
        self._state = recovery.recover(config, stored, self._clock.now())
        self._state.usage.free_bytes = free_bytes(database.path.parent)
        self.quarantine.impose(self._state)
        self._clock.align(self._state)
        self._wake = trio.Event()
        self._is_awaited = trio.Event()  # a caller waits for the next commit
        self._spoke_to_sites_at = 0.0
        self._next = _CommitOutcome()
        self._writing: _CommitOutcome | None = None
        self._defect: Exception | None = None
        self._may_recur = True
        self._log_holds_secrets = True  # it may, after a crash
        self._pause, self._recovered_at = _PROBE_SECONDS, float("-inf")

    @property
    def state(self) -> HeadState:
        """The state, at this moment. Fetch it anew after every `await`."""
        self._state.now = self._clock.now()
        return self._state

    def apply(self, event: Event[R]) -> R:
        """Change the state. `settled` tells when the change is on disk."""
        result = apply(self.state, event)
        if not cycle.is_quiet(self._state):
            self.poke()
        return result

    def poke(self) -> None:
        """Something has changed: end the batch."""
        self._wake.set()

    def configure(self, config: HeadConfig) -> None:
        self.config = config
        settings.configure(self.state, config)
        self.poke()

    def set_fault(self, source: str, fault: str) -> None:
        """Log it, and show it in `cluscfg view` until `source` gives an empty one."""
        if not fault:
            self.faults.pop(source, None)
        elif fault != self.faults.get(source):
            self.faults[source] = fault
            log.error(fault)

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
        commit = self._writing if cycle.is_quiet(self._state) else self._next
        if commit:
            if commit is self._next:
                self.poke()
                if hurry:
                    self._is_awaited.set()
            await commit.done.wait()
            if commit.failed:
                raise RolledBack

    async def run(self) -> None:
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
                with trio.move_on_after(max(0.0, cycle.next_wake(state) - state.now)):
                    await self._wake.wait()
            if not self._is_awaited.is_set():
                with trio.move_on_at(gather_until):
                    await self._is_awaited.wait()

    async def _turn(self) -> None:
        state = self.state
        if self._defect:
            raise self._defect
        self._watch_disk(state)
        self._clock.align(state)
        batch = cycle.finish_batch(state)
        if batch.changes:
            began = time.monotonic()
            await writes.commit(self.database, batch.changes, from_reserve=self.is_on_reserve)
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
        cycle.committed(state, batch.changes)

    def _watch_disk(self, state: HeadState) -> None:
        """A disk counts as full a little early, before results would lose their output to it."""
        reserve = self.database.reserve
        if state.counters.job or self.is_on_reserve:  # Before, there is nothing to cancel.
            reserve.fill()
        free = free_bytes(self.database.path.parent)
        if self.is_on_reserve and reserve.is_whole and free >= reserve.size // 2:
            self.is_on_reserve = state.usage.disk_is_full = False
            self._resume()
        elif not self.is_on_reserve and free < reserve.size // 4:
            raise StoreFailure(_FULL)
        state.usage.free_bytes = 0 if self.is_on_reserve else free

    def _turn_to_reserve(self) -> None:
        self.is_on_reserve = self._state.usage.disk_is_full = True
        self._state.usage.free_bytes, self._defect = 0, None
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
            self.distrust(StoreFailure(_FULL))
        self.check_writable(frees=frees)

    def distrust(self, error: Exception, *, may_recur: bool = False) -> None:
        """A handler broke off midway, so memory may be inconsistent and must not be stored.

        A request is over once it is refused, but what a node says `may_recur` until it is heard.
        """
        if not self._defect:  # Later ones may only be its consequences.
            self._defect, self._may_recur = error, may_recur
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
            is_full = was_on_reserve or free_bytes(folder) < _PROBE_BYTES or "full" in str(error)
            self.fault = _cannot_write(folder, _FULL if is_full else str(error))
            log.error(self.fault)
        else:
            self.fault = "The head met a fault of its own, and is going back to its last commit."
            log.error(self.fault, exc_info=error)
        await self._reload()
        is_over = error is self._defect and not self._may_recur
        if not (is_over or isinstance(error, StoreFailure)):
            is_over = self.quarantine.blame(self.state, error)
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
            is_full = free_bytes(folder) < _PROBE_BYTES
        # Once more, so that the nodes' time to reconnect starts now.
        await self._reload()
        if is_full:
            self.fault, self._recovered_at = _cannot_write(folder, _FULL), trio.current_time()
            self._turn_to_reserve()
        else:
            self._resume()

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
        sessions = self._state.nodes.sessions
        self._state = recovery.recover(self.config, stored, self._clock.now())
        self._state.nodes.sessions = sessions
        self._state.usage.free_bytes = free_bytes(self.database.path.parent)
        self.quarantine.impose(self._state)
        self._clock.align(self._state)
