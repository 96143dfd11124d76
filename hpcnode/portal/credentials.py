"""What a request shows to say who it is from. Only the head judges that."""

import hmac

from starlette.requests import HTTPConnection
from starlette.responses import Response

from hpcnode.model.errors import LoginNeeded, NotPermitted
from hpcnode.protocol.portal import Visit, cookie_of

CSRF_HEADER = "X-CSRF-Token"
_LONGEST = 256  # of anything that is passed on to the head before it knows the caller


class SessionCookie:
    def __init__(self, url: str) -> None:
        self._is_secure = url.startswith("https:")
        # Under that prefix, no other host of the domain can set it.
        self.name = "__Host-hpcnode" if self._is_secure else "hpcnode"

    def give(self, response: Response, session_key: str) -> None:
        value, secure = cookie_of(session_key), self._is_secure
        response.set_cookie(self.name, value, secure=secure, httponly=True, samesite="strict")

    def take_back(self, response: Response) -> None:
        response.delete_cookie(self.name, secure=self._is_secure, httponly=True, samesite="strict")


def key_of(request: HTTPConnection, cookie_name: str) -> str:
    """An API key; or a session's key, if it comes with its cookie; or else the cookie."""
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    cookie = request.cookies.get(cookie_name, "")[:_LONGEST]
    # A proxy that signs users in may add a bearer token of its own.
    if scheme.lower() == "bearer" and key.strip() and (key.startswith("hpck_") or not cookie):
        return key.strip()[:_LONGEST]
    if not cookie:
        raise LoginNeeded(
            "You are not signed in.",
            "Sign in, or send `Authorization: Bearer KEY` with a key from `hpcnode apikey create`.",
        )
    is_socket = request.scope["type"] == "websocket"  # A browser cannot give one a header.
    key = (
        request.query_params.get("csrf", "") if is_socket else request.headers.get(CSRF_HEADER, "")
    )
    if hmac.compare_digest(cookie_of(key).encode(), cookie.encode()):
        return key
    if request.scope.get("method") != "GET":
        raise NotPermitted(
            f"The request lacks this session's {CSRF_HEADER}.", "Reload the page, or sign in again."
        )
    return cookie


def visit_of(request: HTTPConnection, portal_pass: str) -> Visit:
    address = request.client.host.removeprefix("::ffff:") if request.client else ""
    secret = request.headers.get("x-proxy-secret", "")[:_LONGEST]
    # The proxy adds the last address. Those before it are the client's own word.
    forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2].strip()
    return Visit(portal_pass, address, secret, forwarded[:_LONGEST] if secret else "")
