"""A server's standard streams, which lead to the client that started the ranks."""

import os
import threading
from collections.abc import Callable
from itertools import count

from hpcnode.launcher import protocol as p

OnAnswer = Callable[[list[bytes]], object]


class WorldError(Exception):
    """The ranks cannot be joined. The message is for the user."""


class ClientChannel:
    """The PMIx library calls `tell` and `ask` from a thread of its own."""

    def __init__(self) -> None:
        # What a library prints must not come between the frames.
        self._output = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._frames = p.FrameReader()
        self._tickets = count()
        self._waiting: dict[int, OnAnswer] = {}

    def tell(self, *message: object) -> None:
        with self._lock:
            self._output.write(p.frame(message))
            self._output.flush()

    def ask(self, kind: int, *details: object, then: OnAnswer) -> None:
        ticket = next(self._tickets)
        self._waiting[ticket] = then
        self.tell(kind, ticket, *details)

    def read(self) -> None:
        if not (data := os.read(0, 1 << 16)):
            raise WorldError("Its client went away.")
        self._frames.buffer += data
        while answer := self._frames.next():
            self._waiting.pop(answer[0])(answer[1])


class LoneChannel:
    """For a world of one rank, which has nobody to tell and nobody to wait for."""

    def tell(self, *message: object) -> None:
        pass

    def ask(self, kind: int, *details: object, then: OnAnswer) -> None:
        then([data for data in details if isinstance(data, bytes)])
