"""Letters between two sites: stored with what caused them, and applied in order, once each.

A letter is in the outbox from the commit that decided it until the other side has committed
what it means. So neither side's logic has to think about loss, repeats or overtaking.
"""

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import Mailbox, Peer, Transmit
from hpcnode.protocol.framing import encode
from hpcnode.protocol.grid import Hello, Letter, Message, Parcel

_IN_FLIGHT = 4096


def mailboxes(state: HeadState) -> dict[str, Mailbox]:
    return state.table("mailboxes", Mailbox)


def outbox(state: HeadState) -> dict[str, Parcel]:
    return state.table("outbox", Parcel)


def post(state: HeadState, site: str, letter: Letter, *, is_partial: bool = False) -> int:
    """Returns the parcel's number, or 0 if no head is linked under that name."""
    box = mailboxes(state).get(site)
    if box is None:
        return 0
    box.sent += 1
    parcel = Parcel(box.epoch, box.sent, state.now, encode(letter), is_partial)
    state.put("outbox", f"{site} {box.sent}", parcel)
    state.put("mailboxes", site, box)
    return box.sent


def transmit(state: HeadState, site: str, message: Message) -> None:
    if peer := state.sites.peers.get(site):
        state.effects.append(Transmit(site, peer.session, message))


def greet(state: HeadState, site: str) -> None:
    box = mailboxes(state)[site]
    transmit(state, site, Hello(box.epoch, *box.received))


def flush(state: HeadState, site: str, peer: Peer) -> None:
    box = mailboxes(state)[site]
    while peer.transmitted < min(box.sent, box.acknowledged[0] + _IN_FLIGHT):
        peer.transmitted += 1
        transmit(state, site, outbox(state)[f"{site} {peer.transmitted}"])


def is_ours(state: HeadState, site: str, number: int, stamp: float) -> bool:
    """Whether the other side can go on from this parcel. It cannot after a restored backup."""
    parcel = outbox(state).get(f"{site} {number}")
    if parcel is None:
        return (number, stamp) == mailboxes(state)[site].acknowledged
    return parcel.stamp == stamp


def acknowledge(state: HeadState, site: str, number: int) -> None:
    box = mailboxes(state)[site]
    if box.acknowledged[0] < number <= box.sent:
        stamp = outbox(state)[f"{site} {number}"].stamp
        for done in range(box.acknowledged[0] + 1, number + 1):
            state.put("outbox", f"{site} {done}", None)
        box.acknowledged = number, stamp
        state.put("mailboxes", site, box)


def empty(state: HeadState, site: str) -> None:
    acknowledge(state, site, mailboxes(state)[site].sent)
    state.put("mailboxes", site, None)
