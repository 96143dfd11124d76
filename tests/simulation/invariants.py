"""The nine promises, checked against what really happens on the nodes and on the disk.

1. An acknowledged submission is never lost, and a repeated request makes one job.
2. An instance has one recorded outcome; a replaced attempt's result changes only the accounts.
3. A task that is not rerunnable starts at most once.
4. No core, byte, GPU, licence or virtual account is granted twice.
5. A task starts only after what it depends on.
6. Backfill never delays the job at the head of the queue.
7. Each attempt's usage is counted once.
8. When faults stop, everything ends and nothing is left.
9. Nothing in the head outlives its job: no timer, index, cache or stored item.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from math import inf
from weakref import WeakValueDictionary

from msgspec import msgpack

from hpcnode.head.state.records import Progress
from hpcnode.head.state.table import Table
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NOTHING
from hpcnode.model.states import Cause
from hpcnode.scheduler.passes import place_of_undersized
from hpcnode.scheduler.placement import is_undersized
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.queue import JobQueue
from hpcnode.scheduler.types import Allocation, total
from tests.simulation.world import Violation

# What is not about any one job, or is a bounded history. All else must be empty when no job is.
LASTING = {
    *("nodes", "machines", "replies", "events", "tables"),
    *("peers", "strikes", "last_tenants", "strangers", "groups", "checking_accounts"),
}
# What the batch under way has done so far.
OF_A_BATCH = {"changed_nodes", "effects"}
ITEMS_OF_A_JOB = {"pool", "reservation", "sealed", "sent", "guests", "batches"}


def contents_of(holder):
    """The containers among an object's attributes that hold something, by name."""
    found = {}
    for name in getattr(holder, "__slots__", None) or vars(holder):
        value = getattr(holder, name)
        if isinstance(value, Iterable) and not isinstance(value, str | WeakValueDictionary | Table):
            entries = value.values() if isinstance(value, dict) else value
            # An empty container that is kept for each site is nothing.
            if any(not isinstance(entry, dict | JobQueue) or len(entry) for entry in entries):
                found[name] = value
    return {name: value for name, value in found.items() if name not in LASTING | OF_A_BATCH}


def require(holds, invariant, text, job=None):
    if not holds:
        raise Violation(invariant, text, job)


