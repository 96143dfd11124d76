"""Holding and releasing some instances of a job, and giving them a time limit of their own."""

from hpcnode.head.core import pools, tasks
from hpcnode.head.core.handlers import on
from hpcnode.head.core.jobs import checks
from hpcnode.head.events.jobs import NewInstanceTerms
from hpcnode.head.state.callers import check_may_change
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views, selection
from hpcnode.model.errors import NotFound, Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.settings.sites import LOCAL
from hpcnode.model.views import JobView

_MOST_RUNTIMES = 100  # of one task


@on(NewInstanceTerms)
def _on_new_instance_terms(state: HeadState, event: NewInstanceTerms) -> JobView:
    target = event.target
    job = state.jobs.by_id.get(target.job, event.loaded)
    if job is None:
        raise NotFound(f"There is no unended job {target.job}.", "See `hpcnode job list`.")
    check_may_change(event.caller, job.record, {"runtime" if event.runtimes else "hold"})
    checks.refuse_if_ending(state, job, "Submit a new job, or requeue this one first.")
    chosen = {task: some for task, some in selection.choose(job, target).items() if task.is_basic}
    if event.hold or event.runtimes:
        _check(job, chosen, event)

    for task, positions in chosen.items():
        if event.hold is not None:
            held = task.progress.held or RangeSet()
            task.progress.held = (held | positions if event.hold else held - positions) or None
        if event.runtimes:
            _set_runtime(task, positions & task.progress.pending, event.runtimes[task.id])
        state.touch(job, task)
    if event.hold:  # Those that wait on a node must not start either.
        for pool in job.lease_pools():
            pools.recall(state, pool)
    tasks.relink(state, job)
    return job_views.job_view(state, job.record, with_reason=False)


def _check(job: JobEntry, chosen: dict[TaskEntry, RangeSet], event: NewInstanceTerms) -> None:
    if job.record.generation or job.record.spec.site not in (None, LOCAL):
        raise Refused(
            f"Job {job.id} may run at another site, so it can only be changed as a whole.",
            f"Use `hpcnode job modify {job.id}`.",
        )
    if not event.runtimes:
        return
    if not any(positions & task.progress.pending for task, positions in chosen.items()):
        raise Refused(
            f"Nothing of job {job.id} that was named still waits.",
            "An instance's time limit can change only before it is sent to a node.",
        )
    for task in chosen:
        if len({*dict(task.progress.runtimes or ()), event.runtimes[task.id]}) > _MOST_RUNTIMES:
            raise Refused(
                f"The instances of a task may have {_MOST_RUNTIMES} different time limits.",
                "Use one that others have already.",
            )


def _set_runtime(task: TaskEntry, positions: RangeSet, seconds: float) -> None:
    by_seconds = {limit: some - positions for limit, some in task.progress.runtimes or ()}
    by_seconds[seconds] = by_seconds.get(seconds, RangeSet()) | positions
    task.progress.runtimes = [(limit, some) for limit, some in by_seconds.items() if some] or None
