"""Which waiting jobs go to which site, and which are taken back."""

from itertools import chain, islice
from math import inf

from hpcnode.head.core import lifecycle, series
from hpcnode.head.core.sharing.checks import check_fits_limits
from hpcnode.head.forwarding import sending
from hpcnode.head.forwarding.load import LoadEstimate, has_system, is_usable, running_work, work_of
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending
from hpcnode.head.views import planning
from hpcnode.head.views.federation import destinations, far_apps, sites
from hpcnode.model.errors import Refused
from hpcnode.model.faults import WorkingOn
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.states import Cause, State
from hpcnode.model.terms import newer_terms
from hpcnode.scheduler.passes import shape_of
from hpcnode.scheduler.planner import check_fits, plan
from hpcnode.scheduler.queue import JobQueue
from hpcnode.scheduler.types import Demand
from hpcnode.version import PROTOCOL

_EXAMINED = 500
_MOST_PINNED = 1000  # unstarted at one site; the rest wait at home
_GAIN = 0.8  # moving costs something, so the wait elsewhere must be at most this part
_SETTLING_SECONDS = 1.0  # a site that has just been given a job gets this long to start it
_MOVING_ON_SECONDS = 15.0
_DECLINED_SECONDS = 600.0
_NO_WAIT = 1e-9  # as a bound that only a wait of 0 is under


def review(state: HeadState, job: JobEntry) -> None:
    """Keep the job in the queue for its site just while it is free to go."""
    federation, record, spec = state.sites, job.record, job.record.spec
    if old := federation.queue_of.pop(job.id, None):
        federation.queues[old].remove(job.id)
    if record.state.has_ended:
        federation.declined.pop(job.id, None)
    if record.state is not State.QUEUED or record.away or record.ending or job.run:
        return
    if spec.site in (None, LOCAL) or spec.hold or record.waits_for or record.held_until:
        return
    if record.owner in state.access.suspensions or job.has_held_instances:
        return
    if (site := series.site_for(state, job)) not in ("", LOCAL):
        federation.queues.setdefault(site, JobQueue()).add(job.demand, record.sequence)
        federation.queue_of[job.id] = site
        federation.must_route |= site != old


def route(state: HeadState) -> None:
    estimates = _estimates(state)
    for site, queue in state.sites.queues.items():
        if site != ANY and len(queue):
            _send_pinned(state, site, queue, estimates.get(site))
    # Just after a start, home's nodes are not all back, and it would look full.
    if estimates and state.now >= state.queue.plan_from:
        _take_back(state, estimates)
        if len(state.sites.queues.get(ANY, ())):
            _spread(state, estimates)


def _estimates(state: HeadState) -> dict[str, LoadEstimate]:
    estimates = {}
    for site, peer in sorted(state.sites.peers.items()):
        if peer.is_synced and peer.load:
            estimates[site] = LoadEstimate.of(peer.load)
            for sent in state.sites.unstarted.get(site, {}).values():
                if sent.number > peer.load_covers:
                    estimates[site].add(state.jobs.by_id[sent.job].demand)
    return estimates


def _unstarted(state: HeadState, site: str) -> int:
    return len(state.sites.unstarted.get(site, ()))


