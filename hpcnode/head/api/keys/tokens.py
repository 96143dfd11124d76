"""Listing and revoking tokens and logins."""

from hpcnode.head.auth import logins
from hpcnode.head.events.access import TokenRevoked
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views.keys import tokens
from hpcnode.protocol.admin.tokens import ListTokens, RevokeToken, TokenView


@handles(ListTokens, Access.USER)
async def list_tokens(head: Head, caller: Caller, request: ListTokens) -> list[TokenView]:
    return tokens.listed(head.state, caller)


@handles(RevokeToken, Access.USER, writes=True)
async def revoke_token(head: Head, caller: Caller, request: RevokeToken) -> TokenView:
    revoked = tokens.find(head.state, caller, request.id)
    head.engine.apply(TokenRevoked(caller.name, revoked.id))
    logins.end_revoked_streams(head)
    return revoked
