"""A shepherd's connection to a step's client, which may break and be made again."""

import socket
import struct
from collections.abc import Callable

from hpcnode.launcher import stepframes as frames
from hpcnode.launcher.loop import READ, WRITE, Loop


class StepLink:
    """`on_change` is called after each event on the connection, its loss included."""

    def __init__(
        self, loop: Loop, on_frame: Callable[[int, bytes], None], on_change: Callable[[], None]
    ) -> None:
        self._loop, self._on_frame, self._on_change = loop, on_frame, on_change
        self._client: socket.socket | None = None
        self._received = bytearray()
        self._unseen = bytearray()  # the stream of frames, from byte `_seen` on
        self._seen = self._inputs = 0
        self.most_unseen = frames.UNSEEN_BYTES
        self.takes_input = False  # A client keeps its input back from a step that did not start.
        self._sent: int | None = None  # None until this connection's client has said where it is

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    @property
    def is_full(self) -> bool:
        return len(self._unseen) >= self.most_unseen

    @property
    def is_delivered(self) -> bool:
        return not self._unseen

    def attach(self, client: socket.socket, received: bytearray) -> None:
        self.close()
        client.setblocking(False)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, frames.UNSEEN_BYTES)
        self._client, self._received, self._sent = client, received, None
        self._on_ready()

    def send(self, kind: int, data: bytes = b"") -> None:
        self._unseen += frames.HEADER.pack(kind, len(data))
        self._unseen += data
        self._rewatch()

    def close(self) -> None:
        if self._client:
            self._loop.unwatch(self._client.fileno())
            self._client.close()
            self._client = None

    def _rewatch(self) -> None:
        if self._client:
            has_more = self._sent is not None and self._sent < self._seen + len(self._unseen)
            events = READ | WRITE if has_more else READ
            self._loop.watch(self._client.fileno(), self._on_ready, events)

    def _on_ready(self) -> None:
        assert self._client
        try:
            self._receive(self._client)
            if self._sent is not None and self._sent < self._seen + len(self._unseen):
                with memoryview(self._unseen)[self._sent - self._seen :] as rest:
                    self._sent += self._client.send(rest)
        except BlockingIOError:
            pass
        except (OSError, ValueError, struct.error):
            self.close()
        self._rewatch()
        self._on_change()

    def _receive(self, client: socket.socket) -> None:
        try:
            if not (data := client.recv(4 * frames.CHUNK_BYTES)):
                raise ConnectionResetError
            self._received += data
        except BlockingIOError:
            pass
        while frame := frames.unpack(self._received):
            if frame[0] != frames.SEEN:
                if frame[0] == frames.INPUT:
                    self._inputs += 1
                self._on_frame(*frame)
                continue
            # A client with no memory of the step starts at the oldest frame that is still here.
            end = self._seen + len(self._unseen) if self._sent is None else self._sent
            seen = min(max(frames.COUNT.unpack(frame[1])[0], self._seen), end)
            del self._unseen[: seen - self._seen]
            self._seen = seen
            if self._sent is None:
                self._sent = seen
                if self.takes_input:
                    client.send(frames.pack(frames.INPUTS_HAD, frames.COUNT.pack(self._inputs)))
