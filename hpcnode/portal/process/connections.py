"""The count of open connections. At a limit, the one that has been idle longest makes room."""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from hpcnode.portal import limits


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


@dataclass(eq=False)
class OpenConnection:
    address: str
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    requests: int = 0  # in progress


class OpenConnections:
    def __init__(self) -> None:
        self._all: dict[OpenConnection, None] = {}  # those whose last request ended first, first
        self._by_address: Counter[str] = Counter()

    def admit(self, address: str) -> OpenConnection | None:
        """None if all that could make room are at work."""
        has_its_share = self._by_address[address] >= limits.CONNECTIONS_OF_AN_ADDRESS
        is_own_limit = has_its_share and not is_loopback(address)
        if is_own_limit or len(self._all) >= limits.CONNECTIONS:
            rivals = (each for each in self._all if each.address == address or not is_own_limit)
            if not (idle := next((each for each in rivals if not each.requests), None)):
                return None
            idle.scope.cancel()
            self.forget(idle)
        connection = OpenConnection(address)
        self._all[connection] = None
        self._by_address[address] += 1
        return connection

    def forget(self, connection: OpenConnection) -> None:
        if connection in self._all:
            del self._all[connection]
            self._by_address[connection.address] -= 1
            if not self._by_address[connection.address]:
                del self._by_address[connection.address]

    @contextmanager
    def at_work(self, connection: OpenConnection) -> Iterator[None]:
        connection.requests += 1
        try:
            yield
        finally:
            connection.requests -= 1
            if connection in self._all:
                self._all[connection] = self._all.pop(connection)
