"""Tokens that this head has handed out. Only a hash of each secret is stored."""

import hashlib

from hpcnode.head.state.callers import Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import API_KEY, BROWSER, LINK, PORTAL, LoginRecord, TokenGrant
from hpcnode.model.errors import LoginNeeded, NotFound, NotPermitted
from hpcnode.model.units import rough_duration
from hpcnode.protocol.admin.tokens import TokenView
from hpcnode.protocol.portal import cookie_of


def key_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def check(state: HeadState, purpose: str, secret: str) -> TokenGrant:
    grant = state.access.tokens.get(key_of(secret))
    remedy = "Ask an administrator for a new one."
    if purpose in ("node", "site", "standby"):
        remedy = f"Make a new one on the head with `hpcnode {purpose} token`."
    if grant is None or grant.purpose != purpose:
        raise NotPermitted("The head does not know this token, or it was revoked.", remedy)
    if grant.expires_at < state.now:
        raise NotPermitted(
            f"The token expired {rough_duration(state.now - grant.expires_at)} ago.", remedy
        )
    return grant


def live_grant(state: HeadState, purpose: str, secret: str) -> TokenGrant | None:
    grant = state.access.tokens.get(key_of(secret))
    return grant if grant and grant.purpose == purpose and grant.expires_at >= state.now else None


def check_link(state: HeadState, secret: str) -> TokenGrant:
    if grant := live_grant(state, LINK, secret):
        return grant
    raise NotPermitted(
        "The link has been used, or has expired.", "Get another with `hpcnode portal link`."
    )


def check_key(state: HeadState, presented: str) -> tuple[str, TokenGrant, bool]:
    """The hash and the grant of an API key, session key or cookie, and whether it only reads."""
    for purpose, secret, only_reads in (
        (API_KEY, presented, False),
        (BROWSER, cookie_of(presented), False),
        (BROWSER, presented, True),
    ):
        if grant := live_grant(state, purpose, secret):
            return key_of(secret), grant, only_reads or grant.read_only
    raise key_has_ended()


def key_has_ended() -> LoginNeeded:
    return LoginNeeded(
        "The key or session is not known. It may have expired, or been revoked.",
        "Sign in again, or make a key with `hpcnode apikey create`.",
    )


def portal_for(state: HeadState, caller: Caller) -> str:
    """The URL of the newest portal that is the caller's own or an administrator's."""
    portals = [
        (grant.issued_at or 0.0, grant.address)
        for grant in state.access.tokens.values()
        if grant.purpose == PORTAL and (grant.approve or is_own(caller, grant.subject))
    ]
    return max(portals)[1] if portals else ""


def id_of(key: str) -> str:
    return key[:12]


def live_tokens(state: HeadState) -> dict[str, TokenGrant]:
    """By id. A site's token is spent once it has a subject."""
    return {
        id_of(key): grant
        for key, grant in state.access.tokens.items()
        if grant.expires_at >= state.now and not (grant.purpose == "site" and grant.subject)
    }


def end_of(state: HeadState, login: LoginRecord) -> float:
    return login.issued_at + state.params.login_lifetime


def live_logins(state: HeadState) -> dict[str, LoginRecord]:
    return {
        login_id: login
        for login_id, login in state.access.logins.items()
        if not login.is_revoked and end_of(state, login) >= state.now
    }


def listed(state: HeadState, caller: Caller) -> list[TokenView]:
    """The soonest to expire first."""
    found = [
        TokenView(
            id=token_id,
            kind=grant.purpose,
            user=grant.subject,
            detail=_detail(grant),
            expires_at=state.wall(grant.expires_at),
        )
        for token_id, grant in live_tokens(state).items()
    ]
    found += [
        TokenView(
            id=login_id,
            kind="session",
            user=login.user,
            detail=f"from {login.address or 'the head'}",
            expires_at=state.wall(end_of(state, login)),
        )
        for login_id, login in live_logins(state).items()
    ]
    shown = [view for view in found if caller.admin or is_own(caller, view.user)]
    return sorted(shown, key=lambda view: (view.expires_at, view.id))


def is_own(caller: Caller, user: str) -> bool:
    return user == caller.name and not caller.is_guest


def _detail(grant: TokenGrant) -> str:
    parts = [f"made by {grant.by}"] if grant.by else []
    if grant.address:
        parts.append(f"{'at' if grant.purpose == PORTAL else 'from'} {grant.address}")
    if grant.approve:
        parts.append("for everyone" if grant.purpose == PORTAL else "approves")
    if grant.read_only:
        parts.append("read-only")
    return ", ".join(parts)


def find(state: HeadState, caller: Caller, token_id: str) -> TokenView:
    for view in listed(state, caller):
        if view.id == token_id:
            return view
    whose = "No token or login" if caller.admin else "No token or login of yours"
    raise NotFound(f"{whose} has that id.", "`hpcnode token list` gives the ids.")
