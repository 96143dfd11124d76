"""Apply a batch, commit once, then speak. If a commit fails, go back to what is stored."""

import logging
import shutil
import time
from collections.abc import Callable

import trio

from hpcnode.head.clock import SteadyClock
from hpcnode.head.core import cycle, recovery, settings
from hpcnode.head.core.records import Changes, Stored
from hpcnode.head.core.state import Effect, HeadState
from hpcnode.head.grid.messages import Status
from hpcnode.head.grid.records import Transmit
from hpcnode.head.quarantine import Quarantine
from hpcnode.head.store import reads, writes
from hpcnode.head.store.database import Database, StoreFailure
from hpcnode.model.config import HeadConfig
from hpcnode.model.errors import Refused

log = logging.getLogger(__name__)

_PROBE_SECONDS = 0.5
_LONGEST_PAUSE = 8.0
_PROBE_BYTES = 256 << 10


class RolledBack(Exception):
    """What was done since the last commit has been undone."""


def _gathering_seconds(state: HeadState, spoke_to_sites_at: float) -> float:
    """News from nodes and sites waits this long after a commit, since each has a fixed cost."""
    least = 0.025 if state.now < spoke_to_sites_at + 0.1 else 0.001
    return min(0.1, least + len(state.nodes) // 10 * 0.001)


class _Commit:
    def __init__(self) -> None:
        self.done = trio.Event()
        self.failed = False


class Engine:
    def __init__(self, database: Database, config: HeadConfig, stored: Stored) -> None:
        self.database = database
        self.config = config
        self.fault = ""  # while set, nothing may change
        self.faults: dict[str, str] = {}  # what needs an administrator, by who noticed it
        self.quarantine = Quarantine(self.faults)
        self.perform: Callable[[Effect], None] = lambda effect: None
        self.on_commit: list[Callable[[Changes, float], None]] = []  # and the seconds it took
        self.on_reset: list[Callable[[], None]] = []  # the state has been replaced
        self._clock = SteadyClock(stored)
        self._state = recovery.recover(config, stored, self._clock.now())
        self.quarantine.impose(self._state)
        self._clock.align(self._state)
        self._wake = trio.Event()
        self._is_awaited = trio.Event()  # a caller waits for the next commit
        self._spoke_to_sites_at = 0.0
        self._next = _Commit()
        self._writing: _Commit | None = None
        self._defect: Exception | None = None
        self._may_recur = True
        self._log_holds_secrets = True  # it may, after a crash
        self._pause, self._recovered_at = _PROBE_SECONDS, float("-inf")

    @property
    def state(self) -> HeadState:
        """The state, at this moment. Fetch it anew after every `await`."""
        self._state.now = self._clock.now()
        return self._state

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

    def check_writable(self) -> None:
        if self.fault:
            raise Refused(
                f"{self.fault} Nothing new is accepted meanwhile; running tasks go on.",
                "Make room if its disk is full, or else see its log. Service resumes by itself.",
            )

    async def settled(self, *, hurry: bool = True) -> None:
        """Wait until all that has been done so far is on disk."""
        if self.fault:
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
            commit, self._next, self._wake = self._next, _Commit(), trio.Event()
            self._writing, self._is_awaited = commit, trio.Event()
            try:
                await self._turn()
            except Exception as error:
                await self._roll_back(commit, error)
                continue
            self._writing = None
            commit.done.set()
            if self._log_holds_secrets:
                await self._empty_log()
            state = self.state
            gather_until = trio.current_time() + _gathering_seconds(state, self._spoke_to_sites_at)
            if not state.touched:
                with trio.move_on_after(max(0.0, cycle.next_wake(state) - state.now)):
                    await self._wake.wait()
            if not self._is_awaited.is_set():
                with trio.move_on_at(gather_until):
                    await self._is_awaited.wait()

    async def _turn(self) -> None:
        state = self.state
        if self._defect:
            raise self._defect
        self._clock.align(state)
        batch = cycle.finish_batch(state)
        if batch.changes:
            began = time.monotonic()
            await writes.commit(self.database, batch.changes)
            seconds = time.monotonic() - began
            self._log_holds_secrets |= batch.changes.erases_secrets
            if batch.changes.erases_secrets:
                await self._empty_log()
            for listener in self.on_commit:
                listener(batch.changes, seconds)
        for effect in batch.effects:
            self.perform(effect)
            if isinstance(effect, Transmit) and not isinstance(effect.message, Status):
                self._spoke_to_sites_at = state.now
        cycle.committed(state, batch.changes)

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

    async def _roll_back(self, commit: _Commit, error: Exception) -> None:
        folder = self.database.path.parent
        if isinstance(error, StoreFailure):
            is_full = shutil.disk_usage(folder).free < _PROBE_BYTES or "full" in str(error)
            cause = "the disk is full" if is_full else error
            self.fault = f"The head cannot write to {folder}: {cause}."
            log.error(self.fault)
        else:
            self.fault = "The head met a fault of its own, and is going back to its last commit."
            log.error(self.fault, exc_info=error)
        await self._reload()
        is_over = error is self._defect and not self._may_recur
        if not (is_over or isinstance(error, StoreFailure)):
            is_over = self.quarantine.blame(self.state, error)
        for waiting in (commit, self._next):
            waiting.failed = True
            waiting.done.set()
        self._next, self._writing = _Commit(), None
        # A batch may need more room than the probe, and then fails again as soon as it returns.
        is_relapse = not is_over and trio.current_time() - self._recovered_at < _LONGEST_PAUSE
        self._pause = min(2 * self._pause, _LONGEST_PAUSE) if is_relapse else _PROBE_SECONDS
        while True:
            await trio.sleep(self._pause)
            try:
                await self.database.empty_log()
            except StoreFailure:
                pass  # It needs room itself; the probe decides.
            try:
                await writes.probe(self.database, _PROBE_BYTES)
                break
            except StoreFailure:
                continue
        # Once more, so that the nodes' time to reconnect starts now.
        await self._reload()
        self.fault, self._defect, self._recovered_at = "", None, trio.current_time()
        log.info("The head can write again.")
        for listener in self.on_reset:
            listener()

    async def _reload(self) -> None:
        while True:
            try:
                stored = await reads.everything_live(self.database)
                break
            except StoreFailure as error:
                log.error(f"The head cannot read its database: {error}.")
                await trio.sleep(5)
        sessions = self._state.sessions
        self._state = recovery.recover(self.config, stored, self._clock.now())
        self._state.sessions = sessions
        self.quarantine.impose(self._state)
        self._clock.align(self._state)
