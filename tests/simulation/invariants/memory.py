"""Invariants 2, 4 and 8 in the head's memory: its counts and its indexes agree."""

from collections import Counter

from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NOTHING
from hpcnode.scheduler.types import total
from tests.simulation.invariants import require


def check_memory(state):
    _check_nodes(state)
    _check_indexes(state)
    for job in state.jobs.by_id.values():
        _check_job(job)


def _check_indexes(state):
    grid = state.sites
    indexes = {
        "timers": state.jobs.timers,
        "dependents to fail": state.jobs.to_fail,
        "dependents": set().union(*state.jobs.dependents.values()),
        "followers": set().union(*state.jobs.followers.values()),
        "series": set().union(*grid.series_waiting.values()),
        "allocation": {
            *state.queue.allocations,
            *state.queue.wants_more,
            *state.queue.yielding,
            *state.queue.vacate,
            *state.queue.borrowers,
        },
        "waiting": {*state.queue.idle, *state.queue.blockers, *state.jobs.immediate},
        "routing": {*grid.queue_of, *grid.declined},
    }
    for name, jobs in indexes.items():
        for job in jobs:
            require(job in state.jobs.by_id, 8, f"job {job} has left, and is still in {name}", job)


def _asked_to_be_alone(spec):
    return spec.exclusive if spec.reservation else spec.is_exclusive


def _check_nodes(state):
    licences = sum(
        (Counter(dict(h.licenses.named)) for h in state.queue.allocations.values()), Counter()
    )
    require(not licences - Counter(state.config.licenses), 4, f"{licences} are held")
    for name, node in state.nodes.by_name.items():
        holders = {j: h for j, h in state.queue.allocations.items() if name in h.held}
        held = sum((h.held[name] for h in holders.values()), NOTHING)
        orphans = sum((orphan.share for orphan in node.orphans.values()), NOTHING)
        info = node.info
        require(node.record.facts.capacity.contains(held), 4, f"{held} of {name} is granted")
        taken = held + orphans + node.withheld
        require(info.free + taken == info.capacity, 4, f"{name}'s books differ")
        require(info.jobs == holders.keys(), 4, f"{name}'s holders differ")
        is_alone = len(holders) < 2 or not any(
            _asked_to_be_alone(state.jobs.by_id[job].record.spec) for job in holders
        )
        require(is_alone, 4, f"an exclusive job shares {name}")
        accounts = list(node.record.tenants.values())
        require(len(set(accounts)) == len(accounts), 4, f"{name} lends an account twice")


def _check_job(job):
    leased = {task.id: RangeSet() for task in job.tasks}
    for _, lease in job.leases():
        if not lease.companion:
            require(not leased[lease.task] & lease.positions, 2, "leased twice", job.id)
            leased[lease.task].update(lease.positions - (lease.decided or RangeSet()))
    for task in job.tasks:
        progress = task.progress
        parts = (progress.pending, leased[task.id], progress.failed, progress.cancelled)
        is_apart = sum(map(len, parts)) == len(parts[0] | parts[1] | parts[2] | parts[3])
        is_whole = len(parts[0]) + len(parts[1]) + progress.ended == progress.size
        require(is_apart and is_whole, 2, f"task {task.id} has {parts} {progress}", job.id)
    if job.run:
        allocation = job.run.allocation
        busy = sum((p.record.share * p.record.slots for p in job.run.pools.values()), NOTHING)
        aside = total({n: s for n, s in allocation.held.items() if n in job.run.node_stages})
        is_even = busy + total(allocation.spare) + aside == total(allocation.held)
        is_even &= all(spare.contains(NOTHING) for spare in allocation.spare.values())
        require(is_even, 4, f"it uses {busy} of {allocation}", job.id)
