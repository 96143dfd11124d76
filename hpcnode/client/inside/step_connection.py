"""One step's connection to its shepherd, which is opened again whenever it breaks."""

import os
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.client.inside.step_bundle import StepBundle
from hpcnode.launcher import stepframes as frames
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol.requests import Request
from hpcnode.protocol.steps import (
    AttemptAddress,
    OpenStep,
    StepSpec,
)

if TYPE_CHECKING:
    from _socket import socket

_OPENING_SECONDS = 60.0


def open_stream(connection: Connection, request: Request[None], patience: float) -> "socket":
    """A socket of its own on which `request` was granted. An outage is waited out."""
    deadline, pause = time.monotonic() + patience, 0.02
    while True:
        channel = None
        try:
            channel = connection.open_channel()
            channel.exchange(request, "", _OPENING_SECONDS).result(None)
            stream, channel = channel.stream, None
            return stream
        except (OSError, Unreachable) as error:
            if time.monotonic() > deadline:
                raise Unreachable(f"The task's node cannot be reached: {error}") from None
        finally:
            if channel:
                channel.stream.close()
        time.sleep(pause)
        pause = min(pause * 2, 1.0)


class StepConnection:
    def __init__(
        self, connection: Connection, attempt: AttemptAddress, node: str, spec: StepSpec
    ) -> None:
        self.node, self.spec = node, replace(spec, name=spec.name or os.urandom(12).hex())
        self.talk = frames.StepClient()
        self.stream: socket | None = None
        self.bundled: tuple[StepBundle, int] | None = None  # and its place there; or `stream`
        self._connection, self._attempt = connection, attempt

    def connect(self) -> None:
        self.close()
        job, lease, position = self._attempt.job, self._attempt.lease, self._attempt.position
        patience = FOR_EVER if self.spec.patience is None else self.spec.patience
        request = OpenStep(job, lease, position, self.node, self.spec)
        self.stream = open_stream(self._connection, request, patience)
        self.talk.begin()
        self.flush()

    def flush(self) -> None:
        if self.bundled:
            self.bundled[0].send(self.bundled[1], bytes(self.talk.to_send))
        # The shepherd always reads, so this cannot block for long.
        try:
            if self.stream and self.talk.to_send:
                self.stream.sendall(self.talk.to_send)
        except OSError:
            pass  # Reading finds that it is broken.
        self.talk.to_send.clear()

    def read(self) -> list[tuple[int, bytes]]:
        assert self.stream
        try:
            # More than a TLS record holds, so none is left over where `poll` cannot see it.
            data = self.stream.recv(4 * frames.CHUNK_BYTES)
        except OSError:
            data = b""
        if not data:
            time.sleep(0.05)
            self.connect()
        return self.talk.receive(data)

    def advance(self) -> list[tuple[int, bytes]]:
        """Open it, or read what has come."""
        was_open = bool(self.stream)
        try:
            if was_open:
                return self.read()
            self.connect()
        except HpcnodeError as error:
            lost = " Its last output may be missing." if was_open else ""
            return [(frames.FAILED, f"{error}{lost}".encode())]
        return []

    def close(self) -> None:
        if self.bundled:
            self.flush()
            self.bundled[0].leave(self.bundled[1])
            self.bundled = None
        if self.stream:
            self.flush()
            self.stream.close()
            self.stream = None


class ServerConnection(StepConnection):
    """A world's server on one node."""

    unsent = errors = b""

    def flush(self) -> None:
        while self.unsent and self.talk.wants_input:
            self.talk.send(frames.INPUT, self.unsent[: frames.CHUNK_BYTES])
            self.unsent = self.unsent[frames.CHUNK_BYTES :]
        super().flush()
