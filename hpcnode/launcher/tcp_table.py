"""The kernel's table of TCP sockets, which says whose each is."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_LISTEN = "0A"


class TcpListener(NamedTuple):
    host: str
    user: int
    inode: int


def listeners_on(port: int) -> list[TcpListener]:
    found = []
    for path in _TABLES:
        for _, near, _, state, _, _, _, user, _, inode, *_ in _rows(path):
            if state != _LISTEN:
                break  # Listeners come first, and the rest is slow to read.
            if near.endswith(f":{port:04X}"):
                found.append(TcpListener(_address(near)[0], int(user), int(inode)))
    return found


def owners_calls(listener: socket.socket) -> Iterator[socket.socket]:
    """Accept what waits, and hang up on every caller who is not this process's user."""
    listener.setblocking(False)
    calls: list[tuple[socket.socket, tuple[str, int]]] = []
    with suppress(BlockingIOError, ConnectionError):
        while len(calls) < 256:
            calls.append(listener.accept())
    own, callers = listener.getsockname(), set()
    own_port, me = f":{own[1]:04X}", str(os.getuid())
    for path in _TABLES:
        if all(address in callers for _, address in calls):
            break
        for _, near, far, _, _, _, _, user, _, inode, *_ in _rows(path):
            # A socket that has been closed has no inode, and is listed as root's.
            if far.endswith(own_port) and user == me and inode != "0" and _address(far) == own:
                callers.add(_address(near))
    for connection, address in calls:
        if address in callers:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield connection
        else:
            connection.close()


def is_strangers_peer(connection: socket.socket) -> bool:
    """Whether the other end of a connection within this machine is open, and another user's."""
    ends = connection.getpeername()[:2], connection.getsockname()[:2]
    return any(
        int(user) != os.getuid() and inode != "0" and (_address(near), _address(far)) == ends
        for path in _TABLES
        for _, near, far, _, _, _, _, user, _, inode, *_ in _rows(path)
    )


def _rows(path: str) -> Iterator[list[str]]:
    with suppress(FileNotFoundError), open(path) as table:  # A kernel may lack IPv6.
        table.readline()
        yield from map(str.split, table)


def _address(entry: str) -> tuple[str, int]:
    """An IPv4 address that is mapped into IPv6 is given as itself."""
    words, _, port = entry.partition(":")
    packed = b"".join(
        struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8)
    )
    host = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
    return host.removeprefix("::ffff:") if "." in host else host, int(port, 16)
