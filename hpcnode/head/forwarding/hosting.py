"""The far site's part: take a guest job in, run it as any other, and report all that it does."""

from msgspec import structs

from hpcnode.head.core import lifecycle, storage, tasks
from hpcnode.head.core.handlers import on
from hpcnode.head.core.jobs import stopping, submitting
from hpcnode.head.events.sites import GuestAdmitted, GuestDeclined
from hpcnode.head.forwarding import outbox
from hpcnode.head.state.commit import TaskRow
from hpcnode.head.state.entities import Job, Task
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Attempt, Charge, Ending
from hpcnode.head.state.sites import AdmitGuest, GuestJob
from hpcnode.head.views import sites
from hpcnode.head.views.destinations import HOME_TERMS
from hpcnode.model import owners
from hpcnode.model.checks.validation import check_job, check_origin
from hpcnode.model.errors import HpcnodeError, NotPermitted, Refused
from hpcnode.model.ranges import RangeSet, Tally
from hpcnode.model.settings.sites import SiteTerms, is_listed, terms_for
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, Priority, State
from hpcnode.model.text import quoted
from hpcnode.model.units import Span
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.demands import requirement_of

_ADMITTED_AT_ONCE = 32
_MOST_ARRIVALS = 5000
_MOST_CONTROLS = 10_000
_INLINE_BYTES = 4096


def index(state: HeadState, guest: GuestJob) -> None:
    if guest.offer:
        state.sites.arrivals.setdefault(guest.site, {})[guest.home_job] = guest
    else:
        state.sites.guests[guest.job] = guest


def forget(state: HeadState, guest: GuestJob) -> None:
    grid = state.sites
    grid.arrivals.get(guest.site, {}).pop(guest.home_job, None)
    grid.admitting.pop(guest.key, None)
    grid.guests.pop(guest.job, None)
    state.sites.all_guests.remove(guest.key)


def on_offer(state: HeadState, site: str, offer: m.Offer) -> None:
    if f"{site} {offer.job}" in sites.guest_jobs(state):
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
        least, wanted = max(least, low), wanted + high * len(task.instances or "1")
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
        setattr(spec, "sockets" if spec.sockets else "nodes", bound)
    else:
        spec.cores = Span(spec.cores.low if spec.cores else None, most)
    # An exclusive job would take whole nodes, whatever its count of cores.
    spec.exclusive = False
    return most


def cores_taken(state: HeadState, site: str) -> int:
    present = (*state.sites.guests.values(), *state.sites.admitting.values())
    return sum(guest.cores for guest in present if guest.site == site)


def begin_admissions(state: HeadState) -> None:
    grid = state.sites
    for site, arrivals in grid.arrivals.items():
        if not arrivals or site not in grid.peers:
            continue
        offered = terms_for(state.config, site).cores
        taken = 0 if offered is None else cores_taken(state, site)
        busy = sum(guest.site == site for guest in grid.admitting.values())
        while arrivals and busy < _ADMITTED_AT_ONCE:
            guest = next(iter(arrivals.values()))
            if offered is not None and taken and taken + guest.cores > offered:
                break
            taken, busy = taken + guest.cores, busy + 1
            grid.admitting[guest.key] = arrivals.pop(guest.home_job)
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
    guest, spec, owner = event.guest, event.spec, event.owner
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
            state, spec, first, owner, admin=False, submit=True, parents={}, is_guest=True
        )
    except HpcnodeError as refusal:
        decline(state, guest, str(refusal))
        return None
    if len(offer.origins) > 1:
        storage.charge(state, job.record, records=sum(map(state.size_if_new, offer.origins)))
        shared = [state.share_origin(origin) for origin in offer.origins]
        for task, number in zip(job.tasks, offer.origin_of, strict=True):
            task.origin = shared[number]
            state.changes.tasks.append(TaskRow(job.id, task.id, task.origin.key, encode(task.spec)))
    for prior in offer.prior_progress:
        if 1 <= prior.task <= len(job.tasks):
            _resume(state, job, job.task(prior.task), prior)
    early_controls, guest.early_controls, guest.offer, guest.job = (
        guest.early_controls,
        [],
        None,
        job.id,
    )
    del state.sites.admitting[guest.key]
    state.sites.all_guests.put(guest.key, guest)
    index(state, guest)
    for control in early_controls:
        on_control(state, guest, control)
    return job.id


def _resume(state: HeadState, job: Job, task: Task, prior: m.PriorProgress) -> None:
    progress = task.progress
    if not task.is_basic:
        progress.size = progress.ended = prior.size
        return
    task.setbacks.attempts = Tally(prior.attempts)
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


