"""GPU cards: what a node has, what a task asks of them, and how they are being used."""

from msgspec import Struct

# A card is handed out in this many parts, so that a share of any size is exact to a byte.
WHOLE_CARD = 1 << 48
MOST_CARDS = 1024  # on one node
ALL_CARDS = "hpcnode.all-gpus"  # a free term of a task: it takes every card of its nodes


class Card(Struct, frozen=True, array_like=True):
    """A GPU, or one MIG instance of it."""

    id: str
    model: str = ""
    memory: int = 0  # 0 if it is not known

    def parts_for(self, memory: int) -> int:
        return max(memory * WHOLE_CARD // self.memory, 1)


class CardChoice(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Which cards a task takes on each of its nodes."""

    count: int = 0
    models: tuple[str, ...] = ()
    memory: int = 0  # the least that a card must have
    share: int = 0  # bytes of one card, in place of whole ones
    takes_all: bool = False  # `count` is then the least, as it is with the next two
    per_rank: int = 0
    total: int = 0  # over all its nodes

    @property
    def is_selective(self) -> bool:
        """Whether it needs to know more of a card than that it is there."""
        return bool(self.models or self.memory or self.share)

    def allows(self, card: Card) -> bool:
        if card.memory < max(self.memory, self.share):
            return False
        if not self.models:
            return True
        name = _folded(card.model)
        return any(_folded(model) in name for model in self.models)


def _folded(name: str) -> str:
    return name.casefold().replace("_", " ").replace("-", " ")


class OutsideProcess(Struct, frozen=True, array_like=True):
    """It uses a card, and belongs to no job."""

    pid: int
    user: str
    name: str


class CardUse(Struct, frozen=True, array_like=True):
    """What a node last saw of one card."""

    id: str
    busy: float | None = None  # from 0 to 1; None where the driver does not say, as for the next
    memory: int | None = None
    fault: str = ""
    outside: tuple[OutsideProcess, ...] = ()
    idle: tuple[tuple[int, float], ...] = ()  # jobs that hold it, and for how long it was idle
    is_held_by_count: bool = False  # by a task that release 0.1.0 placed, without naming it
