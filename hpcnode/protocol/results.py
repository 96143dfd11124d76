"""Reading what a job's instances left at $HPCNODE_RESULT."""

from msgspec import Struct

from hpcnode.model.states import State
from hpcnode.protocol.requests import Instances, Request


class ResultEntry(Struct, array_like=True, gc=False):
    """One instance. The client reads `data`, so that no user's JSON costs the head anything."""

    task: int
    index: int | None
    state: State
    params: dict[str, str]
    data: bytes | None = None
    problem: str = ""


class ResultPage(Struct):
    entries: list[ResultEntry]
    next: tuple[int, int] | None  # the `start` of the page that follows


class ListResults(Request[ResultPage]):
    target: Instances
    start: tuple[int, int] = (0, 0)  # a task and a position
