"""`after_instances`: a job waits for single instances of other jobs' sweeps.

Each wait is in the job's `waits_for`, with its entry as the term. The index by instance is not
stored. It keeps a job that has stopped waiting until that instance ends.
"""

from hpcnode.head.core import counterparts, transitions
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import AwaitedInstances, JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.views import job_views, selection
from hpcnode.model.instance_waits import InstanceWait
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JOB_DEPENDENCIES, JobSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep
from hpcnode.protocol.requests import Instances

_MET_BY = {
    "": {State.FINISHED},
    "end": {State.FINISHED, State.FAILED, State.CANCELLED},
    "failure": {State.FAILED, State.CANCELLED},
    "start": {State.RUNNING, State.FINISHED, State.FAILED, State.CANCELLED},
}


def _position(parent: JobEntry, wait: InstanceWait) -> int:
    indices = Sweep.of([range(wait.at_index, wait.at_index + 1)])
    [positions] = selection.choose(parent, Instances(wait.job, wait.task, indices)).values()
    return positions.first()


def check(state: HeadState, terms: JobSpec, parents: Parents) -> None:
    """Refuse an instance that its job does not have."""
    for wait in terms.instance_waits:
        if parent := state.jobs.by_id.get(wait.job) or parents.entries.get(wait.job):
            _position(parent, wait)


def follow(state: HeadState, job: JobEntry, parents: Parents) -> None:
    if not job.record.spec.after_instances:
        return
    followed: dict[int, JobEntry] = {}
    for other, term in job.record.waits_for or ():
        parent = state.jobs.by_id.get(other) or parents.entries.get(other)
        if parent and term not in JOB_DEPENDENCIES:
            wait = InstanceWait.parse(term)
            of_job = state.jobs.awaited_instances.setdefault(other, {})
            awaited = of_job.setdefault(wait.task, AwaitedInstances())
            awaited.positions.add(position := _position(parent, wait))
            awaited.waits.setdefault(position, {})[job.id, term] = wait
            followed[other] = parent
    for parent in followed.values():
        review(state, parent)


def review(state: HeadState, parent: JobEntry) -> None:
    """Tell the jobs that wait for instances which now run or have ended."""
    of_job = state.jobs.awaited_instances[parent.id]
    running, leased = job_views.running_positions(parent), counterparts.leased_positions(parent)
    for number, awaited in list(of_job.items()):
        progress = parent.task(number).progress
        for position in awaited.positions & running.get(number, RangeSet()):
            _tell(state, awaited, position, State.RUNNING)
        for position in awaited.positions - progress.pending - leased.get(number, RangeSet()):
            outcome = State.CANCELLED if position in progress.cancelled else State.FINISHED
            _tell(
                state, awaited, position, State.FAILED if position in progress.failed else outcome
            )
            awaited.positions.discard(position)
            del awaited.waits[position]
        if not awaited.positions:
            del of_job[number]
    if not of_job:
        del state.jobs.awaited_instances[parent.id]


def _tell(state: HeadState, awaited: AwaitedInstances, position: int, now: State) -> None:
    for (waiter, term), wait in awaited.waits[position].items():
        is_met, job = now in _MET_BY[wait.until], state.jobs.by_id.get(waiter)
        if not (job and job.record.phase is Phase.QUEUED and (is_met or now.has_ended)):
            continue
        waits = job.record.waits_for or []
        if (wait.job, term) not in waits:
            continue
        state.touch(job)
        if is_met:
            transitions.meet_wait(state, job, (wait.job, term))
        else:
            message = f"Not run: it waited for instance {wait.instance}, which ended {now}."
            transitions.fail_wait(state, job, (wait.job, term), message)
