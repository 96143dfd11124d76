"""Finding the active one of several heads, and noticing that another has taken over.

A head that is not active breaks off the TLS handshake. One that is frozen or cut off says nothing
at all, so no address waits for another.
"""

import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import trio

from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, NotPermitted, Unreachable
from hpcnode.protocol.connections import async_dialling, dialling, rpc
from hpcnode.protocol.connections.dialling import Dial, ReplacedHead, StandingBy, Trust
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.heads import FindHeads, Heads


class Found(NamedTuple):
    link: Link  # greeted; the caller closes it
    dial: Dial
    heads: Heads


@dataclass(frozen=True)
class Search:
    """For the active head, by a caller that was last told `heads`."""

    heads: Heads
    trust: Trust
    authority: str
    context: ssl.SSLContext

    async def connect(self, addresses: Sequence[str]) -> Found:
        """Where there is a standby, this waits out a take-over."""
        if not self.heads.others:
            dial = Dial(addresses, self.trust, self.context)
            with suppress(StandingBy):
                return Found(await async_dialling.connect(dial), dial, self.heads)
        return await self._race(addresses)

    async def _race(self, addresses: Sequence[str]) -> Found:
        found: list[Found] = []
        refusals: list[NotPermitted] = []
        failures: dict[str, HpcnodeError] = {}
        known, refer_at = list(addresses), trio.current_time() + dialling.REFERRAL_SECONDS

        async def keep_trying(address: str, has_failed: trio.Event) -> None:
            nonlocal refer_at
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
                if isinstance(failures[address], StandingBy) and trio.current_time() > refer_at:
                    refer_at = inf
                    for other in set(await self._referral(address)) - set(known):
                        known.append(other)
                        nursery.start_soon(keep_trying, other, trio.Event())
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
        raise refusals[0] if refusals else dialling.no_active_head(known, failures)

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
                if found.heads.term > self.heads.term:
                    later.append(found.heads)
                    nursery.cancel_scope.cancel()
                return  # A term has one head, so this is only another of its addresses.

        async with trio.open_nursery() as nursery:
            for address in addresses:
                nursery.start_soon(watch, address)
            await trio.sleep_forever()
        return later[0]

    async def _referral(self, standby: str) -> Sequence[str]:
        try:
            dial = dialling.referral_dial(standby, self.trust, self.authority)
            link = await async_dialling.connect(dial)
            try:
                return (await rpc.call(link, FindHeads(), limits.HANDSHAKE_SECONDS)).others
            finally:
                await link.close()
        except HpcnodeError:
            return ()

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
            heads = await rpc.call(link, FindHeads(self.heads.term), limits.HANDSHAKE_SECONDS)
            if heads.term < self.heads.term:
                raise ReplacedHead(address, heads.term, self.heads.term)
        except BaseException:
            await link.close()
            raise
        return Found(link, dial, heads)
