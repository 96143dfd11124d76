"""One HTTP request: who it is from, its arguments, its function, and its answer."""

import hashlib
import inspect
import logging
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hpcnode.model.errors import BadInput, HpcnodeError, NotPermitted, Unreachable
from hpcnode.portal import limits, reading
from hpcnode.portal.answers import Download, EventStream, ListPage, Write, event
from hpcnode.portal.errors import HttpError, PartlyQueued, error_object, error_response
from hpcnode.portal.head_access import UserConnection, in_thread
from hpcnode.portal.route import Route, RouteTrait
from hpcnode.portal.state import JsonAnswer, Portal

log = logging.getLogger(__name__)

_OLDEST_ANSWER = 10.0
_MOST_KEYS = 20_000
_KEEP_ALIVE_SECONDS = 15.0
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


class Endpoint:
    def __init__(self, portal: Portal, route: Route) -> None:
        self._portal, self._route = portal, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(self._portal, self._route, Request(scope, receive), send)
        try:
            with suppress(ClientDisconnect):
                await exchange.serve()
        except HpcnodeError as error:
            await exchange.refuse(error)
        except Exception as error:
            log.exception(f"{self._route.line} failed.")
            cause = f"The portal met a fault of its own ({type(error).__name__})."
            await exchange.refuse(HpcnodeError(cause, "Report it with the portal's log."))


