"""Replacing the cluster's authority, and bringing members over to the new one."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request


class Straggler(Struct):
    """One who is not known to trust the present authority."""

    kind: str  # node, site or session
    name: str  # of a session, its id
    detail: str


class AuthorityView(Struct, kw_only=True):
    fingerprint: str
    created_at: datetime
    expires_at: datetime
    former: list[str]  # the fingerprints of those that are not yet retired, the oldest first
    behind: list[Straggler]


class ViewAuthority(Request[AuthorityView]):
    def act(self) -> None:
        """It only reads."""


class RotateAuthority(Request[AuthorityView]):
    def act(self) -> Act:
        return Act("authority rotate")


class RetireAuthority(Request[list[Straggler]]):
    """The reply names those who are now shut out."""

    force: bool = False

    def act(self) -> Act:
        return Act("authority retire", "", "force" if self.force else "")


class CatchUp(Request[bytes]):
    """Asked of a node or a site: renew now, and give the fingerprint of the authority stored."""

    def act(self) -> None:
        """It is a site's own upkeep, as a renewal is."""
