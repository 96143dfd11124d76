"""A standing connection between two heads, on which either may ask, whoever dialled."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import msgpack

from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.connections.rpc import RpcConnection, RpcLimits
from hpcnode.protocol.framing import Call, ProtocolError, Reply
from hpcnode.protocol.grid import Envelope, Hello, LinkMessage
from hpcnode.protocol.node import Answer, Ask, Pong

_DECODER = msgpack.Decoder(LinkMessage | Ask | Answer | Pong)
_LIMITS = RpcLimits(queued_messages=20_000, calls=128, silence_seconds=20.0, ping_seconds=4.0)
_MOST_GREETINGS = 16


class SiteLink(RpcConnection[LinkMessage]):
    def __init__(
        self, session: int, complete: Callable[[Envelope], Awaitable[Envelope]], term: int = 0
    ) -> None:
        """`complete` adds to an envelope what is too large or too secret to be kept in it."""
        super().__init__(_DECODER, _LIMITS)
        self.session = session
        self.term = term  # of the other head, if that one dialled
        self._complete = complete
        self._greetings = 0

    def transmit(self, message: LinkMessage) -> None:
        self.send_later(partial(self._completed, message))

    async def serve(
        self,
        link: Link,
        receive: Callable[[LinkMessage], None],
        answer: Callable[[Call], Awaitable[Reply]],
    ) -> str:
        """Until the connection ends. Says why it did."""

        def checked(message: LinkMessage) -> None:
            self._greetings += isinstance(message, Hello)
            if self._greetings > _MOST_GREETINGS:
                raise ProtocolError("It cannot agree on where the link stands.")
            receive(message)

        return (await self.run(link, checked, answer)).cause

    async def _completed(self, message: LinkMessage) -> LinkMessage:
        if isinstance(message, Envelope) and message.is_partial:
            return await self._complete(message)
        return message
