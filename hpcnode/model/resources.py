"""Amounts of resources with their arithmetic, and what a node says about itself."""

from collections.abc import Callable, Mapping
from operator import add, sub

from msgspec import Struct

from hpcnode.model.gpus import WHOLE_CARD, Card, CardUse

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
    cards: _Named = ()  # parts of GPUs by id, likewise; `gpus` counts those that are whole

    @classmethod
    def of_named(cls, counts: Mapping[str, int]) -> "Resources":
        return cls(named=_sorted_pairs(counts)) if counts else NOTHING

    def count(self, name: str) -> int:
        """How much there is of a named resource."""
        return dict(self.named).get(name, 0)

    @property
    def unnamed_gpus(self) -> int:
        """Those that are known only by count, as all were in release 0.1.0."""
        return self.gpus - _whole(self.cards)

    @property
    def gpu_amount(self) -> float:
        """The GPUs, with shares as fractions."""
        if not self.cards:
            return self.gpus
        return self.unnamed_gpus + sum(parts for _, parts in self.cards) / WHOLE_CARD

    def _with_cards(self, operation: Callable[[int, int], int], other: "Resources") -> "Resources":
        cards = _combine(operation, self.cards, other.cards)
        return Resources(
            operation(self.cores, other.cores),
            operation(self.memory, other.memory),
            operation(self.unnamed_gpus, other.unnamed_gpus) + _whole(cards),
            _combine(operation, self.named, other.named) if self.named or other.named else (),
            cards,
        )

    def __add__(self, other: "Resources") -> "Resources":
        if self.cards or other.cards:
            return self._with_cards(add, other)
        return Resources(
            self.cores + other.cores,
            self.memory + other.memory,
            self.gpus + other.gpus,
            _combine(add, self.named, other.named) if other.named else self.named,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        """An amount may become negative; `| NOTHING` raises it to zero."""
        if self.cards or other.cards:
            return self._with_cards(sub, other)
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
        if self.cards:
            cards = _sorted_pairs({card: parts * times for card, parts in self.cards})
            gpus = self.unnamed_gpus * times + _whole(cards)
            return Resources(self.cores * times, self.memory * times, gpus, named, cards)
        return Resources(self.cores * times, self.memory * times, self.gpus * times, named)

    def __or__(self, other: "Resources") -> "Resources":
        """The larger of each amount, as with `Counter`."""
        if self.cards or other.cards:
            return self._with_cards(max, other)
        return Resources(
            self.cores if self.cores > other.cores else other.cores,
            self.memory if self.memory > other.memory else other.memory,
            self.gpus if self.gpus > other.gpus else other.gpus,
            _combine(max, self.named, other.named) if self.named or other.named else (),
        )

    def __and__(self, other: "Resources") -> "Resources":
        """The smaller of each amount."""
        if self.cards or other.cards:
            return self._with_cards(min, other)
        return Resources(
            self.cores if self.cores < other.cores else other.cores,
            self.memory if self.memory < other.memory else other.memory,
            self.gpus if self.gpus < other.gpus else other.gpus,
            _combine(min, self.named, other.named) if self.named or other.named else (),
        )

    def __bool__(self) -> bool:
        return bool(self.cores or self.memory or self.gpus or self.named or self.cards)

    def contains(self, other: "Resources") -> bool:
        """Whether `other` fits in this. A named resource that it does not ask for is no bar."""
        if self.cores < other.cores or self.memory < other.memory or self.gpus < other.gpus:
            return False
        if other.named:
            for name, count in other.named:
                if self.count(name) < count:
                    return False
        if other.cards:
            ours = dict(self.cards)
            return all(ours.get(card, 0) >= parts for card, parts in other.cards)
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
        for card, parts in piece.cards:
            most = min(most, dict(self.cards).get(card, 0) // parts)
        return max(most, 0)


NOTHING = Resources()


def _whole(cards: _Named) -> int:
    return sum([parts // WHOLE_CARD for _, parts in cards if parts > 0])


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
    os: str = ""  # such as debian:12; 0.1.0 does not say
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
    cards: tuple[Card, ...] = ()  # its GPUs, of which 0.1.0 gives only the count
    follows_jobs: bool = False  # it has a prolog, an epilog or an ssh gate
    can_reboot: bool = False
    gpu_fence: str = ""  # in words: whether a task is kept from other cards than its own

    @property
    def capacity(self) -> Resources:
        cards = _sorted_pairs({card.id: WHOLE_CARD for card in self.cards})
        return Resources(self.cores, self.memory, self.gpus, (), cards)


class Load(Struct, frozen=True, array_like=True):
    """What is really in use on a node."""

    cores: float = 0.0
    memory: int = 0
    gpus: float = 0.0
    cards: tuple[CardUse, ...] = ()
