"""Letting many pages share one request to the head."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


class OneAtATime:
    """Whoever comes while the work for a key is under way waits for that, and does none."""

    def __init__(self) -> None:
        self._running: dict[Hashable, trio.Event] = {}

    async def run(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        """The other's work may have failed, so look at the outcome and come again."""
        if key in self._running:
            await self._running[key].wait()
            return
        self._running[key] = trio.Event()
        try:
            await work()
        finally:
            self._running.pop(key).set()


class RecentAnswers(Generic[T]):
    def __init__(self, most: int, is_kept: Callable[[T], bool] = lambda _: True) -> None:
        self._most, self._is_kept = most, is_kept
        self._answers: dict[Hashable, tuple[float, T]] = {}  # oldest first
        self._fetching = OneAtATime()

    async def get(self, key: Hashable, max_age: float, fetch: Callable[[], Awaitable[T]]) -> T:
        own: list[T] = []

        async def renew() -> None:
            own.append(await fetch())
            self._answers.pop(key, None)
            if self._is_kept(own[0]):
                self._answers[key] = trio.current_time(), own[0]
            if len(self._answers) > self._most:
                del self._answers[next(iter(self._answers))]

        oldest = trio.current_time() - max_age
        while key not in self._answers or self._answers[key][0] < oldest:
            await self._fetching.run(key, renew)
            if own:
                return own[0]
        return self._answers[key][1]
