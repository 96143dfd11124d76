"""Making a token, with which a node or a site joins, or a user logs in."""

import secrets

from hpcnode.head.events.access import TokenIssued
from hpcnode.head.runtime import known_heads
from hpcnode.head.runtime.service import Head
from hpcnode.security.tokens import Token


def issue_token(
    head: Head,
    by: str,
    purpose: str,
    seconds: float,
    *,
    approve: bool = False,
    subject: str = "",
) -> str:
    secret = secrets.token_urlsafe(18)
    head.engine.apply(TokenIssued(by, secret, purpose, seconds, approve, subject))
    return str(Token(purpose, known_heads.all_addresses(head), head.authority.fingerprint, secret))