class Watcher:
    def __init__(self, world, head, workload):
        self.world, self.head, self.workload = world, head, workload
        self._starts = Counter()
        self._attempts = set()
        self._successes = Counter()  # by instance and node
        self._reported, self._acknowledged = {}, {}  # attempts, by job and node
        self._names = {}
        self._ever_ended = set()
        self._seen_jobs = set()
        head.on_commit.append(self.committing)
        world.after_step.append(self.stepped)

    # On the nodes.

    def starting(self, node, process, can_start):
        start, grant, job = process.start, process.grant, process.start.job.id
        kind = "companion of " if start.lease.companion else ""
        self.world.note(f"{node.name} starts {kind}{process.instance}, lease {grant.lease}", job)
        attempt = grant.lease, grant.position
        require(attempt not in self._attempts, 2, f"attempt {attempt} starts twice", job)
        self._attempts.add(attempt)
        require(job in self.head.disk.jobs, 1, "a job runs before it is on disk", job)
        others = node.running
        used = sum((other.grant.share for other in others), grant.share)
        require(node.facts.capacity.contains(used), 4, f"{node.name} runs {used}", job)
        for other in others:
            shared = set(other.grant.cores) & set(grant.cores) or set(other.grant.gpus) & set(
                grant.gpus
            )
            require(not shared, 4, f"{shared} of {node.name} is granted twice", job)
            is_same_owner = other.start.job.owner == start.job.owner
            require(
                is_same_owner or other.start.job.account != start.job.account, 4, "account", job
            )
        if start.job.account != start.job.owner:
            tenancy = node.name, start.job.account, start.job.owner, job
            require(tenancy in self.head.disk.tenancies, 4, f"{tenancy} is not on disk", job)
        if start.lease.companion:
            return
        self._starts[process.instance] += can_start
        is_once = start.lease.spec.rerunnable is not False or self._starts[process.instance] <= 1
        require(is_once, 3, f"{process.instance} starts again", job)
        if start.lease.spec.depend:
            self._check_dependencies(job, start.lease)

    def _check_dependencies(self, job, lease):
        disk = self.head.disk
        only_orders = disk.record(job).spec.fail_dependent_tasks is False
        for number, spec in disk.specs(job).items():
            # One that was added later may have come after this instance was sent.
            if spec.name in lease.spec.depend and number < lease.task_id:
                progress = disk.progress_of(job, number)
                is_fine = progress.ended == progress.size and not (
                    progress.failed or progress.cancelled
                )
                is_fine |= only_orders and (job, number) in self._ever_ended
                require(is_fine, 5, f"task {lease.task_id} starts before task {number}", job)

    def ended(self, node, process):
        cause = process.result.cause
        self.world.note(f"{node.name}: {process.instance} ends: {cause}", process.instance[0])
        self._successes[*process.instance, node.name] += cause is Cause.SUCCESS

    def reported(self, node, report):
        for result in report.results:
            attempt = result.lease, result.position
            self._reported.setdefault((node.spool[attempt].instance[0], node.name), set()).add(
                attempt
            )

    def acknowledged(self, node, process):
        key = process.instance[0], node.name
        self._acknowledged.setdefault(key, set()).add((process.grant.lease, process.grant.position))
        counted = self.head.disk.cpu[key]
        require(counted >= len(self._acknowledged[key]), 7, f"usage of {key} is missing", key[0])

    # On the disk.

    def committing(self, changes):
        disk = self.head.disk
        for job, _, name, _, _, state, *_ in changes.jobs:
            require(self._names.setdefault(name, job) == job, 1, f"{name} made two jobs", job)
            if job not in disk.jobs or disk.record(job).state != state:
                self.world.note(f"job {job} is {state} on disk", job)
        for attempt in changes.attempts:
            require(
                attempt[:4] not in disk.attempts, 2, f"{attempt} is recorded twice", attempt.job
            )
            require(attempt.ended >= attempt.started, 2, f"{attempt} runs backwards", attempt.job)
            if attempt.cause == Cause.SUCCESS:
                where = (*attempt[:3], attempt.nodes.split(",")[0])
                self._successes[where] -= 1
                require(self._successes[where] >= 0, 2, f"{attempt} never happened", attempt.job)
        for job, task, data in changes.progress:
            if (job, task) in disk.progress and job not in self.workload.requeued:
                old, new = disk.progress_of(job, task), msgpack.decode(data, type=Progress)
                is_kept = not (old.failed - new.failed or old.cancelled - new.cancelled)
                require(
                    is_kept and new.ended >= old.ended, 2, f"task {task} changes its outcome", job
                )
        added = Counter()
        for charge in changes.charges:
            added[charge.job, charge.node] += charge.cpu_seconds
        for key, seconds in added.items():
            is_once = disk.cpu[key] + seconds <= len(self._reported.get(key, ()))
            require(is_once, 7, f"usage of {key} is counted twice", key[0])

    # In the head's memory.

    def stepped(self):
        head = self.head
        if len(self._seen_jobs) != len(self.workload.acknowledged):
            for name, job in self.workload.acknowledged.items():
                require(self._names.get(name) == job, 1, f"job {job} is not on disk", job)
                self._seen_jobs.add(name)
        if head.state and head.has_changed:
            head.has_changed = False
            self._check_nodes(head.state)
            self._check_indexes(head.state)
            for job in head.state.jobs.by_id.values():
                self._check_job(job)

    def _check_indexes(self, state):
        grid = state.sites
        indexes = {
            "timers": state.jobs.timers,
            "dependents": set().union(*state.jobs.dependents.values()),
            "followers": set().union(*grid.followers.values()),
            "allocation": {
                *state.queue.allocations,
                *state.queue.wants_more,
                *state.queue.yielding,
                *state.queue.vacate,
            },
            "waiting": {*state.queue.idle, *state.queue.blockers, *state.jobs.immediate},
            "routing": {*grid.queue_of, *grid.declined},
        }
        for name, jobs in indexes.items():
            for job in jobs:
                require(
                    job in state.jobs.by_id, 9, f"job {job} has left, and is still in {name}", job
                )

    def _check_nothing_is_left(self, state):
        holders = [
            state,
            state.sites,
            *state.nodes.by_name.values(),
            *state.nodes.approved.values(),
        ]
        for holder in holders:
            left = contents_of(holder)
            require(not left, 9, f"with no job, a {type(holder).__name__} holds {left}")
        require(not len(state.queue.waiting), 9, "with no job, the queue is not empty")
        for (kind, key), value in self.head.disk.items.items():
            require(value is None or kind not in ITEMS_OF_A_JOB, 9, f"{kind} {key} is still stored")

    def _check_nodes(self, state):
        licences = sum((Counter(h.licenses) for h in state.queue.allocations.values()), Counter())
        require(not licences - Counter(state.config.licenses), 4, f"{licences} are held")
        for name, node in state.nodes.by_name.items():
            holders = {j: h for j, h in state.queue.allocations.items() if name in h.held}
            held = sum((h.held[name] for h in holders.values()), NOTHING)
            strays = sum((stray.share for stray in node.strays.values()), NOTHING)
            info = node.info
            require(info.capacity.contains(held), 4, f"{held} of {name} is granted")
            require(info.free + held + strays == info.capacity, 4, f"{name}'s books differ")
            require(info.jobs == holders.keys(), 4, f"{name}'s holders differ")
            is_alone = len(holders) < 2 or not any(
                state.jobs.by_id[job].record.spec.is_exclusive for job in holders
            )
            require(is_alone, 4, f"an exclusive job shares {name}")
            accounts = list(node.record.tenants.values())
            require(len(set(accounts)) == len(accounts), 4, f"{name} lends an account twice")

    def _check_job(self, job):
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
            if task.has_ended:
                self._ever_ended.add((job.id, task.id))
        if job.run:
            allocation = job.run.allocation
            busy = sum((p.record.share * p.record.slots for p in job.run.pools.values()), NOTHING)
            aside = total({n: s for n, s in allocation.held.items() if n in job.run.phases})
            is_even = busy + total(allocation.spare) + aside == total(allocation.held)
            is_even &= all(spare.contains(NOTHING) for spare in allocation.spare.values())
            require(is_even, 4, f"it uses {busy} of {allocation}", job.id)

    def check_all_ended(self, nodes):
        state, disk = self.head.state, self.head.disk
        for job in state.jobs.by_id.values():
            raise Violation(8, f"job {job.id} never ends: {job.record} {job.run}", job.id)
        for node in nodes:
            info = state.nodes.by_name[node.name].info
            is_clear = not node.running and node.core.is_idle and info.free == info.capacity
            require(
                is_clear and not state.nodes.by_name[node.name].record.tenants,
                8,
                f"{node.name} is not idle",
            )
        for job in disk.jobs:
            record = disk.record(job)
            is_whole = record.finished + record.failed + record.cancelled == record.size
            require(record.state.has_ended and is_whole, 8, f"it is stored as {record}", job)
        self._check_nothing_is_left(state)


