"""Tokens that this head has handed out. Only a hash of each secret is stored."""

import hashlib

from hpcnode.head.state.access import TokenGrant
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.errors import NotPermitted
from hpcnode.model.units import rough_duration


def key_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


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
