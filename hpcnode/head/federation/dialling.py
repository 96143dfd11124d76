"""Reaching the head whose token we used. It certifies us, and we know its authority."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import trio
from msgspec import structs

from hpcnode.head.events.sites import SiteKeyMade
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.parts.sites import DialledSite
from hpcnode.model import limits
from hpcnode.model.errors import Refused
from hpcnode.protocol.connections import async_dialling, finding, rpc
from hpcnode.protocol.connections.dialling import (
    WATCH_SECONDS,
    AuthorityDial,
    DamagedKeys,
    Trust,
    pinned_context,
)
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.node import Certified, RenewLapsed
from hpcnode.protocol.requests import Request
from hpcnode.security import certificates
from hpcnode.security.tokens import Token

R = TypeVar("R")

_PURPOSE = "key for other sites"
MOST_ADDRESSES = 8


def with_certificate(dialled: DialledSite, certified: Certified) -> DialledSite:
    try:
        expires_at = certificates.identity_of(certified.certificate).expires_at
        authority = certified.authority.decode()
        pinned_context(authority)
    except (ValueError, IndexError):
        raise Refused("The site sent a certificate that cannot be read.") from None
    renew_at = time.time() + (expires_at - certified.now) / 2
    return structs.replace(
        dialled, authority=authority, certificate=certified.certificate, renew_at=renew_at
    )


def own_key(head: Head) -> bytes:
    """One key for all links, so that a join whose answer was lost can be repeated."""
    sealed = head.state.sites.identity.get("key")
    key = sealed and head.sealer.open(_PURPOSE, sealed)
    if not key:
        key = certificates.new_key()
        head.engine.apply(SiteKeyMade(head.sealer.seal(_PURPOSE, key)))
    return key


async def fetch_authority(token: Token) -> str:
    dial = AuthorityDial(token.addresses[:MOST_ADDRESSES], Trust.SITE_TOKEN, token.fingerprint)
    return await async_dialling.fetch_authority(dial)


def _search(site: DialledSite, key: bytes) -> finding.Search:
    try:
        context = pinned_context(site.authority, key + site.certificate if key else b"")
    except DamagedKeys:
        raise Refused("Our key for it is lost.", "Remove the site and add it again.") from None
    return finding.Search(site.heads, Trust.SITE, site.authority, context)


@asynccontextmanager
async def connect(site: DialledSite, key: bytes = b"") -> AsyncIterator[Link]:
    """With `key` we show our certificate; without it we are anonymous."""
    link, _, _ = await _search(site, key).connect(site.heads.to_try((), site.addresses))
    try:
        yield link
    finally:
        await link.close()


async def wait_for_take_over(site: DialledSite) -> None:
    """Until another of its heads leads."""
    addresses = site.heads.to_watch(site.heads.to_try((), site.addresses), in_use="")
    await _search(site, b"").successor(addresses, partial(trio.sleep, WATCH_SECONDS))


async def call(link: Link, request: Request[R]) -> R:
    return await rpc.call(link, request, limits.HANDSHAKE_SECONDS)


async def renew(site: DialledSite, key: bytes) -> DialledSite:
    request = RenewLapsed(site.our_name, certificates.public_key_of(key), "site")
    async with connect(site) as link:
        return with_certificate(site, await call(link, request))
