"""What nodes, logins and linked sites know of a cluster that has a standby head."""

from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import Annotated

from msgspec import Meta, Struct

from hpcnode.protocol.requests import Request

_Addresses = Annotated[tuple[Annotated[str, Meta(max_length=300)], ...], Meta(max_length=32)]


class Heads(Struct, frozen=True, omit_defaults=True):
    """As the active head tells it. The empty value is that of a peer which was told nothing."""

    term: int = 0
    active: _Addresses = ()
    others: _Addresses = ()  # of the heads that may take over

    def outranks(self, told: "Heads") -> bool:
        """Whether the head that tells `told` has been replaced.

        Where both sides know of one head only, nobody else can lead. A lower term then means a
        state folder that was put back, and that head must not be locked out.
        """
        return told.term < self.term and bool(self.others or told.others)

    def is_outdated_by(self, told: "Heads") -> bool:
        """A cluster that never had a standby leaves nothing to store."""
        return told != self and bool(told.active) and bool(self.active or told.others)

    def to_try(self, first: Iterable[str], last: Iterable[str]) -> list[str]:
        """The heads take turns, so that the addresses of a silent one do not hold up the rest."""
        in_turns = chain.from_iterable(zip_longest(self.active, self.others))
        return [address for address in dict.fromkeys([*first, *in_turns, *last]) if address]

    def to_watch(self, known: Iterable[str], in_use: str) -> list[str]:
        """Those of the `known` addresses at which a successor may appear."""
        return [address for address in known if address not in (in_use, *self.active)]


class FindHeads(Request[Heads]):
    """An active head tells an anonymous caller the term alone, and a standby the other head.

    `term` is the highest that the caller has seen. A head steps down for a node's higher one.
    """

    term: int = 0
