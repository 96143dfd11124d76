"""The daemon's side of the launcher, which it starts again whenever that has died."""

import os
import resource
import socket
import subprocess
import sys
from contextlib import suppress

import trio

import hpcnode.launcher
from hpcnode.launcher import protocol
from hpcnode.model.execution import environment

# A stand-in for the package, so that its own imports do not come along. The path may lie inside
# an archive.
_BOOT = (
    "import sys; package = sys.modules['hpcnode'] = type(sys)('hpcnode'); "
    "package.__path__ = [sys.argv[1]]; from hpcnode.launcher.main import main; "
    "main(int(sys.argv[2]), int(sys.argv[3]))"
)
_NEEDED = ("LD_LIBRARY_PATH", "TZ")
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class LauncherLink:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._socket: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._cleared: dict[str, trio.Event] = {}
        self._lock = trio.Lock()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def start(self) -> socket.socket:
        if self._socket is None:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            package = os.path.dirname(hpcnode.launcher.__path__[0])
            arguments = [package, str(theirs.fileno()), str(_OPEN_FILES)]
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={n: v for n in _NEEDED if (v := environment.of_interpreter(n))},
                    start_new_session=True,
                )
            ours.setblocking(False)
            self._socket = ours
            self._nursery.start_soon(self._listen, ours, self._process)
        return self._socket

    async def fork(self, spec: protocol.ShepherdSpec, descriptors: list[int]) -> trio.Event:
        """Ask for a shepherd. The event is set once the launcher has no more to do with it."""
        async with self._lock:
            while True:
                connection = self.start()
                try:
                    socket.send_fds(connection, [protocol.encode(tuple(spec))], descriptors)
                except BlockingIOError:
                    await trio.sleep(0.005)
                else:
                    return self._cleared.setdefault(spec.name, trio.Event())

    def fork_spare(self, spec: protocol.ShepherdSpec) -> None:
        with suppress(OSError):  # Then `fork` does all the work.
            self.start().send(protocol.encode(tuple(spec)))

    async def stop(self) -> None:
        """It takes its spare with it. Shepherds go on."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        with trio.move_on_after(2):
            while self._socket:
                await trio.sleep(0.005)

    async def _listen(self, connection: socket.socket, process: subprocess.Popen[bytes]) -> None:
        try:
            while True:
                await trio.lowlevel.wait_readable(connection)
                if not (name := connection.recv(256)):
                    break
                if (cleared := self._cleared.pop(name.decode(), None)) is not None:
                    cleared.set()
        except OSError:
            pass
        finally:
            connection.close()
            self._socket = None
            for cleared in self._cleared.values():
                cleared.set()
            self._cleared.clear()
            with trio.move_on_after(2, shield=True):
                while process.poll() is None:
                    await trio.sleep(0.005)
