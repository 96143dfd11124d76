"""The node's connections for transfers, apart from the one that carries work and heartbeats."""

import logging
from typing import TypeVar

import trio

from hpcnode.compute.connection.members import OUTAGES
from hpcnode.compute.connection.uplink import Dialler
from hpcnode.protocol.connections import rpc
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.requests import Request

log = logging.getLogger(__name__)

R = TypeVar("R")

_CONNECTIONS = 4
_REPLY_SECONDS = 120.0


class TransferLinks:
    def __init__(self, head: Dialler) -> None:
        self._head = head
        self._idle: list[Link] = []
        self._connections = trio.Semaphore(_CONNECTIONS)
        self._last_outage = ""
        self._was_used = False

    async def call(self, request: Request[R]) -> R:
        """Waits for as long as the head is away, or its disk is full. Raises its refusals."""
        pause = 0.0
        while True:
            try:
                async with self._connections:
                    answer = await self._try(request)
                self._last_outage = ""
                return answer
            except OUTAGES as error:
                outage = str(error) or "The head did not answer."
                if pause > 1 and outage != self._last_outage:
                    log.warning("A transfer of files waits: %s", outage)
                    self._last_outage = outage
            await self.close_idle()
            await trio.sleep(pause)
            pause = min(max(pause * 1.5, 0.05), 2.0)

    async def _try(self, request: Request[R]) -> R:
        self._was_used = True
        link = self._idle.pop() if self._idle else await self._head.dial()
        try:
            answer = await rpc.call(link, request, _REPLY_SECONDS)
        except BaseException:
            await link.close()
            raise
        self._idle.append(link)
        return answer

    async def close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def close_if_unused(self) -> None:
        """Since this was last called."""
        was_used, self._was_used = self._was_used, False
        if not was_used:
            await self.close_idle()
