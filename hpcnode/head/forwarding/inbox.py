"""What other sites say, and their coming and going."""

from msgspec import msgpack

from hpcnode.head.forwarding import batch, far_apps, hosting, outbox, sending
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import Mailbox, Peer
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import ProtocolError, decode
from hpcnode.protocol.node import Stream

_read_letter = msgpack.Decoder(m.Letter).decode


def link(state: HeadState, site: str) -> None:
    """The epoch is the time, so that a link made anew outranks what one side has kept of it."""
    if site not in outbox.mailboxes(state):
        state.put("mailboxes", site, Mailbox(int((state.now + state.skew) * 1000)))


def unlink(state: HeadState, site: str) -> None:
    _abandon(state, site, f"The link between {state.site_name} and {site} was removed.")
    state.put("site_keys", site, None)
    state.put("site_links", site, None)
    far_apps.forget(state, site)
    disconnected(state, site)


def _abandon(state: HeadState, site: str, message: str) -> None:
    batch.build_indexes(state)
    for sent in [sent for sent in sending.all_sent(state).values() if sent.site == site]:
        sending.give_up(state, sent, f"{message} The job may have run there.")
    for guest in [guest for guest in hosting.all_guests(state).values() if guest.site == site]:
        hosting.evict(state, guest, message)
    outbox.empty(state, site)


def _begin_epoch(state: HeadState, site: str, epoch: int) -> None:
    _abandon(state, site, f"The records of {state.site_name} and {site} no longer agree.")
    state.put("mailboxes", site, Mailbox(epoch))
    state.sites.peers[site] = Peer(state.sites.peers[site].session)
    outbox.greet(state, site)


def connected(state: HeadState, site: str, session: int) -> None:
    state.sites.peers[site] = Peer(session)
    outbox.greet(state, site)


def disconnected(state: HeadState, site: str) -> None:
    state.sites.peers.pop(site, None)
    state.sites.must_route = True


def receive(state: HeadState, site: str, message: m.Message) -> None:
    """Raises `ProtocolError` on nonsense, and has then changed nothing."""
    batch.build_indexes(state)
    box, peer = outbox.mailboxes(state)[site], state.sites.peers[site]
    match message:
        case m.Farewell():
            unlink(state, site)
        case m.Hello(epoch, number, stamp) if epoch >= box.epoch:
            if epoch > box.epoch:
                _begin_epoch(state, site, epoch)
            if outbox.is_ours(state, site, number, stamp):
                outbox.acknowledge(state, site, number)
                peer = state.sites.peers[site]
                peer.in_step, peer.transmitted = True, number
            else:
                state.log(f"Site {site} or this one has lost records; the link starts anew.")
                _begin_epoch(state, site, epoch + 1)
        case m.Status(epoch, received, load) if epoch == box.epoch and peer.in_step:
            outbox.acknowledge(state, site, min(received, peer.transmitted))
            peer.load, peer.load_covers, state.sites.must_route = load, received, True
            far_apps.note(state, site, load)
        case m.Parcel(epoch, number, stamp) if epoch == box.epoch and peer.in_step:
            if number > box.received[0] + 1:
                raise ProtocolError(f"Its parcel {number} came after {box.received[0]}.")
            if number > box.received[0]:
                letter = read_letter(message.letter)
                box.received = number, stamp
                state.put("mailboxes", site, box)
                _apply(state, site, letter)


def read_letter(data: bytes) -> m.Letter:
    try:
        letter: m.Letter = _read_letter(data)
    except (ValueError, RecursionError, OverflowError) as error:
        raise ProtocolError(f"A letter could not be read: {str(error)[:200]}.") from None
    if isinstance(letter, m.Written) and letter.streams:
        decode(letter.streams, tuple[Stream | None, Stream | None])
    return letter


def _apply(state: HeadState, site: str, letter: m.Letter) -> None:
    sent = sending.find(state, site, letter.job)
    guest = hosting.all_guests(state).get(f"{site} {letter.job}")
    match letter:
        case m.Offer():
            hosting.on_offer(state, site, letter)
        case m.Recall() if guest:
            hosting.on_recall(state, guest)
        case m.Steer() if guest:
            hosting.on_steer(state, guest, letter)
        case m.Declined() if sent:
            sending.on_declined(state, sent, letter.reason)
        case m.Report() if sent:
            sending.on_report(state, sent, letter)
        case m.Written() if sent:
            sending.on_written(state, sent, letter)
        case m.Bill():
            sending.on_bill(state, site, letter)
