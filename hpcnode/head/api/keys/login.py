"""Requests that make, use and revoke the logins of remote users."""

from hpcnode.head.auth import logins, sealed
from hpcnode.head.auth.tokens import issue_token
from hpcnode.head.events.access import LoginsRevoked, LoginTokenRedeemed
from hpcnode.head.runtime import callers, known_heads
from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views.keys import tokens
from hpcnode.model.errors import NotFound, NotPermitted
from hpcnode.model.text import quoted
from hpcnode.protocol import admission as wire
from hpcnode.security.tokens import Token


@handles(wire.CheckPassword, Access.ANYONE)
async def check_password(head: Head, caller: Caller, request: wire.CheckPassword) -> wire.Login:
    user = await logins.by_password(head, request.user, request.password, caller.address)
    return logins.issue(head, user, caller.address)


@handles(wire.RedeemToken, Access.ANYONE, writes=True, remembered=False)
async def redeem_token(head: Head, caller: Caller, request: wire.RedeemToken) -> wire.Login:
    grant = tokens.check(head.state, "login", request.secret)
    user = await logins.open_account(head, grant.subject, caller.address)
    head.engine.check_writable()
    head.engine.apply(LoginTokenRedeemed(request.secret))
    return logins.issue(head, user, caller.address)


@handles(wire.SignIn, Access.ANYONE)
async def sign_in(head: Head, caller: Caller, request: wire.SignIn) -> Then:
    user = await logins.by_credential(head, request.credential, caller.address)
    renewal = logins.renewal(head, user, request, caller.address)
    if not request.trusts:
        head.part(known_heads.OlderLogins).add(user.name)
    if request.heads and request.heads.is_outdated_by(heads := known_heads.current(head)):
        renewal = renewal or wire.LoginRenewal()
        renewal.heads = heads
    return Then(renewal, caller=user)


async def _account(head: Head, name: str) -> str:
    try:
        return (await callers.user(name, head.state.config)).name
    except NotPermitted:
        raise NotFound(
            f"This head serves no user {quoted(name)}.", "Name an account of the head's machine."
        ) from None


@handles(wire.MakeLoginToken, Access.ADMIN, writes=True, remembered=False)
async def make_login_token(head: Head, caller: Caller, request: wire.MakeLoginToken) -> str:
    if not request.user:
        return str(Token("login", known_heads.all_addresses(head), head.authority.fingerprint, ""))
    name = await _account(head, request.user)
    head.engine.check_writable()
    return issue_token(head, caller.name, "login", request.seconds, subject=name)


@handles(wire.RevokeLogins, Access.USER, writes=True)
async def revoke_logins(head: Head, caller: Caller, request: wire.RevokeLogins) -> wire.Revocation:
    if not (caller.admin or caller.name == request.user):
        raise NotPermitted("Only administrators may revoke another user's logins.")
    name = await _account(head, request.user)
    head.engine.check_writable()
    jobs = [job.id for job in sealed.jobs_through_login(head.state, name)]
    revocation = head.engine.apply(LoginsRevoked(caller.name, name, jobs))
    logins.end_revoked_streams(head)
    return revocation
