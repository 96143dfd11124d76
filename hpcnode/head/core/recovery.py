"""Building the state from what was stored: at a start, after a failed commit, and for old jobs."""

from msgspec import msgpack

from hpcnode.head.core import (
    accounts,
    allocations,
    charging,
    counterparts,
    demands,
    lifecycle,
    pools,
    preemption,
    quarantine,
    tasks,
)
from hpcnode.head.core.admin import settings
from hpcnode.head.core.nodes import sessions
from hpcnode.head.core.scheduling import instance_waits
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.origins import Origins
from hpcnode.head.state.records import (
    AllocationRecord,
    Counters,
    JobRecord,
    NodeRecord,
    PoolRecord,
    Stored,
)
from hpcnode.model.resources import Resources
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import JOB_DEPENDENCIES

# Nodes come back one by one. Planning with the first few would let small jobs jump the queue.
_RECONNECT_SECONDS = 3.0


def job_from(origins: Origins, record: JobRecord, stored: Stored) -> JobEntry:
    """The job is not entered in the state, so a large one may be built beside the loop."""
    rows = stored.tasks.get(record.id, [])
    job = JobEntry(record, demands.build(record, ()), skipped=rows[0].id - 1 if rows else 0)
    slot_types = tasks.slot_types([row.spec for row in rows], record.memory_share)
    for row, slot_type in zip(rows, slot_types, strict=True):
        if row.starts_row:
            origin = origins.load(row.origin, stored.origins[row.origin])
        task = TaskEntry(row.id, row.spec, origin, row.progress, slot_type)
        task.starts_row, task.is_touched = row.starts_row, row.is_touched
        job.tasks.append(task)
    tasks.link(job, record.spec)
    if record.waits_for:
        record.waits_for.sort()  # Release 0.1.0 did not.
    return job


def recover(
    config: HeadConfig, stored: Stored, now: float, before: HeadState | None = None
) -> HeadState:
    """Every node is granted its time to reconnect anew. `before` is what a roll-back undoes."""
    state = HeadState(config, now)
    if before:
        state.queue.questions = before.queue.questions  # so that no old answer counts
        state.nodes.sessions, state.quarantine = before.nodes.sessions, before.quarantine
        state.nodes.dialled_at = before.nodes.dialled_at  # so that no old greeting counts
    own: dict[str, dict[str, bytes]] = {"node": {}, "pool": {}, "reservation": {}, "counters": {}}
    for kind, key, data in stored.items:
        if kind in own:
            own[kind][key] = data
        elif kind in state.tables:
            state.tables[kind].load(key, data)
    settings.configure(state, config)
    for data in own["counters"].values():
        state.counters = msgpack.decode(data, type=Counters)
    state.access.replies = {key: (at, reply) for key, at, reply in stored.replies}
    state.access.loaded_at = now
    for _, data in sorted(own["node"].items()):
        sessions.enter(state, msgpack.decode(data, type=NodeRecord))
    for record in stored.jobs:
        job = job_from(state.origins, record, stored)
        _enter_job(state, job, own["reservation"].get(str(record.id)))
    for _, data in sorted(own["pool"].items(), key=lambda item: int(item[0])):
        _enter_pool(state, msgpack.decode(data, type=PoolRecord))
    for job in state.jobs.by_id.values():
        instance_waits.follow(state, job, Parents())
        if job.run and not job.run.meters:
            charging.adopt(state, job)
        for task in job.tasks:
            if task.leased and task.is_basic:
                tasks.update_ready(job, task)
    for node in state.nodes.by_name.values():
        accounts.drop_absent_tenants(state, node)
    if any(not node.unreachable for node in state.nodes.by_name.values()):
        state.queue.plan_from = now + min(_RECONNECT_SECONDS, state.params.unreachable_after)
    state.jobs.changed_allocations = {}
    quarantine.impose(state)
    return state


def _enter_job(state: HeadState, job: JobEntry, allocation_row: bytes | None) -> None:
    record = job.record
    lifecycle.enter(state, job)
    state.jobs.touched[job.id] = job
    if left := [task for task in job.tasks if task.failed_dependency and task.progress.pending]:
        state.jobs.to_fail[job.id] = left
    for other, term in record.waits_for or ():
        if term in JOB_DEPENDENCIES:
            state.jobs.dependents.setdefault(other, set()).add(job.id)
    counterparts.follow(state, job, Parents())
    for moment in (record.deadline, record.held_until):
        if moment is not None:
            state.wake_at(moment, job)
    if allocation_row:
        held = msgpack.decode(allocation_row, type=AllocationRecord)
        run = allocations.open_run(state, job)
        run.node_stages, run.meters = held.node_stages, held.meters
        run.allocation.licenses = Resources.of_named(held.licenses)
        run.allocation.behind = held.behind
        run.is_shrinking = True  # until it is seen to be within its terms
        preemption.set_loan(state, job, held.loan)
        for name, share in held.allocation.items():
            allocations.occupy(state, job, name, share)


def _enter_pool(state: HeadState, record: PoolRecord) -> None:
    job = state.jobs.by_id[record.job]
    task = job.task(next(iter(record.leases.values())).task)
    # The task's class of memory may now be a larger one than the pool was made for.
    needs, share = task.slot_type.requirement, record.share
    has_room = share.memory >= needs.per_node.memory + needs.memory_per_core * share.cores
    pool = pools.enter_pool(job, record, task.slot_type if record.is_shared and has_room else None)
    pools.change_spare(job, record.node, record.share * -record.slots)
    for lease in record.leases.values():
        pools.enter_lease(state, pool, lease)
