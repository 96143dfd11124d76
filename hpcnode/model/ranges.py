"""Sets of whole numbers kept as runs, so that a million instances cost two numbers."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from msgspec import Struct

# Each run that is painted may move the whole list, so for more than these it is built anew.
_FEW_EDGES = 64
_FAR = 1 << 62


class RangeSet(Struct, array_like=True, gc=False):
    """`edges` rises strictly: start, stop, start, stop... Each stop is exclusive."""

    edges: list[int] = []

    @classmethod
    def span(cls, start: int, stop: int) -> "RangeSet":
        return cls([start, stop] if start < stop else [])

    @classmethod
    def of(cls, numbers: Iterable[int]) -> "RangeSet":
        edges: list[int] = []
        for number in sorted(numbers):
            if edges and edges[-1] >= number:
                edges[-1] = number + 1
            else:
                edges += (number, number + 1)
        return cls(edges)

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __len__(self) -> int:
        edges = self.edges
        return edges[1] - edges[0] if len(edges) == 2 else sum(edges[1::2]) - sum(edges[::2])

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.edges, number) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.runs():
            yield from range(start, stop)

    def runs(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], self.edges[1::2], strict=True)

    def copy(self) -> "RangeSet":
        return RangeSet(self.edges[:])

    def first(self) -> int:
        return self.edges[0]

    def _paint(self, start: int, stop: int, outside: int) -> None:
        """Make start..stop all members (`outside` 0) or all non-members (`outside` 1)."""
        low, high = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        new = [start] if low % 2 == outside else []
        if high % 2 == outside:
            new.append(stop)
        self.edges[low:high] = new

    def add(self, number: int) -> None:
        self._paint(number, number + 1, 0)

    def discard(self, number: int) -> None:
        self._paint(number, number + 1, 1)

    def _complement(self) -> "RangeSet":
        return RangeSet([-_FAR, *self.edges, _FAR])

    def update(self, other: "RangeSet") -> None:
        if len(other.edges) > _FEW_EDGES:
            self.edges = (self._complement() & other._complement()).edges[1:-1]
            return
        for start, stop in other.runs():
            self._paint(start, stop, 0)

    def remove_all(self, other: "RangeSet") -> None:
        if len(other.edges) > _FEW_EDGES:
            self.edges = (self & other._complement()).edges
        elif self.edges:
            for start, stop in other.runs():
                self._paint(start, stop, 1)

    def __or__(self, other: "RangeSet") -> "RangeSet":
        union = self.copy()
        union.update(other)
        return union

    def __sub__(self, other: "RangeSet") -> "RangeSet":
        rest = self.copy()
        rest.remove_all(other)
        return rest

    def __and__(self, other: "RangeSet") -> "RangeSet":
        small, large = (self, other) if len(self.edges) < len(other.edges) else (other, self)
        edges: list[int] = []
        for start, stop in small.runs():
            low, high = bisect_right(large.edges, start), bisect_left(large.edges, stop)
            if low % 2:
                edges.append(start)
            edges += large.edges[low:high]
            if high % 2:
                edges.append(stop)
        return RangeSet(edges)

    def take(self, count: int) -> "RangeSet":
        """Remove and return the lowest `count` members, or all if there are fewer."""
        edges, used = self.edges, 0
        while used < len(edges) and edges[used + 1] - edges[used] <= count:
            count -= edges[used + 1] - edges[used]
            used += 2
        taken = edges[:used]
        del edges[:used]
        if edges and count > 0:
            taken += (edges[0], edges[0] + count)
            edges[0] += count
        return RangeSet(taken)


class Tally(Struct, array_like=True):
    """A small count for each number: `levels[k]` holds those whose count is above k."""

    levels: list[RangeSet] = []

    def count(self, number: int) -> int:
        return sum(number in level for level in self.levels)

    def bump(self, number: int) -> None:
        count = self.count(number)
        if count == len(self.levels):
            self.levels.append(RangeSet())
        self.levels[count].add(number)

    def reset(self, numbers: RangeSet) -> None:
        self.levels = [rest for level in self.levels if (rest := level - numbers)]
