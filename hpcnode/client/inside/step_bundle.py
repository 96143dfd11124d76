"""Several steps of one node on one connection: see `OpenStep.others`."""

from contextlib import suppress
from typing import TYPE_CHECKING

from hpcnode.launcher import stepframes as frames

if TYPE_CHECKING:
    from _socket import socket


class StepBundle:
    """Steps are known by their place in the request."""

    def __init__(self, stream: "socket", count: int) -> None:
        self.stream = stream
        self.places = set(range(count))  # that are open
        self._to_send, self._received = bytearray(), bytearray()

    def send(self, place: int, data: bytes) -> None:
        if place in self.places:
            for start in range(0, len(data), frames.CHUNK_BYTES):
                self._to_send += frames.pack(place, data[start : start + frames.CHUNK_BYTES])

    def leave(self, place: int) -> None:
        if place in self.places:
            self.places.remove(place)
            self._to_send += frames.pack(place)

    def flush(self) -> None:
        if self._to_send:
            with suppress(OSError):  # Reading finds that it is broken.
                self.stream.sendall(self._to_send)
            self._to_send.clear()

    def read(self) -> list[tuple[int, bytes]]:
        """What has come for each place. No bytes mean that its connection has broken."""
        try:
            # More than a TLS record holds, so none is left over where `poll` cannot see it.
            data = self.stream.recv(4 * frames.CHUNK_BYTES)
        except OSError:
            data = b""
        if not data:
            return [(place, b"") for place in sorted(self.places)]
        self._received += data
        return list(iter(lambda: frames.unpack(self._received), None))

    def close(self) -> None:
        self.flush()
        self.stream.close()
