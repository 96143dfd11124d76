"""A job is charged for what it keeps from others, while it runs."""

from hpcnode.head.core import pools
from hpcnode.head.core.handlers import on
from hpcnode.head.events.cluster import HoursFound, UsageAsked
from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.usage import PeriodUse, RecentUsage
from hpcnode.head.state.records import Charge, Meter, NodeStage
from hpcnode.head.views.sharing import fair_share, hours
from hpcnode.model.states import State
from hpcnode.model.views import Usage

_SETTLE_SECONDS = 60.0
_ASKED_SECONDS = 0.5  # however often people ask


def follow(state: HeadState, job: JobEntry, name: str) -> None:
    """Call it after each change of what the job holds of that node."""
    run = job.run
    if run is None or job.record.state is State.QUEUED:
        return
    held, meter = run.allocation.held.get(name), run.meters.get(name)
    if held is not None and job.demand.exclusive:
        held = state.nodes.by_name[name].info.capacity
    if meter:
        if held is not None and (held.cores, held.gpu_amount) == (meter.cores, meter.gpus):
            return
        _charge(state, job, name, run.meters.pop(name), state.now)
    if held is not None:
        run.meters[name] = Meter(state.now, held.cores, held.gpu_amount)
    state.jobs.changed_allocations[job.id] = job


def adopt(state: HeadState, job: JobEntry) -> None:
    """Release 0.1.0 has charged the job for all but its running attempts."""
    run = pools.run_of(job)
    since = min((lease.granted_at for _, lease in job.leases()), default=state.now)
    for name in run.allocation.held:
        follow(state, job, name)
        run.meters[name].since = since


def forgive_wait(state: HeadState, job: JobEntry, node: Node, ended: float) -> None:
    """The head heard late that an attempt `ended`. If it was the last there, the job was done."""
    if job.record.spec.run_until_canceled or any(pool.job is job for pool in node.leases.values()):
        return
    if job.run and (meter := job.run.meters.get(node.name)):
        _charge(state, job, node.name, meter, ended)
        meter.since = state.now
        state.jobs.changed_allocations[job.id] = job


def forgive_prolog(state: HeadState, job: JobEntry, name: str) -> None:
    """The job could not use the node until now."""
    if meter := pools.run_of(job).meters.get(name):
        meter.since = state.now


def settle_if_due(state: HeadState, seconds: float = _SETTLE_SECONDS) -> None:
    if state.now < state.usage.settled_at + seconds:
        return
    state.usage.settled_at = state.now
    for job_id in state.queue.allocations:
        settle(state, state.jobs.by_id[job_id])


def settle(state: HeadState, job: JobEntry) -> None:
    """Charge a job that holds something for the time up to now."""
    run = pools.run_of(job)
    for name, meter in run.meters.items():
        if run.node_stages.get(name) is NodeStage.PROLOG:
            continue
        if state.nodes.by_name[name].connected:  # or else the job may have ended there
            _charge(state, job, name, meter, state.now)
            meter.since = state.now
            state.jobs.changed_allocations[job.id] = job


@on(UsageAsked)
def _on_usage_asked(state: HeadState, event: UsageAsked) -> None:
    settle_if_due(state, _ASKED_SECONDS)


def _charge(state: HeadState, job: JobEntry, name: str, meter: Meter, until: float) -> None:
    seconds = until - meter.since
    if seconds <= 0:
        return
    record, payer = job.record, job.payer
    cores, gpus = meter.cores * seconds, meter.gpus * seconds
    hour = int((until + state.skew) // 3600)
    state.changes.charges.append(
        Charge(job.id, "", name, hour, payer.owner, payer.project, 0, 0.0, cores, gpus, 0)
    )
    usage = record.usage = record.usage or Usage()
    usage.core_seconds += cores
    usage.gpu_seconds += gpus
    state.jobs.changed[job.id] = job
    if state.params.fair_share:
        sharer = fair_share.sharer_of(state, record)
        recent = fair_share.recent_core_seconds(state, sharer)
        state.usage.recent.put(sharer, RecentUsage(recent + cores, state.now))
    if state.usage.limit_set.count_hours:
        for key, use in hours.stored_for(state, record).items():
            added = PeriodUse(use.began, use.core_seconds + cores, use.gpu_seconds + gpus)
            state.usage.hours.put(key, added)


@on(HoursFound)
def _on_hours_found(state: HeadState, event: HoursFound) -> None:
    """A new limit counts what its period has already seen."""
    stored = state.usage.hours
    for key in [key for key in stored if key not in event.hours]:
        if not hours.is_counted(state, key):
            stored.remove(key)
    for key, found in event.hours.items():
        use = stored.get(key)
        if use is None or use.began != found.began or use.core_seconds < found.core_seconds - 1:
            stored.put(key, found)
    state.queue.replan = True
