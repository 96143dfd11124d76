"""The grid's share of the end of a batch."""

from math import inf

from hpcnode.head.core import series
from hpcnode.head.forwarding import hosting, load, outbox, routing, sending
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import Collect, ConnectedSite
from hpcnode.head.views import sites
from hpcnode.protocol.grid import Status

# Routing and telling others our load look at the whole cluster, so they are not done each batch.
_PAUSE_SECONDS = 0.1
_REVIEW_SECONDS = 5.0


def build_indexes(state: HeadState) -> None:
    """Once after each recovery."""
    if state.sites.is_indexed:
        return
    state.sites.is_indexed = True
    for sent in sites.all_sent(state).values():
        sending.index(state, sent)
        if sent.verdict:
            state.effects.append(Collect(sent))
    for guest in sites.all_guests(state).values():
        hosting.index(state, guest)
    state.sites.unreviewed = [job for job in state.jobs.by_id.values() if job.record.spec.site]


def decide(state: HeadState) -> None:
    """After home's own plan. It may touch jobs."""
    build_indexes(state)
    grid = state.sites
    if grid.passed_on:
        sending.post_controls(state)
    jobs, grid.unreviewed = (*grid.unreviewed, *state.jobs.changed.values()), []
    for job in jobs:
        spec = job.record.spec
        if job.id in state.set_aside:
            continue
        if spec.series:
            series.note(state, job)
        if spec.site or job.id in grid.queue_of:
            routing.review(state, job)
    if grid.wake_at <= state.now:
        grid.wake_at = inf
    if state.now >= grid.reviewed_at + _REVIEW_SECONDS:
        grid.reviewed_at, grid.must_route = state.now, True
        series.review(state)
    grid.must_route |= bool(jobs or state.nodes.changed)
    if grid.must_route and (grid.queue_of or any(grid.unstarted.values())):
        due = max(grid.routed_at + _PAUSE_SECONDS, min(state.queue.plan_from, state.now + 1))
        if state.now >= due:
            grid.routed_at, grid.must_route = state.now, False
            routing.route(state)
        else:
            grid.wake_at = min(grid.wake_at, due)


def speak(state: HeadState) -> None:
    """Last of all. It changes no job's state."""
    grid = state.sites
    for job in [job for job in state.jobs.changed.values() if job.record.spec.site]:
        if job.id not in state.set_aside:
            routing.review(state, job)
    if grid.must_route and grid.queue_of:
        grid.wake_at = min(grid.wake_at, state.now + _PAUSE_SECONDS)
    links = sites.links(state)
    if not links:
        return
    hosting.report(state)
    hosting.begin_admissions(state)
    for site, peer in grid.peers.items():
        if peer.in_step and site in links:
            _write_to(state, site, peer)


def _write_to(state: HeadState, site: str, peer: ConnectedSite) -> None:
    """Messages that arrive together cost the other side one commit, so they are gathered."""
    due = peer.told_at + 2 * _PAUSE_SECONDS
    if state.now < due:
        state.sites.wake_at = min(state.sites.wake_at, due)
        return
    link, before = sites.links(state)[site], peer.transmitted
    outbox.flush(state, site, peer)
    status = Status(link.epoch, link.received[0], load.measure(state, site))
    if status != peer.told:
        outbox.transmit(state, site, status)
    if status != peer.told or peer.transmitted != before:
        peer.told, peer.told_at = status, state.now
