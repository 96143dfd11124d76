"""The smallest event loop that serves: descriptors with callbacks, and signals that wake it."""

import os
import select
import signal
from collections.abc import Callable

READ, WRITE = select.POLLIN, select.POLLOUT


def ignore(*_: object) -> None:
    """A handler that does nothing. Unlike SIG_IGN, it is not passed on to programs."""


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._wake_up, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, ignore)
        self.was_signalled = False
        self.watch(self._wake_up, self._on_signal)

    def watch(self, descriptor: int, callback: Callable[[], object], events: int = READ) -> None:
        self._callbacks[descriptor] = callback
        self._poll.register(descriptor, events)

    def unwatch(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def turn(self, seconds: float | None) -> None:
        milliseconds = None if seconds is None else min(max(seconds, 0), 3600) * 1000
        for descriptor, _ in self._poll.poll(milliseconds):
            if callback := self._callbacks.get(descriptor):
                callback()

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._wake_up)
        os.close(self._waker)

    def _on_signal(self) -> None:
        os.read(self._wake_up, 4096)
        self.was_signalled = True