def _objection(state: HeadState, job: JobEntry, site: str) -> Refused | None:
    peer, arch = state.sites.peers.get(site), job.demand.nodes.arch
    # A linked head checks this itself, and knows of the nodes that are down just now.
    load = peer.load if peer and sites.is_queue(state, site) else None
    if arch and load and arch not in load.archs:
        return Refused(f"Site {site} has no {arch} nodes.", "Name another with --arch.")
    if load and not has_system(load, job.demand.nodes.os):
        return Refused(
            f"Site {site} is not known to have {job.demand.nodes.os}.", "Name another with --os."
        )
    if peer and peer.load and peer.load.protocol < PROTOCOL and not sites.is_queue(state, site):
        # It would pass over the terms that it does not know, and run the tasks all the same.
        if job.demand.nodes.os:
            return Refused(
                f"The release at site {site} is too old to tell its operating systems.",
                "Give --os any, or choose another site.",
            )
        for spec in (job.record.spec, *(task.spec for task in job.tasks)):
            terms = newer_terms(spec, peer.load.protocol)
            if newer := [term for term in terms if term not in ("os", *destinations.HOME_TERMS)]:
                return Refused(
                    f"The release at site {site} is too old for {', '.join(newer)}.",
                    "Leave that out, or choose another site.",
                )
    with WorkingOn(job.id):
        return destinations.objection(state, job.record, [task.spec for task in job.tasks], site)


def _fail(state: HeadState, job: JobEntry, message: str) -> None:
    with WorkingOn(job.id):
        lifecycle.halt(state, job, Ending(State.FAILED, Cause.REJECTED, message))


def _send_pinned(
    state: HeadState, site: str, queue: JobQueue, estimate: LoadEstimate | None
) -> None:
    """Jobs that name this site, or whose series has gone there."""
    if site not in sites.site_names(state):
        for demand in list(queue.ordered()):
            job = state.jobs.by_id[demand.id]
            if job.record.spec.site == ANY:
                state.touch(job)  # Its series starts anew.
            else:
                _fail(state, job, f"Site {site} is no longer linked with this one.")
    elif estimate:
        most = max(0, _MOST_PINNED - _unstarted(state, site))
        for demand in list(islice(queue.ordered(), most)):
            job = state.jobs.by_id[demand.id]
            if refusal := _objection(state, job, site):
                _fail(state, job, str(refusal))
            elif site in state.sites.declined.get(job.id, ()):
                _fail(state, job, job.record.note)
            else:
                _send(state, job, site, estimate)


def _send(state: HeadState, job: JobEntry, site: str, estimate: LoadEstimate) -> None:
    with WorkingOn(job.id):
        sending.send(state, job, site)
        estimate.add(job.demand)


def _open_sites(state: HeadState, estimates: dict[str, LoadEstimate]) -> dict[str, LoadEstimate]:
    """A long queue elsewhere would rest on stale guesses, so each site gets only a few rounds."""
    return {
        site: estimate
        for site, estimate in estimates.items()
        if _unstarted(state, site) < 4 * estimate.load.cores + 8
    }


def _best_site(
    state: HeadState, job: JobEntry, estimates: dict[str, LoadEstimate], below: float | None
) -> str:
    """The site with the shortest wait under `below`, and the most free cores among equals."""
    declined = state.sites.declined.get(job.id, {})
    waits = sorted(
        (estimate.wait(job.demand), -estimate.free_cores, site)
        for site, estimate in estimates.items()
        if declined.get(site, -inf) < state.now - _DECLINED_SECONDS
    )
    for wait, _, site in waits:
        if (below is None or wait < below) and not _objection(state, job, site):
            return site
    return ""


def _fits_here(state: HeadState, demand: Demand, known: dict[object, bool]) -> bool:
    sizes = demand.max_cores, demand.max_nodes, demand.max_sockets
    limited = (shape_of(demand), demand.runtime) if state.config.limits else ()
    key = (
        limited,
        demand.requirements,
        demand.nodes,
        demand.owner,
        sizes,
        tuple(demand.licenses.items()),
    )
    if key not in known:
        try:
            check_fits(demand, state.nodes.approved, state.config.licenses)
            if state.config.limits:
                check_fits_limits(state, state.jobs.by_id[demand.id].record, demand)
            known[key] = True
        except Refused:
            known[key] = False
    return known[key]


