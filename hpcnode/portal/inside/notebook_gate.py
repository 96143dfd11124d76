"""What is served on a user's port: their notebooks, to their own browser and pages alone."""

from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import trio
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from hpcnode.client.inside import jupyter
from hpcnode.model.errors import HpcnodeError, NotPermitted, Unreachable
from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.errors import status_of
from hpcnode.portal.head_access import CHECK_SECONDS, in_thread
from hpcnode.portal.inside.notebook_proxy import relay_request, relay_socket
from hpcnode.portal.notebook_ports import COOKIE, Grant, UserPort
from hpcnode.portal.state import Portal
from hpcnode.protocol.steps import FindAttempt

_HEADERS = [
    (b"content-security-policy", b"frame-ancestors 'self'"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"origin-agent-cluster", b"?1"),
    (b"referrer-policy", b"same-origin"),  # The path is a secret.
]


async def serve_notebook_ports(portal: Portal) -> None:
    async def serve(port: UserPort) -> None:
        listen = partial(port.listener.serve, _Gate(portal, port))
        await first_to_end(listen, partial(_until_unused, portal, port))

    async with trio.open_nursery() as nursery:
        async for port in portal.notebook_ports.newly_bound:
            nursery.start_soon(serve, port)


async def _until_unused(portal: Portal, port: UserPort) -> None:
    while port.grants:
        await trio.sleep(CHECK_SECONDS)
        for cookie, grant in list(port.grants.items()):
            if await _has_lapsed(portal, grant):
                port.revoke(cookie)
    del portal.notebook_ports.by_user[port.user]


async def _has_lapsed(portal: Portal, grant: Grant) -> bool:
    """It does with its session, or its job. An outage of the head ends neither."""
    try:
        head = await portal.access.connect(grant.key, grant.visit)
        running = await in_thread(partial(head.call, FindAttempt(grant.attempt.job, 1)))
    except HpcnodeError as error:
        return not isinstance(error, Unreachable)
    return running != grant.attempt


class _Gate:
    def __init__(self, portal: Portal, port: UserPort) -> None:
        self._portal, self._port = portal, port
        self._public_host = f"{urlsplit(portal.url).hostname}:{port.number}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_guarded(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, message["headers"] = True, [*message["headers"], *_HEADERS]
            await send(message)

        try:
            with suppress(ClientDisconnect, WebSocketDisconnect):
                await self._relay(scope, receive, send_guarded)
        except HpcnodeError as error:
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            elif not has_begun:
                # Jupyter's pages would take a 401 as a call for its own password.
                status = 403 if status_of(error) == 401 else status_of(error)
                refusal = PlainTextResponse(f"{error.cause} {error.remedy}", status)
                await refusal(scope, receive, send_guarded)

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        portal, grant = self._portal, self._grant_for(HTTPConnection(scope))
        head = await portal.access.connect(grant.key, grant.visit, is_checked=True)
        dial = partial(portal.channels.tunnel, head, grant.attempt, jupyter.END)
        relay = relay_socket if scope["type"] == "websocket" else relay_request
        work = partial(relay, grant, dial, scope, receive, send)
        await first_to_end(work, partial(portal.watch_key, head))

    def _grant_for(self, request: HTTPConnection) -> Grant:
        grant = self._port.grants.get(request.cookies.get(COOKIE, ""))
        if not (grant and request.scope["raw_path"].startswith(grant.path.encode())):
            raise NotPermitted(
                "This browser has no notebook open at this address.",
                f"If it is yours, open it from its job's page at {self._portal.url}",
            )
        if not self._is_from_own_page(request):
            raise NotPermitted("The request comes from a page of another site.")
        if "service-worker" in request.headers:
            # It would outlive the job, and the port may become another user's.
            raise NotPermitted("A notebook may install no service worker.")
        return grant

    def _is_from_own_page(self, request: HTTPConnection) -> bool:
        """Another port of this host is the same site to a cookie, but it is another origin."""
        headers = request.headers
        if origin := headers.get("origin"):
            return origin.partition("://")[2] in (self._public_host, headers.get("host", "?"))
        is_visit = (
            request.scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        )
        return is_visit or headers.get("sec-fetch-site", "none") in ("none", "same-origin")