def checked_plan(decide):
    """Wrap the policy: what it gives to later jobs must not put off the first that waits."""

    def checked(cluster, waiting, now):
        waiting = list(waiting)
        decided = decide(cluster, waiting, now)
        granted = {grant.job for grant in decided.assignments}
        for place, demand in enumerate(waiting if granted else ()):
            if demand.id in granted:
                continue
            later = {other.id for other in waiting[place:]} & granted
            if not later:
                break
            # A running job that cannot hold one of its tasks queues too, and may be the head.
            if any(
                job not in granted
                and is_undersized(cluster.allocations[job], cluster.nodes)
                and place_of_undersized(cluster.allocations[job]) < (-demand.rank, demand.id)
                for job in cluster.wants_more
            ):
                break
            earlier = [grant for grant in decided.assignments if grant.job not in later]
            promised = _earliest_start(cluster, waiting, earlier, demand, now)
            if promised is not None:
                start = _earliest_start(cluster, waiting, decided.assignments, demand, now)
                require(
                    start <= promised, 6, f"jobs {later} delay it by {start - promised}", demand.id
                )
                break
            if _earliest_start(_with_all_accounts(cluster), waiting, earlier, demand, now):
                break  # It is the head, but has no promised time while it waits for strays.
        return decided

    return checked


def _with_all_accounts(cluster):
    infos = {
        name: replace(info, spare_accounts=info.accounts - len(info.account_holders))
        for name, info in cluster.nodes.items()
    }
    return replace(cluster, nodes=infos)


def _earliest_start(cluster, waiting, grants, demand, now):
    """By trying each moment at which a limit ends. None if it fits no node that is Ready."""
    demands = {each.id: each for each in waiting}
    allocations = {
        job: replace(held, held=dict(held.held), licenses=Counter(held.licenses))
        for job, held in cluster.allocations.items()
    }
    for grant in grants:
        if grant.job not in allocations:
            new = demands[grant.job]
            allocations[grant.job] = Allocation(
                new, {}, new.runtime and now + new.runtime, {}, Counter()
            )
        held = allocations[grant.job]
        held.licenses.update(grant.licenses)
        for name, share in grant.placement.items():
            held.held[name] = held.held.get(name, NOTHING) + share
    ends = {
        job: (h.ends_at or inf) if h.demand.requirements else now for job, h in allocations.items()
    }
    for moment in sorted({now, *(max(end, now) for end in ends.values())}):
        left = {job: held for job, held in allocations.items() if ends[job] > moment}
        infos = {name: _node_under(m, left) for name, m in cluster.nodes.items()}
        if plan(
            replace(cluster, nodes=infos, allocations=left, wants_more=()), [demand], now
        ).assignments:
            return moment
    return None


def _node_under(info, allocations):
    here = {job: held for job, held in allocations.items() if info.name in held.held}
    guests = {held.demand.owner for held in here.values()} & info.unknown_users
    # Accounts that are withheld while strays die have no known end, like a job with no limit.
    accounts = info.spare_accounts + len(info.account_holders)
    return replace(
        info,
        free=info.capacity - sum((h.held[info.name] for h in here.values()), NOTHING),
        available=info.available or info.reconnecting,
        reconnecting=False,
        jobs=set(here),
        exclusive=any(held.demand.exclusive for held in here.values()),
        account_holders=guests,
        spare_accounts=max(0, accounts - len(guests)),
    )
