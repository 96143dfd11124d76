"""What users do to jobs. Admission has judged the terms; these check the rest, then act."""

from collections.abc import Mapping

from msgspec import structs

from hpcnode.head.core import accounts, demands, lifecycle, pools, remote_jobs, storage, tasks
from hpcnode.head.state.entities import Job, Task
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending, JobRecord
from hpcnode.head.views import destinations
from hpcnode.model.checks.validation import check_task_set
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Cause, State, TaskKind
from hpcnode.model.terms import terms_of
from hpcnode.model.text import plural
from hpcnode.protocol import node as wire
from hpcnode.protocol.framing import encode
from hpcnode.protocol.requests import Cancel, Instances, SendSignal
from hpcnode.scheduler.demands import requirement_of
from hpcnode.scheduler.planner import check_fits, may_extend
from hpcnode.scheduler.types import Requirement

Parents = Mapping[int, JobRecord]  # the jobs named by `after` and its like

_SHORT_TERMS_BYTES = 1024
_CHANGEABLE_WHILE_RUNNING = frozenset(
    {"name", "project", "comment", "priority", "runtime", "run_until_canceled", "extended"}
    | {"progress", "progress_message", "excluded_nodes", "fail_on_task_failure"}
    | {"cores", "nodes", "sockets"}
)


def parent_ids(spec: JobSpec) -> list[int]:
    return [other for term in lifecycle.JOB_DEPENDENCIES for other in getattr(spec, term) or ()]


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
) -> Job:
    _check_room_for_job(state, owner)
    is_local_name = "@" in owner and not is_guest
    if is_local_name:
        accounts.refuse_namesake(state, owner)
    size = storage.size_of_job(state, spec, origin)
    storage.check_room(state, owner, size)
    record = JobRecord(
        id=state.counters.job + 1,
        owner=owner,
        is_local_name=is_local_name,
        spec=structs.replace(spec, tasks=[]),
        admin=admin,
        arch=origin.arch,
        title=_title(spec.tasks),
    )
    if submit:
        _check_runnable(state, record, spec.tasks, parents)
    state.counters.job += 1
    storage.charge(state, record, records=size)
    job = Job(record, demands.build(record, ()))
    lifecycle.enter(state, job)
    tasks.add(state, job, spec.tasks, state.share_origin(origin))
    state.touch(job)
    if submit:
        _queue(state, job, parents)
    return job


def _check_room_for_job(state: HeadState, owner: str) -> None:
    if state.jobs.count_of.get(owner, 0) >= state.params.max_jobs_per_user:
        raise Refused(
            f"{owner} has {state.jobs.count_of[owner]:,} unended jobs, which is the limit.",
            "Wait for some to end, or submit similar ones as one sweep.",
        )


def _title(specs: list[TaskSpec]) -> str:
    """The program's name only: arguments may be private, and everyone sees the queue."""
    command = specs[0].command if specs and not specs[0].script else None
    words = command.split(None, 1) if isinstance(command, str) else command
    return words[0].partition("=")[0].rpartition("/")[2][:40] if words else ""


def _check_runnable(
    state: HeadState, record: JobRecord, specs: list[TaskSpec], parents: Parents
) -> None:
    basic = [spec for spec in specs if spec.kind in (None, TaskKind.BASIC)]
    if not basic and not record.spec.run_until_canceled:
        raise Refused("The job has no task to run.", "Add one, or use --run-until-canceled.")
    _check_parents(state, record, parents)
    _check_fits(state, record, basic, {})


def _check_parents(state: HeadState, record: JobRecord, parents: Parents) -> None:
    todo = parent_ids(record.spec)
    for other in todo:
        if other not in parents and other != record.id:
            raise NotFound(f"There is no job {other} to wait for.", "See `hpcnode job list`.")
    seen: set[int] = set()
    # Only a job that others already wait for can close a circle.
    while todo and (record.id in todo or record.id in state.jobs.dependents):
        other = todo.pop()
        if other == record.id:
            raise BadInput(f"Job {record.id} would wait for itself.", "Remove that dependency.")
        if other not in seen and other in state.jobs.by_id:
            seen.add(other)
            todo += [waited for waited, _ in state.jobs.by_id[other].record.waits_for or ()]


def _check_fits(
    state: HeadState,
    record: JobRecord,
    specs: list[TaskSpec],
    requirements: Mapping[Requirement, int],
) -> None:
    if record.spec.immediate:
        for spec in specs:
            if len(spec.required_nodes or ()) != 1:
                raise BadInput("Each task of an immediate job needs one required node.")
            state.node((spec.required_nodes or [""])[0])
    elif not record.generation and destinations.must_fit_here(state, record, specs):
        all_needs = dict.fromkeys((*requirements, *map(requirement_of, specs)))
        demand = demands.build(structs.replace(record, avoid=None), all_needs)
        check_fits(demand, state.nodes.approved, state.config.licenses)


