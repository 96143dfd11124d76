"""What other sites say, and their coming and going."""

from hpcnode.head.core.handlers import on
from hpcnode.head.events.sites import SiteConnected, SiteDisconnected, SiteMessageReceived
from hpcnode.head.forwarding import batch, following, hosting, linking, mirroring, outbox, sending
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import ConnectedSite, LinkRecord, SiteApps
from hpcnode.head.views.federation import far_apps, sites
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import ProtocolError


def _begin_epoch(state: HeadState, site: str, epoch: int) -> None:
    linking.abandon_jobs(
        state, site, f"The records of {state.site_name} and {site} no longer agree."
    )
    state.sites.links.put(site, LinkRecord(epoch))
    state.sites.peers[site] = ConnectedSite(state.sites.peers[site].session)
    outbox.greet(state, site)


@on(SiteConnected)
def _on_connected(state: HeadState, event: SiteConnected) -> None:
    batch.build_indexes(state)
    state.sites.peers[event.site] = ConnectedSite(event.session)
    outbox.greet(state, event.site)


@on(SiteDisconnected)
def _on_disconnected(state: HeadState, event: SiteDisconnected) -> None:
    state.sites.peers.pop(event.site, None)
    state.sites.must_route = True


@on(SiteMessageReceived)
def _on_message(state: HeadState, event: SiteMessageReceived) -> None:
    site, received = event.site, event.message
    peer = state.sites.peers.get(site)
    if peer is None or peer.session != event.session:
        return
    link = state.sites.links[site]
    match received:
        case m.Farewell():
            state.log(f"Site {site} has removed the link.")
            linking.remove_link(state, site)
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
            if peer.load is None or peer.load.shared_apps != load.shared_apps:
                following.note_shared_apps(state, site, load.shared_apps)
            peer.load, peer.load_covers = load, applied
            state.sites.must_route = True
            _note_apps(state, site, load)
        case m.Envelope(epoch, number, stamp) if epoch == link.epoch and peer.is_synced:
            if number > link.received[0] + 1:
                raise ProtocolError(f"Its envelope {number} came after {link.received[0]}.")
            if number > link.received[0]:
                message = m.read_job_message(received.message)
                link.received = number, stamp
                state.sites.links.put(site, link)
                _apply(state, site, message)


def _apply(state: HeadState, site: str, message: m.JobMessage) -> None:
    sent = sites.find_forwarded(state, site, message.job)
    guest = sites.find_guest(state, site, message.job)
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
            mirroring.on_report(state, sent, message)
        case m.AttemptOutput() if sent:
            mirroring.on_output(state, sent, message)
        case m.UsageReport():
            mirroring.on_usage(state, site, message)


def _note_apps(state: HeadState, site: str, load: m.SiteLoad) -> None:
    apps = {name: load.app_files.get(name) for name in load.apps}
    old = state.sites.apps.get(site, SiteApps({}))
    if apps == old.apps:
        return
    if not apps:
        state.sites.apps.remove(site)
        return
    listed_since = {}
    for name, files in apps.items():
        since = dict.fromkeys(far_apps.listed_outputs(files), state.counters.job + 1)
        for text in far_apps.listed_outputs(old.apps.get(name)):
            if text in since:
                since[text] = far_apps.first_job_to_see(old, name, text)
        listed_since[name] = since
    state.sites.apps.put(site, SiteApps(apps, listed_since))
