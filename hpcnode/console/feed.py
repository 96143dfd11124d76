"""Snapshots from the head as they come, through its restarts."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from hpcnode.client.connection import Connection
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol.overview import Snapshot, WatchOverview
from hpcnode.protocol.requests import Request

R = TypeVar("R")

_POLL_SECONDS = 10.0
_PATIENCE = 1.0
_RETRY_SECONDS = 0.5


class SilentConnection(Connection):
    """It never asks for a password, because a screen has the terminal."""

    def call(self, request: Request[R], *, patience: float | None = None) -> R:
        return request.result_of(self._deliver(request, patience))


def first_snapshot(connection: Connection) -> Snapshot:
    while True:
        if snapshot := connection.call(WatchOverview()):
            return snapshot


class Feed:
    """A thread keeps `snapshot` and `trouble` current, and calls `on_change`."""

    def __init__(self, address: str, first: Snapshot) -> None:
        self.snapshot = first
        self.trouble = ""
        self.address = address
        self._received = time.monotonic()
        self._stopped = threading.Event()

    @property
    def now(self) -> float:
        """By the head's clock, which need not agree with this machine's."""
        return self.snapshot.taken_at + time.monotonic() - self._received

    def start(self, on_change: Callable[[], None]) -> None:
        threading.Thread(target=self._follow, args=(on_change,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self, on_change: Callable[[], None]) -> None:
        with SilentConnection(self.address) as connection:
            while not self._stopped.is_set():
                seen = "" if self.trouble else self.snapshot.version
                try:
                    news = connection.call(WatchOverview(seen, _POLL_SECONDS), patience=_PATIENCE)
                except Unreachable:
                    self.trouble = "The head does not answer. This is what it said last."
                except HpcnodeError as error:
                    self.trouble = str(error)
                else:
                    if news is None:
                        continue
                    if news.version != self.snapshot.version:
                        self.snapshot, self._received = news, time.monotonic()
                    self.trouble = ""
                if not self._stopped.is_set():
                    on_change()
                self._stopped.wait(_RETRY_SECONDS if self.trouble else 0)