def _queue(state: HeadState, job: Job, parents: Parents) -> None:
    job.record.submitted_at = job.record.submitted_at or state.now
    job.record.started_at, job.record.note, job.record.avoid = None, "", None
    job.record.away = ""
    lifecycle.enqueue(state, job, keep_place=False)
    _set_waits(state, job, parents)


def _set_waits(state: HeadState, job: Job, parents: Parents) -> None:
    record, spec = job.record, job.record.spec
    record.held_until = spec.hold_until.timestamp() - state.skew if spec.hold_until else None
    if record.held_until is not None:
        state.wake_at(record.held_until, job)
    lifecycle.stop_waiting(state, job)
    record.waits_for = [
        (other, term)
        for term in lifecycle.JOB_DEPENDENCIES
        for other in dict.fromkeys(getattr(spec, term) or ())
    ] or None
    for other in dict.fromkeys(parent_ids(spec)):
        lifecycle.follow(state, job, parents[other])


def add_tasks(state: HeadState, job: Job, specs: list[TaskSpec], origin: Origin) -> list[Task]:
    record = job.record
    _refuse_if_ending(job, "Submit a new job for these tasks.")
    remote_jobs.refuse_if_away(job, "no task can be added")
    is_node_task = any(spec.kind not in (None, TaskKind.BASIC) for spec in specs)
    if is_node_task and record.state is State.RUNNING:
        raise Refused(
            f"Job {job.id} is running, so it is too late for a task that is run on each node."
        )
    if is_node_task or any(spec.depend for spec in specs) or len(job.tasks) + len(specs) > 50_000:
        check_task_set([*(task.spec for task in job.tasks), *specs])
    if record.state is not State.NOT_SUBMITTED:
        _check_fits(state, record, specs, job.requirements)
    size = storage.size_of_tasks(state, specs, origin)
    storage.check_room(state, record.owner, size)
    storage.charge(state, record, records=size)
    record.title = record.title or _title(specs)
    added = tasks.add(state, job, specs, state.share_origin(origin))
    _queue_growth_last(state, job)
    # What waits on a node may now have to wait for one of these.
    for pool, lease in job.leases():
        if tasks.is_blocked(job, job.task(lease.task)):
            pools.recall(state, pool)
    return added


def _queue_growth_last(state: HeadState, job: Job) -> None:
    """What a running job comes to need must not break the reservation of one that waits."""
    if job.run:
        job.run.allocation.behind = state.counters.job
        state.jobs.changed_allocations[job.id] = job


def _refuse_if_ending(job: Job, remedy: str) -> None:
    record = job.record
    if record.state.has_ended:
        raise Refused(f"Job {job.id} has already ended as {record.state}.", remedy)
    if record.ending or record.expired:
        raise Refused(f"Job {job.id} is ending.", remedy)


def check_unsubmitted(job: Job) -> None:
    if job.record.state is not State.NOT_SUBMITTED:
        raise Refused(f"Job {job.id} was already submitted, and is {job.record.state}.")


def submit(state: HeadState, job: Job, spec: JobSpec, parents: Parents) -> None:
    """`spec` is the job as admitted, with all its tasks."""
    record = job.record
    check_unsubmitted(job)
    terms = structs.replace(spec, tasks=[])
    _check_runnable(state, structs.replace(record, spec=terms), spec.tasks, parents)
    _charge_for(state, record, terms)
    record.spec = terms
    tasks.replace_specs(state, job, spec.tasks)
    _queue(state, job, parents)


def _charge_for(state: HeadState, record: JobRecord, terms: JobSpec) -> None:
    """Short terms pass in any case, so that a job can still be held or report its progress."""
    size = storage.growth(record, terms)
    if len(encode(terms)) > _SHORT_TERMS_BYTES:
        storage.check_room(state, record.owner, size)
    storage.charge(state, record, records=size)


