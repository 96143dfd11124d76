"""`depend_each` and `after_each`: an instance waits only for its counterparts, of the same index.

Both sweeps have the same indices, and so the same positions. Nothing is stored: what is blocked is
worked out from the range sets as a job advances, which is before anything of it is leased.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from hpcnode.head.core import tasks
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.errors import BadInput
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.text import quoted


def check(state: HeadState, terms: JobSpec, specs: list[TaskSpec], parents: Parents) -> None:
    """Refuse `after_each` unless the sweeps of all the jobs have the same indices."""
    if not terms.after_each:
        return
    own = {sweep for spec in specs if (sweep := spec.instances)}
    if not own:
        raise BadInput("--after-each needs a sweep, and the job has none.", "Use --after instead.")
    for number in dict.fromkeys(terms.after_each):
        if (parent := state.jobs.by_id.get(number) or parents.entries.get(number)) is None:
            continue
        theirs = {sweep for task in parent.tasks if (sweep := task.spec.instances)}
        if not theirs:
            raise BadInput(f"Job {number} has no sweep for --after-each.", "Use --after instead.")
        if len(own | theirs) > 1:
            one, other = sorted(map(quoted, own | theirs))[:2]
            raise BadInput(
                f"The sweeps of this job and of job {number} differ: {one} and {other}.",
                "--after-each pairs instances by index, so give all of them the same indices.",
            )


def follow(state: HeadState, job: JobEntry, parents: Parents) -> None:
    """Have the job told whenever instances end in the jobs that `after_each` names."""
    stop_following(state, job)
    if job.record.spec.after_each and job.record.state is not State.NOT_SUBMITTED:
        job.followed = {n: parents.entries.get(n) for n in job.record.spec.after_each}
        for number in job.followed:
            state.jobs.followers.setdefault(number, {})[job.id] = job
        tasks.recheck_sweeps(state, job)


def stop_following(state: HeadState, job: JobEntry) -> None:
    for number in job.followed or ():
        del state.jobs.followers[number][job.id]
        if not state.jobs.followers[number]:
            del state.jobs.followers[number]
    job.followed = None


@dataclass(slots=True)
class _Awaited:
    """Some sweeps, taken together."""

    label: str
    unended: RangeSet
    failed: RangeSet
    cancelled: RangeSet

    @classmethod
    def of(cls, label: str, sweeps: list[TaskEntry], leased: dict[int, RangeSet]) -> "_Awaited":
        awaited = cls(label, RangeSet(), RangeSet(), RangeSet())
        for sweep in sweeps:
            awaited.unended.update(sweep.progress.pending)
            awaited.unended.update(leased.get(sweep.id, RangeSet()))
            awaited.failed.update(sweep.progress.failed)
            awaited.cancelled.update(sweep.progress.cancelled)
        return awaited


def recheck(state: HeadState, job: JobEntry) -> None:
    """Block each instance whose counterparts have not ended, and fail it if one ended badly."""
    leased = cache(leased_positions)
    while job.to_recheck:  # A failure passes down a chain of tasks, one in each round.
        due, job.to_recheck = job.to_recheck, None
        known: dict[str | int, _Awaited] = {}
        for task in due.values():
            if task.blocked is None:
                continue
            task.blocked = RangeSet()
            for key, label, owner, candidates in _sources(state, job, task):
                if key not in known:
                    indices = task.spec.instances
                    sweeps = [other for other in candidates if other.spec.instances == indices]
                    known[key] = _Awaited.of(label, sweeps, leased(owner))
                task.blocked.update(known[key].unended)
                _fail_those_without_hope(state, job, task, known[key])
            tasks.update_ready(job, task)


def _sources(
    state: HeadState, job: JobEntry, task: TaskEntry
) -> Iterator[tuple[str | int, str, JobEntry, list[TaskEntry]]]:
    for name in task.spec.depend_each or ():
        yield name, f"task {quoted(name)}", job, job.groups[name].members
    for number, last_seen in (job.followed or {}).items():
        # One that is in neither place had ended when the job last looked.
        if parent := state.jobs.by_id.get(number) or last_seen:
            yield number, f"job {number}", parent, parent.tasks


def leased_positions(job: JobEntry) -> dict[int, RangeSet]:
    """By task, the leased positions that have no outcome yet."""
    leased: dict[int, RangeSet] = {}
    for _, lease in job.leases():
        if not lease.companion:
            undecided = lease.positions - lease.decided if lease.decided else lease.positions
            leased.setdefault(lease.task, RangeSet()).update(undecided)
    return leased


def _fail_those_without_hope(
    state: HeadState, job: JobEntry, task: TaskEntry, awaited: _Awaited
) -> None:
    if job.record.spec.fail_dependent_tasks is False or job.record.ending:
        return
    for what, ended in (("failed", awaited.failed), ("was cancelled", awaited.cancelled)):
        if positions := task.progress.pending & ended:
            message = f"Not run: the instance of the same index in {awaited.label} {what}."
            tasks.end(state, job, task, positions, State.FAILED, Cause.DEPENDENCY, message)
