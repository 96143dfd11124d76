"""Slots and leases: opening them, telling the node, stopping them and closing them."""

from msgspec import structs

from hpcnode.head.core import tasks
from hpcnode.head.state.entities import JobEntry, JobRun, LeasePool, Node, SlotType, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import LeaseRecord, PoolRecord
from hpcnode.head.views import apps
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import Cause, TaskKind
from hpcnode.protocol import node as wire
from hpcnode.protocol.framing import encode

_WORK_BYTES = 8 << 20  # a larger lease travels alone


def run_of(job: JobEntry) -> JobRun:
    assert job.run is not None
    return job.run


def change_spare(job: JobEntry, name: str, change: Resources) -> None:
    spare = run_of(job).allocation.spare
    if share := spare.get(name, NOTHING) + change:
        spare[name] = share
    else:
        spare.pop(name, None)


def open_pool(
    state: HeadState, job: JobEntry, name: str, share: Resources, slot_type: SlotType | None
) -> LeasePool:
    record = PoolRecord(
        id=state.new_lease_id(),
        job=job.id,
        node=name,
        share=share,
        is_shared=bool(slot_type),
        slots=0,
        leases={},
    )
    return enter_pool(job, record, slot_type)


def enter_pool(job: JobEntry, record: PoolRecord, slot_type: SlotType | None) -> LeasePool:
    run = run_of(job)
    run.awaits_prologs = False
    pool = run.pools[record.id] = LeasePool(record, job, slot_type)
    if slot_type:
        run.shared_pools[record.node, slot_type] = pool
    return pool


def add_slots(pool: LeasePool, count: int) -> None:
    pool.record.slots += count
    change_spare(pool.job, pool.record.node, pool.record.share * -count)


def lease(
    state: HeadState,
    pool: LeasePool,
    task: TaskEntry,
    positions: RangeSet,
    *,
    companion: bool = False,
) -> LeaseRecord:
    record = LeaseRecord(
        id=state.new_lease_id(),
        task=task.id,
        positions=positions,
        granted_at=state.now,
        companion=companion,
    )
    pool.record.leases[record.id] = record
    enter_lease(state, pool, record)
    state.jobs.changed_pools[pool.record.id] = pool
    if task.progress.started_at is None:
        task.progress.started_at = state.now
    state.touch(pool.job, task)
    return record


def enter_lease(state: HeadState, pool: LeasePool, record: LeaseRecord) -> None:
    count = len(record.positions)
    pool.outstanding += count
    state.nodes.by_name[pool.record.node].leases[record.id] = pool
    if not record.companion:
        pool.job.task(record.task).leased += count


def close(state: HeadState, pool: LeasePool, record: LeaseRecord, positions: RangeSet) -> None:
    """The node no longer has these, so slots that nothing is left for come free."""
    job, count, run = pool.job, len(positions), run_of(pool.job)
    record.positions.remove_all(positions)
    pool.outstanding -= count
    if not record.companion:
        job.task(record.task).leased -= count
    if not record.positions:
        del pool.record.leases[record.id]
        del state.nodes.by_name[pool.record.node].leases[record.id]
    if pool.queued < 0:
        add_slots(pool, pool.queued)
    if not pool.outstanding:
        del run.pools[pool.record.id]
        run.low_pools.pop(pool.record.id, None)
        if pool.slot_type and run.shared_pools.get((pool.record.node, pool.slot_type)) is pool:
            del run.shared_pools[pool.record.node, pool.slot_type]
    elif pool.slot_type:
        run.low_pools[pool.record.id] = pool
    state.jobs.changed_pools[pool.record.id] = pool
    state.touch(job)


def stop(
    state: HeadState,
    pool: LeasePool,
    record: LeaseRecord,
    positions: RangeSet,
    cause: Cause,
    *,
    force: bool = False,
) -> None:
    for earlier, _, was_forced in record.stops:
        if was_forced or not force:
            positions = positions - earlier
    if positions:
        record.stops.append((positions.copy(), cause, force))
        state.jobs.changed_pools[pool.record.id] = pool
        state.send(
            state.nodes.by_name[pool.record.node],
            wire.Stop(record.id, positions.copy(), cause, force),
        )


def stop_members(state: HeadState, record: LeaseRecord, cause: Cause) -> None:
    """Stop the other parts of a task that spans nodes."""
    for member in record.members:
        node = state.nodes.by_name.get(member.node)
        if node and member.lease != record.id and (pool := node.leases.get(member.lease)):
            other = pool.record.leases[member.lease]
            stop(state, pool, other, other.positions, cause)


