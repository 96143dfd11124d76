"""The latest commits, from which a standby that was briefly away catches up without a copy."""

from collections import deque

from hpcnode.head.store.positions import Position


class Backlog:
    def __init__(self, start: Position | None) -> None:
        self._start = start  # what the oldest commit here follows
        self._commits: deque[tuple[Position, bytes]] = deque()
        self._bytes = 0

    def add(self, position: Position, data: bytes, most_bytes: int) -> None:
        while self._bytes > most_bytes:
            self._start, oldest = self._commits.popleft()
            self._bytes -= len(oldest)
        self._commits.append((position, data))
        self._bytes += len(data)

    def drop_last(self) -> None:
        self._bytes -= len(self._commits.pop()[1])

    def after(self, position: Position) -> list[bytes] | None:
        """None if that is too old, or is not of this history."""
        later: list[bytes] = []
        for reached, data in reversed(self._commits):
            if reached == position:
                return later[::-1]
            later.append(data)
        return later[::-1] if position == self._start else None
