"""Forwarding's share of the end of a batch."""

from math import inf

from hpcnode.head.core import series
from hpcnode.head.forwarding import hosting, load, outbox, reporting, routing, sending
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import ConnectedSite, FetchOutputs
from hpcnode.model.faults import WorkingOn
from hpcnode.protocol.grid import Status

# Routing and telling others our load look at the whole cluster, so they are not done each batch.
_PAUSE_SECONDS = 0.1
_REVIEW_SECONDS = 5.0


def build_indexes(state: HeadState) -> None:
    """Once after each recovery."""
    if state.sites.is_indexed:
        return
    state.sites.is_indexed = True
    for sent in state.sites.forwarded.values():
        sending.index(state, sent)
        if sent.outcome:
            state.effects.append(FetchOutputs(sent))
    for guest in state.sites.all_guests.values():
        hosting.index(state, guest)
    state.sites.unreviewed = [job for job in state.jobs.by_id.values() if job.record.spec.site]


def route_jobs(state: HeadState) -> None:
    """After home's own plan. It may touch jobs."""
    build_indexes(state)
    federation = state.sites
    if federation.pending_controls:
        sending.post_controls(state)
    jobs = [*federation.unreviewed, *state.jobs.changed.values()]
    federation.unreviewed = []
    for job in jobs:
        spec = job.record.spec
        if spec.series or spec.site or job.id in federation.queue_of:
            _review(state, job)
    if federation.wake_at <= state.now:
        federation.wake_at = inf
    if state.now >= federation.reviewed_at + _REVIEW_SECONDS:
        federation.reviewed_at, federation.must_route = state.now, True
        series.review(state)
    if jobs or state.nodes.changed:
        federation.must_route = True
    if federation.must_route and (federation.queue_of or any(federation.unstarted.values())):
        due = max(federation.routed_at + _PAUSE_SECONDS, min(state.queue.plan_from, state.now + 1))
        if state.now >= due:
            federation.routed_at, federation.must_route = state.now, False
            routing.route(state)
        else:
            federation.wake_at = min(federation.wake_at, due)


def _review(state: HeadState, job: JobEntry) -> None:
    if job.id in state.quarantine.aside:
        return
    with WorkingOn(job.id):
        if job.record.spec.series:
            series.note(state, job)
        if job.record.spec.site or job.id in state.sites.queue_of:
            routing.review(state, job)


def send_messages(state: HeadState) -> None:
    """Last of all. It changes no job's state."""
    federation = state.sites
    for job in [job for job in state.jobs.changed.values() if job.record.spec.site]:
        if job.id not in state.quarantine.aside:
            with WorkingOn(job.id):
                routing.review(state, job)
    if federation.must_route and federation.queue_of:
        federation.wake_at = min(federation.wake_at, state.now + _PAUSE_SECONDS)
    if not federation.links:
        return
    reporting.post_reports(state)
    hosting.begin_admissions(state)
    for site, peer in federation.peers.items():
        if peer.is_synced and site in federation.links:
            _write_to(state, site, peer)


def _write_to(state: HeadState, site: str, peer: ConnectedSite) -> None:
    """Messages that arrive together cost the other side one commit, so they are gathered."""
    due = peer.status_sent_at + 2 * _PAUSE_SECONDS
    if state.now < due:
        state.sites.wake_at = min(state.sites.wake_at, due)
        return
    link, before = state.sites.links[site], peer.transmitted
    outbox.flush(state, site, peer)
    status = Status(link.epoch, link.received[0], load.measure(state, site))
    if status != peer.last_status:
        outbox.transmit(state, site, status)
    if status != peer.last_status or peer.transmitted != before:
        peer.last_status, peer.status_sent_at = status, state.now
