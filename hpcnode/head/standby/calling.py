"""Calling the other head, at all of its addresses at once."""

import ssl

import trio

from hpcnode.head.standby.wire import Greeting, Purpose
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.settings.places import parse_address
from hpcnode.protocol.admin.standby import HeadAddress
from hpcnode.protocol.connections.async_dialling import shake_hands
from hpcnode.protocol.connections.link import LINK_ERRORS, Link
from hpcnode.security import tls

_CONNECT_SECONDS = 1.5
_ANSWER_SECONDS = {Purpose.HAND_OVER: 3.0}  # The other head first ends the commit in hand.


class PeerAbsent(Exception):
    def __init__(self, *, is_refused: bool) -> None:
        self.is_refused = is_refused  # at every address that resolves: its process is gone


async def call(peer: HeadAddress, context: ssl.SSLContext, own: Greeting) -> tuple[Link, Greeting]:
    """The link, which the caller closes, and the other head's greeting."""
    link = await _connect(peer.addresses, context)
    try:
        with trio.fail_after(_ANSWER_SECONDS.get(own.purpose, _CONNECT_SECONDS)):
            await link.greet("The other head")
            await link.send(own)
            return link, await link.receive(Greeting)
    except BaseException as error:
        await link.close()
        if isinstance(error, (trio.TooSlowError, HpcnodeError, *LINK_ERRORS)):
            raise PeerAbsent(is_refused=False) from None
        raise


async def _connect(addresses: list[str], context: ssl.SSLContext) -> Link:
    links: list[Link] = []
    refused, unknown = [], []

    async def attempt(address: str, delay: float) -> None:
        await trio.sleep(delay)
        try:
            stream = await shake_hands(*parse_address(address), context, tls.PEER_NAME)
        except (UnicodeError, *LINK_ERRORS) as error:
            causes = getattr(error.__cause__, "exceptions", [error.__cause__])
            if all(isinstance(cause, ConnectionRefusedError) for cause in causes):
                refused.append(address)
            elif isinstance(error, trio.socket.gaierror):
                unknown.append(address)
            return
        links.append(Link(stream))
        nursery.cancel_scope.cancel()

    try:
        with trio.move_on_after(_CONNECT_SECONDS):
            async with trio.open_nursery() as nursery:
                for place, address in enumerate(addresses):
                    nursery.start_soon(attempt, address, 0.05 * place)
        if not links:
            raise PeerAbsent(is_refused=0 < len(refused) == len(addresses) - len(unknown))
        return links.pop()
    finally:
        for spare in links:
            await spare.close()
