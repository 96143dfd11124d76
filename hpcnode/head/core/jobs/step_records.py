"""Numbering the steps of an attempt, and recording how they end."""

from hpcnode.head.core import storage
from hpcnode.head.core.handlers import on_request
from hpcnode.head.state.callers import Access, Caller, check_owner
from hpcnode.head.state.commit import StepEnd, StepRow
from hpcnode.head.state.entities import JobEntry, LeasePool
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import LeaseRecord
from hpcnode.head.views import quotas
from hpcnode.model.errors import BadInput, Refused
from hpcnode.protocol.step_records import BeginStep, EndStep

_ROW_BYTES = 64  # beside its texts


def _find(
    state: HeadState, caller: Caller, request: BeginStep | EndStep
) -> tuple[JobEntry, LeasePool, LeaseRecord]:
    if job := state.jobs.by_id.get(request.job):
        check_owner(caller, job.record)
        for pool, lease in job.leases():
            if lease.id == request.lease and request.position in lease.positions:
                return job, pool, lease
    raise Refused(f"That attempt of job {request.job} has ended.")


def _attempt_key(job: JobEntry, lease: LeaseRecord, position: int) -> tuple[int, int, int, int]:
    task = job.task(lease.task)
    index = task.spec.instances.index_at(position) if task.spec.instances else -1
    return job.id, task.id, index, task.attempt_number(position)


@on_request(BeginStep, Access.USER)
def _begin(state: HeadState, caller: Caller, request: BeginStep) -> int:
    job, pool, lease = _find(state, caller, request)
    own = {member.node for member in lease.members} or {pool.record.node}
    if not request.nodes or not own.issuperset(request.nodes):
        raise BadInput("A step runs on some of its task's nodes.")
    nodes = ",".join(dict.fromkeys(request.nodes))
    size = _ROW_BYTES + len(request.name.encode()) + len(nodes)
    quotas.check_room(state, job.record.owner, size)

    lease.steps = lease.steps or {}
    number = lease.steps.get(request.position, 0)
    lease.steps[request.position] = number + 1
    state.jobs.changed_pools[pool.record.id] = pool
    key = _attempt_key(job, lease, request.position)
    state.changes.steps.append(
        StepRow(*key, number, request.name, nodes, request.ranks, request.cores, state.now)
    )
    storage.charge(state, job.record, records=size)
    state.touch(job)
    return number


@on_request(EndStep, Access.USER)
def _end(state: HeadState, caller: Caller, request: EndStep) -> None:
    job, _, lease = _find(state, caller, request)
    key = _attempt_key(job, lease, request.position)
    state.changes.step_ends.append(
        StepEnd(state.now, request.exit_code, request.signal, *key, request.number)
    )
