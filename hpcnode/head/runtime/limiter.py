"""Taking turns at slow work, and where admission keeps what lasts only while the head runs."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio

T = TypeVar("T")

_parts: WeakKeyDictionary[object, dict[type, Any]] = WeakKeyDictionary()


def part_of(head: object, kind: type[T]) -> T:
    """This head's one instance of `kind`, made at first use."""
    parts = _parts.setdefault(head, {})
    if kind not in parts:
        parts[kind] = kind()
    part: T = parts[kind]
    return part


class Turns:
    """At most `at_once` holders for each key, first come first. An idle key costs nothing."""

    def __init__(self, at_once: int = 1) -> None:
        self._at_once = at_once
        self._limiters: WeakValueDictionary[Hashable, trio.CapacityLimiter] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, key: Hashable) -> AsyncIterator[None]:
        async with self._limiters.setdefault(key, trio.CapacityLimiter(self._at_once)):
            yield
