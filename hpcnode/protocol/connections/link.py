"""Frames over a trio stream, for the roles. The client has its own blocking form."""

import socket
import ssl
from contextlib import suppress
from typing import Any

import trio

from hpcnode.model import limits
from hpcnode.protocol import framing

# Whatever a broken connection can raise.
LINK_ERRORS = (OSError, EOFError, trio.BrokenResourceError, trio.ClosedResourceError)
_RELAY_BYTES = 1 << 19
_RECORD_BYTES = 1 << 14  # the most that one TLS record holds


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
        return bytes(await self.stream.receive_some(_RELAY_BYTES))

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


class _RecordJoiner(ssl.SSLObject):
    """A relay's read takes all records that have come: a turn of the loop each triples the cost."""

    def read(self, len: int = 1024, buffer: Any = None) -> bytes:
        if len < _RELAY_BYTES or buffer is not None:
            return super().read(len, buffer)
        records = [super().read(_RECORD_BYTES)]
        with suppress(ssl.SSLError):  # The next read meets a real fault again.
            for _ in range(len // _RECORD_BYTES - 1):
                if not records[-1]:
                    break
                records.append(super().read(_RECORD_BYTES))
        return b"".join(records)


def tls_stream(
    transport: trio.SocketStream, context: ssl.SSLContext, *, server_name: str | None = None
) -> trio.SSLStream[trio.SocketStream]:
    context.sslobject_class = _RecordJoiner
    return trio.SSLStream(
        transport,
        context,
        server_hostname=server_name,
        server_side=context.protocol == ssl.PROTOCOL_TLS_SERVER,
        https_compatible=True,
    )


class _LargeReads(trio.abc.Stream):
    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        return await self._stream.receive_some(max_bytes or _RELAY_BYTES)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


async def relay(one: Link, other: Link) -> None:
    """Copy bytes both ways until either side closes or breaks."""

    async def pump(source: Link, sink: Link) -> None:
        try:
            while data := await source.receive_bytes():
                await sink.stream.send_all(data)
        except LINK_ERRORS:
            pass
        nursery.cancel_scope.cancel()

    for stream in (one.stream, other.stream):
        if isinstance(stream, trio.SocketStream) and stream.socket.family == socket.AF_UNIX:
            with suppress(OSError):  # Unlike that of TCP, this buffer does not grow by itself.
                stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _RELAY_BYTES)
        if isinstance(stream, trio.SSLStream):
            stream.transport_stream = _LargeReads(stream.transport_stream)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump, one, other)
        nursery.start_soon(pump, other, one)
