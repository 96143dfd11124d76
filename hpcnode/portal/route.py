"""How a route is declared. Its function's annotations say all that it takes and gives.

A parameter that the path names comes from there. `body` is the request's JSON, `data` its bytes,
and `upload` the same in a file. `head` is the user's connection, and `request` and `portal` are
for those that need more. Any other parameter comes from the query.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from typing import IO, Annotated, Any, NamedTuple

from msgspec import Meta

from hpcnode.portal import limits

PREFIX = "/api/v1"
_NOT_FROM_THE_URL = ("head", "request", "portal", "body", "data", "upload")

Id = Annotated[int, Meta(ge=1, le=2**62)]
Index = Annotated[int, Meta(ge=-(2**62), le=2**62)]
Count = Annotated[int, Meta(ge=0, le=2**31)]
Limit = Annotated[int, Meta(ge=1, le=limits.MOST_PAGE_ROWS, description="The size of a page.")]
Name = Annotated[str, Meta(max_length=1024, pattern=r"^[^\x00]*$")]
Duration = Annotated[str, Meta(examples=["90s", "2h", "30d"])]
PastTime = Annotated[str, Meta(description="A date, a time, or how long ago.", examples=["7d"])]


class Shown(NamedTuple):
    """In an `Annotated`: what the document describes, where the function takes it more freely."""

    type: Any


class SpooledBody(NamedTuple):
    file: IO[bytes]
    digest: str
    size: int


class RouteTrait(Flag):
    NONE = 0
    OPEN = auto()  # It needs no key.
    SHARED = auto()  # All users get the same answer, so one may be given another's.
    PERSONAL = auto()  # Its answer differs even between one user's keys.
    READS = auto()  # It changes nothing, though it is a POST.
    CREATES = auto()  # It answers 201.
    WAITS = auto()  # It counts as a stream, and does not take one of the user's turns.
    SECRET = auto()  # The head keeps no copy of its answer, so it takes no Idempotency-Key.


@dataclass
class Route:
    line: str  # such as "GET /jobs/{job}"
    run: Callable[..., Any]  # in a thread, unless it is async
    summary: str
    traits: RouteTrait = RouteTrait.NONE

    @property
    def method(self) -> str:
        return self.line.split()[0]

    @property
    def path(self) -> str:
        return self.line.split()[1]

    @property
    def writes(self) -> bool:
        return self.method != "GET" and RouteTrait.READS not in self.traits

    @property
    def is_repeatable(self) -> bool:
        return self.writes and not self.traits & (RouteTrait.SECRET | RouteTrait.OPEN)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.run)

    @cached_property
    def url_parameters(self) -> dict[str, inspect.Parameter]:
        parameters = self.signature.parameters.items()
        return {name: each for name, each in parameters if name not in _NOT_FROM_THE_URL}

    @cached_property
    def status(self) -> int:
        if RouteTrait.CREATES in self.traits:
            return 201
        return 204 if self.signature.return_annotation is None else 200
