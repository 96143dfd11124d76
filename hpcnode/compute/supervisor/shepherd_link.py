"""The daemon's connection to one shepherd."""

import secrets
import signal
import socket
from collections.abc import Callable
from math import inf
from typing import Any

import trio

from hpcnode.compute.launch.preparing import TaskSetup
from hpcnode.compute.supervisor.instance_batches import Permits
from hpcnode.compute.supervisor.spool import Journal
from hpcnode.launcher import processes
from hpcnode.launcher import protocol as p


class ShepherdLink:
    def __init__(
        self,
        spec: p.ShepherdSpec,
        journal: Journal,
        connection: socket.socket,
        nursery: trio.Nursery,
    ) -> None:
        self.spec, self.journal = spec, journal
        self.shepherd_dir = spec.shepherd_dir.encode(errors="surrogateescape")
        self.pid = self.start_time = 0
        self.key: tuple[int, int] | None = None  # of the attempt that it has
        self.setup: TaskSetup | None = None  # whose template it has
        self.permits: Permits | None = None  # One that was adopted gets no more work.
        self.journal_bytes = 0  # roughly
        self.created_at = p.boot_clock()
        self.idle_since = inf
        self.is_reusable = True
        self.disk_fault = ""  # why it could start nothing, if a disk was full
        self.is_stopping = False
        self._connection, self._nursery = connection, nursery
        self._unsent = bytearray()
        self._questions: dict[int, trio.MemorySendChannel[Any]] = {}

    def send(self, data: bytes) -> None:
        """Never blocks. If the shepherd has died, `listen` finds that out."""
        if self._unsent:
            self._unsent += data
            return
        try:
            sent = self._connection.send(data)
        except BlockingIOError:
            sent = 0
        except OSError:
            return
        if sent < len(data):
            self._unsent += data[sent:]
            self._nursery.start_soon(self._send_rest)

    def scratch_of(self, key: tuple[int, int]) -> bytes:
        return b"%s/%d.%d" % (self.shepherd_dir, *key)

    def send_message(self, *message: object) -> None:
        self.send(p.frame(message))

    async def ask(self, kind: int, *details: object) -> Any:
        """Its answer, or None if it gives none in time."""
        question_id = secrets.randbits(60)
        self._questions[question_id], answers = trio.open_memory_channel[Any](1)
        try:
            self.send_message(kind, question_id, *details)
            with trio.move_on_after(2):
                return await answers.receive()
        finally:
            del self._questions[question_id]

    def signal(self, number: int) -> None:
        if self.pid:
            processes.signal_exactly(self.pid, self.start_time, number)

    def kill(self) -> None:
        """With its children: one that hangs before its exec holds the shepherd's socket open."""
        tree = processes.with_descendants([self.pid], processes.every_process()) if self.pid else []
        if tree and tree[0].start_time == self.start_time:
            for process in tree:
                processes.signal_exactly(process.pid, process.start_time, signal.SIGKILL)

    def kill_descendants(self) -> None:
        """For a shepherd that cannot, since they have other rights than it has."""
        for process in processes.with_descendants([self.pid], processes.every_process())[1:]:
            processes.signal_exactly(process.pid, process.start_time, signal.SIGKILL)

    def stop(self) -> None:
        """It exits as soon as it has no attempt."""
        self.is_stopping = True
        try:
            self._connection.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    async def _send_rest(self) -> None:
        try:
            while self._unsent:
                await trio.lowlevel.wait_writable(self._connection)
                del self._unsent[: self._connection.send(self._unsent)]
        except (OSError, ValueError, trio.ClosedResourceError):
            self._unsent.clear()

    async def listen(self, on_message: Callable[["ShepherdLink", p.Message], None]) -> None:
        """Returns when the shepherd has exited."""
        connection, frames = self._connection, p.FrameReader()
        wait_readable, descriptor = trio.lowlevel.wait_readable, connection.fileno()
        try:
            while True:
                await wait_readable(descriptor)
                try:
                    data = connection.recv(1 << 16)
                except BlockingIOError:
                    continue
                except OSError:
                    return
                if not data:
                    return
                self.journal_bytes += len(data) + 150
                frames.buffer += data
                while frames.buffer and (message := frames.next()):
                    if message[0] == p.HELLO:
                        self.pid, self.start_time = message[1:3]
                    elif message[0] == p.NOT_REUSABLE:
                        self.is_reusable = False
                    elif message[0] == p.DISK_FULL:
                        self.disk_fault = message[1]
                    elif message[0] != p.ANSWER:
                        on_message(self, message)
                    elif message[1] in self._questions:
                        self._questions[message[1]].send_nowait(message[2])
        finally:
            trio.lowlevel.notify_closing(descriptor)
            connection.close()
