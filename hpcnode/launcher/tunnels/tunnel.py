"""A tunnel: a step that is a connection, not a process. Empty STDOUT ends its output."""

import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import inf

from hpcnode.launcher import stepframes as frames
from hpcnode.launcher.attempt import RunningAttempt
from hpcnode.launcher.loop import READ, WRITE
from hpcnode.launcher.protocol import StepLaunchRequest, boot_clock
from hpcnode.launcher.spawning import CannotStart
from hpcnode.launcher.steplink import StepLink
from hpcnode.launcher.tunnels import ends

_PATIENCE = 120.0
_READS_AT_ONCE = 8
_LAST_READS = 256  # more than the kernel holds for a socket


class Tunnel:
    """`take_caller` gives the oldest program that waits at the display of the step of that name."""

    def __init__(
        self,
        request: StepLaunchRequest,
        attempt: RunningAttempt,
        take_caller: Callable[[str], socket.socket],
    ) -> None:
        assert request.tunnel
        self._kind, self._port, self._name, self._local_end = request.tunnel
        self.attempt, self._loop, self._take_caller = attempt, attempt.loop, take_caller
        self.link = StepLink(attempt.loop, self._handle, self._on_change)
        self.link.most_unseen = frames.TUNNEL_UNSEEN_BYTES
        self.give_up_at = inf
        self._socket: socket.socket | None = None
        self._dialled: ends.OwnPort | None = None  # until the call is through
        self._inputs: deque[bytes] = deque()
        self._is_reading = self._is_writing = True

    def start(self) -> None:
        try:
            if self.attempt.is_ending:
                raise CannotStart("start_failed", "The task is ending.")
            self._connect()
        except (CannotStart, OSError, ValueError) as error:
            self._fail(error)

    def _connect(self) -> None:
        if self._kind == "display":
            self._socket = self._take_caller(self._name)
        elif self._kind == "socket":
            self._socket = ends.dial_socket(self.attempt.request.scratch, self._name)
        else:
            port = ends.OwnPort(self._port, self._local_end, self.attempt.run_as.node)
            if self._kind == "probe":
                self.link.send(frames.EXIT, frames.PAIR.pack(int(not port.listeners), 0))
                return
            self._socket, self._dialled = port.dial(), port
        self.link.takes_input = True

    def _fail(self, error: Exception) -> None:
        if isinstance(error, CannotStart):
            message = error.message
        else:
            why = getattr(error, "strerror", None) or error
            message = f"The connection on {self.attempt.run_as.node} failed: {why}."
        self.give_up()
        self.link.send(frames.FAILED, message.encode(errors="replace"))

    def _handle(self, kind: int, data: bytes) -> None:
        if kind == frames.INPUT and len(self._inputs) > frames.TUNNEL_INPUTS_IN_FLIGHT:
            raise ValueError("too much input")
        if kind == frames.INPUT and self._socket:
            self._inputs.append(data)
        elif kind == frames.SIGNAL:
            self._end()

    def _on_change(self) -> None:
        if self._socket:
            events = WRITE if self._inputs or self._dialled else 0
            if self._is_reading and not self.link.is_full:
                events |= READ
            if events:
                self._loop.watch(self._socket.fileno(), self._on_ready, events)
            else:
                self._loop.unwatch(self._socket.fileno())
        if self.link.is_connected:
            self.give_up_at = inf
        elif self.give_up_at == inf:
            self.give_up_at = boot_clock() + _PATIENCE

    def _on_ready(self) -> None:
        assert self._socket
        try:
            if self._dialled:
                self._dialled.confirm(self._socket)
                self._dialled = None
        except OSError as error:
            self._fail(error)
            return
        try:
            if not self.link.is_full:
                self._read(self._socket, _READS_AT_ONCE)
            self._write(self._socket)
        except OSError:
            self.end_with_last_output()
        if not (self._is_reading or self._is_writing):
            self._end()
        self._on_change()

    def _read(self, source: socket.socket, rounds: int) -> None:
        with suppress(BlockingIOError):
            while self._is_reading and rounds:
                data = source.recv(frames.CHUNK_BYTES)
                self.link.send(frames.STDOUT, data)
                self._is_reading, rounds = bool(data), rounds - 1

    def _write(self, sink: socket.socket) -> None:
        with suppress(BlockingIOError):
            while self._inputs:
                if not (data := self._inputs[0]):
                    sink.shutdown(socket.SHUT_WR)
                    self._is_writing = False
                elif rest := data[sink.send(data) :]:
                    self._inputs[0] = rest
                    return
                self._inputs.popleft()
                self.link.send(frames.TAKEN)

    def end_with_last_output(self) -> None:
        if self._socket and not self._dialled:
            with suppress(OSError):
                self._read(self._socket, _LAST_READS)
        self._end()

    def _end(self) -> None:
        if self._socket:
            self.give_up()
            self.link.send(frames.EXIT, frames.PAIR.pack(0, 0))

    def give_up(self) -> None:
        if self._socket:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            self._socket = None

    @property
    def is_finished(self) -> bool:
        return not self._socket and self.link.is_delivered and not self.link.is_connected
