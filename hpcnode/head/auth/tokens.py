"""Tokens that this head has handed out. Only a hash of each secret is stored."""

import hashlib
import secrets

from hpcnode.head.runtime.service import Head
from hpcnode.head.state.access import TokenGrant
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import NodeRecord
from hpcnode.model.errors import BadInput, NotPermitted
from hpcnode.model.units import rough_duration
from hpcnode.security.tokens import Token

# An expired token is remembered this long, so that its refusal can say so.
_REMEMBERED_SECONDS = 30 * 86400.0


def key_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(
    head: Head, purpose: str, seconds: float, *, approve: bool = False, subject: str = ""
) -> Token:
    if not 0 < seconds < float("inf"):
        raise BadInput("A token must last some time.", "Give a duration such as 1h.")
    state, secret = head.state, secrets.token_urlsafe(18)
    for key, old in list(state.access.tokens.items()):
        if old.expires_at < state.now - _REMEMBERED_SECONDS:
            state.access.tokens.remove(key)
    state.access.tokens.put(
        key_of(secret), TokenGrant(purpose, state.now + seconds, approve, subject)
    )
    return Token(purpose, head.addresses, head.authority.fingerprint, secret)


def check(state: HeadState, purpose: str, secret: str) -> TokenGrant:
    grant = state.access.tokens.get(key_of(secret))
    remedy = "Ask an administrator for a new one."
    if purpose in ("node", "site"):
        remedy = f"Make a new one on the head with `hpcnode {purpose} token`."
    if grant is None or grant.purpose != purpose:
        raise NotPermitted("The head does not know this token.", remedy)
    if grant.expires_at < state.now:
        raise NotPermitted(
            f"The token expired {rough_duration(state.now - grant.expires_at)} ago.", remedy
        )
    return grant


def note_node_removed(state: HeadState, record: NodeRecord) -> None:
    """No token made so far approves that node again.

    The machine knows the token that it joined with, and could bring it under another name, so
    that one approves nobody. Where the record does not say which it was, none does.
    """
    for key, grant in list(state.access.tokens.items()):
        if grant.purpose == "node" and grant.approve and grant.expires_at >= state.now:
            if record.token in ("", key):
                grant.approve = False
            elif record.name not in grant.removed:
                grant.removed.append(record.name)
            state.access.tokens.put(key, grant)


def revoke(state: HeadState, secret: str) -> None:
    state.access.tokens.remove(key_of(secret))
