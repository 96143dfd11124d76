"""What runs in each task of a pool. The caller reaches its socket through a tunnel.

The task's process only supervises a child, which makes the calls. So a call that ends that child
costs the task neither its cores nor its turn.

The child greets with an empty message. It answers a batch of calls with a message for each, and
with an empty one if it leaves the rest of the batch undone.
"""

import os
import pickle
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, BinaryIO

SOCKET_NAME = "python-worker"
BATCH_SECONDS = 0.05  # after which the rest of a batch goes back, for whichever worker is free
_CALLER_SECONDS = 150.0  # longer than a caller waits out a head that is down
_SIZE_BYTES = 8


def send(link: socket.socket, message: bytes) -> None:
    link.sendall(len(message).to_bytes(_SIZE_BYTES) + message)


def receive(stream: BinaryIO) -> bytes:
    header = stream.read(_SIZE_BYTES)
    size = int.from_bytes(header)
    if len(header) < _SIZE_BYTES or len(message := stream.read(size)) < size:
        raise EOFError
    return message


def call_each(function: Callable[..., Any], chunk: Iterable[tuple[Any, ...]]) -> list[Any]:
    return [function(*arguments) for arguments in chunk]


def main() -> None:
    """Until the caller hangs up, or none comes."""
    listener = socket.socket(socket.AF_UNIX)
    scratch = os.open(os.environ["HPCNODE_SCRATCH"], os.O_RDONLY)  # Its path may be too long.
    listener.bind(f"/proc/self/fd/{scratch}/{SOCKET_NAME}")
    listener.listen()
    listener.settimeout(_CALLER_SECONDS)
    with suppress(TimeoutError):
        while True:
            link, _ = listener.accept()
            child = os.fork()
            if not child:
                listener.close()
                return _serve(link)
            with link:
                if not _outlives(child, link):
                    return None
                link.shutdown(socket.SHUT_RDWR)  # What the child started may hold it open.


def _outlives(child: int, link: socket.socket) -> bool:
    """Wait for the child to end, or the caller to hang up. True if the caller is still there."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    poll = select.poll()
    poll.register(link, select.POLLRDHUP)
    poll.register(woken, select.POLLIN)
    with woken, wake:
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if link.fileno() in dict(poll.poll()):
                return False
            woken.recv(1 << 10)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        if link.fileno() in dict(poll.poll(0)):
            return False
    code = os.waitstatus_to_exitcode(ended[1])
    how = f"exited with {code}" if code >= 0 else f"was ended by signal {-code}"
    print(f"hpcnode: A worker {how}. Another takes its place.", file=sys.stderr, flush=True)
    return True


def _serve(link: socket.socket) -> None:
    import cloudpickle

    with suppress(EOFError, ConnectionError), link.makefile("rb") as stream:
        send(link, b"")
        while True:
            batch, deadline = pickle.loads(receive(stream)), time.monotonic() + BATCH_SECONDS
            for number, call in enumerate(batch):
                if number and time.monotonic() > deadline:
                    send(link, b"")
                    break
                send(link, _make_call(call, cloudpickle.dumps))


def _make_call(call: bytes, dumps: Callable[[object], bytes]) -> bytes:
    """Gives the seconds that it took, its value or error, and the traceback of an error."""
    began, worker = time.monotonic(), os.getpid()
    try:
        function, args, kwargs = pickle.loads(call)
        value = function(*args, **kwargs)
        if os.getpid() != worker:
            sys.exit()
        return dumps((time.monotonic() - began, value, None))
    except BaseException as error:
        # The answer of a process that the call has forked would be taken for the next call's.
        if os.getpid() != worker:
            if isinstance(error, SystemExit):
                raise
            sys.exit(traceback.format_exc())
        seconds, trace = time.monotonic() - began, traceback.format_exc()
        try:
            outcome = dumps((seconds, error, trace))
            pickle.loads(outcome)
        except Exception:
            outcome = pickle.dumps((seconds, RuntimeError(repr(error)), trace))
        return outcome
    finally:
        with suppress(OSError, ValueError, AttributeError):  # A call may have closed or unset it.
            sys.stdout.flush()
