"""Reservations as time passes: the timeline, the jobs in them, and those that must make way."""

from math import inf

from hpcnode.head.core import draining, lifecycle, pools, preemption
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import reservations as views
from hpcnode.model.states import State
from hpcnode.scheduler.rules.periods import Period, Reservation, Timeline
from hpcnode.scheduler.search.reserved_periods import nodes_in_the_way
from hpcnode.scheduler.search.reserved_resources import LEAVING_SECONDS


def follow_the_clock(state: HeadState) -> None:
    """A period has begun or ended, or a job must begin to leave."""
    forget(state, _bygone(state))
    rebuild_timeline(state)


def _bygone(state: HeadState) -> set[str]:
    return {
        name
        for name, record in state.cluster.reservations.items()
        if not record.when.every
        and record.when.first - state.skew + record.when.seconds <= state.now
    }


def rebuild_timeline(state: HeadState) -> None:
    records, queue = state.cluster.reservations, state.queue
    if not (records or queue.timeline):
        queue.timeline_due = inf
        return
    reservations = [
        Reservation(
            name,
            record.when,
            frozenset(state.nodes.approved if record.all_nodes else record.whole),
            record.parts,
            is_maintenance=not record.who,
            coincides_with=frozenset(record.coincides_with).union(
                other for other, later in records.items() if name in later.coincides_with
            ),
        )
        for name, record in records.items()
    ]
    queue.timeline = (
        Timeline(reservations, state.now, state.skew, state.params.preempt_grace)
        if reservations
        else None
    )
    queue.timeline_due = queue.timeline.next_change(state.now) if queue.timeline else inf
    if _bygone(state):
        queue.timeline_due = state.now
    queue.waiting.keep_lanes(for_limits=bool(state.config.limits), for_reservations=bool(records))
    queue.waiting.parking.wake_unplaceable()
    queue.replan = True
    for job_id in list(queue.allocations):
        reconsider(state, state.jobs.by_id[job_id])


def reconsider(state: HeadState, job: JobEntry) -> None:
    if job.record.state is State.QUEUED:
        lifecycle.withdraw(state, job)  # from the activation filter, which may answer too late
    job.stale_demand = True
    state.touch(job)


def jobs_naming(state: HeadState, names: set[str]) -> list[JobEntry]:
    return [job for job in state.jobs.by_id.values() if job.record.spec.reservation in names]


def forget(state: HeadState, names: set[str]) -> None:
    """Their jobs go on as ordinary ones."""
    if not names:
        return
    records = state.cluster.reservations
    for name in sorted(names):
        records.remove(name)
    for name, record in list(records.items()):
        if not names.isdisjoint(record.coincides_with):
            record.coincides_with = [each for each in record.coincides_with if each not in names]
            records.put(name, record)
    for job in jobs_naming(state, names):
        reconsider(state, job)


def complete_demand(state: HeadState, job: JobEntry) -> None:
    """Call it each time that the job's demand is built."""
    spec, demand = job.record.spec, job.demand
    if 0 < job.longest_attempt < inf and not spec.run_until_canceled:
        demand.longest_attempt = job.longest_attempt
    if spec.reservation and spec.reservation in state.cluster.reservations:
        demand.reservation = spec.reservation
        demand.exclusive = views.is_exclusive_in_it(state, job.record, demand)


def make_way(state: HeadState, job: JobEntry, run: JobRun) -> None:
    """Start nothing more where it is too late for that. Call it when the demand is built."""
    queue, timeline, record = state.queue, state.queue.timeline, job.record
    if timeline is None or job.id not in queue.allocations:
        return
    leaving: set[str] = set()
    for period in timeline.periods(state.now):
        nodes = nodes_in_the_way(
            run.allocation, period, timeline, state.nodes.approved, queue.allocations
        )
        if not nodes:
            continue
        if record.spec.preemptible and (run.allocation.loan or not job.demand.longest_attempt):
            _preempt_in_time(state, job, period)
        elif _has_come(state, _must_leave_at(state, job, period)):
            leaving |= nodes
    draining.leave_or_queue(state, job, run, leaving)


def _preempt_in_time(state: HeadState, job: JobEntry, period: Period) -> None:
    """A loan of a reservation's nodes is taken back only when one of its jobs needs them."""
    if pools.run_of(job).allocation.loan and not period.reservation.is_maintenance:
        return
    if _has_come(state, period.start - state.params.preempt_grace - LEAVING_SECONDS):
        preemption.preempt(state, job, period.reservation.title)


def _has_come(state: HeadState, moment: float) -> bool:
    """If not, the head is woken for it."""
    if moment > state.now:
        state.queue.timeline_due = min(state.queue.timeline_due, moment)
    return moment <= state.now


def _must_leave_at(state: HeadState, job: JobEntry, period: Period) -> float:
    if job.demand.longest_attempt is not None:
        return period.start - job.demand.longest_attempt - LEAVING_SECONDS
    made_at = state.cluster.reservations[period.reservation.name].made_at
    was_told_of = job.record.started_at is not None and job.record.started_at <= made_at
    # Otherwise it has gained a task with no limit, or the activation filter has delayed it.
    return period.start if was_told_of else state.now
