"""A limit on how many do some slow work at once, for each key."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import trio


class KeyedLimiter:
    """At most `at_once` holders for each key, first come first. An idle key costs nothing."""

    def __init__(self, at_once: int = 1) -> None:
        self._at_once = at_once
        self._limiters: WeakValueDictionary[Hashable, trio.CapacityLimiter] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, key: Hashable) -> AsyncIterator[None]:
        async with self._limiters.setdefault(key, trio.CapacityLimiter(self._at_once)):
            yield
