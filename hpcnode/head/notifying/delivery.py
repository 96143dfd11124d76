"""Working through the stored notifications, beside the head and never in its way.

Each medium has its own loop, in which owners take turns. One owner's arrive in order, and a
failure delays only that owner's. Each is removed once it is sent, so a crash may repeat it.
"""

import logging
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import trio

from hpcnode.head.events.notifications import NotificationsSettled
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.parts.notifications import Medium, Notification, media_of

if TYPE_CHECKING:
    from hpcnode.head.notifying.sending import Undelivered

log = logging.getLogger(__name__)

_KEPT_SECONDS = 86400.0
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 60.0
_TURNS_IN_ROUND = 20  # After these, owners whose notifications are newer join in.


class _Retry(NamedTuple):
    due: float
    pause: float
    reason: str


class Notifier:
    def __init__(self, head: Head) -> None:
        self._head = head
        self._couriers = [_Courier(head, medium) for medium in Medium]
        head.engine.on_reset.append(self.wake)

    def wake(self) -> None:
        if self._head.state.notifications.by_id:
            for courier in self._couriers:
                courier.wake()


class _Courier:
    def __init__(self, head: Head, medium: Medium) -> None:
        self._head, self._medium = head, medium
        self._is_running = False
        self._news = trio.Event()
        self._retries: dict[str, _Retry] = {}  # by owner

    def wake(self) -> None:
        self._news.set()
        if not self._is_running:
            self._is_running = True
            self._head.spawn(self._run)

    async def _run(self) -> None:
        try:
            while True:
                self._news = trio.Event()
                await self._round()
                self._show_fault()
                await trio.sleep(0.05)  # A round looks at all that wait.
                due = min((retry.due for retry in self._retries.values()), default=float("inf"))
                # While the head cannot write, only its recovery is worth waking for.
                with trio.move_on_at(float("inf") if self._head.engine.fault else due):
                    await self._news.wait()
        finally:
            self._is_running = False

    async def _round(self) -> None:
        queues = self._waiting()
        self._retries = {owner: retry for owner, retry in self._retries.items() if owner in queues}
        try:
            await self._head.engine.settled(hurry=False)
        except RolledBack:
            self._news.set()
            return
        for _ in range(_TURNS_IN_ROUND):
            for owner, queue in queues.items():
                if self._head.engine.fault:
                    return
                retry = self._retries.get(owner)
                is_due = retry is None or retry.due <= trio.current_time()
                if queue and is_due and await self._deliver(queue[0]):
                    queue.popleft()
        if any(queue and owner not in self._retries for owner, queue in queues.items()):
            self._news.set()

    def _waiting(self) -> dict[str, deque[Notification]]:
        """By owner, the oldest first. Those that are too old, or have no address, are given up."""
        state = self._head.state
        is_on = self._medium in media_of(state.config.notify)
        own = (note for note in state.notifications.by_id.values() if note.medium is self._medium)
        queues: dict[str, deque[Notification]] = {}
        stale = []
        for note in sorted(own, key=lambda note: note.id):
            if is_on and state.now - note.at < _KEPT_SECONDS:
                queues.setdefault(note.owner, deque()).append(note)
            else:
                stale.append(note.id)
        if stale:
            why = "they are a day old" if is_on else "that is no longer configured"
            log.warning(f"{len(stale):,} notifications by {self._medium} are given up: {why}.")
            self._settle(stale)
        return queues

    async def _deliver(self, note: Notification) -> bool:
        """False if it is to be tried again."""
        failure = await self._send(note)
        last = self._retries.pop(note.owner, None)
        if failure and not failure.is_final:
            pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
            self._retries[note.owner] = _Retry(trio.current_time() + pause, pause, failure.reason)
            return False
        if failure:
            log.warning(f"The {self._medium} for job {note.job_id} is given up: {failure.reason}.")
        self._settle([note.id])
        return True

    async def _send(self, note: Notification) -> "Undelivered | None":
        from hpcnode.head.notifying import sending  # The mail library loads only when it is used.

        state = self._head.state
        if self._medium not in media_of(state.config.notify):
            return sending.Undelivered("that is no longer configured", is_final=True)
        at = state.wall(note.at)
        assert at is not None
        return await trio.to_thread.run_sync(
            sending.send, state.config.notify, note, state.site_name, at, abandon_on_cancel=True
        )

    def _settle(self, ids: list[int]) -> None:
        if not self._head.engine.fault:  # Else the head reloads its state, with these in it.
            self._head.engine.apply(NotificationsSettled(ids))

    def _show_fault(self) -> None:
        fault = ""
        if self._retries:
            reason = min(retry.reason for retry in self._retries.values())
            fault = f"Notifications by {self._medium} wait: {reason}. Check [notify]."
        self._head.engine.set_fault(f"notify {self._medium}", fault)