class _Exchange:
    def __init__(self, portal: Portal, route: Route, request: Request, send: Send) -> None:
        self._portal, self._route, self._request, self._send = portal, route, request, send
        self._has_begun = False

    async def refuse(self, error: HpcnodeError) -> None:
        """An answer that has begun is broken off, which the client can tell from its end."""
        if not self._has_begun:
            await self._respond(error_response(error))

    async def serve(self) -> None:
        route, access = self._route, self._portal.access
        if RouteTrait.OPEN in route.traits:
            await self._respond(await self._run(None))
            return
        max_age = self._max_age()
        is_async = inspect.iscoroutinefunction(route.run)  # Those may answer from the feeds.
        head = await self._portal.as_user(self._request, is_checked=bool(max_age) or is_async)
        user = head.holder.user
        if route.writes and head.holder.read_only:
            raise NotPermitted("This key may only read.", "Make another without --read-only.")
        try:
            if max_age:
                viewer = "" if RouteTrait.SHARED in route.traits else user
                scope = self._request.scope
                key = (viewer, self._origin(), scope["path"], scope["query_string"])
                result = await self._portal.answers.get(key, max_age, partial(self._in_turn, head))
            else:
                result = await self._in_turn(head)
            if isinstance(result, Download):
                with access.stream_of(user):
                    await self._download(result)
            elif isinstance(result, EventStream):
                with access.stream_of(user):
                    await self._stream(head, result)
            else:
                await self._respond(result)
        finally:
            head.is_abandoned = True

    def _max_age(self) -> float:
        """How old an answer the client accepts."""
        route = self._route
        is_whole = route.signature.return_annotation not in (Download, EventStream)
        found = re.search(r"max-age=([0-9]{1,9})", self._request.headers.get("cache-control", ""))
        if found and route.method == "GET" and is_whole and RouteTrait.PERSONAL not in route.traits:
            return min(float(found[1]), _OLDEST_ANSWER)
        return 0.0

    async def _in_turn(self, head: UserConnection) -> Any:
        if RouteTrait.WAITS in self._route.traits:
            with self._portal.access.stream_of(head.holder.user):
                return await self._run(head)
        async with self._portal.access.turn(head.holder.user):
            return await self._run(head)

    async def _run(self, head: UserConnection | None) -> Any:
        route, request, wanted = self._route, self._request, self._route.signature.parameters
        arguments, data = reading.url_arguments(route, request), b""
        with ExitStack() as stack:
            if "upload" in wanted:
                file = stack.enter_context(tempfile.TemporaryFile())
                arguments["upload"] = await reading.read_upload(request, file)
            elif route.method != "GET":
                most = limits.BODY_BYTES if head else limits.SIGN_IN_BYTES
                data = await reading.read_bytes(request, most)
            offered = {"head": head, "request": request, "portal": self._portal, "data": data}
            arguments |= {name: value for name, value in offered.items() if name in wanted}
            if "body" in wanted:
                decode = partial(reading.decode_body, data, wanted["body"].annotation)
                arguments["body"] = await in_thread(decode)
            elif "data" not in wanted and data.strip() not in (b"", b"{}"):
                raise BadInput("This route takes no body.", "Leave it out.")
            content = arguments["upload"].digest.encode() if "upload" in wanted else data
            with self._following_idempotency_key(head, content):
                if inspect.iscoroutinefunction(route.run):
                    return self._encoded(await route.run(**arguments))
                return await in_thread(lambda: self._encoded(route.run(**arguments)))

    @contextmanager
    def _following_idempotency_key(
        self, head: UserConnection | None, data: bytes
    ) -> Iterator[None]:
        """The head answers a repeated key without acting again. The portal compares the bodies."""
        given, bodies = self._request.headers.get("idempotency-key"), self._portal.bodies_by_key
        if not (given and head and self._route.is_repeatable):
            yield
            return
        words = (head.holder.user, self._route.line, self._request.scope["path"], given)
        key = head.request_key = hashlib.sha256(repr(words).encode()).hexdigest()
        digest = hashlib.sha256(self._request.scope["query_string"] + b"?" + data).digest()
        if bodies.get(key, digest) != digest:
            cause = "That Idempotency-Key was used for another request."
            raise HttpError(422, cause, "Give each request its own, and repeat it unchanged.")
        # Noted before the answer, or another body that came meanwhile would be given this one's.
        is_first, bodies[key] = key not in bodies, digest
        if len(bodies) > _MOST_KEYS:
            del bodies[next(iter(bodies))]
        try:
            yield
        except HpcnodeError as error:
            if is_first and not isinstance(error, PartlyQueued | Unreachable):  # Nothing was done.
                bodies.pop(key, None)
            raise

    def _encoded(self, result: object) -> object:
        if isinstance(result, Download | EventStream | Response):
            return result
        headers = {}
        if isinstance(result, ListPage):
            if result.following:
                query = urlencode({**self._request.query_params, **result.following})
                headers["Link"] = f"<{self._origin()}{quote(self._request.scope['path'])}?{query}>"
                headers["Link"] += '; rel="next"'
            result = result.items
        if self._route.status == 204:
            return JsonAnswer(b"", headers)
        return JsonAnswer(
            msgspec.json.encode(result), {"Content-Type": "application/json", **headers}
        )

    def _origin(self) -> str:
        """As the client knows it, which through a tunnel is not as the portal does."""
        host, scheme = self._request.headers.get("host", ""), self._request.scope["scheme"]
        is_proxied = self._portal.is_behind_proxy or not re.fullmatch(r"[\w.:\[\]-]+", host, re.A)
        return self._portal.url if is_proxied else f"{scheme}://{host}"

    async def _respond(self, result: JsonAnswer | Response) -> None:
        if isinstance(result, JsonAnswer):
            result = Response(result.body, self._route.status, result.headers)
            if self._route.method == "GET":
                result.headers["X-Poll-Interval"] = str(self._portal.access.poll_seconds())
        self._has_begun = True
        await result(self._request.scope, self._request.receive, self._send)

    async def _download(self, download: Download) -> None:
        async def copy(write: Write) -> None:
            await write(download.first)
            while chunk := await in_thread(partial(next, download.rest, b"")):
                await write(chunk)

        await self._send_from(download.headers, copy)
        await self._send({"type": "http.response.body"})

    async def _stream(self, head: UserConnection, stream: EventStream) -> None:
        async def keep_alive(write: Write) -> None:
            while True:
                await write(b": open\n\n")
                await trio.sleep(_KEEP_ALIVE_SECONDS)

        last = b""
        try:
            sources = (keep_alive, lambda _: self._portal.watch_key(head), *stream.sources)
            await self._send_from(_STREAM_HEADERS, *sources)
        except HpcnodeError as error:
            last = event("refusal", error_object(error))
        await self._send({"type": "http.response.body", "body": last})

    async def _send_from(
        self, headers: dict[str, str], *sources: Callable[[Write], Awaitable[None]]
    ) -> None:
        """Until a source ends, or the client goes."""
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        self._has_begun, writing = True, trio.Lock()
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})

        async def write(data: bytes) -> None:
            async with writing:
                await self._send({"type": "http.response.body", "body": data, "more_body": True})

        async def until_gone() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            raise ClientDisconnect

        await first_to_end(until_gone, *(partial(source, write) for source in sources))


async def first_to_end(*works: Callable[[], Awaitable[None]]) -> None:
    """Run them side by side until one returns or raises, and then do as it did."""
    errors: list[Exception] = []

    async def run(work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            errors.append(error)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for work in works:
            nursery.start_soon(run, work)
    if errors:
        raise errors[0]
