"""The head's two listening sockets, and the addresses that it gives out."""

import errno
import ipaddress
import os
import socket
import stat
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Self

import psutil
import trio

from hpcnode.model.errors import Refused
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.places import default_socket, format_address, parse_address

_EVERY_ADDRESS = ("", "0.0.0.0", "::")
_BACKLOG = 4096


class HeadSockets:
    """They stay open while a head changes its role, so that callers wait and are not refused."""

    def __init__(self, config: HeadConfig) -> None:
        self._config = config
        self._host, self.port = parse_address(config.listen)
        self.path = os.path.abspath(config.socket or default_socket())
        self.addresses: list[str] = []  # as tokens give them
        self._sockets: list[trio.SocketListener] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for listener in self._sockets:
            listener.socket.close()

    def __str__(self) -> str:
        return f"{format_address(self._host or '*', self.port)} and {self.path}"

    async def open(self, former_port: int) -> None:
        """That port is taken again if the configuration leaves the choice open."""
        if not self._sockets:
            self._sockets.append(await listen_on_network(self._host, self.port or former_port))
            self.port = self._sockets[0].socket.getsockname()[1]
            self._sockets.append(await listen_locally(self.path))
            self.addresses = advertised(self._config.advertise, self._host, self.port)

    async def serve(self, nursery: trio.Nursery, handler: Callable[..., Awaitable[None]]) -> None:
        """`handler(stream, is_local=...)` serves each connection, until `nursery` is cancelled."""
        for listener, is_local in zip(self._sockets, (False, True), strict=True):
            serve = partial(handler, is_local=is_local)
            await nursery.start(
                trio.serve_listeners, serve, [trio.SocketListener(listener.socket.dup())]
            )


async def listen_locally(path: str) -> trio.SocketListener:
    """The socket's file stays after a stop, which tells clients that a head may come back."""
    remedy = "Name another with --socket."
    listener = trio.socket.socket(socket.AF_UNIX)
    try:
        if not Path(path).parent.is_dir():
            Path(path).parent.mkdir(parents=True)
            Path(path).parent.chmod(0o755)
        if os.path.lexists(path):
            if not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise Refused(f"{path} exists and is not a socket.", remedy)
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(path) != errno.ECONNREFUSED:
                    raise Refused(f"Another head is listening at {path}.", remedy)
            os.unlink(path)
        await listener.bind(path)
        listener.listen(_BACKLOG)
        os.chmod(path, 0o666)
    except OSError as error:
        raise Refused(
            f"The socket {path} cannot be made: {error.strerror or error}.", remedy
        ) from None
    return trio.SocketListener(listener)


async def listen_on_network(host: str, port: int) -> trio.SocketListener:
    try:
        if host:
            found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found, key=lambda entry: entry[0])
        else:
            family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
            address = ("", port)
        plain = socket.create_server(
            address,
            family=family,
            backlog=_BACKLOG,
            dualstack_ipv6=family == socket.AF_INET6 and host in _EVERY_ADDRESS,
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Refused(
            f"The head cannot listen on {format_address(host, port)}: {cause}.",
            "Name another address with --listen HOST:PORT.",
        ) from None
    return trio.SocketListener(trio.socket.from_stdlib_socket(plain))


def advertised(advertise: str, host: str, port: int) -> list[str]:
    if advertise:
        return [format_address(*parse_address(advertise, port))]
    if host not in _EVERY_ADDRESS:
        return [format_address(host, port)]
    # The name outlives a change of address; the addresses serve where it does not resolve.
    own = [
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET and not ipaddress.ip_address(entry.address).is_loopback
    ]
    return [
        format_address(name, port) for name in (socket.gethostname(), *(own[:3] or ["127.0.0.1"]))
    ]
