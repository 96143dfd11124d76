"""What holds for every request and WebSocket, whatever its route."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hpcnode.model.errors import NotPermitted
from hpcnode.portal.errors import error_response

_PAGE_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
# xterm.js writes styles of its own, so terminals have a page to themselves.
_WINDOW, _WINDOW_POLICY = "/static/window.html", f"{_PAGE_POLICY}; style-src 'self' 'unsafe-inline'"
# Were a browser ever to render a user's bytes, they would run nothing and have no origin.
_API_POLICY = "default-src 'none'; frame-ancestors 'none'; sandbox"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guards:
    def __init__(self, app: ASGIApp, url: str) -> None:
        self._app = app
        self._public_host = urlsplit(url).netloc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["path"].startswith("/api/")
        page_policy = _WINDOW_POLICY if scope["path"] == _WINDOW else _PAGE_POLICY

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Content-Security-Policy"] = _API_POLICY if is_api else page_policy
                headers.setdefault("Cache-Control", "no-store" if is_api else "no-cache")
            await send(message)

        if scope.get("method") in ("GET", "HEAD") or self._is_own_origin(Headers(scope=scope)):
            await self._app(scope, receive, send_guarded)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            refusal = NotPermitted(
                "The request comes from a page of another site.",
                "Use the portal's own pages. Behind a proxy, set portal_url.",
            )
            await error_response(refusal)(scope, receive, send_guarded)

    def _is_own_origin(self, headers: Headers) -> bool:
        """Only browsers send an origin. Another port of this host is another origin."""
        origin = headers.get("origin")
        if origin is None:
            return True
        return origin.partition("://")[2] in (self._public_host, headers.get("host", "?"))