def recall(state: HeadState, pool: LeasePool) -> None:
    if pool.queued > 0 and not pool.recalling:
        node = state.nodes.by_name[pool.record.node]
        pool.recalling = True
        node.recalls.append(pool)
        state.send(node, wire.Recall(pool.record.id))


def seconds_left(state: HeadState, job: JobEntry) -> float | None:
    deadline = job.record.deadline
    return None if deadline is None else max(0.0, deadline - state.now)


def send_work(state: HeadState, pool: LeasePool, parts: list[tuple[LeaseRecord, RangeSet]]) -> None:
    job, record = pool.job, pool.record
    node = state.nodes.by_name[record.node]
    context = _context(state, job, node)
    work, size = None, 0
    for held, positions in parts:
        origin = job.task(held.task).origin
        message = _on_the_wire(state, pool, held, positions)
        weight = len(encode(message))
        if work is None or origin.key not in work.origins:
            weight += len(encode(origin.value))
        if work is None or size + weight > _WORK_BYTES:
            work, size = wire.Work(record.id, record.slots, record.share, context, {}, []), 0
            state.send(node, work)
        work.origins[origin.key] = origin.value
        work.leases.append(message)
        size += weight


def _context(state: HeadState, job: JobEntry, node: Node) -> wire.JobContext:
    record, spec = job.record, job.record.spec
    return wire.JobContext(
        id=job.id,
        name=spec.name or "",
        owner=record.owner,
        is_local_name=record.is_local_name,
        account=node.record.tenants.get(record.owner, record.owner),
        template=spec.template or "Default",
        exclusive=spec.is_exclusive,
        env={**state.cluster.env, **(spec.job_env or {})},
        seconds_left=seconds_left(state, job),
        runtime=spec.runtime or None,
    )


def _on_the_wire(
    state: HeadState, pool: LeasePool, held: LeaseRecord, positions: RangeSet
) -> wire.Lease:
    task, terms = pool.job.task(held.task), pool.job.record.spec
    spec, sweep = task.spec, task.spec.instances
    if terms.app:
        spec = apps.for_node(state.config, terms, spec, pool.record.node)
    if task.progress.runtimes:
        spec = structs.replace(spec, runtime=task.runtime_at(positions.first()))
    message = wire.Lease(held.id, task.id, spec, task.origin.key, positions.copy())
    message.members, message.companion = held.members, held.companion
    if sweep:
        message.spec = structs.replace(
            spec, sweep=None, only_indices=None, items=None, grid=None, rows=None
        )
        message.indices = [(r.start, r.stop, r.step) for r in sweep.ranges_at(positions)]
        if spec.items:
            message.items = [spec.items[n - 1] for part in message.indices for n in range(*part)]
        elif spec.grid or spec.rows:
            message.items = [spec.parameters_at(position) for position in positions]
    if task.progress.retry_counts:
        counts = task.progress.retry_counts.attempts
        message.earlier_attempts = {p: n for p in positions if (n := counts.count(p))}
    if spec.kind is TaskKind.NODE_RELEASE:
        message.outlives_job = True
        message.spec = structs.replace(
            spec, runtime=spec.runtime or state.params.node_release_timeout
        )
    return message


def start_alone(
    state: HeadState, job: JobEntry, task: TaskEntry, placement: dict[str, Resources]
) -> None:
    """Lease one instance in pools of its own, one on each of its nodes."""
    positions = tasks.take_ready(task, 1)
    parts: list[tuple[LeasePool, LeaseRecord]] = []
    for name, share in placement.items():
        pool = open_pool(state, job, name, share, None)
        add_slots(pool, 1)
        parts.append((pool, lease(state, pool, task, positions.copy(), companion=bool(parts))))
    if len(parts) > 1:
        members = [
            wire.Member(name, state.nodes.by_name[name].record.facts.address, share.cores, held.id)
            for (name, share), (_, held) in zip(placement.items(), parts, strict=True)
        ]
        for _, held in parts:
            held.members, held.number = members, task.attempt_number(positions.first())
    # Companions first, so that they are there when the command looks for them.
    for pool, held in reversed(parts):
        send_work(state, pool, [(held, positions)])
    if task.is_basic:
        tasks.update_ready(job, task)
