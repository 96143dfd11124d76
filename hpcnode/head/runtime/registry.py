"""Which function answers each request, and who may make it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from hpcnode.head.apply import REQUEST_HANDLERS
from hpcnode.head.events.requests import Requested
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.requests import Request

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True, slots=True)
class Handler:
    request: type[Request[Any]]
    run: Callable[..., Awaitable[Any]]
    access: Access
    writes: bool
    remembered: bool
    frees: bool


@dataclass(frozen=True, slots=True)
class Then:
    """A reply after which the connection changes: it has a new caller, or `use` takes it over."""

    value: object = None
    caller: Caller | None = None
    use: Callable[[Link], Awaitable[None]] | None = None
    otherwise: Callable[[], None] | None = None  # if the reply could not be delivered


class TryAgain(Exception):
    """What the handler had read changed while it waited. It is run again from the start."""


async def _apply(head: Head, caller: Caller, request: Request[Any]) -> Any:
    return head.engine.apply(Requested(caller, request))


HANDLERS: dict[str, Handler] = {
    request.wire_name(): Handler(request, _apply, handler.access, True, True, handler.frees)
    for request, handler in REQUEST_HANDLERS.items()
}


def handles(
    request: type[Request[Any]],
    access: Access,
    *,
    writes: bool = False,
    remembered: bool = True,
    frees: bool = False,
) -> Callable[[F], F]:
    """Register `async def handler(head, caller, request)`, for a request that only reads or
    needs I/O. Any other is handled in the core: see `core.handlers.on_request`.

    A handler that `writes` applies its event after its last `await`, so that it is committed
    together with its reply. That reply is `remembered` for a caller who repeats the request,
    unless it holds a secret. No reply leaves before the state that it shows is on disk.
    One that `frees` cores or room is served from the reserve when the disk is full.
    """

    def register(function: F) -> F:
        assert request.wire_name() not in HANDLERS, request
        HANDLERS[request.wire_name()] = Handler(
            request, function, access, writes, writes and remembered, frees
        )
        return function

    return register
