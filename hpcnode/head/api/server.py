"""Connections to the head. Slow, silent and garbled ones cost little, and delay nobody."""

import logging
import resource
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from math import inf

import trio

from hpcnode.head.auth import logins
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.dispatcher import Dispatcher
from hpcnode.head.runtime.known_heads import HeadChanges
from hpcnode.head.runtime.registry import Then
from hpcnode.head.runtime.service import Head
from hpcnode.head.standby.trust import PEER_ROLE
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.parts.access import AUTHORITY_KEY, SERVER_KEY
from hpcnode.head.views.keys import authorities
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.protocol import framing
from hpcnode.protocol.connections.link import LINK_ERRORS, Link, tls_stream
from hpcnode.security import certificates, tls

log = logging.getLogger(__name__)

_SEND_SECONDS = 120.0
_ANONYMOUS_REQUESTS = 8
_SMALL_FRAME_BYTES = 256 << 10
_LARGE_FRAME_SECONDS = 600.0
_LARGE_FRAMES_AT_ONCE = 4


class _Seats:
    """The connections of one caller."""

    def __init__(self) -> None:
        self.taken = 0
        self.large_frames = trio.Semaphore(_LARGE_FRAMES_AT_ONCE)


class Server:
    def __init__(self, head: Head, serve_peer: Callable[[Link], Awaitable[Caller | None]]) -> None:
        self._head, self._serve_peer = head, serve_peer
        self._dispatcher = Dispatcher(head)
        self._most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._seated = 0
        self._seats: dict[tuple[Role, str, str], _Seats] = {}
        self._anonymous: dict[trio.CancelScope, None] = {}  # oldest first

    async def serve(self, stream: trio.SocketStream, *, is_local: bool) -> None:
        scope = trio.CancelScope(deadline=trio.current_time() + limits.HANDSHAKE_SECONDS)
        self._anonymous[scope] = None
        # Someone real gets through a handshake quickly, so the oldest of these makes room.
        if len(self._anonymous) > self._most_connections() // 2:
            oldest = next(iter(self._anonymous))
            del self._anonymous[oldest]
            oldest.cancel()
        address = "" if is_local else _address_of(stream)
        link = Link(stream if is_local else tls_stream(stream, _tls_context(self._head)))
        try:
            with scope:
                await link.greet("The caller")
                try:
                    caller = await self._identify(link, stream, address, scope)
                    while caller and (stranger := await self._converse(link, caller, scope)):
                        caller, self._anonymous[scope] = stranger, None
                except HpcnodeError as refusal:
                    self._complain(address, refusal.cause)
                    scope.deadline = trio.current_time() + limits.HANDSHAKE_SECONDS
                    await link.send(framing.Reply.of_error(refusal))
                    await _let_it_read(link)
        except framing.ProtocolError as error:
            self._complain(address, error.cause)
        except LINK_ERRORS as error:
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                self._complain(address, "Its certificate is not from this cluster's authority.")
            elif getattr(error.__cause__, "reason", "") == "UNSUPPORTED_PROTOCOL":
                self._complain(address, "It does not speak TLS 1.3.")
        except Exception:
            log.exception(f"A connection from {address or 'this machine'} met a fault.")
        finally:
            self._anonymous.pop(scope, None)
            await link.close()

    def _complain(self, address: str, cause: str) -> None:
        whence = address or "this machine"
        self._dispatcher.complain(f"Turned away a connection from {whence}: {cause}")

    async def _identify(
        self, link: Link, stream: trio.SocketStream, address: str, scope: trio.CancelScope
    ) -> Caller | None:
        """None once the other head has been served, unless it relays a user."""
        if not isinstance(link.stream, trio.SSLStream):
            return await callers.user(callers.peer_uid(stream), self._head.state.config)
        certificate = link.stream.getpeercert(binary_form=True)
        if not certificate:
            return Caller(Role.ANONYMOUS, address=address)
        identity = certificates.identity_of(certificate)
        if identity.role == PEER_ROLE:  # Not by the dispatcher, whose answers may wait for it.
            self._anonymous.pop(scope, None)
            scope.deadline = inf
            return await self._serve_peer(link)
        role = Role.SITE if identity.role == Role.SITE.value else Role.NODE
        caller = Caller(
            role, identity.name, certificate=identity, address=address, since=time.monotonic()
        )
        callers.check_certificate(self._head.state, caller)
        callers.check_lifetime(identity)
        return caller

    async def _converse(self, link: Link, caller: Caller, scope: trio.CancelScope) -> Caller | None:
        """Returns the new caller, if a known one has become a stranger, as a portal does."""
        for _ in range(_ANONYMOUS_REQUESTS):
            if caller.role is not Role.ANONYMOUS:
                break
            call = await link.receive(framing.Call, limits.ANONYMOUS_FRAME_BYTES)
            if then := await self._answer(link, caller, call, scope):
                caller = _next_caller(caller, then)
        if caller.role is Role.ANONYMOUS:
            return None
        while True:
            self._anonymous.pop(scope, None)
            with self._seat(caller) as large_frames:
                then, changes = None, self._head.part(HeadChanges)
                told = changes.count
                while not then:
                    if caller.credential and changes.count != told:
                        return None  # A login is told the heads as it connects again.
                    then = await self._serve_request(link, caller, scope, large_frames)
                caller = _next_caller(caller, then)
                if then.use:
                    scope.deadline = inf
                    with logins.streaming(self._head, caller, scope):
                        await then.use(link)
                    return None
            if caller.role is Role.ANONYMOUS:
                return caller

    async def _serve_request(
        self, link: Link, caller: Caller, scope: trio.CancelScope, large_frames: trio.Semaphore
    ) -> Then | None:
        scope.deadline = inf
        try:
            body = await link.receive_body(_SMALL_FRAME_BYTES)
        except framing.ProtocolError:
            # Unread, so it costs nothing while it waits for one of this caller's turns.
            async with large_frames:
                scope.deadline = trio.current_time() + _LARGE_FRAME_SECONDS
                call = await link.receive(framing.Call)
                scope.deadline = inf
                return await self._answer(link, caller, call, scope)
        return await self._answer(link, caller, framing.decode(body, framing.Call), scope)

    async def _answer(
        self, link: Link, caller: Caller, call: framing.Call, scope: trio.CancelScope
    ) -> Then | None:
        reply, then = await self._dispatcher.answer(caller, call)
        try:
            scope.deadline = min(scope.deadline, trio.current_time() + _SEND_SECONDS)
            await link.send(reply)
        except BaseException:
            if then and then.otherwise:
                then.otherwise()
            raise
        return then

    def _most_connections(self) -> int:
        """Anonymous ones may be half as many again, and the head needs some files for itself."""
        return min(self._head.state.params.max_connections, (self._most_files - 128) * 2 // 3)

    @contextmanager
    def _seat(self, caller: Caller) -> Iterator[trio.Semaphore]:
        """Count a connection. Nodes and administrators get in even when users fill the head."""
        most, through = self._most_connections(), caller.certificate
        key = (caller.role, caller.name, through.name if through else "")
        seats = self._seats.get(key) or _Seats()
        remedy = "Close some, or raise max_connections and the head's limit of open files."
        if seats.taken >= most // 4:
            raise Refused(
                f"{caller.name} has {seats.taken:,} connections to the head, which is the limit.",
                remedy,
            )
        if self._seated >= most and caller.role is Role.USER and not caller.admin:
            raise Refused(f"The head has {most:,} connections, which is its limit.", remedy)
        self._seats[key] = seats
        seats.taken += 1
        self._seated += 1
        try:
            yield seats.large_frames
        finally:
            seats.taken -= 1
            self._seated -= 1
            if not seats.taken:
                del self._seats[key]


def _next_caller(caller: Caller, then: Then) -> Caller:
    if then.caller is None:
        return caller
    return replace(then.caller, address=then.caller.address or caller.address)


async def _let_it_read(link: Link) -> None:
    """Closing with unread bytes resets the connection, and the refusal might be lost."""
    with trio.move_on_after(1):
        while await link.receive_bytes():
            pass


def _address_of(stream: trio.SocketStream) -> str:
    try:
        return str(stream.socket.getpeername()[0]).removeprefix("::ffff:")
    except OSError:
        return "an unknown address"


def _tls_context(head: Head) -> ssl.SSLContext:
    """Only the oldest authority is trusted here: later certificates bring their endorsements."""
    keys, former = head.state.access.keys, authorities.former(head.state)
    oldest = former[0].certificate if former else head.authority.pem
    identity = keys[SERVER_KEY] + authorities.endorsements(head.state)
    return _context_of(oldest.decode(), identity, keys[AUTHORITY_KEY])


@lru_cache(maxsize=1)
def _context_of(trusted: str, identity: bytes, authority: bytes) -> ssl.SSLContext:
    context = tls.server_context(trusted, identity)
    showing_authority = tls.server_context(trusted, authority)

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        if name == tls.AUTHORITY_NAME:
            connection.context = showing_authority

    context.sni_callback = choose
    return context
