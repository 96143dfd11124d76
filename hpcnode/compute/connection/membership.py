"""Joining a cluster, reaching its head, and keeping the node's certificate fresh."""

import hashlib
import logging
import os
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
import trio

from hpcnode.launcher import syscalls
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, Refused, Unreachable
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.places import parse_address
from hpcnode.protocol import node as wire
from hpcnode.protocol import rpc
from hpcnode.protocol.link import LINK_ERRORS, Link
from hpcnode.protocol.requests import Request
from hpcnode.security import certificates, tls
from hpcnode.security.files import write_private
from hpcnode.security.tokens import Token

log = logging.getLogger(__name__)

R = TypeVar("R")

_VERSION = 1
_NEW_TOKEN = "Make a token with `hpcnode node token`, and pass it with --join."


class _Stored(msgspec.Struct):
    version: int
    key: str
    name: str = ""
    certificate: str = ""  # empty until the head has answered the join
    authority: str = ""
    addresses: list[str] = []
    token_digest: str = ""  # of the token that it joined with


class Membership:
    def __init__(self, state_dir: Path, name: str, token: Token | None, head: str = "") -> None:
        """`name` may be empty. `head` is an address to try before the stored ones."""
        self.head = head
        self.local_address = ""
        self._path = state_dir / "membership.json"
        self._token = token
        self._stored = self._read()
        self._context: ssl.SSLContext | None = None
        self._renew_at = 0.0  # The clock here cannot tell how old a stored certificate is.
        self._working_address = ""
        self.name = name or self._stored.name or socket.gethostname().partition(".")[0]
        if not self.has_joined and not token:
            raise Refused("This node has not joined a cluster.", _NEW_TOKEN)
        if self.has_joined:
            self._check_same_member()

    @property
    def has_joined(self) -> bool:
        return bool(self._stored.certificate)

    @property
    def has_fresh_token(self) -> bool:
        return self._token is not None and _digest(self._token) != self._stored.token_digest

    def _read(self) -> _Stored:
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
            if stored.version > _VERSION:
                raise Refused(f"{self._path} is from a newer release.", "Upgrade hpcnode here.")
            certificates.public_key_of(stored.key.encode())
            if stored.certificate:
                _client_context(stored)
        except FileNotFoundError:
            return _Stored(_VERSION, certificates.new_key().decode())
        except (OSError, ValueError):
            raise Refused(
                f"{self._path} cannot be read.",
                "Delete it, run `hpcnode node remove` for this node, and join again.",
            ) from None
        return stored

    def _save(self) -> None:
        try:
            write_private(self._path, msgspec.json.encode(self._stored))
        except OSError as error:
            if not self.has_joined:
                raise Refused(f"{self._path} cannot be written: {error.strerror}.") from None
            # The key is on disk, and with it the node can always get another certificate.
            log.warning("%s cannot be written: %s.", self._path, error.strerror)

    def _check_same_member(self) -> None:
        stored, token = self._stored, self._token
        elsewhere = "Give a new node a folder of its own with --state-dir."
        if self.name != stored.name:
            raise Refused(f"{self._path.parent} belongs to the node {stored.name}.", elsewhere)
        if token and self.has_fresh_token:
            if token.fingerprint != tls.fingerprint(ssl.PEM_cert_to_DER_cert(stored.authority)):
                raise Refused(
                    f"The token is from another cluster than the one that {self.name} has joined.",
                    f"To move the node, delete {self._path.parent}. {elsewhere}",
                )
            if stored.addresses != token.addresses:
                stored.addresses = token.addresses
                self._save()

    async def join(self, facts: Callable[[], NodeFacts]) -> None:
        """Waits for a head that is not up yet. Raises if it turns the node away."""
        token = self._token
        assert token
        self._stored.addresses = token.addresses
        # The key is stored first: if the answer is lost, the same join can be repeated.
        self._save()
        has_complained = False
        while True:
            try:
                self._stored.authority = await self._fetch_authority(token)
                join = wire.Join(token.secret, self.name, self._public_key(), facts())
                certified = await self._call(join, as_member=False)
                break
            except Unreachable as error:
                if not has_complained:
                    log.warning("%s Trying again.", error)
                has_complained = True
                await trio.sleep(0.5)
        self._stored.name, self._stored.token_digest = self.name, _digest(token)
        self._take(certified)
        log.info("Joined as %s.", self.name)

    async def _fetch_authority(self, token: Token) -> str:
        stranger = ""
        trouble = Unreachable("The token names no address.")
        for address in self._addresses():
            try:
                stream = await self._open(address, tls.probe_context(), tls.AUTHORITY_NAME)
            except Unreachable as error:
                trouble = error
                continue
            authority = stream.getpeercert(binary_form=True)
            await trio.aclose_forcefully(stream)
            if authority and tls.fingerprint(authority) == token.fingerprint:
                return ssl.DER_cert_to_PEM_cert(authority)
            stranger = address
        if stranger:
            raise Refused(f"The head at {stranger} is not the one that made the token.", _NEW_TOKEN)
        raise trouble

    def _public_key(self) -> bytes:
        return certificates.public_key_of(self._stored.key.encode())

    def _take(self, certified: wire.Certified) -> None:
        self._stored.certificate, self._context = certified.certificate.decode(), None
        expires_at = certificates.identity_of(certified.certificate).expires_at
        # Both times are the head's, so a wrong clock here does no harm.
        self._renew_at = trio.current_time() + max((expires_at - certified.now) / 2, 0.2)
        self._save()

    async def renew_lapsed(self) -> None:
        lapsed = wire.RenewLapsed(self.name, self._public_key())
        self._take(await self._call(lapsed, as_member=False))

    async def keep_renewed(self) -> None:
        pause = 0.5
        while True:
            await trio.sleep_until(self._renew_at)
            if trio.current_time() >= self._renew_at:
                try:
                    self._take(await self._call(wire.Renew(), as_member=True))
                    pause = 0.5
                except HpcnodeError:
                    await trio.sleep(pause)
                    pause = min(pause * 2, 600)

    async def _call(self, request: Request[R], *, as_member: bool) -> R:
        stranger = None if as_member else tls.client_context(self._stored.authority)
        link = await self.dial(stranger)
        try:
            return await rpc.call(link, request, 3 * limits.HANDSHAKE_SECONDS)
        finally:
            await link.close()

    async def dial(self, context: ssl.SSLContext | None = None) -> Link:
        if context is None:
            context = self._context = self._context or _client_context(self._stored)
        troubles = []
        for address in self._addresses():
            try:
                link = Link(await self._open(address, context, tls.HEAD_NAME))
            except Unreachable as error:
                troubles.append(error)
                continue
            try:
                with trio.fail_after(limits.HANDSHAKE_SECONDS):
                    await link.greet(f"The head at {address}")
            except BaseException as error:
                await link.close()
                if not isinstance(error, (trio.TooSlowError, *LINK_ERRORS)):
                    raise
                troubles.append(Unreachable(f"The head at {address} closed the connection."))
                continue
            self._working_address = address
            return link
        raise troubles[0]

    def _addresses(self) -> list[str]:
        known = [self.head] if self.head else self._stored.addresses
        return sorted(known, key=lambda address: address != self._working_address)

    async def _open(
        self, address: str, context: ssl.SSLContext, name: str
    ) -> trio.SSLStream[trio.SocketStream]:
        transport = None
        try:
            with trio.fail_after(limits.HANDSHAKE_SECONDS):
                # Trio turns TCP_NODELAY on.
                transport = await trio.open_tcp_stream(*parse_address(address))
                stream = trio.SSLStream(
                    transport, context, server_hostname=name, https_compatible=True
                )
                await stream.do_handshake()
            self.local_address = transport.socket.getsockname()[0]
            transport = None
            return stream
        except (trio.TooSlowError, *LINK_ERRORS) as error:
            raise Unreachable(f"The head at {address} cannot be reached: {_why(error)}.") from None
        finally:
            if transport:
                transport.socket.close()


def _digest(token: Token) -> str:
    return hashlib.sha256(token.secret.encode()).hexdigest()


def _client_context(stored: _Stored) -> ssl.SSLContext:
    # OpenSSL reads keys only from files. One in memory works on a full disk too.
    with open(syscalls.memfd_create("identity"), "w") as file:
        file.write(stored.key + stored.certificate)
        file.flush()
        return tls.client_context(stored.authority, f"/proc/self/fd/{file.fileno()}")


def _why(error: BaseException) -> str:
    while deeper := error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__:
        error = deeper
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not from this node's cluster"
    if isinstance(error, socket.gaierror):
        return "its name is unknown"
    if isinstance(error, ssl.SSLError):
        return "it does not speak TLS 1.3, or turned this node's certificate away"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "it did not answer"
