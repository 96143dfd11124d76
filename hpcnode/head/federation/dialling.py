"""Reaching the head whose token we used. It certifies us, and we know its authority."""

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import trio
from msgspec import structs

from hpcnode.head.events.sites import SiteKeyMade
from hpcnode.head.state.sites import DialledSite
from hpcnode.launcher import syscalls
from hpcnode.model import limits
from hpcnode.model.errors import Refused, Unreachable
from hpcnode.model.settings.places import parse_address
from hpcnode.model.text import printable
from hpcnode.protocol import rpc
from hpcnode.protocol.link import LINK_ERRORS, Link
from hpcnode.protocol.node import Certified, RenewLapsed
from hpcnode.protocol.requests import Request
from hpcnode.security import certificates, tls
from hpcnode.security.tokens import Token

if TYPE_CHECKING:
    from hpcnode.head.runtime.service import Head

R = TypeVar("R")

_PURPOSE = "key for other sites"
_PATIENCE = limits.HANDSHAKE_SECONDS


def with_certificate(dialled: DialledSite, certified: Certified) -> DialledSite:
    try:
        expires_at = certificates.identity_of(certified.certificate).expires_at
    except (ValueError, IndexError):
        raise Refused("The site sent a certificate that cannot be read.") from None
    renew_at = time.time() + (expires_at - certified.now) / 2
    return structs.replace(dialled, certificate=certified.certificate, renew_at=renew_at)


def own_key(head: "Head") -> bytes:
    """One key for all links, so that a join whose answer was lost can be repeated."""
    sealed = head.state.sites.identity.get("key")
    key = sealed and head.sealer.open(_PURPOSE, sealed)
    if not key:
        key = certificates.new_key()
        head.engine.apply(SiteKeyMade(head.sealer.seal(_PURPOSE, key)))
    return key


async def _shake_hands(
    address: str, context: ssl.SSLContext, name: str
) -> trio.SSLStream[trio.SocketStream]:
    transport = await trio.open_tcp_stream(*parse_address(address))
    stream = trio.SSLStream(transport, context, server_hostname=name, https_compatible=True)
    try:
        await stream.do_handshake()
    except BaseException:
        transport.socket.close()
        raise
    return stream


def _unreachable(addresses: list[str], error: BaseException | None) -> Unreachable:
    why = "does not answer"
    if error and isinstance(error.__cause__, ssl.SSLCertVerificationError):
        why = "is not the one that was linked"
    where = printable(", ".join(addresses))
    return Unreachable(f"The head at {where} {why}.", "Check that it runs and its port is open.")


async def fetch_authority(token: Token) -> str:
    has_answered = False
    for address in token.addresses[:8]:
        try:
            with trio.fail_after(_PATIENCE / 2):
                stream = await _shake_hands(address, tls.probe_context(), tls.AUTHORITY_NAME)
        except (trio.TooSlowError, *LINK_ERRORS):
            continue
        shown, has_answered = stream.getpeercert(binary_form=True), True
        await trio.aclose_forcefully(stream)
        if shown and tls.fingerprint(shown) == token.fingerprint:
            return ssl.DER_cert_to_PEM_cert(shown)
    if has_answered:
        raise Refused("The head at the token's address did not make it.", "Ask for a new token.")
    raise _unreachable(token.addresses, None)


@asynccontextmanager
async def connect(site: DialledSite, key: bytes = b"") -> AsyncIterator[Link]:
    """With `key` we show our certificate; without it we come as a stranger."""
    with open(syscalls.memfd_create("identity"), "wb", buffering=0) as identity:
        identity.write(key + site.certificate)
        path = f"/proc/self/fd/{identity.fileno()}" if key else None
        try:
            context = tls.client_context(site.authority, path)
        except ssl.SSLError:
            raise Refused("Our key for it is lost.", "Remove the site and add it again.") from None
    failure = None
    for address in site.addresses:
        link = None
        try:
            try:
                with trio.fail_after(_PATIENCE):
                    link = Link(await _shake_hands(address, context, tls.HEAD_NAME))
                    await link.greet(f"The head at {address}")
            except (trio.TooSlowError, *LINK_ERRORS) as error:
                failure = error
                continue
            yield link
            return
        finally:
            if link:
                await link.close()
    raise _unreachable(site.addresses, failure)


async def call(link: Link, request: Request[R]) -> R:
    return await rpc.call(link, request, _PATIENCE)


async def renew(site: DialledSite, key: bytes) -> DialledSite:
    request = RenewLapsed(site.our_name, certificates.public_key_of(key), "site")
    async with connect(site) as link:
        return with_certificate(site, await call(link, request))
