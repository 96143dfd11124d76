"""Finding the active one of several heads, and noticing that another has taken over.

A head that is not active breaks off the TLS handshake. One that is frozen or cut off says nothing
at all, so no address waits for another.
"""

import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import trio

from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, NotPermitted, Unreachable
from hpcnode.protocol.connections import async_dialling, dialling, rpc
from hpcnode.protocol.connections.dialling import Dial, ReplacedHead, Trust
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.heads import FindHeads, Heads


class Found(NamedTuple):
    link: Link  # greeted; the caller closes it
    dial: Dial
    heads: Heads


@dataclass(frozen=True)
class Search:
    """For a head in `term` or a later one."""

    term: int
    trust: Trust
    authority: str
    context: ssl.SSLContext

    async def connect(self, addresses: Sequence[str]) -> Found:
        """Waits out a take-over."""
        found: list[Found] = []
        refusals: list[NotPermitted] = []
        failures: dict[str, HpcnodeError] = {}

        async def keep_trying(address: str, has_failed: trio.Event) -> None:
            for pause in dialling.pauses():
                try:
                    found.append(await self._ask_as_member(address))
                    break
                except NotPermitted as refusal:
                    refusals.append(refusal)
                    break
                except HpcnodeError as failure:
                    failures[address] = failure
                has_failed.set()
                await trio.sleep(pause)
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.cancel_scope.deadline = trio.current_time() + 2 * limits.HANDSHAKE_SECONDS
                for address in addresses:
                    nursery.start_soon(keep_trying, address, has_failed := trio.Event())
                    with trio.move_on_after(dialling.HEAD_START_SECONDS):
                        await has_failed.wait()
            if found:
                return found.pop(0)
        finally:
            for spare in found:
                await spare.link.close()
        raise refusals[0] if refusals else dialling.no_active_head(addresses, failures)

    async def successor(
        self, addresses: Sequence[str], pause: Callable[[], Awaitable[None]]
    ) -> Heads:
        """Waits until a head answers at one of these in a later term, with a `pause` each time."""
        later: list[Heads] = []
        standby = dialling.StandbyAddress()

        async def watch(address: str) -> None:
            while True:
                await pause()
                if standby.is_elsewhere(address):
                    continue
                try:
                    found = await self._ask(address, self.context)
                except HpcnodeError as failure:
                    standby.note(address, failure)
                    if not isinstance(failure, Unreachable):
                        await trio.sleep(dialling.STRANGER_SECONDS)
                    continue
                standby.note(address, None)
                await found.link.close()
                if found.heads.term > self.term:
                    later.append(found.heads)
                    nursery.cancel_scope.cancel()
                return  # A term has one head, so this is only another of its addresses.

        async with trio.open_nursery() as nursery:
            for address in addresses:
                nursery.start_soon(watch, address)
            await trio.sleep_forever()
        return later[0]

    async def _ask_as_member(self, address: str) -> Found:
        try:
            return await self._ask(address, self.context)
        except NotPermitted:
            # A replaced head may never have heard of this member, which must not leave for that.
            found = await self._ask(address, dialling.pinned_context(self.authority))
            await found.link.close()
            raise

    async def _ask(self, address: str, context: ssl.SSLContext) -> Found:
        dial = Dial([address], self.trust, context)
        link = await async_dialling.connect(dial)
        try:
            heads = await rpc.call(link, FindHeads(self.term), limits.HANDSHAKE_SECONDS)
            if heads.term < self.term:
                raise ReplacedHead(address, heads.term, self.term)
        except BaseException:
            await link.close()
            raise
        return Found(link, dial, heads)
