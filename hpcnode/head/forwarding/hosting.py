"""The far site's part: take a guest job in, and queue it as any other."""

from msgspec import structs

from hpcnode.head.core import lifecycle, tasks
from hpcnode.head.core.handlers import on
from hpcnode.head.core.jobs import secrets, stopping, submitting
from hpcnode.head.events.jobs import Parents
from hpcnode.head.events.sites import GuestAdmitted, GuestDeclined
from hpcnode.head.forwarding import outbox
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import AdmitGuest, GuestJob
from hpcnode.head.state.records import Ending
from hpcnode.head.views.federation import sites
from hpcnode.head.views.federation.destinations import HOME_TERMS
from hpcnode.model import owners
from hpcnode.model.checks.validation import check_job, check_origin
from hpcnode.model.errors import HpcnodeError, NotPermitted, Refused
from hpcnode.model.ranges import Tally
from hpcnode.model.settings.sites import SiteTerms, is_listed, terms_for
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, Priority, State
from hpcnode.model.text import quoted
from hpcnode.model.units import Span
from hpcnode.protocol import grid as m
from hpcnode.scheduler.demands import requirement_of

_ADMITTED_AT_ONCE = 32
_MOST_ARRIVALS = 5000
_MOST_CONTROLS = 10_000


def index(state: HeadState, guest: GuestJob) -> None:
    if guest.offer:
        state.sites.arrivals.setdefault(guest.site, {})[guest.home_job] = guest
    else:
        state.sites.guests[guest.job] = guest


def forget(state: HeadState, guest: GuestJob) -> None:
    state.sites.arrivals.get(guest.site, {}).pop(guest.home_job, None)
    state.sites.admitting.pop(guest.key, None)
    state.sites.guests.pop(guest.job, None)
    state.sites.all_guests.remove(guest.key)


def on_offer(state: HeadState, site: str, offer: m.Offer) -> None:
    if sites.find_guest(state, site, offer.job):
        return
    terms = terms_for(state.config, site)
    offer.spec = structs.replace(offer.spec, **dict.fromkeys(HOME_TERMS))
    try:
        check_job(offer.spec)
        for origin in offer.origins:
            check_origin(origin)
        _check_terms(offer, terms)
        if len(state.sites.arrivals.get(site, ())) >= _MOST_ARRIVALS:
            raise Refused(f"It has {_MOST_ARRIVALS:,} of this site's jobs yet to admit.")
        cores = _limit_cores(state, offer.spec, terms.cores) if terms.cores is not None else 0
    except HpcnodeError as refusal:
        outbox.post(state, site, m.Declined(offer.job, str(refusal)[:4000]))
        return
    offer.spec.template = terms.template
    wanted = offer.spec.priority
    if (wanted or Priority.NORMAL).rank > terms.max_priority.rank:
        offer.spec.priority = terms.max_priority
    guest = GuestJob(site, offer.job, offer.generation, cores, offer)
    state.sites.all_guests.put(guest.key, guest)
    index(state, guest)


def _check_terms(offer: m.Offer, terms: SiteTerms) -> None:
    spec, remedy = offer.spec, "Ask its administrator."
    user = owners.from_wire(offer.user)
    if not is_listed(user, terms.guests):
        raise NotPermitted(f"It takes no jobs of {user}.", remedy)
    if spec.immediate or spec.run_until_canceled:
        raise NotPermitted("It takes no immediate or run-until-canceled job from another site.")
    if spec.app and not is_listed(spec.app, terms.apps):
        raise NotPermitted(f"It does not offer the application {quoted(spec.app)}.", remedy)
    if terms.only_apps and not spec.app:
        raise NotPermitted("It takes only application jobs.", "Name one with --app.")


