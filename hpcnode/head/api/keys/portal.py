"""Requests that make and use API keys, the portal's links, and its sessions."""

import hmac
import os
import pwd
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Any

import trio

from hpcnode.head.auth import logins
from hpcnode.head.events.access import KeyIssued, TokenRevoked
from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, Role
from hpcnode.head.state.parts.access import API_KEY, BROWSER, LINK, PORTAL, TokenGrant
from hpcnode.head.views.keys import tokens
from hpcnode.model import limits
from hpcnode.model.errors import BadInput, LoginNeeded, NotFound, NotPermitted, Refused
from hpcnode.model.settings.config import PORTAL_URL
from hpcnode.protocol import portal as wire

_LINK_SECONDS = 600.0
_STARTING_SECONDS = 8.0
_SHORTEST_PROXY_SECRET = 16


def _issue(head: Head, secret: str, grant: TokenGrant, *, spent_link: str = "") -> wire.NewKey:
    head.engine.check_writable()
    head.engine.apply(KeyIssued(secret, grant, spent_link))
    key_id, ends = tokens.id_of(tokens.key_of(secret)), head.state.wall(grant.expires_at)
    return wire.NewKey(key_id, secret, grant.subject, grant.read_only, ends)


def _grant(head: Head, user: Caller, purpose: str, seconds: float, **more: Any) -> TokenGrant:
    if user.certificate:
        # A node speaks for a user only while their job runs there, and a key would outlast that.
        raise NotPermitted("A task cannot make keys or links.", "Make it where you submit jobs.")
    if not 0 < seconds <= limits.LONGEST_DURATION:
        raise BadInput("A key must last some time, and not for ever.", "Give one such as 30d.")
    now = head.state.now
    return TokenGrant(
        purpose, now + seconds, subject=user.name, issued_at=now, uid=user.uid, **more
    )


@handles(wire.MakeApiKey, Access.USER, writes=True, remembered=False)
async def make_api_key(head: Head, caller: Caller, request: wire.MakeApiKey) -> wire.NewKey:
    grant = _grant(head, caller, API_KEY, request.seconds, read_only=request.read_only)
    return _issue(head, f"hpck_{secrets.token_urlsafe(32)}", grant)


@handles(wire.AnnouncePortal, Access.USER, writes=True, remembered=False)
async def announce_portal(head: Head, caller: Caller, request: wire.AnnouncePortal) -> str:
    url = PORTAL_URL.read(request.url)
    grant = _grant(head, caller, PORTAL, limits.LONGEST_DURATION, address=url, approve=caller.admin)
    return _issue(head, secrets.token_urlsafe(32), grant).key


@handles(wire.WithdrawPortal, Access.ANYONE, writes=True, remembered=False)
async def withdraw_portal(head: Head, caller: Caller, request: wire.WithdrawPortal) -> None:
    grant = tokens.check(head.state, PORTAL, request.portal_pass)
    head.engine.apply(TokenRevoked(grant.subject, tokens.id_of(tokens.key_of(request.portal_pass))))


@handles(wire.MakePortalLink, Access.USER, writes=True, remembered=False)
async def make_portal_link(head: Head, caller: Caller, request: wire.MakePortalLink) -> str:
    with trio.move_on_after(_STARTING_SECONDS):  # The head may only just have started its own.
        while head.state.config.portal and not tokens.portal_for(head.state, caller):
            await trio.sleep(0.1)
    grant, url = _grant(head, caller, LINK, _LINK_SECONDS), tokens.portal_for(head.state, caller)
    if not url:
        raise NotFound(
            "No portal is running.", "Start one with `hpcnode portal`, or ask an administrator."
        )
    return f"{url}/sign-in/{_issue(head, secrets.token_urlsafe(24), grant).key}"


@handles(wire.Visit, Access.ANYONE)
async def visit(head: Head, caller: Caller, request: wire.Visit) -> Then:
    portal, address = tokens.live_grant(head.state, PORTAL, request.portal_pass), caller.address
    if portal and portal.approve:
        is_forwarded = request.forwarded_for and await _is_proxy(head, request.proxy_secret)
        claimed = request.forwarded_for if is_forwarded else request.address
        address = claimed if re.fullmatch(r"[0-9A-Za-z:.%_-]{1,64}", claimed) else address
    stranger = Caller(Role.ANONYMOUS, address=address)
    return Then(head.state.config.portal_proxy_header, caller=stranger)


async def _is_proxy(head: Head, secret: str) -> bool:
    """The head compares, so that a portal cannot vouch for anybody by itself."""
    path = head.state.config.portal_proxy_secret_file
    if not (path and secret):
        return False
    known = b""
    with suppress(OSError):
        known = (await trio.Path(path).read_bytes()).strip()
    is_usable = len(known) >= _SHORTEST_PROXY_SECRET
    fault = f"portal_proxy_secret_file: {path} must hold {_SHORTEST_PROXY_SECRET} or more bytes."
    head.engine.set_fault("proxy secret", "" if is_usable else fault)
    return is_usable and hmac.compare_digest(known, secret.encode())


@handles(wire.OpenSession, Access.ANYONE, writes=True, remembered=False)
async def open_session(head: Head, caller: Caller, request: wire.OpenSession) -> wire.NewKey:
    if request.link:
        user = await _holder(head, tokens.check_link(head.state, request.link), caller.address)
    elif not request.proxy_secret:
        user = await logins.by_password(head, request.user, request.password, caller.address)
    elif head.state.config.portal_proxy_header and await _is_proxy(head, request.proxy_secret):
        user = await logins.open_account(head, request.user, caller.address)
    else:
        raise NotPermitted("The head does not trust this proxy.", "Tell an administrator.")
    grant = _grant(head, user, BROWSER, head.state.config.portal_session, address=caller.address)
    key = secrets.token_urlsafe(32)
    session = _issue(head, wire.cookie_of(key), grant, spent_link=request.link)
    session.key = key
    return session


async def _holder(head: Head, grant: TokenGrant, address: str) -> Caller:
    try:
        user = await logins.open_account(head, grant.subject, address)
    except Refused as refusal:
        raise LoginNeeded(refusal.cause, refusal.remedy) from None
    if user.uid != grant.uid:
        raise LoginNeeded(f"That was made for an earlier account named {user.name}.", "Sign in.")
    return user


@handles(wire.PresentKey, Access.ANYONE)
async def present_key(head: Head, caller: Caller, request: wire.PresentKey) -> Then:
    key, grant, read_only = tokens.check_key(head.state, request.key)
    user = await _holder(head, grant, caller.address)
    holder = wire.KeyHolder(
        id=tokens.id_of(key),
        user=user.name,
        is_admin=user.admin,
        is_operator=user.operator,
        read_only=read_only,
        expires_at=head.state.wall(grant.expires_at),
        home=await trio.to_thread.run_sync(_home_of, user.uid, abandon_on_cancel=True),
        cluster=head.state.site_name,
    )
    return Then(holder, caller=replace(user, key=key, read_only=read_only))


def _home_of(uid: int) -> str:
    with suppress(KeyError):
        if os.path.isdir(home := pwd.getpwuid(uid).pw_dir):
            return home
    return "/"
