"""Connections to the head. Slow, silent and garbled ones cost little, and delay nobody."""

import logging
import ssl
from collections import Counter
from dataclasses import replace

import trio

from hpcnode.head import callers
from hpcnode.head.callers import Caller, Role
from hpcnode.head.dispatcher import Dispatcher
from hpcnode.head.service import Head
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.security import certificates, tls
from hpcnode.security.files import write_private
from hpcnode.wire import framing
from hpcnode.wire.link import LINK_ERRORS, Link

log = logging.getLogger(__name__)

_SEND_SECONDS = 120.0
_COMPLAINTS_A_MINUTE = 20


class Server:
    def __init__(self, head: Head) -> None:
        self._head = head
        self._dispatcher = Dispatcher(head)
        self._context = _tls_context(head)
        self._open = 0
        self._of_user: Counter[str] = Counter()
        self._strangers: dict[trio.CancelScope, None] = {}  # oldest first
        self._complaints = (0.0, 0)

    async def serve(self, stream: trio.SocketStream, *, is_local: bool) -> None:
        scope = trio.CancelScope(deadline=trio.current_time() + limits.HANDSHAKE_SECONDS)
        self._open += 1
        self._strangers[scope] = None
        most = self._head.state.params.max_connections
        # Someone real gets through a handshake quickly, so the oldest stranger makes room.
        if self._open > most or len(self._strangers) > most // 2:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.cancel()
        address = "" if is_local else _address_of(stream)
        link = Link(
            stream
            if is_local
            else trio.SSLStream(stream, self._context, server_side=True, https_compatible=True)
        )
        try:
            with scope:
                await link.greet("The caller")
                try:
                    caller = await self._identify(link, stream, address)
                    await self._converse(link, caller, scope)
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
        except Exception:
            log.exception(f"A connection from {address or 'this machine'} met a fault.")
        finally:
            self._open -= 1
            self._strangers.pop(scope, None)
            await link.close()

    def _complain(self, address: str, cause: str) -> None:
        since, count = self._complaints
        if trio.current_time() > since + 60:
            since, count = trio.current_time(), 0
        self._complaints = since, count + 1
        if count < _COMPLAINTS_A_MINUTE:
            log.warning(f"Turned away a connection from {address or 'this machine'}: {cause}")

    async def _identify(self, link: Link, stream: trio.SocketStream, address: str) -> Caller:
        if not isinstance(link.stream, trio.SSLStream):
            return await callers.user(callers.peer_uid(stream), self._head.state.config.admin_group)
        certificate = link.stream.getpeercert(binary_form=True)
        if not certificate:
            return Caller(Role.STRANGER, address=address)
        identity = certificates.identity_of(certificate)
        role = Role.SITE if identity.role == Role.SITE.value else Role.NODE
        caller = Caller(role, identity.name, certificate=identity, address=address)
        callers.check_certificate(self._head.state, caller)
        callers.check_lifetime(identity)
        return caller

    async def _converse(self, link: Link, caller: Caller, scope: trio.CancelScope) -> None:
        counted = ""
        try:
            while True:
                most = limits.STRANGER_FRAME_BYTES
                if caller.role is not Role.STRANGER:
                    most, scope.deadline = limits.FRAME_BYTES, float("inf")
                    self._strangers.pop(scope, None)
                    if not counted:
                        counted = str(caller)
                        self._count(caller)
                call = await link.receive(framing.Call, most)
                reply, then = await self._dispatcher.answer(caller, call)
                is_sent = False
                try:
                    scope.deadline = min(scope.deadline, trio.current_time() + _SEND_SECONDS)
                    await link.send(reply)
                    is_sent = True
                finally:
                    if then and then.otherwise and not is_sent:
                        then.otherwise()
                if then and then.caller:
                    caller = replace(then.caller, address=caller.address)
                if then and then.use:
                    scope.deadline = float("inf")
                    self._strangers.pop(scope, None)
                    await then.use(link)
                    return
        finally:
            if counted:
                self._of_user[counted] -= 1
                if not self._of_user[counted]:
                    del self._of_user[counted]

    def _count(self, caller: Caller) -> None:
        self._of_user[str(caller)] += 1
        most = self._head.state.params.max_connections // 4
        if self._of_user[str(caller)] > most:
            raise Refused(
                f"{caller.name} already has {most:,} connections to the head, which is the limit.",
                "Close some, or raise max_connections.",
            )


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
    authority, path = head.authority, head.folder / "server.pem"
    if not path.exists():
        key = certificates.new_key()
        public = certificates.public_key_of(key)
        write_private(path, key + authority.issue("head", "head", public, limits.LONGEST_DURATION))
    context = tls.server_context(authority.pem.decode(), str(path))
    showing_authority = tls.server_context(authority.pem.decode(), str(authority.path))

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        if name == tls.AUTHORITY_NAME:
            connection.context = showing_authority

    context.sni_callback = choose
    return context
