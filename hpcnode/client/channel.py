"""Frames over a blocking socket: the client's form of `protocol.link`, which needs trio."""

import os
from _socket import socket
from typing import TypeVar

from hpcnode.protocol import framing
from hpcnode.protocol.requests import Request

R = TypeVar("R")


class Channel:
    """One open socket, used by one thread at a time."""

    def __init__(self, stream: socket, peer: str) -> None:
        self.stream = stream
        self.peer = peer
        self._is_greeted = False
        self.pid = os.getpid()

    def exchange(self, request: Request[R], key: str, seconds: float) -> framing.Reply:
        data = framing.frame(request.as_call(key=key))
        self.stream.settimeout(seconds)
        try:
            self.stream.sendall(data if self._is_greeted else framing.PREAMBLE + data)
        except (BrokenPipeError, ConnectionResetError):
            pass  # A head that hung up may have said why first.
        if not self._is_greeted:
            framing.check_preamble(bytes(self._read(len(framing.PREAMBLE))), self.peer)
            self._is_greeted = True
        reply: framing.Reply = framing.decode(self.read_frame(), framing.Reply)
        return reply

    def read_frame(self) -> bytearray:
        return self._read(framing.body_size(self._read(framing.HEADER_BYTES)))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self.stream.recv_into(rest)
            if not count:
                raise ConnectionResetError("it closed the connection")
            rest = rest[count:]
        return data
