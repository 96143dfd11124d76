"""Sorts the bytes of several steps between one link to the head and their shepherd."""

from collections.abc import Sequence
from contextlib import suppress

import trio

from hpcnode.launcher import stepframes as frames
from hpcnode.protocol.connections.link import LINK_ERRORS, Link


async def relay_bundle(head: Link, steps: Sequence[trio.SocketStream]) -> None:
    """Until the head closes. See `OpenStep.others` for the frames."""
    sending = trio.Lock()

    async def to_head(place: int) -> None:
        with suppress(*LINK_ERRORS):
            while True:
                data = await _receive(steps[place])
                async with sending:
                    await head.stream.send_all(frames.pack(place, data))
                if not data:
                    return

    async with trio.open_nursery() as nursery:
        for place in range(len(steps)):
            nursery.start_soon(to_head, place)
        with suppress(ValueError, *LINK_ERRORS):
            await _to_shepherd(head, steps)
        nursery.cancel_scope.cancel()


async def _receive(step: trio.SocketStream) -> bytes:
    try:
        return bytes(await step.receive_some(frames.CHUNK_BYTES))
    except LINK_ERRORS:
        return b""


async def _to_shepherd(head: Link, steps: Sequence[trio.SocketStream]) -> None:
    buffer = bytearray()
    while received := await head.receive_bytes():
        buffer += received
        while frame := frames.unpack(buffer):
            place, data = frame
            if place >= len(steps):
                raise ValueError("the bundle has no such step")
            with suppress(*LINK_ERRORS):  # The client hears of it from `to_head`.
                await (steps[place].send_all(data) if data else steps[place].aclose())
