"""Readers' and writers' locks on any number of keys, granted in the order of asking."""

from collections.abc import AsyncIterator, Collection, Hashable
from contextlib import asynccontextmanager

import trio


class KeyLocks:
    """All of a caller's keys are asked for at once, so that no two can wait for each other."""

    def __init__(self) -> None:
        # By key: the event that each holder or waiter sets as it leaves.
        self._shared: dict[Hashable, set[trio.Event]] = {}
        self._exclusive: dict[Hashable, set[trio.Event]] = {}

    @asynccontextmanager
    async def held(
        self, *, shared: Collection[Hashable] = (), exclusive: Collection[Hashable] = ()
    ) -> AsyncIterator[None]:
        left, ahead = trio.Event(), set[trio.Event]()
        for key in shared:
            ahead.update(self._exclusive.get(key, ()))
        for key in exclusive:
            ahead.update(self._exclusive.get(key, ()), self._shared.get(key, ()))
        places = [(self._shared, key) for key in set(shared)]
        places += [(self._exclusive, key) for key in set(exclusive)]
        for askers, key in places:
            askers.setdefault(key, set()).add(left)
        try:
            for other in ahead:
                if not other.is_set():
                    await other.wait()
            yield
        finally:
            left.set()
            for askers, key in places:
                askers[key].remove(left)
                if not askers[key]:
                    del askers[key]
