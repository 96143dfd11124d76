"""Reservations drawn at random, and invariant 12: what they hold is free when they begin."""

from datetime import UTC, datetime
from itertools import count
from math import inf

from hpcnode.head.state.phases import Phase
from hpcnode.protocol.admin.reservations import AddReservation, RemoveReservation
from tests.simulation.head import ADMIN
from tests.simulation.invariants import require


class Reserver:
    """Checks each commit against what was asked and answered, without the scheduler's timeline."""

    def __init__(self, world, head, users, node_names):
        self.world, self.head, self.users, self.node_names = world, head, users, node_names
        self.names = []
        self._made = {}  # the replies, by name
        self._numbers = count(1)
        head.disk.on_commit.append(self._check)

    def reserve(self):
        pick, name = self.world.random.choice, f"r{next(self._numbers)}"
        start = self.head.clocks.wall() + pick((0, 4, 12, 25))
        request = AddReservation(
            name,
            pick((3.0, 10.0, 30.0)),
            datetime.fromtimestamp(start, UTC),
            who=pick(([], ["*"], ["*"], ["project:p"])),
            every=pick(("", "", "day")),
            **pick(
                ({"all_nodes": True}, {"nodes": [pick(self.node_names)]}, {"cores": pick((1, 3))})
            ),
        )
        self.add(request)

    def add(self, request):
        def made(added):
            self._made[request.name] = added.reservation

        self.names.append(request.name)
        self.users.send(ADMIN, request, made)

    def remove_all(self):
        for name in self.names:
            self.users.send(ADMIN, RemoveReservation(name))

    def _check(self, _):
        state = self.head.state
        if self.world.clock_has_stepped or state is None:
            return  # Reservations follow the wall clock, and time limits do not.
        for name, view in self._made.items():
            if name in state.cluster.reservations:
                start = view.start.timestamp() - state.skew
                if state.now < start + view.duration_seconds:
                    _check_free(state, state.cluster.reservations[name], view, start)


def _check_free(state, record, view, start):
    for node in view.nodes:
        others = [
            state.jobs.by_id[job]
            for job, allocation in state.queue.allocations.items()
            if node in allocation.held
            and state.jobs.by_id[job].record.spec.reservation != view.name
        ]
        if node not in state.nodes.approved or any(j.id in view.overlapping_jobs for j in others):
            continue
        cores = state.nodes.approved[node].capacity.cores
        room = cores - record.parts[node].cores if node in record.parts else 0
        staying = {job.id: _cores_past(state, job, node, start) for job in others}
        require(sum(staying.values()) <= room, 12, f"{view.name} finds {staying} on {node}")


def _cores_past(state, job, node, moment):
    """What the job's work there may still hold then, by the limits that it was started with."""
    record, cores = job.record, 0
    if (record.deadline or inf) <= moment + 0.01 or job.run.allocation.loan:
        return 0
    if record.phase is Phase.RUNNING and job.longest_attempt == inf and not record.spec.preemptible:
        return job.run.allocation.held[node].cores
    for pool in job.run.pools.values():
        if pool.record.node == node and not record.spec.preemptible:
            ends = (
                lease.granted_at + (job.task(lease.task).spec.runtime or inf)
                for lease in pool.record.leases.values()
                if job.task(lease.task).is_basic
            )
            if max(ends, default=0) > moment + 0.01:
                cores += pool.record.share.cores * pool.record.slots
    return cores
