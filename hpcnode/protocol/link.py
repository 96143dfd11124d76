"""Frames over a trio stream, for the roles. The client has its own blocking form."""

from typing import Any

import trio

from hpcnode.model import limits
from hpcnode.protocol import framing

# Whatever a broken connection can raise.
LINK_ERRORS = (OSError, EOFError, trio.BrokenResourceError, trio.ClosedResourceError)


class Link:
    """One sender and one receiver at a time. After a cancelled send it must be closed."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream = stream
        self.heard_at = 0.0  # when bytes of a frame last came, on trio's clock
        self._buffer = bytearray()

    async def greet(self, peer: str) -> None:
        await self.stream.send_all(framing.PREAMBLE)
        framing.check_preamble(bytes(await self._read(len(framing.PREAMBLE))), peer)

    async def send(self, message: object) -> None:
        await self.stream.send_all(framing.frame(message))

    async def receive_body(self, most: int = limits.FRAME_BYTES) -> bytearray:
        """One frame's bytes. Raises `EOFError` when the peer has closed."""
        await self._fill(framing.HEADER_BYTES)
        size = framing.body_size(self._buffer[: framing.HEADER_BYTES], most)
        # The header stays in the buffer until the body is whole, so a cancel loses nothing.
        await self._fill(framing.HEADER_BYTES + size)
        del self._buffer[: framing.HEADER_BYTES]
        return self._cut(size)

    async def receive(self, value_type: Any, most: int = limits.FRAME_BYTES) -> Any:
        return framing.decode(await self.receive_body(most), value_type)

    async def receive_bytes(self) -> bytes:
        """Whatever comes next, unframed, for relaying. Empty when the peer has closed."""
        if self._buffer:
            return bytes(self._cut(len(self._buffer)))
        return bytes(await self.stream.receive_some(1 << 16))

    async def close(self) -> None:
        await trio.aclose_forcefully(self.stream)

    async def _read(self, size: int) -> bytearray:
        await self._fill(size)
        return self._cut(size)

    def _cut(self, size: int) -> bytearray:
        data = self._buffer[:size]
        del self._buffer[:size]
        return data

    async def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            data = await self.stream.receive_some(1 << 16)
            if not data:
                raise EOFError("the peer closed the connection")
            self._buffer += data
            self.heard_at = trio.current_time()


async def relay(one: Link, other: Link) -> None:
    """Copy bytes both ways until either side closes or breaks."""

    async def pump(source: Link, sink: Link) -> None:
        try:
            while data := await source.receive_bytes():
                await sink.stream.send_all(data)
        except LINK_ERRORS:
            pass
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, one, other)
        nursery.start_soon(pump, other, one)