def report(state: HeadState) -> None:
    """Post what this batch did to guests, so that it is committed with the facts themselves."""
    guests, changes = state.sites.guests, state.changes
    for charge in changes.charges:
        user, site = owners.split_guest(charge.owner)
        if site:
            _report_usage(state, charge, owners.to_wire(user), site)
    jobs = [job for job in state.jobs.changed.values() if job.id in guests]
    if not jobs:
        return
    changed: dict[int, list[Task]] = {job.id: [] for job in jobs}
    attempts: dict[int, list[m.AttemptReport]] = {job.id: [] for job in jobs}
    helped: dict[int, list[m.LateCpuTime]] = {job.id: [] for job in jobs}
    for (job_id, _), task in state.jobs.changed_tasks.items():
        changed.get(job_id, []).append(task)
    for attempt in changes.attempts:
        if attempt.job in attempts:
            attempts[attempt.job].append(_attempt_report(state, attempt))
    for cpu_seconds, job_id, *which in changes.helped:
        if job_id in helped:
            helped[job_id].append(m.LateCpuTime(_within(cpu_seconds), *which))
    # Outputs follow the attempts that they belong to, and the verdict comes last.
    wrote = {row.job for row in changes.outputs}
    for job in jobs:
        if job.id in wrote or not job.is_done:
            _post_report(
                state, job, changed.pop(job.id), attempts.pop(job.id), helped.pop(job.id), None
            )
    for job_id, task_id, position, number, streams in changes.outputs:
        if guest := guests.get(job_id):
            is_long = len(streams) > _INLINE_BYTES
            written = m.AttemptOutput(guest.home_job, task_id, position, number, streams)
            if is_long:
                written.streams, written.stored_as = b"", job_id
            outbox.post(state, guest.site, written, is_partial=is_long)
    for job in jobs:
        if job.is_done and (ending := job.record.ending):
            verdict = m.JobOutcome(ending.state, ending.cause, ending.message[:8000], job.id)
            news = changed.get(job.id, []), attempts.get(job.id, []), helped.get(job.id, [])
            _post_report(state, job, *news, verdict)
            forget(state, guests[job.id])


def _within(seconds: float) -> float:
    """A message that the other side cannot read would block all those behind it."""
    return min(max(0.0, seconds), 1e13)


def _report_usage(state: HeadState, charge: Charge, user: str, site: str) -> None:
    guest = state.sites.guests.get(charge.job)
    usage_report = m.UsageReport(
        guest.home_job if guest else 0, user, charge.project, charge.node, charge.hour,
        charge.attempts, _within(charge.cpu_seconds), _within(charge.core_seconds),
        _within(charge.gpu_seconds), max(0, min(charge.peak_memory, 1 << 60)),
    )  # fmt: skip
    outbox.post(state, site, usage_report)


def _attempt_report(state: HeadState, a: Attempt) -> m.AttemptReport:
    started, ended = max(0.0, a.started + state.skew), max(0.0, a.ended + state.skew)
    return m.AttemptReport(
        a.task, a.position, a.number, a.nodes, a.cores, started, ended, Cause(a.cause),
        a.exit_code, a.signal, _within(a.cpu_seconds), max(0, min(a.peak_memory, 1 << 60)),
        a.message[:8000],
    )  # fmt: skip


def _post_report(
    state: HeadState,
    job: Job,
    changed: list[Task],
    attempts: list[m.AttemptReport],
    helped: list[m.LateCpuTime],
    verdict: m.JobOutcome | None,
) -> None:
    record, guest = job.record, state.sites.guests[job.id]
    if not (record.nodes_used or verdict):
        return
    leased: dict[int, RangeSet] = {}
    running: dict[int, RangeSet] = {}
    for _, lease in job.leases():
        if not lease.companion:
            leased.setdefault(lease.task, RangeSet()).update(lease.positions)
    for pool in job.run.pools.values() if job.run else ():
        for lease, positions in pool.running():
            running.setdefault(lease.task, RangeSet()).update(positions)
    news = []
    told = {task.id: task for task in changed} | {n: job.task(n) for n in running}
    for task in job.tasks if verdict else told.values():
        progress = task.progress
        finished = RangeSet.span(0, progress.size) - progress.pending
        for others in (leased.get(task.id, RangeSet()), progress.failed, progress.cancelled):
            finished.remove_all(others)
        news.append(
            m.TaskUpdate(
                task.id, finished, progress.failed, progress.cancelled,
                running.get(task.id, RangeSet()), progress.cause, progress.exit_code,
                progress.message[:8000],
            )
        )  # fmt: skip
    started = (record.started_at or state.now) + state.skew if record.nodes_used else None
    is_running = record.state is not State.QUEUED
    nodes, cores = record.nodes_used or [], record.most_cores
    message = m.JobReport(
        guest.home_job, is_running, started, nodes, cores, news, attempts, verdict, helped
    )
    outbox.post(state, guest.site, message)
