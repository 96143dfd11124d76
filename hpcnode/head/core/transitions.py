"""Moving a job from phase to phase, and telling those who watch it or wait for it."""

from bisect import bisect_left

from hpcnode.head.core import notifications
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import PHASES, Phase
from hpcnode.head.state.records import Ending, JobRecord
from hpcnode.model.specs import JOB_DEPENDENCIES
from hpcnode.model.states import Cause, State
from hpcnode.model.views import JobEvent


def move(state: HeadState, job: JobEntry, phase: Phase) -> None:
    record = job.record
    shown = record.state
    record.move_to(phase)
    state.touch(job)
    if record.state is not shown:
        _announce(state, record)


def move_if_legal(state: HeadState, job: JobEntry, phase: Phase) -> None:
    """For a reason to stop that may come when the job is already stopping for a stronger one."""
    if not job.record.ending and phase in PHASES[job.record.phase].moves:
        move(state, job, phase)


def halt_soon(state: HeadState, job: JobEntry, ending: Ending) -> None:
    """For callers in the middle of other work on the job. It is halted when it next advances."""
    record = job.record
    if not record.ending:
        record.ending = ending
        move(state, job, Phase.REJECTING if record.state is State.QUEUED else Phase.ABORTING)


def tell_watchers(state: HeadState, record: JobRecord, message: str) -> None:
    state.jobs.event_sequence += 1
    at = state.wall(state.now)
    assert at is not None
    state.jobs.events.append(
        JobEvent(
            sequence=state.jobs.event_sequence,
            at=at,
            job_id=record.id,
            name=record.spec.name or record.title,
            owner=record.owner,
            state=record.state,
            message=message,
        )
    )


def _announce(state: HeadState, record: JobRecord) -> None:
    tell_watchers(state, record, record.ending.message if record.ending else "")
    if record.spec.notify:
        notifications.on_new_state(state, record)
    for child_id in sorted(state.jobs.dependents.pop(record.id, ())):
        if child := state.jobs.by_id.get(child_id):
            state.touch(child)
            follow(state, child, record)


def follow(state: HeadState, job: JobEntry, parent: JobRecord) -> None:
    """Note how far a job that this one waits for has come."""
    record = job.record
    if record.phase is not Phase.QUEUED:
        return
    waits = record.waits_for or []
    first, end = bisect_left(waits, (parent.id, "")), bisect_left(waits, (parent.id + 1, ""))
    for term in [term for _, term in waits[first:end] if term in JOB_DEPENDENCIES]:
        if not record.waits_for:  # One was enough.
            return
        met = {
            "after": parent.state is State.FINISHED,
            "after_end": parent.state.has_ended,
            "after_failure": parent.state in (State.FAILED, State.CANCELLED),
            "after_start": parent.state is State.RUNNING or parent.state.has_ended,
        }[term]
        if met:
            meet_wait(state, job, (parent.id, term))
        elif parent.state.has_ended and record.spec.fail_dependent_tasks is not False:
            message = f"Not run: it waited for job {parent.id}, which ended {parent.state}."
            fail_wait(state, job, (parent.id, term), message)
        else:
            state.jobs.dependents.setdefault(parent.id, set()).add(job.id)


def meet_wait(state: HeadState, job: JobEntry, wait: tuple[int, str]) -> None:
    if job.record.spec.any_dependency:
        stop_waiting(state, job)
    elif waits := job.record.waits_for:
        del waits[bisect_left(waits, wait)]


def fail_wait(state: HeadState, job: JobEntry, wait: tuple[int, str], message: str) -> None:
    """It can no longer be met. The job ends, unless another wait would do as well."""
    waits = job.record.waits_for or []
    if job.record.spec.any_dependency and len(waits) > 1:
        del waits[bisect_left(waits, wait)]
    else:
        halt_soon(state, job, Ending(State.CANCELLED, Cause.DEPENDENCY, message))


def stop_waiting(state: HeadState, job: JobEntry) -> None:
    """Take the job off the lists of the jobs that it waits for."""
    for other in dict.fromkeys(other for other, _ in job.record.waits_for or ()):
        if waiting := state.jobs.dependents.get(other):
            waiting.discard(job.id)
            if not waiting:
                del state.jobs.dependents[other]
    job.record.waits_for = None
