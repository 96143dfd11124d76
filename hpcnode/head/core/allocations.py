"""What a job holds of each node, with the tasks that prepare a node and release it."""

from hpcnode.head.core import accounts, charging, draining, occupants, pools
from hpcnode.head.state.entities import JobEntry, JobRun
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import NodeStage
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import State, TaskKind
from hpcnode.scheduler.search.placement import licenses_for
from hpcnode.scheduler.types import Allocation, Placement, total


def open_run(state: HeadState, job: JobEntry) -> JobRun:
    job.run = JobRun(Allocation(job.demand, {}, job.record.deadline))
    job.run.nodes_used.update(job.record.nodes_used or ())
    if job.record.spec.immediate:
        state.jobs.immediate.add(job.id)
    else:
        state.queue.allocations[job.id] = job.run.allocation
        state.queue.sums.note_change(job.id)
    state.jobs.changed_allocations[job.id] = job
    return job.run


def close_run(state: HeadState, job: JobEntry) -> None:
    job.run = None
    state.queue.allocations.pop(job.id, None)
    state.queue.vacate.pop(job.id, None)
    for jobs in (
        state.queue.wants_more,
        state.queue.yielding,
        state.queue.leaving,
        state.queue.borrowers,
        state.queue.idle,
        state.queue.blockers,
        state.jobs.immediate,
    ):
        jobs.discard(job.id)
    state.queue.note_holding(job.id, job.record.owner)
    state.jobs.changed_allocations[job.id] = job
    state.queue.replan = True


def occupy(state: HeadState, job: JobEntry, name: str, share: Resources) -> None:
    """Enter a share in the books of the job and of the node."""
    run, info = pools.run_of(job), state.nodes.by_name[name].info
    run.allocation.held[name] = run.allocation.held.get(name, NOTHING) + share
    info.occupy(job.demand, share)
    if name not in run.node_stages:
        pools.change_spare(job, name, share)


def grant(state: HeadState, job: JobEntry, placement: Placement) -> None:
    run = pools.run_of(job)
    new = [name for name in placement if name not in run.allocation.held]
    for name, share in placement.items():
        occupy(state, job, name, share)
        charging.follow(state, job, name)
    for name in new:
        accounts.move_in(state, job, state.nodes.by_name[name])
    if new and draining.paused_nodes(state, job, run):
        job.stale_demand = True  # It may now do without them.
    _changed(state, job)
    if job.record.state is State.RUNNING:
        begin_use(state, job, new)


def begin_use(state: HeadState, job: JobEntry, names: list[str]) -> None:
    record, run = job.record, pools.run_of(job)
    record.most_cores = max(record.most_cores, total(run.allocation.held).cores)
    record.nodes_used = (record.nodes_used or []) + [n for n in names if n not in run.nodes_used]
    run.nodes_used.update(names)
    if state.queue.timeline:
        job.stale_demand = True  # It may have to leave in time for a reservation.
    for name in names:
        charging.follow(state, job, name)
        accounts.begin_tenancy(state, job, state.nodes.by_name[name])
    has_prep_task = job.node_task(TaskKind.NODE_PREP)
    for name in names:
        node = state.nodes.by_name[name]
        if node.record.facts.follows_jobs:
            run.node_stages[name] = NodeStage.PROLOG
            run.allocation.spare.pop(name, None)
            occupants.tell_arrival(state, job, node)
        elif has_prep_task:
            _run_node_task(state, job, name, TaskKind.NODE_PREP)


def prolog_ended(state: HeadState, job: JobEntry, name: str, *, has_succeeded: bool) -> None:
    """After a failure the job grows elsewhere, or waits again in its old place."""
    charging.forgive_prolog(state, job, name)
    if not has_succeeded:
        vacate(state, job, name)
    elif job.node_task(TaskKind.NODE_PREP) and job.may_start_tasks:
        _run_node_task(state, job, name, TaskKind.NODE_PREP)
    else:
        node_task_ended(state, job, name)


def _run_node_task(state: HeadState, job: JobEntry, name: str, kind: TaskKind) -> None:
    run, task = pools.run_of(job), job.node_task(kind)
    assert task is not None
    run.node_stages[name] = (
        NodeStage.PREPARING if kind is TaskKind.NODE_PREP else NodeStage.RELEASING
    )
    run.allocation.spare.pop(name, None)
    task.progress.pending.add(task.progress.size)
    task.progress.size += 1
    task.progress.ended_at = None
    pools.start_alone(state, job, task, {name: NOTHING})
    state.jobs.changed_allocations[job.id] = job


def node_task_ended(state: HeadState, job: JobEntry, name: str) -> None:
    run = pools.run_of(job)
    if run.node_stages.pop(name, None) == NodeStage.RELEASING:
        vacate(state, job, name)
    elif name in run.allocation.held:
        run.allocation.spare[name] = run.allocation.held[name]
        _changed(state, job)


def give_back(state: HeadState, job: JobEntry, surplus: Placement) -> None:
    """Return spare resources. A node's last share waits for the job's release task."""
    run, ending = pools.run_of(job), job.record.ending
    releases = (
        job.node_task(TaskKind.NODE_RELEASE)
        and job.record.state is not State.QUEUED
        and not (ending and ending.force)
    )
    for name, share in list(surplus.items()):
        node = state.nodes.by_name[name]
        if share != run.allocation.held[name]:
            run.allocation.held[name] -= share
            node.info.free += share
            pools.change_spare(job, name, share * -1)
            charging.follow(state, job, name)
            _changed(state, job)
        elif releases and name in run.nodes_used and not node.unreachable:
            _run_node_task(state, job, name, TaskKind.NODE_RELEASE)
        else:
            vacate(state, job, name)


def vacate(state: HeadState, job: JobEntry, name: str) -> None:
    """Leave a node on which the job has no pool."""
    run, node = pools.run_of(job), state.nodes.by_name[name]
    node.info.free += run.allocation.held.pop(name)
    run.allocation.spare.pop(name, None)
    run.node_stages.pop(name, None)
    node.info.jobs.discard(job.id)
    node.used_at = state.now
    if node.record.facts.follows_jobs:
        occupants.tell_departure(state, job, node)
    show_exclusivity(state, name)
    charging.follow(state, job, name)
    accounts.move_out(state, job, node)
    _changed(state, job)


def show_exclusivity(state: HeadState, name: str) -> None:
    info = state.nodes.by_name[name].info
    info.exclusive = any(state.jobs.by_id[other].demand.exclusive for other in info.jobs)


def _changed(state: HeadState, job: JobEntry) -> None:
    allocation = pools.run_of(job).allocation
    if job.demand.licenses:
        allocation.licenses = licenses_for(job.demand, allocation.held)
    state.jobs.changed_allocations[job.id] = job
    state.touch(job)
    state.queue.note_holding(job.id, job.record.owner)
    state.queue.replan = True
