"""Showing a task's windows on the display here. The display's own cookie never leaves."""

import hmac
import os
import re
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from hpcnode.client.connection import Connection
from hpcnode.client.inside import tunnels
from hpcnode.launcher.tunnels.displays import COOKIE_KIND
from hpcnode.model.errors import BadInput, HpcnodeError, Refused
from hpcnode.model.text import quoted
from hpcnode.protocol.steps import AttemptAddress, TunnelEnd

_FIRST_PORT = 6000
_REMEDY = "Run it on a desktop, or log in with `ssh -X`."


class LocalDisplay:
    """The task gets `cookie`, which is worth nothing once this program has ended."""

    def __init__(self, connection: Connection, on_problem: Callable[[str], None]) -> None:
        self._connection, self._on_problem = connection, on_problem
        self._name = os.environ.get("DISPLAY", "")
        if not (found := re.fullmatch(r"\[?(.*?)\]?:(\d{1,5})(?:\.\d+)?", self._name, re.ASCII)):
            why = f"{quoted(self._name)} is not a display" if self._name else "DISPLAY is not set"
            raise BadInput(f"--x11 needs a display, but {why}.", _REMEDY)
        self._host, self._number = found[1], int(found[2])
        self.cookie = os.urandom(16)
        self._own_cookie = self._read_cookie()
        try:
            with self._dial() as server:
                server.settimeout(30)
                server.sendall(self._greeting(struct.pack(">cxHH", b"B", 11, 0)))
                is_welcome = server.recv(1) == b"\1"
        except (OSError, OverflowError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or str(error)
            raise Refused(f"The display {quoted(self._name)} fails: {why}.", _REMEDY) from None
        if not is_welcome:
            raise Refused(
                f"The display {quoted(self._name)} does not let you in.",
                "Check that `xauth list $DISPLAY` shows its cookie.",
            )

    def _read_cookie(self) -> bytes:
        """Empty if there is none, as where the server goes by the caller's user."""
        # sshd files the cookie of localhost:10 under unix:10.
        name = f"unix:{self._number}" if self._host == "localhost" else self._name
        try:
            listed = subprocess.run(
                ["xauth", "-i", "list", name], stdin=subprocess.DEVNULL, capture_output=True
            ).stdout
        except FileNotFoundError:
            raise Refused("--x11 needs the program xauth.", "Install it here.") from None
        found = re.search(rb"%s +((?:[0-9a-f]{2})+)" % COOKIE_KIND, listed)
        return bytes.fromhex(found[1].decode()) if found else b""

    def _dial(self) -> socket.socket:
        if self._host not in ("", "unix"):
            server = socket.create_connection((self._host, _FIRST_PORT + self._number), 30)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
        path, server = f"/tmp/.X11-unix/X{self._number}", socket.socket(socket.AF_UNIX)
        try:
            if server.connect_ex(path):
                server.connect(f"\0{path}")
        except OSError:
            server.close()
            raise
        return server

    def _greeting(self, start: bytes) -> bytes:
        """`start` is the byte order and the version."""
        kind = COOKIE_KIND if self._own_cookie else b""
        sizes = struct.pack(f"{_order(start)}HH2x", len(kind), len(self._own_cookie))
        return start + sizes + _padded(kind) + _padded(self._own_cookie)

    def fetch_caller(self, attempt: AttemptAddress, node: str, step: str) -> None:
        """A program has called the display of that step."""
        try:
            near, far = socket.socketpair()
        except OSError as error:
            self._on_problem(f"A program cannot reach the display: {error.strerror}.")
            return
        end = TunnelEnd("display", name=step)
        threading.Thread(target=self._carry, args=(attempt, node, end, far), daemon=True).start()
        threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _carry(
        self, attempt: AttemptAddress, node: str, end: TunnelEnd, far: socket.socket
    ) -> None:
        with far, suppress(HpcnodeError):  # The program says that it has no display.
            tunnels.carry(self._connection, attempt, node, end, far)

    def _serve(self, program: socket.socket) -> None:
        with program, suppress(OSError):
            start = program.recv(12, socket.MSG_WAITALL)
            if len(start) < 12:
                return
            kind_size, size = struct.unpack_from(f"{_order(start)}HH", start, 6)
            at = _padded_size(kind_size)
            shown = program.recv(at + _padded_size(size), socket.MSG_WAITALL) if size else b""
            if not hmac.compare_digest(shown[at : at + size], self.cookie):
                self._on_problem("A program without the job's X11 cookie was turned away.")
                return
            with self._dial() as server:
                server.settimeout(None)
                server.sendall(self._greeting(start[:6]))
                back = threading.Thread(target=_copy, args=(server, program), daemon=True)
                back.start()
                _copy(program, server)
                back.join()


def _order(start: bytes) -> str:
    return ">" if start.startswith(b"B") else "<"


def _padded_size(size: int) -> int:
    return size + -size % 4


def _padded(data: bytes) -> bytes:
    return data.ljust(_padded_size(len(data)), b"\0")


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
