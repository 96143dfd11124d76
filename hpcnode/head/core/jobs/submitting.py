"""Making a job, adding tasks to it, and submitting it."""

import sys
from collections.abc import Sequence

from msgspec import structs

from hpcnode.head.core import (
    accounts,
    counterparts,
    demands,
    lifecycle,
    new_tasks,
    pools,
    remote_jobs,
    storage,
    tasks,
)
from hpcnode.head.core.jobs import checks, modifying, queueing
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry, PreparedTasks
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import JobRecord
from hpcnode.head.state.shared_terms import shared_terms
from hpcnode.head.views import quotas, selection
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.terms import changed_terms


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
    prepared: PreparedTasks | None = None,
) -> JobEntry:
    checks.check_room_for_job(state, owner)
    is_local_name = "@" in owner and not is_guest
    if is_local_name:
        accounts.refuse_namesake(state, owner)
    terms, share = shared_terms(spec.terms), demands.memory_share(state)
    new = prepared or new_tasks.prepare(terms, spec.tasks, state.origins.find(origin), share, 1)
    size = quotas.size_of_job(state, terms, new)
    quotas.check_room(state, owner, size)
    record = JobRecord(
        phase=Phase.NEW,
        id=state.counters.job + 1,
        owner=owner,
        is_local_name=is_local_name,
        spec=terms,
        admin=admin,
        groups=groups,
        arch=origin.arch,
        memory_share=new.memory_share,
        title=_title(spec.tasks),
    )
    if submit:
        checks.check_runnable(state, record, new.samples, new.index.requirements, parents)
    state.counters.job += 1
    storage.charge(state, record, records=size)
    job = JobEntry(record, demands.build(record, ()))
    lifecycle.enter(state, job)
    new_tasks.add(state, job, new)
    if submit:
        queueing.queue(state, job, parents)
    return job


def set_origins(state: HeadState, job: JobEntry, origins: Sequence[Origin]) -> None:
    """For a job that has just been made, and whose tasks came from several places."""
    distinct = {id(origin): origin for origin in origins}
    found = {key: state.origins.find(origin) for key, origin in distinct.items()}
    storage.charge(state, job.record, records=sum(map(state.origins.size_if_new, found.values())))
    shared = {key: state.origins.keep(origin) for key, origin in found.items()}
    for task, origin in zip(job.tasks, origins, strict=True):
        task.origin = shared[id(origin)]
    new_tasks.store_again(state, job)


def _title(specs: list[TaskSpec]) -> str:
    """The program's name only: arguments may be private, and everyone sees the queue."""
    command = specs[0].command if specs and not specs[0].script else None
    words = command.split(None, 1) if isinstance(command, str) else command
    return sys.intern(words[0].partition("=")[0].rpartition("/")[2][:40]) if words else ""


def add_tasks(
    state: HeadState,
    job: JobEntry,
    terms: JobSpec,
    specs: list[TaskSpec],
    origin: Origin,
    parents: Parents,
    prepared: PreparedTasks | None = None,
) -> range:
    """`terms` are the job's own, which a filter may have changed. Returns the tasks' ids."""
    record, first = job.record, len(job.tasks) + 1
    new = prepared or new_tasks.prepare(
        terms, specs, state.origins.find(origin), record.memory_share, first
    )
    assert new.index.tasks[0].id == first
    size = growth = quotas.size_of_tasks(state, new)
    has_new_terms = bool(changed_terms(record.spec, terms))
    if has_new_terms:
        modifying.check_terms(state, job, terms, parents)
        growth += quotas.growth(record, terms)
    _check_added(state, job, structs.replace(record, spec=terms), new)
    if terms.after_each and record.state is not State.NOT_SUBMITTED:
        counterparts.check(state, terms, [*selection.task_specs(job), *specs], parents)
    quotas.check_room(state, record.owner, growth)

    if has_new_terms:
        modifying.set_terms(state, job, terms, parents)
    storage.charge(state, record, records=size)
    record.title = record.title or _title(specs)
    new_tasks.add(state, job, new)
    tasks.join_memory_classes(state, job)
    counterparts.follow(state, job, parents)
    queueing.queue_growth_last(state, job)
    # What waits on a node may now have to wait for one of these.
    for pool, lease in job.leases():
        task = job.task(lease.task)
        if job.is_blocked(task) or task.spec.depend_each:
            pools.recall(state, pool)
    return range(first, first + len(specs))


def _check_added(state: HeadState, job: JobEntry, record: JobRecord, new: PreparedTasks) -> None:
    """`record` is the job's, as it is to be."""
    checks.refuse_if_ending(state, job, "Submit a new job for these tasks.")
    remote_jobs.refuse_if_away(job, "no task can be added")
    if new.index.node_tasks and record.state is State.RUNNING:
        raise Refused(
            f"Job {job.id} is running, so it is too late for a task that is run on each node."
        )
    new_tasks.check_joined(job, new.index)
    if record.state is not State.NOT_SUBMITTED:
        checks.check_fits(state, record, new.samples, job.requirements | new.index.requirements)


def submit(state: HeadState, job: JobEntry, spec: JobSpec, parents: Parents) -> None:
    """`spec` is the job as admitted, with all its tasks."""
    record = job.record
    selection.check_unsubmitted(job)
    terms = spec.terms
    proposed = structs.replace(record, spec=terms)
    has_new_specs = spec.tasks != selection.task_specs(job)
    if has_new_specs:
        checks.check_runnable(state, proposed, spec.tasks, {}, parents)
    else:
        samples = new_tasks.samples(terms, job.tasks)
        checks.check_runnable(state, proposed, samples, job.requirements, parents)
    modifying.check_room_for(state, record, terms)

    storage.charge(state, record, records=quotas.growth(record, terms))
    changed, record.spec = changed_terms(record.spec, terms), terms
    if has_new_specs:
        new_tasks.replace_specs(state, job, spec.tasks)
    elif changed & tasks.LINKING_TERMS:
        tasks.relink(state, job)
    queueing.queue(state, job, parents)
