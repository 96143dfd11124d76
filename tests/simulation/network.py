"""Simulated connections. They carry the real frames."""

import trio

from hpcnode.protocol import framing


class Wire:
    """One direction of a connection: in order, late at times, and silent under a partition."""

    def __init__(self, world, cut_until, delay=None):
        self.world, self._cut_until = world, cut_until
        self._delay = delay or world.delay
        self.deliver = None
        self.is_open = True
        self._last = 0.0

    def send(self, data):
        """`None` is the close. What was sent before it may still arrive."""
        if not self.is_open:
            return
        world = self.world
        self._last = max(self._last, world.now + self._delay(), self._cut_until())
        world.later(self._last - world.now + 1e-9, self._arrive, data)
        self._last += 1e-6
        self.is_open = data is not None

    def _arrive(self, data):
        if self.deliver:
            self.deliver(data)


class WireStream(trio.abc.Stream):
    """A head's end of a connection."""

    def __init__(self, incoming, outgoing):
        self._world, self._outgoing = incoming.world, outgoing
        self._received, self._is_at_end = bytearray(), False
        self._readers = trio.lowlevel.ParkingLot()
        incoming.deliver = self._arrive

    def _arrive(self, data):
        if data is None:
            self._is_at_end = True
        elif not self._is_at_end:
            self._received += data
        self._readers.unpark_all()
        self._world.wake_trio()

    def close(self):
        self._outgoing.send(None)
        self._arrive(None)

    def fall_silent(self):
        """As when the machine loses power: the other end is told nothing."""
        self._outgoing.is_open = False

    async def receive_some(self, max_bytes=None):
        await trio.lowlevel.checkpoint_if_cancelled()
        while not (self._received or self._is_at_end):
            await self._readers.park()
        data = bytes(self._received[:max_bytes])
        del self._received[:max_bytes]
        return data

    async def send_all(self, data):
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._outgoing.is_open:
            raise trio.BrokenResourceError
        self._outgoing.send(bytes(data))

    async def wait_send_all_might_not_block(self):
        await trio.lowlevel.checkpoint()

    async def aclose(self):
        self.close()
        await trio.lowlevel.checkpoint()


def bodies_of(data):
    """Of the whole frames that one write holds."""
    while data:
        end = framing.HEADER_BYTES + framing.body_size(data[: framing.HEADER_BYTES])
        yield data[framing.HEADER_BYTES : end]
        data = data[end:]
