"""The events and the overview, which all users may see. One request serves all who watch.

It is made in the name of whichever of them needs it first.
"""

from bisect import bisect_right
from functools import partial

import msgspec
import trio

from hpcnode.model.views import JobEvent
from hpcnode.portal.answers import Write, event
from hpcnode.portal.head_access import UserConnection, in_thread
from hpcnode.portal.overview import overview_of
from hpcnode.portal.sharing import OneAtATime, RecentAnswers
from hpcnode.protocol.overview import WatchOverview
from hpcnode.protocol.requests import ReadEvents

_POLL_SECONDS = 5.0
_GATHER_SECONDS = 0.1  # between polls, so that a burst of events costs the head few requests
_KEPT_EVENTS = 5000
_OVERVIEW_SECONDS = 1.0
# Of all streams together, so that many cost no more than a few dozen.
_EVENT_WRITES_A_SECOND, _OVERVIEW_WRITES_A_SECOND, _OUTPUT_POLLS_A_SECOND = 100, 25, 20

Numbered = tuple[int, bytes]


def _encoded(after: int, events: list[JobEvent]) -> list[Numbered]:
    """The numbers jump where the head has restarted, or has forgotten events."""
    found = [(each.sequence, event("job", each, each.sequence)) for each in events]
    if events and events[0].sequence != after + 1:
        found.insert(0, _reset(events[0].sequence - 1))
    return found


def _reset(sequence: int) -> Numbered:
    return sequence, event("reset", {}, sequence)


class Feeds:
    def __init__(self) -> None:
        self.following_output = 0  # streams
        self._following = 0  # streams of events
        self._events: list[Numbered] = []  # all that came after `_since`, up to `_latest`
        self._since = self._latest = 0
        self._polling = OneAtATime()
        self._overviews = RecentAnswers[msgspec.Raw](1)
        self._version, self._overview = "", msgspec.Raw()

    async def catch_up(self, head: UserConnection, after: int | None) -> tuple[int, bytes]:
        """Where the events stand now, and those since `after`, from the head itself."""
        now, _ = await in_thread(partial(head.call, ReadEvents(None, 0.0)))
        if not self._latest:
            self._since = self._latest = now
        if after is None or after == now:
            return now, b"id: %d\n\n" % now
        found: list[JobEvent] = []
        if after < now:
            _, found = await in_thread(partial(head.call, ReadEvents(after, 0.0)))
        missed = _encoded(after, found) or [_reset(now)]
        return missed[-1][0], b"".join(text for _, text in missed)

    async def follow_events(self, head: UserConnection, after: int, write: Write) -> None:
        self._following += 1
        try:
            await self._relay_events(head, after, write)
        finally:
            self._following -= 1

    async def _relay_events(self, head: UserConnection, after: int, write: Write) -> None:
        while True:
            if after >= self._latest:
                await self._polling.run("", partial(self._poll, head))
                continue
            if after < self._since:
                after, text = await self.catch_up(head, after)
            else:
                news = self._events[bisect_right(self._events, after, key=lambda each: each[0]) :]
                after, text = self._latest, b"".join(text for _, text in news)
            await write(text)

    async def _poll(self, head: UserConnection) -> None:
        await trio.sleep(max(_GATHER_SECONDS, self._following / _EVENT_WRITES_A_SECOND))
        latest, found = await in_thread(partial(head.call, ReadEvents(self._latest, _POLL_SECONDS)))
        self._events += _encoded(self._latest, found)
        self._latest = latest
        if len(self._events) > 2 * _KEPT_EVENTS:
            self._since = self._events[-_KEPT_EVENTS - 1][0]
            del self._events[:-_KEPT_EVENTS]

    async def overview(self, head: UserConnection) -> msgspec.Raw:
        def fetch() -> tuple[str, msgspec.Raw]:
            snapshot = head.call(WatchOverview(self._version, 0.0))
            if snapshot is None:
                return self._version, self._overview
            return snapshot.version, msgspec.Raw(msgspec.json.encode(overview_of(snapshot)))

        async def renew() -> msgspec.Raw:
            self._version, self._overview = await in_thread(fetch)
            return self._overview

        return await self._overviews.get("", _OVERVIEW_SECONDS, renew)

    async def follow_overview(self, head: UserConnection, write: Write) -> None:
        shown = None
        while True:
            overview = await self.overview(head)
            if overview is not shown:
                await write(event("overview", overview))
            shown = overview
            await trio.sleep(max(_OVERVIEW_SECONDS, self._following / _OVERVIEW_WRITES_A_SECOND))

    def output_pause(self) -> float:
        """Output is each owner's own, so its followers share a rate instead of a request."""
        return self.following_output / _OUTPUT_POLLS_A_SECOND
