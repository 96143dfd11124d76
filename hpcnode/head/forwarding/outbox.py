"""Messages between two sites: stored with what caused them, and applied in order, once each.

A message is in the outbox from the commit that decided it until the other side has committed
what it means. So neither side's logic has to think about loss, repeats or overtaking.
"""

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import ConnectedSite, SendToSite
from hpcnode.protocol.framing import encode
from hpcnode.protocol.grid import Envelope, Hello, JobMessage, LinkMessage

_IN_FLIGHT = 4096


def post(state: HeadState, site: str, message: JobMessage, *, is_partial: bool = False) -> int:
    """Returns the envelope's number, or 0 if no head is linked under that name."""
    link = state.sites.links.get(site)
    if link is None:
        return 0
    link.sent += 1
    envelope = Envelope(link.epoch, link.sent, state.now, encode(message), is_partial)
    state.sites.outbox.put(f"{site} {link.sent}", envelope)
    state.sites.links.put(site, link)
    return link.sent


def transmit(state: HeadState, site: str, message: LinkMessage) -> None:
    if peer := state.sites.peers.get(site):
        state.effects.append(SendToSite(site, peer.session, message))


def greet(state: HeadState, site: str) -> None:
    link = state.sites.links[site]
    transmit(state, site, Hello(link.epoch, *link.received))


def flush(state: HeadState, site: str, peer: ConnectedSite) -> None:
    link = state.sites.links[site]
    while peer.transmitted < min(link.sent, link.acknowledged[0] + _IN_FLIGHT):
        peer.transmitted += 1
        transmit(state, site, state.sites.outbox[f"{site} {peer.transmitted}"])


def is_ours(state: HeadState, site: str, number: int, stamp: float) -> bool:
    """Whether the other side can go on from this envelope. It cannot after a restored backup."""
    envelope = state.sites.outbox.get(f"{site} {number}")
    if envelope is None:
        return (number, stamp) == state.sites.links[site].acknowledged
    return envelope.stamp == stamp


def acknowledge(state: HeadState, site: str, number: int) -> None:
    link = state.sites.links[site]
    if link.acknowledged[0] < number <= link.sent:
        stamp = state.sites.outbox[f"{site} {number}"].stamp
        for done in range(link.acknowledged[0] + 1, number + 1):
            state.sites.outbox.remove(f"{site} {done}")
        link.acknowledged = number, stamp
        state.sites.links.put(site, link)


def empty(state: HeadState, site: str) -> None:
    acknowledge(state, site, state.sites.links[site].sent)
    state.sites.links.remove(site)
