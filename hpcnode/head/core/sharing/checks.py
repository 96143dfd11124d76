"""Why the limits refuse a job, or a change to one. Nothing here changes the state."""

from dataclasses import replace
from functools import cache, partial

from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import planning
from hpcnode.model.errors import Refused
from hpcnode.model.states import State
from hpcnode.scheduler.explaining import limit_waits
from hpcnode.scheduler.limit_gate import LimitGate
from hpcnode.scheduler.passes import shape_of
from hpcnode.scheduler.rules.limit_set import Allowance
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.limit_sums import Ledger
from hpcnode.scheduler.types import ClusterSnapshot, Demand, LimitsInForce

_MOST_REMEMBERED = 10_000


def _reservation_of(state: HeadState, record: JobRecord) -> str:
    """Empty if the job names none, or one that is gone."""
    name = record.spec.reservation or ""
    return name if name in state.cluster.reservations else ""


def binding(state: HeadState, record: JobRecord) -> list[Allowance]:
    """Those that the job cannot pass by borrowing. A reservation's jobs never borrow."""
    may_borrow = record.spec.preemptible and not _reservation_of(state, record)
    return [
        allowance
        for allowance in state.usage.limit_set.allowances(record.owner, record.names)
        if not (allowance.limit.borrow and may_borrow)
    ]


def longest_runtime(state: HeadState, record: JobRecord) -> float | None:
    return min(filter(None, (each.limit.runtime for each in binding(state, record))), default=None)


def check_queue_has_room(state: HeadState, record: JobRecord) -> None:
    if not state.config.limits or record.spec.immediate:
        return
    counted = state.usage.queued_under.get(record.id, ())
    for allowance in binding(state, record):
        most = allowance.limit.queued_jobs
        if most is not None and state.usage.queued[allowance] >= most and allowance not in counted:
            raise Refused(
                f"{limit_waits.allows(allowance, 'queued_jobs')}, and that many are waiting.",
                "Wait for some to start, or submit similar ones as one sweep.",
            )


def check_within_limits(state: HeadState, record: JobRecord, demand: Demand) -> None:
    """`record` and `demand` are as they are to be."""
    job = state.jobs.by_id.get(record.id)
    if job and record.state in (State.QUEUED, State.RUNNING):
        is_moved = record.spec.reservation != job.record.spec.reservation
        if _what_counts(job.demand) == _what_counts(demand) and not is_moved:
            return  # A job that a new limit has overtaken can still be held, or renamed.
        if record.state is State.RUNNING:
            _check_running(state, job, record, demand)
    check_fits_limits(state, record, demand)


def check_fits_limits(state: HeadState, record: JobRecord, demand: Demand) -> None:
    """Raise `Refused` unless it would fit them if nothing ran, and no hours were spent."""
    runtime = demand.runtime or longest_runtime(state, record)
    reservation = _reservation_of(state, record)
    fitting, key = state.usage.limit_set.fitting, (shape_of(demand), runtime, bool(reservation))
    if key not in fitting:
        borrows = demand.preemptible and not reservation
        alone = replace(demand, runtime=runtime, borrows=borrows, reservation=reservation)
        _check_alone(state, alone)
        if len(fitting) > _MOST_REMEMBERED:
            fitting.clear()
        fitting.add(key)


def _what_counts(demand: Demand) -> tuple[object, ...]:
    return demand.names, demand.runtime, demand.requirements, demand.exclusive, demand.preemptible


def _check_alone(state: HeadState, demand: Demand) -> None:
    cluster = ClusterSnapshot(state.nodes.approved, {}, licenses=state.config.licenses)
    ledger = Ledger(cluster, LimitsInForce(state.usage.limit_set, 0.0))
    gate = LimitGate(ledger, cache(partial(Availability, cluster, idle=True, any_state=True)))
    if bound := gate.bound_passed(demand):
        raise limit_waits.refusal_for(bound, demand)


def _check_running(state: HeadState, job: JobEntry, record: JobRecord, demand: Demand) -> None:
    """A longer time limit needs the hours for it, and another project or whole nodes the room."""
    now_held = state.queue.allocations.get(job.id)
    if now_held is None or record.started_at is None:
        return
    old, new = job.demand.runtime, demand.runtime
    is_longer = old is not None and (new is None or new > old)
    takes_whole_nodes = demand.exclusive and not job.demand.exclusive
    if not (is_longer or takes_whole_nodes or demand.names != job.demand.names):
        return
    for allowance in binding(state, record):
        if allowance.limit.runtime and new is None:
            raise Refused(
                f"{limit_waits.allows(allowance, 'runtime')}.", "Give a --runtime within that."
            )
    ends_at = record.started_at + new if new else None
    cluster = planning.cluster(state)
    assert cluster.limits is not None
    changed = replace(now_held, demand=demand, ends_at=ends_at)
    cluster.allocations = {**cluster.allocations, job.id: changed}
    room = Ledger(cluster, cluster.limits).room(replace(demand, borrows=bool(now_held.loan)))
    if room and (bound := room.passed_by(now_held.held)):
        raise Refused(
            f"{limit_waits.allows(bound.allowance, bound.amount)}, and that leaves too little.",
            "See `hpcnode limits`.",
        )
