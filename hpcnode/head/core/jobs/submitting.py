"""Making a job, adding tasks to it, and submitting it."""

from collections.abc import Sequence

from msgspec import structs

from hpcnode.head.core import (
    accounts,
    counterparts,
    demands,
    lifecycle,
    pools,
    remote_jobs,
    storage,
    tasks,
)
from hpcnode.head.core.jobs import checks, modifying, queueing
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.commit import TaskRow
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import quotas, selection
from hpcnode.model.checks.validation import check_task_set
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import State, TaskKind
from hpcnode.model.terms import changed_terms
from hpcnode.protocol.framing import encode


def create(
    state: HeadState,
    spec: JobSpec,
    origin: Origin,
    owner: str,
    *,
    admin: bool,
    submit: bool,
    parents: Parents,
    is_guest: bool = False,
    groups: tuple[str, ...] = (),
) -> JobEntry:
    checks.check_room_for_job(state, owner)
    is_local_name = "@" in owner and not is_guest
    if is_local_name:
        accounts.refuse_namesake(state, owner)
    size = quotas.size_of_job(state, spec, origin)
    quotas.check_room(state, owner, size)
    record = JobRecord(
        phase=Phase.NEW,
        id=state.counters.job + 1,
        owner=owner,
        is_local_name=is_local_name,
        spec=spec.terms,
        admin=admin,
        groups=groups,
        arch=origin.arch,
        memory_share=demands.memory_share(state),
        title=_title(spec.tasks),
    )
    if submit:
        checks.check_runnable(state, record, spec.tasks, parents)
    state.counters.job += 1
    storage.charge(state, record, records=size)
    job = JobEntry(record, demands.build(record, ()))
    lifecycle.enter(state, job)
    tasks.add(state, job, spec.tasks, state.origins.share(origin))
    state.touch(job)
    if submit:
        queueing.queue(state, job, parents)
    return job


def set_origins(state: HeadState, job: JobEntry, origins: Sequence[Origin]) -> None:
    """For a job that has just been made, and whose tasks came from several places."""
    distinct = {id(origin): origin for origin in origins}
    storage.charge(
        state, job.record, records=sum(map(state.origins.size_if_new, distinct.values()))
    )
    shared = {key: state.origins.share(origin) for key, origin in distinct.items()}
    for task, origin in zip(job.tasks, origins, strict=True):
        task.origin = shared[id(origin)]
        state.changes.tasks.append(TaskRow(job.id, task.id, task.origin.key, encode(task.spec)))


def _title(specs: list[TaskSpec]) -> str:
    """The program's name only: arguments may be private, and everyone sees the queue."""
    command = specs[0].command if specs and not specs[0].script else None
    words = command.split(None, 1) if isinstance(command, str) else command
    return words[0].partition("=")[0].rpartition("/")[2][:40] if words else ""


def add_tasks(
    state: HeadState,
    job: JobEntry,
    terms: JobSpec,
    specs: list[TaskSpec],
    origin: Origin,
    parents: Parents,
) -> list[TaskEntry]:
    """`terms` are the job's own, which a filter may have changed as it judged the tasks."""
    record = job.record
    size = growth = quotas.size_of_tasks(state, specs, origin)
    has_new_terms = bool(changed_terms(record.spec, terms))
    if has_new_terms:
        modifying.check_terms(state, job, terms, parents)
        growth += quotas.growth(record, terms)
    _check_added(state, job, structs.replace(record, spec=terms), specs)
    if terms.after_each and record.state is not State.NOT_SUBMITTED:
        counterparts.check(state, terms, [*selection.task_specs(job), *specs], parents)
    quotas.check_room(state, record.owner, growth)

    if has_new_terms:
        modifying.set_terms(state, job, terms, parents)
    storage.charge(state, record, records=size)
    record.title = record.title or _title(specs)
    added = tasks.add(state, job, specs, state.origins.share(origin))
    counterparts.follow(state, job, parents)
    queueing.queue_growth_last(state, job)
    # What waits on a node may now have to wait for one of these.
    for pool, lease in job.leases():
        task = job.task(lease.task)
        if job.is_blocked(task) or task.spec.depend_each:
            pools.recall(state, pool)
    return added


def _check_added(state: HeadState, job: JobEntry, record: JobRecord, specs: list[TaskSpec]) -> None:
    """`record` is the job's, as it is to be."""
    checks.refuse_if_ending(state, job, "Submit a new job for these tasks.")
    remote_jobs.refuse_if_away(job, "no task can be added")
    is_node_task = any(spec.kind not in (None, TaskKind.BASIC) for spec in specs)
    if is_node_task and record.state is State.RUNNING:
        raise Refused(
            f"Job {job.id} is running, so it is too late for a task that is run on each node."
        )
    groups = (job.groups.get(spec.name or "") for spec in specs)
    is_linked = any(group and group.dependents_each for group in groups)
    is_linked |= any(spec.depend or spec.depend_each for spec in specs)
    if is_node_task or is_linked or len(job.tasks) + len(specs) > 50_000:
        check_task_set([*(task.spec for task in job.tasks), *specs])
    if record.state is not State.NOT_SUBMITTED:
        checks.check_fits(state, record, specs, job.requirements)


def submit(state: HeadState, job: JobEntry, spec: JobSpec, parents: Parents) -> None:
    """`spec` is the job as admitted, with all its tasks."""
    record = job.record
    selection.check_unsubmitted(job)
    terms = spec.terms
    checks.check_runnable(state, structs.replace(record, spec=terms), spec.tasks, parents)
    modifying.check_room_for(state, record, terms)

    storage.charge(state, record, records=quotas.growth(record, terms))
    record.spec = terms
    tasks.replace_specs(state, job, spec.tasks)
    queueing.queue(state, job, parents)
