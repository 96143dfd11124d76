"""What the portal asks of the head, and the keys by which its users are known there."""

import hashlib
from datetime import datetime

from msgspec import Struct

from hpcnode.model.specs import JobSpec
from hpcnode.protocol.acts import Act, pairs
from hpcnode.protocol.requests import Request


class AnnouncePortal(Request[str]):
    """Links lead to `url` from now on: everyone's if an administrator says so, else the caller's.

    The reply is the portal's pass.
    """

    url: str

    def act(self) -> Act:
        return Act("portal", self.url)


class WithdrawPortal(Request[None]):
    portal_pass: str

    def act(self) -> None:
        """It only takes back what `AnnouncePortal` said."""


class Visit(Request[str]):
    """The first request on each of a portal's connections, which makes the caller a stranger.

    The head believes `address` from an administrator's portal, and `forwarded_for` with the
    proxy's secret. The reply is the header in which that proxy names users, if there is one.
    """

    portal_pass: str = ""
    address: str = ""
    proxy_secret: str = ""
    forwarded_for: str = ""


class NewKey(Struct):
    id: str  # as `token list` shows it
    key: str
    user: str
    read_only: bool
    expires_at: datetime | None


class OpenSession(Request[NewKey]):
    """Sign a browser in with a link's secret, the proxy's word for `user`, or their password."""

    user: str = ""
    password: str = ""
    link: str = ""
    proxy_secret: str = ""

    def act(self) -> Act:
        way = "link" if self.link else "proxy" if self.proxy_secret else "password"
        return Act("login", detail=f"to the portal by {way}", claimed_user=self.user)


def cookie_of(session_key: str) -> str:
    """Browsers send a cookie to every port of a host, so the head lets this one only read."""
    return hashlib.sha256(f"cookie {session_key}".encode()).hexdigest()


class KeyHolder(Struct, kw_only=True):
    """Whom the head takes the caller for."""

    id: str  # of the key or session
    user: str
    is_admin: bool
    is_operator: bool
    read_only: bool
    expires_at: datetime | None
    home: str
    cluster: str


class PresentKey(Request[KeyHolder]):
    """Later requests come from the user of this API key, session key or cookie."""

    key: str


class MakeApiKey(Request[NewKey]):
    seconds: float = 90 * 86400.0
    read_only: bool = False

    def act(self) -> Act:
        detail = pairs({"seconds": self.seconds, "read_only": self.read_only})
        return Act("apikey create", "", detail)


class MakePortalLink(Request[str]):
    def act(self) -> Act:
        return Act("portal link")


class Forecast(Struct, kw_only=True):
    message: str
    expected_start: datetime | None = None
    warnings: list[str] = []


class ForecastJob(Request[Forecast]):
    """When this job would start if it were submitted now. No filter is asked."""

    spec: JobSpec
    arch: str = ""  # as in `Origin`
