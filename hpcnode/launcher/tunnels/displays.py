"""X11 displays on a node. Each program that calls one waits until the client fetches it."""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from hpcnode.launcher.loop import Loop
from hpcnode.launcher.spawning import CannotStart

COOKIE_KIND = b"MIT-MAGIC-COOKIE-1"
_NUMBERS = range(1000, 5000)  # above those that servers and sshd choose
_MOST_WAITING = 128
_ANY_HOST = 0xFFFF


class Display:
    """An abstract socket, which X clients try first. It opens no port and leaves no file."""

    def __init__(
        self, cookie: bytes, scratch: bytes, loop: Loop, announce: Callable[[], None]
    ) -> None:
        self._loop, self._announce = loop, announce
        self.waiting: list[socket.socket] = []
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            number = b"%d" % _bind_first_free(self._listener)
            self._authority = b"%s/Xauthority-%s" % (scratch, number)
            _write_authority(self._authority, number, cookie)
        except BaseException:
            self._listener.close()
            raise
        self.variables = {b"DISPLAY": b":" + number, b"XAUTHORITY": self._authority}
        self._listener.listen(_MOST_WAITING)
        self._listener.setblocking(False)
        loop.watch(self._listener.fileno(), self._on_call)

    def _on_call(self) -> None:
        try:
            caller = self._listener.accept()[0]
        except OSError:
            return
        _, user, _ = struct.unpack(
            "iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if user == os.getuid() and len(self.waiting) < _MOST_WAITING:
            caller.setblocking(False)
            self.waiting.append(caller)
            self._announce()
        else:
            caller.close()

    def close(self) -> None:
        self._loop.unwatch(self._listener.fileno())
        for one in (self._listener, *self.waiting):
            one.close()
        with suppress(OSError):
            os.unlink(self._authority)


def _bind_first_free(listener: socket.socket) -> int:
    for number in _NUMBERS:
        path = f"/tmp/.X11-unix/X{number}"
        if not os.path.lexists(path):
            with suppress(OSError):
                listener.bind(f"\0{path}")
                return number
    raise CannotStart("start_failed", "The node has no free X11 display.")


def _write_authority(path: bytes, number: bytes, cookie: bytes) -> None:
    fields = (b"", number, COOKIE_KIND, cookie)
    entry = struct.pack("!H", _ANY_HOST) + b"".join(struct.pack("!H", len(f)) + f for f in fields)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        os.fchmod(file.fileno(), 0o600)  # whatever the task's umask
        file.write(entry)