def _limit_cores(state: HeadState, spec: JobSpec, offered: int) -> int:
    """Give the job a maximum within what its site is offered, and return that."""
    largest = max((info.capacity.cores for info in state.nodes.approved.values()), default=1)
    least = wanted = 0
    pinned: dict[tuple[str, ...], int] = {}  # cores on required nodes, which are held all at once
    for task in spec.tasks:
        requirement = requirement_of(task)
        low, high = requirement.min_cores, requirement.max_cores
        if requirement.unit != "core":
            low = high = largest * max(
                requirement.min_nodes, low if requirement.unit == "socket" else 1
            )
        least = max(least, low)
        wanted += high * (len(task.instances) if task.instances else 1)
        task.exclusive = None
        pinned[requirement.required_nodes] = max(pinned.get(requirement.required_nodes, 0), low)
    least = max(least, sum(cores for names, cores in pinned.items() if names))
    wanted = max(least, wanted)
    units = spec.sockets or (None if spec.cores else spec.nodes)
    if units:
        least = wanted = max(least, (units.low or 1) * largest)
    elif spec.cores:
        least = max(least, spec.cores.low or 1)
        wanted = max(least, min(wanted, spec.cores.high or wanted))
    if least > offered:
        raise Refused(f"The job needs {least:,} cores, and it offers {offered:,}.")
    most = min(wanted, offered)
    if units:
        bound = Span(units.low, max(units.low or 1, most // largest))
        if spec.sockets:
            spec.sockets = bound
        else:
            spec.nodes = bound
    else:
        spec.cores = Span(spec.cores.low if spec.cores else None, most)
    # An exclusive job would take whole nodes, whatever its count of cores.
    spec.exclusive = False
    return most


def cores_taken(state: HeadState, site: str) -> int:
    present = (*state.sites.guests.values(), *state.sites.admitting.values())
    return sum(guest.cores for guest in present if guest.site == site)


def begin_admissions(state: HeadState) -> None:
    for site, arrivals in state.sites.arrivals.items():
        if not arrivals or site not in state.sites.peers:
            continue
        offered = terms_for(state.config, site).cores
        taken = 0 if offered is None else cores_taken(state, site)
        busy = sum(guest.site == site for guest in state.sites.admitting.values())
        while arrivals and busy < _ADMITTED_AT_ONCE:
            guest = next(iter(arrivals.values()))
            if offered is not None and taken and taken + guest.cores > offered:
                break
            taken += guest.cores
            busy += 1
            state.sites.admitting[guest.key] = arrivals.pop(guest.home_job)
            state.effects.append(AdmitGuest(guest))


def decline(state: HeadState, guest: GuestJob, reason: str = "") -> None:
    forget(state, guest)
    outbox.post(state, guest.site, m.Declined(guest.home_job, reason[:4000]))


@on(GuestDeclined)
def _on_declined(state: HeadState, event: GuestDeclined) -> None:
    if sites.is_being_admitted(state, event.guest):
        decline(state, event.guest, event.reason)


@on(GuestAdmitted)
def _on_admitted(state: HeadState, event: GuestAdmitted) -> int | None:
    """Queue the guest with the terms that admission gave it, unless it can never run here."""
    guest, spec, owner = event.guest, event.job.spec, event.owner
    if not sites.is_being_admitted(state, guest):
        return None
    offer = guest.offer
    assert offer is not None
    spec = structs.replace(spec, site=None)
    try:
        if len(spec.tasks) != len(offer.origin_of):
            raise Refused("Its submission filter changed the number of tasks.")
        if not any(info.accounts for info in state.nodes.approved.values()):
            raise Refused("None of its nodes has virtual accounts for other sites' users.")
        first = offer.origins[offer.origin_of[0]]
        job = submitting.create(
            state, spec, first, owner, admin=False, submit=True, parents=Parents(), is_guest=True
        )
    except HpcnodeError as refusal:
        decline(state, guest, str(refusal))
        return None
    secrets.keep(state, job.record, event.sealed)
    if len(offer.origins) > 1:
        submitting.set_origins(state, job, [offer.origins[n] for n in offer.origin_of])
    for prior in offer.prior_progress:
        if 1 <= prior.task <= len(job.tasks):
            _resume(state, job, job.task(prior.task), prior)
    early_controls, guest.early_controls = guest.early_controls, []
    guest.offer, guest.job = None, job.id
    del state.sites.admitting[guest.key]
    state.sites.all_guests.put(guest.key, guest)
    index(state, guest)
    for control in early_controls:
        on_control(state, guest, control)
    return job.id


def _resume(state: HeadState, job: JobEntry, task: TaskEntry, prior: m.PriorProgress) -> None:
    state.touch(job, task)  # An untouched task's progress is not stored.
    progress = task.progress
    if not task.is_basic:
        progress.size = progress.ended = prior.size
        return
    task.retry_counts.attempts = Tally(prior.attempts)
    for outcome, positions in (
        (State.FAILED, prior.failed),
        (State.CANCELLED, prior.cancelled),
        (State.FINISHED, progress.pending - prior.pending),
    ):
        cause = Cause.SUCCESS if outcome is State.FINISHED else Cause.CANCELLED
        message = "" if outcome is State.FINISHED else "It had ended so before the job came here."
        tasks.end(state, job, task, positions & progress.pending, outcome, cause, message)


def on_recall(state: HeadState, guest: GuestJob) -> None:
    job = state.jobs.by_id.get(guest.job)
    if guest.offer:
        decline(state, guest)
    elif job and job.record.state is State.QUEUED and not job.record.nodes_used:
        message = f"Taken back by site {guest.site}."
        lifecycle.halt(state, job, Ending(State.CANCELLED, Cause.CANCELLED, message))
        decline(state, guest)


def on_control(state: HeadState, guest: GuestJob, control: m.JobControl) -> None:
    cancel, signal, job = control.cancel, control.signal, state.jobs.by_id.get(guest.job)
    if guest.offer and cancel and cancel.target.task is None:
        decline(state, guest)
    elif guest.offer:
        guest.early_controls = [*guest.early_controls, control][:_MOST_CONTROLS]
        state.sites.all_guests.put(guest.key, guest)
    elif job:
        try:
            if cancel:
                stopping.cancel(state, job, cancel, f"{control.by}@{guest.site}")
            elif signal:
                stopping.send_signal(state, job, signal.target, signal.signal, signal.to)
        except HpcnodeError:
            pass  # What it names has ended meanwhile, and home is about to hear of that.


def evict(state: HeadState, guest: GuestJob, message: str) -> None:
    job = state.jobs.by_id.get(guest.job)
    if job and not job.record.state.has_ended:
        lifecycle.halt(state, job, Ending(State.CANCELLED, Cause.CANCELLED, message))
    forget(state, guest)
