"""Reaching into a running job as its owner. The client's code blocks, so each way has a thread."""

import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from hpcnode.client.inside import steps, tunnels
from hpcnode.model.errors import HpcnodeError, Refused, Unreachable
from hpcnode.portal import limits
from hpcnode.portal.errors import HttpError
from hpcnode.portal.head_access import UserConnection
from hpcnode.protocol.steps import AttemptAddress, FindAttempt, StepSpec, TunnelEnd

_MOST_READ = 4096
_STILL_STARTING = 75
_AWAIT_SOCKET = f"""\
cd "$HPCNODE_SCRATCH" || exit
for _ in $(seq 50); do [ -S "$1" ] && exec head -c {_MOST_READ} "$2"; sleep 0.2; done
exit {_STILL_STARTING}"""


def running_attempt(head: UserConnection, wanted: FindAttempt) -> AttemptAddress:
    if not (attempt := head.call(wanted)):
        raise Refused(f"Job {wanted.job} has no such task running yet.", "Wait until it starts.")
    return attempt


def await_server(
    head: UserConnection, attempt: AttemptAddress, end: TunnelEnd, file: str = "/dev/null"
) -> bytes:
    """Wait some seconds for its socket, and then give what a file beside that holds."""
    said = bytearray()

    def keep(_rank: int, _stream: int, data: bytes) -> None:
        said.extend(data[: _MOST_READ - len(said)])

    argv = ["/bin/sh", "-c", _AWAIT_SOCKET, "sh", end.name, file]
    spec = StepSpec(argv=argv, anywhere=True, owner_only=True, patience=10.0)
    (ending,) = steps.run_steps(head, attempt, [(attempt.nodes[0][0], spec)], on_output=keep)
    if ending.message:
        raise Refused(ending.message)
    if ending.exit_code == _STILL_STARTING:
        raise Refused(f"Job {attempt.job} has not started its server yet.", "See its output.")
    return bytes(said)


class JobChannel:
    """This side of a socket whose other side a thread carries into the job."""

    def __init__(
        self, carry: Callable[[socket.socket], None], when_over: Callable[[], None]
    ) -> None:
        near, far = socket.socketpair()
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(near))
        self._error: HpcnodeError | None = None

        def run() -> None:
            with far:
                try:
                    carry(far)
                except HpcnodeError as error:
                    self._error = error
                finally:
                    when_over()

        threading.Thread(target=run, daemon=True).start()

    async def send(self, data: bytes) -> None:
        try:
            await self._stream.send_all(data)
        except trio.BrokenResourceError:
            raise self._error or Unreachable("The job closed the connection.") from None

    async def receive(self) -> bytes:
        """Empty at its end."""
        with suppress(trio.BrokenResourceError):
            if data := await self._stream.receive_some():
                return bytes(data)
        if self._error:
            raise self._error
        return b""

    @property
    def is_quiet(self) -> bool:
        """Neither data nor its end waits to be read."""
        return not self._stream.socket.is_readable()

    def close(self) -> None:
        self._stream.socket.close()


class Channels:
    """A channel counts until its thread ends, which a program in the job can put off."""

    def __init__(self) -> None:
        self._room: dict[str, threading.Semaphore] = defaultdict(
            partial(threading.Semaphore, limits.JOB_CONNECTIONS)
        )

    def open(self, head: UserConnection, carry: Callable[[socket.socket], None]) -> JobChannel:
        room = self._room[head.holder.user]
        if not room.acquire(blocking=False):
            raise HttpError(
                429,
                f"You have {limits.JOB_CONNECTIONS} connections into jobs, which is the limit.",
                "Close some terminals, windows or notebooks.",
            )
        return JobChannel(carry, room.release)

    def tunnel(self, head: UserConnection, attempt: AttemptAddress, end: TunnelEnd) -> JobChannel:
        return self.open(head, partial(tunnels.carry, head, attempt, attempt.nodes[0][0], end))