def _spread(state: HeadState, estimates: dict[str, LoadEstimate]) -> None:
    """Home has just planned, so whatever is still in its queue would wait."""
    open_sites = _open_sites(state, estimates)
    if not open_sites:
        return
    cores = sum(node.capacity.cores for node in state.nodes.approved.values() if is_usable(node))
    work = running_work(state) + 1.0
    work_ahead: dict[int, float] = {}
    for demand in islice(planning.waiting(state), 2 * _EXAMINED):
        work_ahead[demand.id] = work
        work += work_of(demand)
    work_sent = 0.0
    fits: dict[object, bool] = {}
    for demand in list(islice(state.sites.queues[ANY].ordered(), _EXAMINED)):
        job = state.jobs.by_id[demand.id]
        if destinations.names_nodes(job.record.spec, [task.spec for task in job.tasks]):
            continue
        must_leave = far_apps.must_leave(state, job.record.spec)
        can_stay = not must_leave and _fits_here(state, job.demand, fits)
        wait_at_home = inf
        if cores and can_stay:
            wait_at_home = max(1.0, work_ahead.get(job.id, work) - work_sent) / cores
        site = _best_site(state, job, open_sites, wait_at_home * _GAIN)
        if not site and not can_stay and not _best_site(state, job, estimates, inf):
            # No site looks able. Their own admission knows, and the job fails if all refuse.
            site = _best_site(state, job, open_sites, None)
        if site:
            _send(state, job, site, estimates[site])
            work_sent += work_of(demand)
            if not (open_sites := _open_sites(state, open_sites)):
                return
        elif not can_stay and _all_declined(state, job):
            _fail(state, job, f"Neither this site nor another can run it. {job.record.note}")


def _all_declined(state: HeadState, job: JobEntry) -> bool:
    declined = state.sites.declined.get(job.id)
    return declined is not None and all(
        site in declined or _objection(state, job, site) for site in sites.site_names(state)
    )


def _take_back(state: HeadState, estimates: dict[str, LoadEstimate]) -> None:
    """Recall the unstarted jobs that could start at once at home, or at a third site."""
    movable = [
        sent
        for site in estimates
        for sent in state.sites.unstarted.get(site, {}).values()
        if _is_movable(state, state.jobs.by_id[sent.job])
    ]
    # Those already on their way back come first, so that the same cores are not counted twice.
    movable.sort(key=lambda sent: (not sent.recalled, planning.place_in_queue(state, sent.job)))
    sent_by = state.now - _SETTLING_SECONDS
    settled = [sent for sent in movable if sent.recalled or sent.at <= sent_by]
    if len(settled) < len(movable):
        state.sites.wake_at = min(state.sites.wake_at, state.now + _SETTLING_SECONDS)
        state.sites.must_route = True
    startable = _startable_here(state, [state.jobs.by_id[sent.job] for sent in settled[:_EXAMINED]])
    for sent in settled:
        job = state.jobs.by_id[sent.job]
        other = ""
        if sent.job not in startable and sent.at <= state.now - _MOVING_ON_SECONDS:
            others = {site: each for site, each in estimates.items() if site != sent.site}
            other = _best_site(state, job, others, _NO_WAIT)
            if other:
                others[other].add(job.demand)
        if (other or sent.job in startable) and not sent.recalled:
            sending.recall(state, sent)


def _is_movable(state: HeadState, job: JobEntry) -> bool:
    record = job.record
    with WorkingOn(job.id):
        is_bound = record.spec.series and series.site_for(state, job) != ANY
    return record.spec.site == ANY and record.state is State.QUEUED and not is_bound


def _startable_here(state: HeadState, jobs: list[JobEntry]) -> set[int]:
    """Which of these jobs home would start now, behind all that waits here."""
    nodes = state.nodes.approved.values()
    if not jobs or not any(is_usable(n) and n.free.cores and not n.exclusive for n in nodes):
        return set()
    away = [job.demand for job in jobs if not far_apps.must_leave(state, job.record.spec)]
    decided = plan(planning.cluster(state), chain(planning.waiting(state), away), state.now)
    return {assignment.job for assignment in decided.assignments}
