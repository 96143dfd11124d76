"""The listening socket, and TLS. Hypercorn speaks HTTP on each connection."""

import copy
import logging
import os
import socket
import ssl
import sys
from typing import Any, Self, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.settings.places import format_address, parse_address
from hpcnode.model.text import quoted
from hpcnode.portal import limits
from hpcnode.portal.process import http2
from hpcnode.portal.process.connections import OpenConnections, is_loopback

log = logging.getLogger(__name__)

DEFAULT_PORT = 5880
_BODY_HEADERS = (b"content-length", b"transfer-encoding")
_LINGER_SECONDS = 5.0  # of silence, in a body that has been answered already
_EVERY_ADDRESS = ("", "0.0.0.0", "::")


class Listener:
    """Making one binds the port and reads the key, which may both need root."""

    def __init__(self, address: str, certificate: str, key: str) -> None:
        host, port = parse_address(address or "127.0.0.1", DEFAULT_PORT)
        self._tls = _tls_context(certificate, key) if certificate or key else None
        self._host, self._socket = host, _bind(host, port, is_plain=self._tls is None)
        self._open = OpenConnections()
        name = socket.gethostname() if host in _EVERY_ADDRESS else host
        place = format_address(name, self._socket.getsockname()[1])
        self.url = f"{'https' if self._tls else 'http'}://{place}"

    def on_port(self, port: int) -> Self:
        """Another on the same address and certificate. Their connections count together."""
        other = copy.copy(self)
        other._socket = _bind(self._host, port, is_plain=self._tls is None)
        return other

    async def serve(self, app: ASGIApp) -> None:
        http2.ignore_late_data()
        config = Config()
        config.include_server_header = False
        config.errorlog = log
        config.keep_alive_timeout = config.ssl_handshake_timeout = limits.IDLE_SECONDS
        config.keep_alive_max_requests = sys.maxsize  # In HTTP/2 it would cut open streams.
        config.websocket_max_message_size = limits.BODY_BYTES
        config.websocket_ping_interval = limits.IDLE_SECONDS  # which finds a peer that has gone
        context = WorkerContext(None)

        # Hypercorn's own loop takes connections without limit, and ends at the fault of any.
        async def converse(plain: trio.SocketStream) -> None:
            address = _address_of(plain)
            if not address or not (connection := self._open.admit(address)):
                return

            async def answer(scope: Scope, receive: Receive, send: Send) -> None:
                with self._open.at_work(connection):
                    await _ending_cleanly(app, scope, receive, send)

            try:
                unread = limits.UNREAD_SECONDS * 1000
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, unread)
                wrapped = ASGIWrapper(cast(Any, answer))
                with connection.scope:
                    await TCPServer(wrapped, config, context, {}, self._secured(plain))
            except Exception as error:
                log.warning(f"A connection from {address} ended badly: {error!r}")
            finally:
                self._open.forget(connection)

        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket))
        await trio.serve_listeners(converse, [listener])

    def _secured(self, plain: trio.SocketStream) -> Any:
        if self._tls is None:
            return plain
        return trio.SSLStream(plain, self._tls, server_side=True, https_compatible=True)


async def _ending_cleanly(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """To end a request, Hypercorn queues a message for the application, and waits for room.

    Behind a body that was left unread it would wait for ever, and keep the connection.
    """

    async def discard() -> None:
        while True:
            await receive()

    async def send_or_end(message: Any) -> None:
        is_last = message is None or message["type"] in ("http.response.body", "websocket.close")
        if not is_last or (message and message.get("more_body")):
            await send(message)
            return
        async with trio.open_nursery() as nursery:
            nursery.start_soon(discard)
            await send(message)
            nursery.cancel_scope.cancel()

    announces_body = any(name in _BODY_HEADERS for name, _ in scope["headers"])
    is_http_1_1 = scope["type"] == "http" and scope["http_version"] == "1.1"
    if is_http_1_1 and not announces_body:
        await app(scope, receive, send)
        return
    if is_http_1_1:
        await _hearing_out(app, scope, receive, send_or_end)
    else:
        await app(scope, receive, send_or_end)
    await send_or_end(None)  # which is how Hypercorn is told of the end


async def _hearing_out(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Many clients read no answer until their body is sent, and would see only a broken pipe."""
    has_more = True

    async def receive_and_note() -> Message:
        nonlocal has_more
        message = await receive()
        has_more = message.get("more_body", False)
        return message

    async def send_and_linger(message: Message) -> None:
        if has_more and message["type"] == "http.response.body" and not message.get("more_body"):
            await send({**message, "more_body": True})
            with trio.move_on_after(limits.IDLE_SECONDS), trio.CancelScope() as silence:
                while has_more:
                    silence.deadline = trio.current_time() + _LINGER_SECONDS
                    await receive_and_note()
            message = {"type": "http.response.body"}
        await send(message)

    await app(scope, receive_and_note, send_and_linger)


def _address_of(stream: trio.SocketStream) -> str:
    """Empty if it has hung up already."""
    try:
        return str(stream.socket.getpeername()[0]).removeprefix("::ffff:")
    except OSError:
        return ""


def _bind(host: str, port: int, *, is_plain: bool) -> socket.socket:
    shown = format_address(host, port)
    try:
        every = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
        found = socket.getaddrinfo(host or every, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0])
        if is_plain and not is_loopback(str(address[0])):
            raise BadInput(
                f"Passwords would cross the network in the clear at {shown}.",
                "Give the portal a certificate and its key, or listen on 127.0.0.1.",
            )
        return socket.create_server(
            address, family=family, backlog=1024, dualstack_ipv6=address[0] == "::"
        )
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "the name is not known"
        raise Refused(
            f"The portal cannot listen on {shown}: {cause}.", "Name another HOST:PORT."
        ) from None


def _tls_context(certificate: str, key: str) -> ssl.SSLContext:
    if not (certificate and key):
        raise BadInput("The portal needs both a certificate and its key.", "Name the other too.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["h2", "http/1.1"])
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        reason = "they are not a matching pair" if isinstance(error, ssl.SSLError) else None
        raise BadInput(
            f"The certificate {quoted(certificate, 300)} and the key {quoted(key, 300)} cannot be "
            f"used: {reason or error.strerror}.",
            "Give two PEM files that can be read, the key without a passphrase.",
        ) from None
    return context
