"""How much of each of the node's cards its running attempts hold."""

from collections.abc import Sequence

from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import Resources


class CardTable:
    """Cards are numbered by their place in `ids`.

    The head names an attempt's cards. Only for what release 0.1.0 placed does the node choose.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self._numbers = {card: number for number, card in enumerate(ids)}
        self._held = [0] * len(ids)
        self.withheld: frozenset[str] = frozenset()  # the node itself chooses these last

    def has(self, share: Resources) -> bool:
        return share.gpus <= len(self._held) and all(c in self._numbers for c, _ in share.cards)

    def find(self, share: Resources) -> tuple[int, ...] | None:
        """The cards that it would get now, or None if it has to wait."""
        named = self._named(share)
        if any(self._held[number] + parts > WHOLE_CARD for number, parts in named.items()):
            return None
        free = [
            self._numbers[card]
            for card in sorted(self._numbers, key=lambda card: card in self.withheld)
            if not self._held[self._numbers[card]] and self._numbers[card] not in named
        ]
        if len(free) < share.unnamed_gpus:
            return None
        return tuple(sorted([*named, *free[: share.unnamed_gpus]]))

    def take(self, share: Resources) -> tuple[int, ...]:
        numbers = self.find(share)
        assert numbers is not None
        self._change(share, numbers, 1)
        return numbers

    def claim(self, share: Resources, numbers: Sequence[int]) -> tuple[int, ...]:
        """For an adopted attempt. A restarted node may have other cards than before."""
        if numbers and share.cards and not share.unnamed_gpus:
            numbers = sorted(self._named(share))
        kept = tuple(number for number in numbers if number < len(self._held))
        self._change(share, kept, 1)
        return kept

    def give_back(self, share: Resources, numbers: Sequence[int]) -> None:
        self._change(share, numbers, -1)

    def _named(self, share: Resources) -> dict[int, int]:
        return {self._numbers[card]: n for card, n in share.cards if card in self._numbers}

    def _change(self, share: Resources, numbers: Sequence[int], sign: int) -> None:
        named = self._named(share)
        for number in numbers:
            self._held[number] += sign * named.get(number, WHOLE_CARD)
