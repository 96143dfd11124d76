"""The caller's end of one worker: threads that feed it calls for as long as its attempt runs."""

import pickle
import select
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from hpcnode.client.connection import Connection
from hpcnode.client.executors import worker
from hpcnode.client.executors.call_queue import CallQueue, PendingCall
from hpcnode.client.executors.calls import add_trace
from hpcnode.client.inside import tunnels
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.text import plural
from hpcnode.protocol.steps import AttemptAddress, TunnelEnd


class WorkerLink:
    def __init__(
        self,
        connection: Connection,
        attempt: AttemptAddress,
        queue: CallQueue,
        count_workers: Callable[[], int],
    ) -> None:
        self.attempt = attempt
        self.has_greeted = self.is_busy = False
        self._connection, self._queue, self._count_workers = connection, queue, count_workers
        self._is_closed = threading.Event()
        self._link: socket.socket | None = None  # while its tunnel stands
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        """It takes no more calls, and those that it has go to others."""
        with self._queue.lock:
            self._is_closed.set()
            self._hang_up(self._link)

    def _hang_up(self, link: socket.socket | None) -> None:
        with self._queue.lock:
            if link and link is self._link:
                link.shutdown(socket.SHUT_RDWR)
                self._link = None
                self._queue.has_calls.notify_all()

    def _run(self) -> None:
        pause = 0.0
        while not self._is_closed.wait(pause):
            pause = min(0.03 + 1.5 * pause, 2.0)  # Until its Python is up, nothing listens.
            with suppress(EOFError, OSError), self._open() as link, link.makefile("rb") as stream:
                try:
                    worker.receive(stream)
                    self.has_greeted, pause = True, 0.0
                    while batch := self._await_batch():
                        self._run_batch(batch, link, stream)
                finally:
                    self._hang_up(link)

    def _open(self) -> socket.socket:
        link, far_end = socket.socketpair()

        def carry() -> None:
            node, end = self.attempt.nodes[0][0], TunnelEnd("socket", name=worker.SOCKET_NAME)
            with far_end, suppress(HpcnodeError):
                tunnels.carry(self._connection, self.attempt, node, end, far_end)
            self._hang_up(link)

        with self._queue.lock:
            self._link = link
            if self._is_closed.is_set():
                self._hang_up(link)
        threading.Thread(target=carry, daemon=True).start()
        return link

    def _await_batch(self) -> list[PendingCall]:
        """Empty once the tunnel has closed."""
        queue = self._queue
        with queue.lock:
            self.is_busy = False
            queue.has_calls.wait_for(lambda: queue.waiting or not self._link)
            # All that an idle worker can have said is that it has died.
            self.is_busy = bool(self._link and not is_readable(self._link.fileno()))
            return queue.take_batch(self._count_workers() or 1) if self.is_busy else []

    def _run_batch(self, batch: list[PendingCall], link: socket.socket, stream: BinaryIO) -> None:
        calls = deque[PendingCall]()
        for call in batch:
            if call.future.begin():
                calls.append(call)
            else:
                self._queue.settle(call, None, is_error=False)
        try:
            worker.send(link, pickle.dumps([call.pickled for call in calls]))
            while calls and (outcome := worker.receive(stream)):
                self._settle(calls.popleft(), outcome)
        except (EOFError, OSError):
            if calls:
                self._blame_first(calls)
            raise
        finally:
            self.is_busy = False
            self._queue.put_back(calls)

    def _settle(self, call: PendingCall, outcome: bytes) -> None:
        try:
            seconds, value, trace = pickle.loads(outcome)
        except BaseException as error:  # Unpickling runs the user's code, which may exit.
            self._queue.settle(call, error, is_error=True)
            return
        self._queue.note_duration(call.function, seconds)
        if trace:
            add_trace(value, self.attempt.job, trace)
        self._queue.settle(call, value, is_error=bool(trace))

    def _blame_first(self, calls: deque[PendingCall]) -> None:
        """Results come one by one, so the worker was making the first call that has none."""
        calls[0].deaths += 1
        if (deaths := calls[0].deaths) > self._queue.reruns and not self._queue.failure:
            job = self.attempt.job
            error = Refused(
                f"{plural(deaths, 'worker')} of job {job} died while making this call.",
                f"See `hpcnode job view {job}` and `hpcnode job output {job} --stderr`.",
            )
            self._queue.settle(calls.popleft(), error, is_error=True)


def is_readable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
