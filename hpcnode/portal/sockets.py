"""WebSockets of a signed-in user. `guards` has checked the origin before they get here."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
import trio
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from hpcnode.model.errors import BadInput, HpcnodeError, NotPermitted
from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.errors import error_object
from hpcnode.portal.head_access import UserConnection
from hpcnode.portal.state import Portal

T = TypeVar("T")

# It accepts the socket itself. `head` blocks, so it is used through `head_access.in_thread`.
SocketHandler = Callable[[Portal, WebSocket, UserConnection], Awaitable[None]]

_POLICY_VIOLATION = 1008
_CLOSING_SECONDS = 5.0
_LONGEST_REASON = 123  # bytes, in a closing frame


def url_values(socket: WebSocket, wanted: type[T]) -> T:
    try:
        return msgspec.convert({**socket.query_params, **socket.path_params}, wanted, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"The address is wrong: {error}.") from None


async def messages_of(socket: WebSocket) -> AsyncIterator[str | bytes]:
    while (message := await socket.receive())["type"] == "websocket.receive":
        yield message["bytes"] if message.get("text") is None else message["text"]


def socket_route(portal: Portal, path: str, handler: SocketHandler) -> WebSocketRoute:
    """It needs a key that may write, or the cookie and `?csrf=`, and it ends when that does."""

    async def serve(socket: WebSocket) -> None:
        head = await portal.as_user(socket, is_checked=True)
        if head.holder.read_only:
            raise NotPermitted("This key may only read.", "Make another without --read-only.")
        try:
            with portal.access.stream_of(head.holder.user):
                await first_to_end(
                    partial(handler, portal, socket, head), partial(portal.watch_key, head)
                )
        finally:
            head.is_abandoned = True

    async def endpoint(socket: WebSocket) -> None:
        code, reason = 1000, b""
        with suppress(WebSocketDisconnect):
            try:
                await serve(socket)
            except HpcnodeError as error:
                code, reason = _POLICY_VIOLATION, error_object(error).cause.encode()
            if WebSocketState.DISCONNECTED not in (socket.client_state, socket.application_state):
                await socket.close(code, reason[:_LONGEST_REASON].decode(errors="ignore"))
                # A browser that finds the connection gone never reads the reason.
                with trio.move_on_after(_CLOSING_SECONDS):
                    async for _ in messages_of(socket):
                        pass

    return WebSocketRoute(path, endpoint)
