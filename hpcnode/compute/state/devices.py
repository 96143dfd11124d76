"""Which numbered cores are free."""

from bisect import insort
from collections.abc import Sequence


class Devices:
    """`domains[n]` names the socket and NUMA node of device n."""

    def __init__(self, domains: Sequence[int]) -> None:
        self.total = self.free = len(domains)
        self._domains = domains
        self._free: dict[int, list[int]] = {}
        for number, domain in enumerate(domains):
            self._free.setdefault(domain, []).append(number)

    def take(self, count: int) -> tuple[int, ...]:
        """From the fullest domain that has enough, or else from as few domains as possible."""
        assert count <= self.free
        self.free -= count
        taken: list[int] = []
        while wanted := count - len(taken):
            enough = [free for free in self._free.values() if len(free) >= wanted]
            source = min(enough, key=len) if enough else max(self._free.values(), key=len)
            taken += source[:wanted]
            del source[:wanted]
        return tuple(taken)

    def claim(self, numbers: Sequence[int]) -> tuple[int, ...]:
        """Take those of `numbers` that are free. A restarted node may offer fewer than before."""
        taken = tuple(n for n in numbers if n < self.total and n in self._free[self._domains[n]])
        for number in taken:
            self._free[self._domains[number]].remove(number)
        self.free -= len(taken)
        return taken

    def give_back(self, numbers: Sequence[int]) -> None:
        self.free += len(numbers)
        for number in numbers:
            insort(self._free[self._domains[number]], number)
