"""Passing a browser's requests and WebSockets on to Jupyter. No cookie passes either way."""

from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from functools import partial

import h11
import trio
import wsproto
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket
from wsproto import events
from wsproto.utilities import ProtocolError

from hpcnode.portal import limits
from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.errors import HttpError
from hpcnode.portal.job_channels import JobChannel
from hpcnode.portal.notebook_ports import Grant
from hpcnode.portal.sockets import messages_of

Dial = Callable[[], JobChannel]

# Others may hold credentials: the portal's, or those of a proxy in front of it.
_REQUEST_HEADERS = frozenset(
    b"accept accept-encoding accept-language cache-control content-length content-type if-match "
    b"if-modified-since if-none-match if-range range user-agent x-requested-with".split()
)
# Others may act on the whole host, as Set-Cookie and Clear-Site-Data do.
_RESPONSE_HEADERS = frozenset(
    b"accept-ranges cache-control content-disposition content-encoding content-language "
    b"content-length content-range content-security-policy content-type etag expires "
    b"last-modified location vary x-content-type-options".split()
)


def _bad_answer() -> HttpError:
    return HttpError(502, "The notebook gave no proper answer.", "See its job's output.")


def _target(scope: Scope) -> bytes:
    path, query = scope["raw_path"], scope["query_string"]
    return bytes(path + b"?" + query if query else path)


def _authorization(grant: Grant) -> tuple[bytes, bytes]:
    return b"authorization", f"token {grant.token}".encode()


async def relay_request(
    grant: Grant, dial: Dial, scope: Scope, receive: Receive, send: Send
) -> None:
    async def until_gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    talk = h11.Connection(h11.CLIENT)
    # In HTTP/2, a body that waited for its turn would hold up the answers that it waits for.
    async with grant.turns if scope["method"] == "GET" else nullcontext():
        with ExitStack() as unless_kept:
            server = unless_kept.enter_context(closing(_take_idle(grant) or dial()))
            try:
                await _ask(grant, Request(scope, receive), talk, server)
                await first_to_end(partial(_answer, talk, server, send), until_gone)
            except h11.ProtocolError:
                raise _bad_answer() from None
            # A new channel costs the head a commit, and a page load makes a hundred requests.
            if talk.their_state is h11.DONE and len(grant.idle) < limits.NOTEBOOK_REQUESTS_AT_ONCE:
                grant.idle.append(server)
                unless_kept.pop_all()
    await send({"type": "http.response.body"})


def _take_idle(grant: Grant) -> JobChannel | None:
    while grant.idle:
        if (server := grant.idle.pop()).is_quiet:
            return server
        server.close()
    return None


async def _ask(grant: Grant, request: Request, talk: h11.Connection, server: JobChannel) -> None:
    headers = [pair for pair in request.scope["headers"] if pair[0] in _REQUEST_HEADERS]
    headers += [(b"host", b"localhost"), _authorization(grant)]
    if request.method not in ("GET", "HEAD") and "content-length" not in request.headers:
        headers.append((b"transfer-encoding", b"chunked"))
    line = h11.Request(method=request.method, target=_target(request.scope), headers=headers)
    await server.send(talk.send(line))
    async for chunk in request.stream():
        await server.send(talk.send(h11.Data(chunk)) if chunk else b"")
    if ending := talk.send(h11.EndOfMessage()):
        await server.send(ending)


async def _answer(talk: h11.Connection, server: JobChannel, send: Send) -> None:
    while not isinstance(event := talk.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            talk.receive_data(await server.receive())
        elif isinstance(event, h11.Response):
            headers = [pair for pair in event.headers if pair[0] in _RESPONSE_HEADERS]
            status = event.status_code
            await send({"type": "http.response.start", "status": status, "headers": headers})
        elif isinstance(event, h11.Data):
            await send({"type": "http.response.body", "body": event.data, "more_body": True})
        elif not isinstance(event, h11.InformationalResponse):
            raise _bad_answer()


async def relay_socket(
    grant: Grant, dial: Dial, scope: Scope, receive: Receive, send: Send
) -> None:
    browser = WebSocket(scope, receive, send)
    with closing(dial()) as server:
        try:
            await _SocketRelay(browser, server).run(grant)
        except (ProtocolError, h11.ProtocolError, UnicodeError):
            raise _bad_answer() from None
    await send({"type": "websocket.close"})


class _SocketRelay:
    def __init__(self, browser: WebSocket, server: JobChannel) -> None:
        self._browser, self._server = browser, server
        self._talk = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._is_accepted, self._writing = trio.Event(), trio.Lock()
        self._message = bytearray()

    async def run(self, grant: Grant) -> None:
        scope = self._browser.scope
        opening = events.Request(
            "localhost",
            _target(scope).decode("ascii"),
            extra_headers=[_authorization(grant)],
            subprotocols=list(scope.get("subprotocols", ())),
        )
        await self._tell(opening)
        await first_to_end(self._to_browser, self._to_server)

    async def _tell(self, event: events.Event) -> None:
        async with self._writing:
            await self._server.send(self._talk.send(event))

    async def _to_server(self) -> None:
        await self._is_accepted.wait()
        async for message in messages_of(self._browser):
            if isinstance(message, str):
                await self._tell(events.TextMessage(message))
            else:
                await self._tell(events.BytesMessage(message))

    async def _to_browser(self) -> None:
        while data := await self._server.receive():
            self._talk.receive_data(data)
            for event in self._talk.events():
                if isinstance(event, events.AcceptConnection):
                    await self._browser.accept(event.subprotocol)
                    self._is_accepted.set()
                elif isinstance(event, events.Ping):
                    await self._tell(event.response())
                elif isinstance(event, events.TextMessage | events.BytesMessage):
                    await self._gather(event)
                elif not isinstance(event, events.Pong):
                    return

    async def _gather(self, part: events.TextMessage | events.BytesMessage) -> None:
        is_text = isinstance(part.data, str)
        self._message += part.data.encode() if isinstance(part.data, str) else part.data
        if len(self._message) > limits.NOTEBOOK_MESSAGE_BYTES:
            raise _bad_answer()
        if part.message_finished:
            whole, self._message = bytes(self._message), bytearray()
            browser = self._browser
            await (browser.send_text(whole.decode()) if is_text else browser.send_bytes(whole))
