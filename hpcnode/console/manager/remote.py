"""The head, as the manager's screens reach it without ever blocking."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from hpcnode.client.connection import Connection
from hpcnode.console.feed import Feed, SilentConnection, first_snapshot
from hpcnode.console.manager.lines import CommandWriter
from hpcnode.protocol.requests import Request, ViewCluster

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Action:
    """A change, and the command line that makes the same change."""

    line: str
    done: str
    perform: Callable[[Connection], object]


class Remote(CommandWriter):
    def __init__(self, scheduler: str | None) -> None:
        """It asks for a login, if one is needed, while the terminal is still free."""
        super().__init__(scheduler)
        with Connection(scheduler) as connection:
            cluster = connection.call(ViewCluster())
            self.feed = Feed(connection.address, first_snapshot(connection))
        self.user, self.user_with_rights = cluster.user, cluster.user_with_rights
        self.is_operator = cluster.is_operator and not cluster.is_admin
        self._connection = SilentConnection(connection.address)

    async def run(self, work: Callable[[Connection], R]) -> R:
        """On a thread that does not hold up the exit, however long the head takes."""
        future: Future[R] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(self._connection))
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return await asyncio.wrap_future(future)

    async def ask(self, request: Request[R]) -> R:
        return await self.run(lambda connection: connection.call(request))

    def close(self) -> None:
        self.feed.stop()
        self._connection.close()
