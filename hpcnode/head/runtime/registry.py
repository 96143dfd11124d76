"""Which function answers each request, and who may make it."""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

from hpcnode.head import api
from hpcnode.head.state.callers import Caller, Role
from hpcnode.model.errors import LoginNeeded, NotPermitted
from hpcnode.protocol.link import Link
from hpcnode.protocol.requests import Request

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


class Access(Enum):
    ANYONE = "anyone"
    USER = "users"  # where a request names a job, its handler checks the owner
    ADMIN = "administrators"
    NODE = "nodes"
    SITE = "other sites"
    MEMBER = "nodes and other sites"


_ROLES = {
    Access.ANYONE: tuple(Role),
    Access.USER: (Role.USER,),
    Access.ADMIN: (Role.USER,),
    Access.NODE: (Role.NODE,),
    Access.SITE: (Role.SITE,),
    Access.MEMBER: (Role.NODE, Role.SITE),
}


@dataclass(frozen=True, slots=True)
class Handler:
    request: type[Request[Any]]
    run: Callable[..., Awaitable[Any]]
    access: Access
    writes: bool
    remembered: bool
    frees: bool

    def check(self, caller: Caller) -> None:
        if caller.role is Role.STRANGER and self.access in (Access.USER, Access.ADMIN):
            raise LoginNeeded("The head does not know who you are.", "Run `hpcnode login`.")
        is_short = self.access is Access.ADMIN and not caller.admin
        if caller.role not in _ROLES[self.access] or is_short:
            raise NotPermitted(
                f"That request is for {self.access.value} only.",
                "Ask an administrator." if is_short else "",
            )


@dataclass(frozen=True, slots=True)
class Then:
    """A reply after which the connection changes: it has a new caller, or `use` takes it over."""

    value: object = None
    caller: Caller | None = None
    use: Callable[[Link], Awaitable[None]] | None = None
    otherwise: Callable[[], None] | None = None  # if the reply could not be delivered


class TryAgain(Exception):
    """What the handler had read changed while it waited. It is run again from the start."""


HANDLERS: dict[str, Handler] = {}


def handles(
    request: type[Request[Any]],
    access: Access,
    *,
    writes: bool = False,
    remembered: bool = True,
    frees: bool = False,
) -> Callable[[F], F]:
    """Register `async def handler(head, caller, request)`.

    A handler that `writes` makes its changes after its last `await`, so that they are committed
    together with its reply. That reply is `remembered` for a caller who repeats the request,
    unless it holds a secret. No reply leaves before the state that it shows is on disk.
    One that `frees` cores or room is served from the reserve when the disk is full.
    """

    def register(function: F) -> F:
        HANDLERS[request.wire_name()] = Handler(
            request, function, access, writes, writes and remembered, frees
        )
        return function

    return register


def load_all() -> None:
    for module in pkgutil.iter_modules(api.__path__):
        importlib.import_module(f"{api.__name__}.{module.name}")