def modify(state: HeadState, job: Job, spec: JobSpec, parents: Parents) -> None:
    """`spec` is all of the job's terms, as they are to be."""
    record, old = job.record, job.record.spec
    _refuse_if_ending(job, "Submit a new job, or requeue this one first.")
    spec = structs.replace(spec, tasks=[])
    changed = {name for name in terms_of(JobSpec) if getattr(spec, name) != getattr(old, name)}
    changes_waits = not changed.isdisjoint((*lifecycle.JOB_DEPENDENCIES, "hold_until"))
    remote_jobs.check_change(job, changed)
    proposed = structs.replace(record, spec=spec)
    if record.state is State.RUNNING:
        _check_running_change(state, job, spec, changed)
    elif changes_waits and record.state is State.QUEUED:
        _check_parents(state, proposed, parents)
    if record.state is not State.NOT_SUBMITTED:
        specs = [task.spec for task in job.tasks] if spec.immediate else []
        _check_fits(state, proposed, specs, job.requirements)
    _charge_for(state, record, spec)
    if record.state is State.QUEUED:
        lifecycle.withdraw(state, job)
    record.spec, job.stale_demand = spec, True
    state.touch(job)
    if changed & {"cores", "nodes", "sockets", "excluded_nodes", "priority"}:
        _queue_growth_last(state, job)
    if "priority" in changed:
        state.counters.sequence += 1
        record.sequence = state.counters.sequence
    if "fail_dependent_tasks" in changed:
        tasks.relink(state, job)
    if record.state is State.QUEUED and changes_waits:
        _set_waits(state, job, parents)
    if record.state is State.RUNNING and "runtime" in changed:
        lifecycle.set_deadline(state, job)
        for name in dict.fromkeys(pool.record.node for pool, _ in job.leases()):
            state.send(
                state.nodes.by_name[name], wire.SetDeadline(job.id, pools.seconds_left(state, job))
            )


def _check_running_change(state: HeadState, job: Job, spec: JobSpec, changed: set[str]) -> None:
    record = job.record
    if fixed := sorted(changed - _CHANGEABLE_WHILE_RUNNING):
        raise Refused(
            f"Job {job.id} is running, so {' and '.join(fixed)} can no longer change.",
            "Cancel it and submit it again.",
        )
    if "runtime" in changed and record.deadline is not None and record.started_at is not None:
        ends_at = record.started_at + spec.runtime if spec.runtime else None
        if (ends_at is None or ends_at > record.deadline) and job.id in state.queue.allocations:
            cluster, waiting = demands.cluster(state), demands.waiting(state)
            if reason := may_extend(cluster, waiting, job.id, ends_at, state.now):
                raise Refused(reason.sentence, reason.advice)


def find_task(job: Job, number: int) -> Task:
    if not 1 <= number <= len(job.tasks):
        raise NotFound(
            f"Job {job.id} has no task {number}; it has {plural(len(job.tasks), 'task')}.",
            f"See `hpcnode job listtasks {job.id}`.",
        )
    return job.task(number)


def choose(job: Job, target: Instances) -> dict[Task, RangeSet]:
    if target.task is None:
        return {task: RangeSet.span(0, task.progress.size) for task in job.tasks if task.is_basic}
    task = find_task(job, target.task)
    if target.indices is None:
        return {task: RangeSet.span(0, task.progress.size)}
    sweep = task.spec.instances
    positions = sweep.positions_of(target.indices) if sweep else RangeSet()
    if not positions:
        raise NotFound(
            f"Task {job.id}.{task.id} has no index {str(target.indices)[:80]}.",
            f"Its indices are {str(sweep)[:80]}." if sweep else "It is not a sweep.",
        )
    return {task: positions}


def cancel(state: HeadState, job: Job, request: Cancel, by: str) -> None:
    if job.record.state.has_ended:
        raise Refused(f"Job {job.id} has already ended as {job.record.state}.")
    outcome, verb = (
        (State.FINISHED, "Finished") if request.finish else (State.CANCELLED, "Cancelled")
    )
    message = f"{verb} by {by}{': ' + request.message[:1000] if request.message else '.'}"
    ending = Ending(outcome, Cause.CANCELLED, message, request.force)
    if job.record.generation:
        remote_jobs.cancel(state, job, request, by, ending, choose(job, request.target))
        return
    if request.target.task is None:
        lifecycle.halt(state, job, ending, graceful=request.graceful)
        return
    chosen = choose(job, request.target)
    if not lifecycle.cut_short(state, job, chosen, ending, graceful=request.graceful):
        raise Refused(f"Task {job.id}.{request.target.task} has nothing left to cancel there.")


def send_signal(state: HeadState, job: Job, target: Instances, signal: str, to: str) -> None:
    chosen = choose(job, target)
    if job.record.generation:
        remote_jobs.signal(state, job, SendSignal(target, signal, to))
        return
    sent = False
    for pool, lease in job.leases():
        if positions := lease.positions & chosen.get(job.task(lease.task), RangeSet()):
            state.send(
                state.nodes.by_name[pool.record.node], wire.Signal(lease.id, positions, signal, to)
            )
            sent = True
    if not sent:
        raise Refused(f"Nothing of job {job.id} that was named is running.")


