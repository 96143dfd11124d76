"""What a tunnel may be connected to on its node."""

import errno
import os
import socket
from contextlib import suppress

from hpcnode.launcher import tcp_table
from hpcnode.launcher.spawning import CannotStart
from hpcnode.launcher.tcp_table import TcpListener

_LOOPBACK = {"0.0.0.0": ["127.0.0.1"], "::": ["::1", "127.0.0.1"]}


class OwnPort:
    """A TCP port of this node on which only the owner listens."""

    def __init__(self, port: int, local_end: int, node: str) -> None:
        self._port, self._local_end, self._node = port, local_end, node
        self.listeners = self._find_listeners()
        if any(listener.user != os.getuid() for listener in self.listeners):
            message = f"Another user listens on port {port} of {node}. Use another port."
            raise CannotStart("start_failed", message)

    def _find_listeners(self) -> list[TcpListener]:
        # The client may be on this machine, and must not be led back to itself.
        return [one for one in tcp_table.listeners_on(self._port) if one.inode != self._local_end]

    def dial(self) -> socket.socket:
        """It is connected once it can be written to. Then call `confirm`."""
        for listener in self.listeners:
            for host in _LOOPBACK.get(listener.host, [listener.host]):
                with suppress(OSError):
                    return _dial_here(host, self._port)
        raise CannotStart("start_failed", f"Nothing listens on port {self._port} of {self._node}.")

    def confirm(self, connection: socket.socket) -> None:
        """Somebody else may have taken the port between the look and the call."""
        if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        now = self._find_listeners()
        is_taken = any(listener.user != os.getuid() for listener in now)
        # A server may stop listening as soon as it has its one caller.
        if is_taken or (not now and tcp_table.is_strangers_peer(connection)):
            raise OSError(errno.EPERM, "another user has taken the port")


def _dial_here(host: str, port: int) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.bind((host, 0))  # This fails unless the address is this machine's.
        with suppress(BlockingIOError):
            connection.connect((host, port))
    except OSError:
        connection.close()
        raise
    return connection


def dial_socket(scratch: bytes, name: str) -> socket.socket:
    """A Unix socket in the task's scratch folder, whose path may be too long for an address."""
    if "/" in name:
        raise OSError(errno.EINVAL, "a socket's name has no folder")
    folder = os.open(scratch, os.O_PATH | os.O_DIRECTORY)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(f"/proc/self/fd/{folder}/{name}")
    except OSError:
        connection.close()
        raise
    finally:
        os.close(folder)
    return connection
