"""Choosing a task's cards, by id, from what a node has on offer."""

from hpcnode.model.gpus import WHOLE_CARD, Card, CardChoice
from hpcnode.model.resources import Resources
from hpcnode.model.text import plural, printable
from hpcnode.model.units import rough_size
from hpcnode.scheduler.types import NodeInfo, Requirement


def least_gpus(requirement: Requirement) -> int:
    """The whole cards that it takes at its minimum, over all its nodes."""
    choice, on_each = requirement.cards, requirement.per_node.gpus * requirement.min_nodes
    if choice is None:
        return on_each
    ranks = requirement.min_cores // requirement.core_step
    return max(on_each, choice.total, choice.per_rank * ranks)


def pick_cards(
    choice: CardChoice, node: NodeInfo, offer: Resources, count: int = 0
) -> Resources | None:
    """The part of `offer` that meets the choice, or None if none does.

    `count` is the node's part, where the choice leaves that open."""
    if choice.share:
        return _pick_share(choice, node, offer)
    whole = _whole_cards(choice, node, offer)
    # Those of a node with release 0.1.0, or that such a head handed out, have no ids.
    unnamed = 0 if choice.is_selective else max(offer.unnamed_gpus, 0)
    most = min(len(whole) + unnamed, max(offer.gpus, 0))
    count = count or choice.count
    if most < count:
        return None
    count = most if choice.takes_all else count
    # A card that is not free now is the job's own already, or is being promised to it, which
    # leaves the free ones to others. Then the smallest, which leaves the large ones.
    free = dict(node.free.cards)
    whole.sort(key=lambda card: (free.get(card.id, 0) >= WHOLE_CARD, card.memory))
    cards = sorted((card.id, WHOLE_CARD) for card in whole[:count])
    return Resources(gpus=count, cards=tuple(cards))


def _whole_cards(choice: CardChoice, node: NodeInfo, offer: Resources) -> list[Card]:
    parts = dict(offer.cards)
    return [c for c in node.cards if parts.get(c.id, 0) >= WHOLE_CARD and choice.allows(c)]


def _pick_share(choice: CardChoice, node: NodeInfo, offer: Resources) -> Resources | None:
    """On the fullest card that has room, so that whole cards stay whole."""
    parts = dict(offer.cards)
    fitting = []
    for card in node.cards:
        room = parts.get(card.id, 0)
        is_on_offer = room < WHOLE_CARD or offer.gpus > 0
        if is_on_offer and choice.allows(card) and room >= card.parts_for(choice.share):
            fitting.append(card)
    if not fitting:
        return None
    best = min(
        fitting, key=lambda card: (parts[card.id] >= WHOLE_CARD, parts[card.id] * card.memory)
    )
    taken = best.parts_for(choice.share)
    return Resources(gpus=taken // WHOLE_CARD, cards=((best.id, taken),))


def count_suitable(choice: CardChoice | None, node: NodeInfo, offer: Resources) -> int:
    """How many cards on offer would do; for a share, 1 if any would."""
    if choice is None or not choice.is_selective:
        return offer.gpus
    if choice.share:
        return int(_pick_share(choice, node, offer) is not None)
    return len(_whole_cards(choice, node, offer))


def describe_choice(choice: CardChoice) -> str:
    """Such as "2 GPUs of model A100 or H100 with at least 40 GiB"."""
    words = plural(choice.total or choice.count, "GPU")
    if choice.share:
        words = f"{rough_size(choice.share)} of a GPU"
    if choice.models:
        words += f" of model {printable(' or '.join(choice.models))}"
    if choice.memory:
        words += f" with at least {rough_size(choice.memory)}"
    return words + (" in all" if choice.total else " for each rank" if choice.per_rank else "")