def requeue(
    state: HeadState, job: Job, target: Instances, *, failed_only: bool, parents: Parents
) -> list[str]:
    """Run again what ended badly, and restart what runs. Returns warnings."""
    remote_jobs.refuse_if_away(job, "it cannot be requeued yet")
    record = job.record
    if record.state is State.NOT_SUBMITTED:
        raise Refused(f"Job {job.id} was never submitted.", f"Use `job submit --id {job.id}`.")
    if not record.state.has_ended and (record.ending or record.expired):
        raise Refused(f"Job {job.id} is ending.", f"Requeue it after `hpcnode job wait {job.id}`.")
    chosen = {task: positions for task, positions in choose(job, target).items() if task.is_basic}
    leased: dict[Task, RangeSet] = {}
    for _, lease in job.leases():
        task = job.task(lease.task)
        if not lease.companion:
            leased.setdefault(task, RangeSet()).update(lease.positions)
        if lease.decided and task in chosen:
            # Those that were declared Finished stay done, though their processes linger.
            finished = (lease.decided & lease.positions) - task.progress.cancelled
            chosen[task] = chosen[task] - finished
    again, restart, barred = _sort_out(chosen, leased, failed_only=failed_only)
    not_rerunnable = f"{plural(barred, 'task')} may have started and must not be rerun."
    holds_reservation = record.spec.run_until_canceled and record.state.has_ended
    if not again and not restart and not (holds_reservation and target.task is None):
        if barred:
            raise Refused(not_rerunnable, "Submit a new job if it is safe to run that again.")
        raise Refused(f"Job {job.id} has nothing failed, cancelled or running there to requeue.")
    _add_dependents(job, again)
    if record.state.has_ended:
        _check_parents(state, record, parents)
    if again or record.state.has_ended:
        _check_fits(state, record, [task.spec for task in again], job.requirements)
    if job.id not in state.jobs.by_id:
        _check_room_for_job(state, record.owner)
        lifecycle.enter(state, job)

    for task, positions in again.items():
        tasks.reopen(state, job, task, positions)
        task.progress.pending.update(positions - leased.get(task, RangeSet()))
    for pool, lease in job.leases():
        task = job.task(lease.task)
        positions = lease.positions & (again.get(task, RangeSet()) | restart.get(task, RangeSet()))
        if positions and not lease.companion:
            lease.redo = positions | (lease.redo or RangeSet())
            lease.decided = lease.decided - positions if lease.decided else None
            pools.stop(state, pool, lease, positions, Cause.REQUEUED)
            state.jobs.changed_pools[pool.record.id] = pool
    if record.state.has_ended and job.run is None:
        _queue(state, job, parents)
    elif record.state.has_ended:
        # Its last processes are still going down; it queues when they are gone.
        record.ending, record.ended_at, record.checkpointed = None, None, True
        lifecycle.set_state(state, job, State.RUNNING)
    elif target.task is None and restart and not record.spec.immediate:
        record.checkpointed = True
    if again:
        _queue_growth_last(state, job)
    tasks.relink(state, job)
    state.touch(job)
    return [not_rerunnable] if barred else []


def _sort_out(
    chosen: dict[Task, RangeSet], leased: dict[Task, RangeSet], *, failed_only: bool
) -> tuple[dict[Task, RangeSet], dict[Task, RangeSet], int]:
    """Ended instances to open again, running ones to restart, and how many may not be."""
    again, restart, barred = {}, {}, 0
    for task, positions in chosen.items():
        progress, held = task.progress, leased.get(task, RangeSet())
        ended = positions & (
            progress.failed if failed_only else progress.failed | progress.cancelled
        )
        running = RangeSet() if failed_only else (positions & held) - ended
        if task.spec.rerunnable is False:
            unsafe = held | progress.setbacks.spent if progress.setbacks else held
            barred += len((ended | running) & unsafe)
            ended, running = ended - unsafe, RangeSet()
        if ended:
            again[task] = ended
        if running:
            restart[task] = running
    return again, restart, barred


def _add_dependents(job: Job, again: dict[Task, RangeSet]) -> None:
    """Tasks that failed only because of these get another chance too."""
    todo = list(again)
    while todo:
        name = todo.pop().spec.name
        for task in job.groups[name].dependents if name else ():
            if (
                task not in again
                and task.progress.cause is Cause.DEPENDENCY
                and task.progress.failed
            ):
                spent = task.progress.setbacks.spent if task.progress.setbacks else RangeSet()
                again[task] = task.progress.failed - spent
                todo.append(task)
