"""Amounts of resources with their arithmetic, and what a node says about itself."""

from collections.abc import Callable, Mapping
from operator import add, sub

from msgspec import Struct

_Named = tuple[tuple[str, int], ...]


class Resources(Struct, frozen=True, array_like=True, gc=False):
    """What a node has, a task takes or a job holds. Memory is in bytes.

    A new resource is a field here, and a term in each method. They are written out because every
    task and every look at a node runs them. Stored and sent by position: add fields at the end.
    """

    cores: int = 0
    memory: int = 0
    gpus: int = 0
    named: _Named = ()  # what the configuration names, as licences; sorted, and with no zeros

    @classmethod
    def of_named(cls, counts: Mapping[str, int]) -> "Resources":
        return cls(named=_sorted_pairs(counts)) if counts else NOTHING

    def count(self, name: str) -> int:
        """How much there is of a named resource."""
        return dict(self.named).get(name, 0)

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.cores + other.cores,
            self.memory + other.memory,
            self.gpus + other.gpus,
            _combine(add, self.named, other.named) if other.named else self.named,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        """An amount may become negative; `| NOTHING` raises it to zero."""
        return Resources(
            self.cores - other.cores,
            self.memory - other.memory,
            self.gpus - other.gpus,
            _combine(sub, self.named, other.named) if other.named else self.named,
        )

    def __mul__(self, times: int) -> "Resources":
        named = self.named
        if named:
            named = _sorted_pairs({name: count * times for name, count in named})
        return Resources(self.cores * times, self.memory * times, self.gpus * times, named)

    def __or__(self, other: "Resources") -> "Resources":
        """The larger of each amount, as with `Counter`."""
        return Resources(
            self.cores if self.cores > other.cores else other.cores,
            self.memory if self.memory > other.memory else other.memory,
            self.gpus if self.gpus > other.gpus else other.gpus,
            _combine(max, self.named, other.named) if self.named or other.named else (),
        )

    def __and__(self, other: "Resources") -> "Resources":
        """The smaller of each amount."""
        return Resources(
            self.cores if self.cores < other.cores else other.cores,
            self.memory if self.memory < other.memory else other.memory,
            self.gpus if self.gpus < other.gpus else other.gpus,
            _combine(min, self.named, other.named) if self.named or other.named else (),
        )

    def __bool__(self) -> bool:
        return bool(self.cores or self.memory or self.gpus or self.named)

    def contains(self, other: "Resources") -> bool:
        """Whether `other` fits in this. A named resource that it does not ask for is no bar."""
        if self.cores < other.cores or self.memory < other.memory or self.gpus < other.gpus:
            return False
        if other.named:
            for name, count in other.named:
                if self.count(name) < count:
                    return False
        return True

    def how_many_fit(self, piece: "Resources", most: int) -> int:
        """How many of `piece` fit in this, up to `most`."""
        if piece.cores:
            most = min(most, self.cores // piece.cores)
        if piece.memory:
            most = min(most, self.memory // piece.memory)
        if piece.gpus:
            most = min(most, self.gpus // piece.gpus)
        for name, count in piece.named:
            most = min(most, self.count(name) // count)
        return max(most, 0)


NOTHING = Resources()


def _sorted_pairs(counts: Mapping[str, int]) -> _Named:
    return tuple(sorted((name, count) for name, count in counts.items() if count))


def _combine(operation: Callable[[int, int], int], left: _Named, right: _Named) -> _Named:
    ours, theirs = dict(left), dict(right)
    return _sorted_pairs(
        {name: operation(ours.get(name, 0), theirs.get(name, 0)) for name in ours | theirs}
    )


class NodeFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    cores: int
    memory: int
    gpus: int = 0
    sockets: int = 1
    speed_mhz: int = 0
    arch: str = ""
    address: str = ""  # where the node's peers in an MPI job find it
    groups: tuple[str, ...] = ()
    virtual_accounts: tuple[str, ...] = ()
    only_user: str = ""  # a daemon that is not root serves this user alone
    containment: str = ""  # in words: what holds process trees and memory limits here
    has_cgroups: bool | None = None  # whether they hold its process trees; 0.1.0 does not say
    container_runtime: str = ""  # apptainer or podman, if it has one
    release: str = ""
    protocol: int = 1  # the newest that it speaks; the head sends it nothing newer
    faults: tuple[str, ...] = ()  # they need an administrator, though the node takes work

    @property
    def capacity(self) -> Resources:
        return Resources(self.cores, self.memory, self.gpus)


class Load(Struct, frozen=True, array_like=True):
    """What is really in use on a node."""

    cores: float = 0.0
    memory: int = 0
    gpus: float = 0.0
