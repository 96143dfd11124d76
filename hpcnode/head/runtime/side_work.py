"""Long computations in a thread beside the event loop, so that they hold up nobody."""

import sys
from collections.abc import Callable
from typing import TypeVar

import trio

from hpcnode.head.runtime.limiter import KeyedLimiter

T = TypeVar("T")

# A request gives up the interpreter some fifty times, and waits this long to win it back each time.
_SWITCH_SECONDS = 0.0002
_USUAL_SWITCH_SECONDS = sys.getswitchinterval()


class SideWork:
    def __init__(self) -> None:
        self._turns = KeyedLimiter()
        self._running = 0

    async def run(self, size: int, work: Callable[[], T]) -> T:
        """Each thread slows the loop, so work waits for other work of its order of size."""
        async with self._turns.take(len(str(size))):
            self._running += 1
            sys.setswitchinterval(_SWITCH_SECONDS)
            try:
                return await trio.to_thread.run_sync(work)
            finally:
                self._running -= 1
                if not self._running:
                    sys.setswitchinterval(_USUAL_SWITCH_SECONDS)
