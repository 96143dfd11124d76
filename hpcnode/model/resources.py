"""Amounts of a node, and what a node says about itself."""

from msgspec import Struct


class Resources(Struct, frozen=True, array_like=True, gc=False):
    """Part of one node. Memory is in bytes."""

    cores: int = 0
    memory: int = 0
    gpus: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.cores + other.cores, self.memory + other.memory, self.gpus + other.gpus
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(
            self.cores - other.cores, self.memory - other.memory, self.gpus - other.gpus
        )

    def __mul__(self, how_many_fit: int) -> "Resources":
        return Resources(
            self.cores * how_many_fit, self.memory * how_many_fit, self.gpus * how_many_fit
        )

    def __bool__(self) -> bool:
        return bool(self.cores or self.memory or self.gpus)

    def contains(self, other: "Resources") -> bool:
        return self.cores >= other.cores and self.memory >= other.memory and self.gpus >= other.gpus

    def how_many_fit(self, piece: "Resources", most: int) -> int:
        """How many of `piece` fit in this, up to `most`."""
        if piece.cores:
            most = min(most, self.cores // piece.cores)
        if piece.memory:
            most = min(most, self.memory // piece.memory)
        if piece.gpus:
            most = min(most, self.gpus // piece.gpus)
        return max(most, 0)


NOTHING = Resources()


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
