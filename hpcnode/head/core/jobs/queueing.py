"""Giving a job its place in the queue, and what it waits for."""

from hpcnode.head.core import counterparts, lifecycle, transitions
from hpcnode.head.core.scheduling import instance_waits
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.specs import JOB_DEPENDENCIES


def queue(state: HeadState, job: JobEntry, parents: Parents) -> None:
    job.record.submitted_at = job.record.submitted_at or state.now
    job.record.started_at, job.record.note, job.record.avoid = None, "", None
    job.record.away = ""
    lifecycle.enqueue(state, job, keep_place=False)
    set_waits(state, job, parents)


def set_waits(state: HeadState, job: JobEntry, parents: Parents) -> None:
    record, spec = job.record, job.record.spec
    record.held_until = spec.hold_until.timestamp() - state.skew if spec.hold_until else None
    if record.held_until is not None:
        state.wake_at(record.held_until, job)
    transitions.stop_waiting(state, job)
    waits = {(other, term) for term in JOB_DEPENDENCIES for other in getattr(spec, term) or ()}
    waits |= {(wait.job, str(wait)) for wait in spec.instance_waits}
    record.waits_for = sorted(waits) or None
    for other in dict.fromkeys(spec.parent_ids):
        transitions.follow(state, job, parents[other])
    counterparts.follow(state, job, parents)
    instance_waits.follow(state, job, parents)


def queue_growth_last(state: HeadState, job: JobEntry) -> None:
    """What a running job comes to need must not break the promised start of one that waits."""
    if job.run:
        job.run.allocation.behind = state.counters.job
        state.jobs.changed_allocations[job.id] = job
