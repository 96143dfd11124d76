"""What other sites say, and their coming and going."""

from msgspec import msgpack

from hpcnode.head.forwarding import batch, hosting, outbox, sending
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import ConnectedSite, LinkRecord, SiteApps
from hpcnode.head.views import far_apps, sites
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import ProtocolError, decode
from hpcnode.protocol.node import Stream

_read_message = msgpack.Decoder(m.JobMessage).decode


def add_link(state: HeadState, site: str) -> None:
    """The epoch is the time, so that a link made anew outranks what one side has kept of it."""
    if site not in sites.links(state):
        state.sites.links.put(site, LinkRecord(int((state.now + state.skew) * 1000)))


def remove_link(state: HeadState, site: str) -> None:
    _abandon(state, site, f"The link between {state.site_name} and {site} was removed.")
    state.sites.keys.remove(site)
    state.sites.dialled.remove(site)
    state.sites.apps.remove(site)
    disconnected(state, site)


def _abandon(state: HeadState, site: str, message: str) -> None:
    batch.build_indexes(state)
    for sent in [sent for sent in sites.forwarded_jobs(state).values() if sent.site == site]:
        sending.give_up(state, sent, f"{message} The job may have run there.")
    for guest in [guest for guest in sites.guest_jobs(state).values() if guest.site == site]:
        hosting.evict(state, guest, message)
    outbox.empty(state, site)


def _begin_epoch(state: HeadState, site: str, epoch: int) -> None:
    _abandon(state, site, f"The records of {state.site_name} and {site} no longer agree.")
    state.sites.links.put(site, LinkRecord(epoch))
    state.sites.peers[site] = ConnectedSite(state.sites.peers[site].session)
    outbox.greet(state, site)


def connected(state: HeadState, site: str, session: int) -> None:
    state.sites.peers[site] = ConnectedSite(session)
    outbox.greet(state, site)


def disconnected(state: HeadState, site: str) -> None:
    state.sites.peers.pop(site, None)
    state.sites.must_route = True


def receive(state: HeadState, site: str, received: m.LinkMessage) -> None:
    """Raises `ProtocolError` on nonsense, and has then changed nothing."""
    batch.build_indexes(state)
    link, peer = sites.links(state)[site], state.sites.peers[site]
    match received:
        case m.Farewell():
            remove_link(state, site)
        case m.Hello(epoch, number, stamp) if epoch >= link.epoch:
            if epoch > link.epoch:
                _begin_epoch(state, site, epoch)
            if outbox.is_ours(state, site, number, stamp):
                outbox.acknowledge(state, site, number)
                peer = state.sites.peers[site]
                peer.is_synced, peer.transmitted = True, number
            else:
                state.log(f"Site {site} or this one has lost records; the link starts anew.")
                _begin_epoch(state, site, epoch + 1)
        case m.Status(epoch, applied, load) if epoch == link.epoch and peer.is_synced:
            outbox.acknowledge(state, site, min(applied, peer.transmitted))
            peer.load, peer.load_covers, state.sites.must_route = load, applied, True
            _note_apps(state, site, load)
        case m.Envelope(epoch, number, stamp) if epoch == link.epoch and peer.is_synced:
            if number > link.received[0] + 1:
                raise ProtocolError(f"Its envelope {number} came after {link.received[0]}.")
            if number > link.received[0]:
                message = read_message(received.message)
                link.received = number, stamp
                state.sites.links.put(site, link)
                _apply(state, site, message)


def read_message(data: bytes) -> m.JobMessage:
    try:
        message: m.JobMessage = _read_message(data)
    except (ValueError, RecursionError, OverflowError) as error:
        raise ProtocolError(f"A message could not be read: {str(error)[:200]}.") from None
    if isinstance(message, m.AttemptOutput) and message.streams:
        decode(message.streams, tuple[Stream | None, Stream | None])
    return message


def _apply(state: HeadState, site: str, message: m.JobMessage) -> None:
    sent = sites.find_forwarded(state, site, message.job)
    guest = sites.guest_jobs(state).get(f"{site} {message.job}")
    match message:
        case m.Offer():
            hosting.on_offer(state, site, message)
        case m.RecallJob() if guest:
            hosting.on_recall(state, guest)
        case m.JobControl() if guest:
            hosting.on_control(state, guest, message)
        case m.Declined() if sent:
            sending.on_declined(state, sent, message.reason)
        case m.JobReport() if sent:
            sending.on_report(state, sent, message)
        case m.AttemptOutput() if sent:
            sending.on_output(state, sent, message)
        case m.UsageReport():
            sending.on_usage(state, site, message)


def _note_apps(state: HeadState, site: str, load: m.SiteLoad) -> None:
    offered = {name: load.app_files.get(name) for name in load.apps}
    if offered != far_apps.offered_by(state, site):
        if offered:
            state.sites.apps.put(site, SiteApps(offered))
        else:
            state.sites.apps.remove(site)
