"""Keeping what the limits count in step with the jobs and the configuration."""

from msgspec import structs

from hpcnode.head.core.sharing import checks
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.states import State
from hpcnode.scheduler.rules.limit_set import LimitSet


def follow_job(state: HeadState, job: JobEntry) -> None:
    """Count it if it is queued, and then give it the time limit that it lacks."""
    record, usage = job.record, state.usage
    is_queued = record.state is State.QUEUED and not record.spec.immediate
    allowances = usage.limit_set.allowances(record.owner, record.names) if is_queued else ()
    counted = usage.queued_under.pop(job.id, ())
    if allowances:
        usage.queued_under[job.id] = allowances
    if allowances != counted:
        for allowance in counted:
            usage.queued[allowance] -= 1
            if not usage.queued[allowance]:
                del usage.queued[allowance]
        for allowance in allowances:
            usage.queued[allowance] += 1
    lacks_runtime = allowances and not record.spec.runtime and not record.away
    if lacks_runtime and (runtime := checks.longest_runtime(state, record)):
        record.spec, job.stale_demand = structs.replace(record.spec, runtime=runtime), True
        state.jobs.changed[job.id] = job


def follow_config(state: HeadState) -> None:
    usage = state.usage
    if state.config.limits != usage.limit_set.limits:
        usage.limit_set = LimitSet(state.config.limits)
        usage.queued.clear()
        usage.queued_under.clear()
        waiting, has_reservations = state.queue.waiting, bool(state.queue.timeline)
        waiting.keep_lanes(for_limits=bool(state.config.limits), for_reservations=has_reservations)
        waiting.parking.wake_all()
        state.queue.sums.forget()
        if state.config.limits:
            state.jobs.touched.update(state.jobs.by_id)
