"""Listing and revoking tokens and logins."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request


class TokenView(Struct, kw_only=True):
    id: str  # of no use for getting in
    kind: str  # node, site or login for a token; session for a login that has been made
    user: str  # whom it logs in
    detail: str
    expires_at: datetime | None


class ListTokens(Request[list[TokenView]]):
    """Those that still count. Only an administrator is shown more than their own."""


class RevokeToken(Request[TokenView]):
    id: str

    def act(self) -> Act:
        # Someone may paste the token itself.
        return Act("token revoke", self.id if len(self.id) <= 16 else "")
