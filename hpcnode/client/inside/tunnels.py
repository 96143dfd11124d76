"""Carrying one local connection to something inside a running task."""

import os
import select
import signal
import socket
from collections import deque
from contextlib import closing, suppress

from hpcnode.client.connection import Connection
from hpcnode.client.inside import steps
from hpcnode.client.inside.step_connection import StepConnection
from hpcnode.launcher import stepframes as frames
from hpcnode.model.errors import Refused
from hpcnode.protocol.steps import AttemptAddress, StepSpec, TunnelEnd

_HELD_CHUNKS = 4


def is_listening(connection: Connection, attempt: AttemptAddress, node: str, port: int) -> bool:
    """Raises `Refused` if the port may not be reached. It makes no call to the port."""
    placed = [(node, StepSpec(tunnel=TunnelEnd("probe", port)))]
    (ending,) = steps.run_steps(connection, attempt, placed)
    if ending.message:
        raise Refused(ending.message)
    return ending.exit_code == 0


def listen(port: int) -> socket.socket:
    """Take its calls with `tcp_table.owners_calls`, since every user can reach loopback."""
    return socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)


def inode_of(listener: socket.socket) -> int:
    return os.fstat(listener.fileno()).st_ino


def carry(
    connection: Connection, attempt: AttemptAddress, node: str, end: TunnelEnd, local: socket.socket
) -> None:
    """Until both ways are closed. Raises `Refused` if the far end cannot be reached."""
    with closing(StepConnection(connection, attempt, node, StepSpec(tunnel=end))) as step:
        try:
            _Carrier(step, local).run()
        except OSError:  # The local end broke off.
            step.talk.send(frames.SIGNAL, bytes([signal.SIGKILL]))
        finally:
            step.talk.confirm()


class _Carrier:
    """Neither way waits for the other. A slow reader holds the far end back, since the shepherd
    sends only so much that has not been confirmed."""

    def __init__(self, step: StepConnection, local: socket.socket) -> None:
        self._step, self._local = step, local
        self._outputs: deque[bytes] = deque()
        self._is_reading, self._has_ended = True, False
        step.talk.confirms_at_once, step.talk.most_inputs = False, frames.TUNNEL_INPUTS_IN_FLIGHT
        local.setblocking(False)

    def run(self) -> None:
        step, talk = self._step, self._step.talk
        step.connect()
        while self._outputs or not self._has_ended:
            events = select.POLLOUT if self._outputs else 0
            if self._is_reading and talk.wants_input and not self._has_ended:
                events |= select.POLLIN
            poll = select.poll()
            if events:
                poll.register(self._local, events)
            assert step.stream
            if not self._has_ended:
                poll.register(step.stream, select.POLLIN)
            if step.stream.fileno() in dict(poll.poll()):
                self._receive()
            self._write()
            self._read()
            if len(self._outputs) <= _HELD_CHUNKS:
                talk.confirm(frames.TUNNEL_UNSEEN_BYTES // 3)  # Each costs every relay a turn.
            step.flush()

    def _receive(self) -> None:
        for kind, data in self._step.advance():
            if kind == frames.FAILED:
                raise Refused(data.decode(errors="replace"))
            if kind == frames.STDOUT:
                self._outputs.append(data)
            self._has_ended |= kind == frames.EXIT

    def _write(self) -> None:
        with suppress(BlockingIOError):
            while self._outputs:
                if not (data := self._outputs[0]):
                    self._local.shutdown(socket.SHUT_WR)
                elif rest := data[self._local.send(data) :]:
                    self._outputs[0] = rest
                    return
                self._outputs.popleft()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            while self._is_reading and self._step.talk.wants_input:
                data = self._local.recv(frames.CHUNK_BYTES)
                self._step.talk.send(frames.INPUT, data)
                self._is_reading = bool(data)
