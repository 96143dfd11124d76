"""What users may do to a job that is placed elsewhere. Its site is told at the batch's end."""

from collections.abc import Set

from hpcnode.head.core import lifecycle
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import PendingControl
from hpcnode.head.state.records import Ending
from hpcnode.head.views.federation.sites import is_queue
from hpcnode.model.errors import Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec
from hpcnode.model.terms import Trait, terms_with
from hpcnode.protocol.requests import Cancel, SendSignal

_KEPT_AT_HOME = frozenset(terms_with(JobSpec, Trait.CHANGES_WHILE_AWAY))


def refuse_if_away(job: JobEntry, what: str) -> None:
    if job.record.generation:
        raise Refused(
            f"Job {job.id} is at site {job.record.away}, so {what}.",
            f"Wait for it with `hpcnode job wait {job.id}`, or cancel it first.",
        )


def check_change(job: JobEntry, changed: Set[str]) -> None:
    if fixed := sorted(changed - _KEPT_AT_HOME):
        refuse_if_away(job, f"{' and '.join(fixed)} cannot change")


def cancel(
    state: HeadState,
    job: JobEntry,
    request: Cancel,
    by: str,
    ending: Ending,
    chosen: dict[TaskEntry, RangeSet],
) -> None:
    """It takes effect at home at once, and at the site as soon as that can be told."""
    record, is_whole = job.record, request.target.task is None
    if request.graceful and record.running_away:
        running = record.running_away
        chosen = {task: some - running.get(task.id, RangeSet()) for task, some in chosen.items()}
        lifecycle.cut_short(state, job, chosen, ending)
    elif is_whole:
        lifecycle.halt(state, job, ending)
    else:
        lifecycle.cut_short(state, job, chosen, ending)
    record.running_away = {
        task: rest
        for task, positions in (record.running_away or {}).items()
        if (rest := positions & job.task(task).progress.pending)
    } or None
    _pass_on(state, job, request, by)


def signal(state: HeadState, job: JobEntry, request: SendSignal) -> None:
    record = job.record
    if is_queue(state, record.away):
        refuse_if_away(job, "it cannot be sent a signal")
    if not record.running_away:
        raise Refused(f"Nothing of job {job.id} that was named is running.")
    _pass_on(state, job, request, "")


def _pass_on(state: HeadState, job: JobEntry, request: Cancel | SendSignal, by: str) -> None:
    state.sites.pending_controls.append(PendingControl(job.record.away, job.id, request, by))
    state.touch(job)
