"""Invariants 1 to 5 and 7: what the nodes do is compared with what the head stores."""

from collections import Counter, defaultdict

from msgspec import msgpack

from hpcnode.head.state.records import Progress
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State
from hpcnode.model.sweep import parse_sweep
from tests.simulation.invariants import require
from tests.simulation.invariants.limits import check_limits
from tests.simulation.invariants.memory import check_memory

_TENANCY = "SELECT 1 FROM tenancies WHERE node=? AND account=? AND owner=? AND job=?"


class Watcher:
    def __init__(self, world, head, users):
        self.world, self.head, self.users = world, head, users
        self.on_start = []
        self._starts = Counter()
        self._attempts = set()  # that started, by lease and position
        self._successes = Counter()  # by instance and node
        self._reported, self._acknowledged = {}, {}  # attempts, by job and node
        self._jobs_by_name, self._states, self._progress = {}, {}, {}  # as stored
        self._recorded = set()  # attempts, by instance and number
        self._ever_ended, self._ended_jobs = set(), set()
        self._failed_cards = defaultdict(set)  # at any time, by node
        self._ever_done, self._finished = {}, {}  # positions, by job and task
        head.disk.on_commit.append(self._committed)
        head.on_request.append(self._check_memory)
        users.on_acknowledged.append(self._submitted)

    # On the nodes.

    def starting(self, node, process, can_start):
        start, grant, job = process.start, process.grant, process.start.job.id
        kind = "companion of " if start.lease.companion else ""
        self.world.note(f"{node.name} starts {kind}{process.instance}, lease {grant.lease}", job)
        attempt = grant.lease, grant.position
        require(attempt not in self._attempts, 2, f"attempt {attempt} starts twice", job)
        self._attempts.add(attempt)
        require(job in self._states, 1, "a job runs before it is on disk", job)
        others = node.running
        used = sum((other.grant.share for other in others), grant.share)
        require(node.facts.capacity.contains(used), 4, f"{node.name} runs {used}", job)
        self._check_cards(node, process)
        for other in others:
            shared = set(other.grant.cores) & set(grant.cores)
            if not (start.lease.spec.gpu_share and other.start.lease.spec.gpu_share):
                shared |= set(other.grant.gpus) & set(grant.gpus)
            require(not shared, 4, f"{shared} of {node.name} is granted twice", job)
            is_same_owner = other.start.job.owner == start.job.owner
            require(
                is_same_owner or other.start.job.account != start.job.account, 4, "account", job
            )
        if start.job.account != start.job.owner:
            tenancy = node.name, start.job.account, start.job.owner, job
            require(self.head.disk.query(_TENANCY, *tenancy), 4, f"{tenancy} is not on disk", job)
        for listener in self.on_start:
            listener(node, process, can_start)
        if start.lease.companion:
            return
        self._starts[process.instance] += can_start
        is_once = start.lease.spec.rerunnable is not False or self._starts[process.instance] <= 1
        require(is_once, 3, f"{process.instance} starts again", job)
        if start.lease.spec.depend:
            self._check_dependencies(job, start.lease)
        self._check_instance_waits(job)
        if start.index is not None:
            self._check_counterparts(job, start.lease, grant.position)

    def _check_cards(self, node, process):
        """Judged by the task's own terms and in bytes, apart from the head's arithmetic."""
        spec, grant, job = process.start.lease.spec, process.grant, process.start.job.id
        count = 1 if spec.gpu_share else spec.gpus or 0
        if spec.gpus_per_rank and not spec.exclusive:
            count = spec.gpus_per_rank * (grant.share.cores // (spec.cores_per_rank or 1))
        elif spec.gpus_per_rank or spec.total_gpus:
            count = max(1, min(grant.share.gpus, spec.total_gpus or 1))
        # An exclusive task takes all that its job holds there, which may be more than it asks for.
        is_enough = len(grant.gpus) >= count if spec.exclusive else len(grant.gpus) == count
        require(is_enough, 4, f"it has cards {grant.gpus} for {count}", job)
        if not node.facts.cards:
            is_plain = not (spec.gpu_share or spec.gpu_model or spec.gpu_memory)
            require(is_plain, 4, f"{node.name} knows nothing of its cards", job)
            return
        cards = {number: node.facts.cards[number] for number in grant.gpus}
        is_as_told = {card.id for card in cards.values()} == dict(grant.share.cards).keys()
        require(is_as_told, 4, f"{node.name} gives other cards than the head chose", job)
        suitable = 0
        for number, card in cards.items():
            sharers = [other for other in node.running if number in other.grant.gpus]
            asked = sum(each.start.lease.spec.gpu_share or 0 for each in (*sharers, process))
            is_within = asked <= card.memory or (spec.exclusive and not sharers)
            require(is_within, 4, f"{asked} bytes of {card} are shared out", job)
            is_model = any(model in card.model.lower() for model in spec.gpu_model or [""])
            suitable += is_model and card.memory >= max(spec.gpu_memory or 0, spec.gpu_share or 0)
        require(suitable >= count, 4, f"too few of {[*cards.values()]} are fit", job)

    def _check_dependencies(self, job, lease):
        disk = self.head.disk
        only_orders = disk.record(job).spec.fail_dependent_tasks is False
        for number, spec in disk.specs(job).items():
            # One that was added later may have come after this instance was sent.
            if spec.name in lease.spec.depend and number < lease.task_id:
                progress = disk.progress(job, number)
                is_fine = progress.ended == progress.size and not (
                    progress.failed or progress.cancelled
                )
                is_fine |= only_orders and (job, number) in self._ever_ended
                require(is_fine, 5, f"task {lease.task_id} starts before task {number}", job)

    def _check_instance_waits(self, job):
        disk = self.head.disk
        for wait in disk.record(job).spec.instance_waits:
            key = wait.job, wait.task
            if wait.until == "start" or key in self._ever_ended or wait.job in self._ended_jobs:
                continue
            sweep = disk.specs(wait.job)[wait.task].sweep
            position = sweep.positions_of(parse_sweep(str(wait.at_index))).first()
            is_met = position in self._ever_done.get(key, ())
            require(is_met, 5, f"it starts before instance {wait.instance} has ended", job)

    def _check_counterparts(self, job, lease, position):
        disk = self.head.disk
        terms = disk.record(job).spec
        awaited = [(other, None) for other in terms.after_each or ()]
        awaited += [(job, name) for name in lease.spec.depend_each or ()]
        for other, name in awaited:
            for number, spec in disk.specs(other).items():
                # One that was added later may have come after this instance was sent.
                is_meant = spec.name == name and number < lease.task_id if name else number == 1
                if is_meant and spec.sweep:
                    met = self._ever_done if terms.fail_dependent_tasks is False else self._finished
                    is_met = position in met.get((other, number), ())
                    what = f"task {lease.task_id} starts at {position} before {other}.{number}"
                    require(is_met, 5, what, job)

    def _note_outcomes(self, job):
        """A task's own books, apart from those that hold instances back."""
        for task in (task for task in job.tasks if task.spec.sweep and task.progress.ended):
            progress, key = task.progress, (job.id, task.id)
            done = RangeSet.span(0, progress.size) - progress.pending
            for _, lease in job.leases():
                if lease.task == task.id and not lease.companion:
                    done.remove_all(lease.positions - (lease.decided or RangeSet()))
            self._ever_done.setdefault(key, RangeSet()).update(done)
            self._finished[key] = done - progress.failed - progress.cancelled

    def card_failed(self, node, card):
        self._failed_cards[node.name].add(card.id)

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
        counted = self.head.disk.cpu_seconds(*key)
        require(counted >= len(self._acknowledged[key]), 7, f"usage of {key} is missing", key[0])

    # On the disk.

    def _submitted(self, name, job):
        require(self._jobs_by_name.get(name) == job, 1, f"job {job} is not on disk", job)

    def _committed(self, rows):
        for row in rows["jobs"]:
            self._check_job_row(row)
        for row in rows["attempts"]:
            self._check_attempt(row)
        for row in rows["progress"]:
            self._check_progress(row.job, row.task, msgpack.decode(row.value, type=Progress))
        for key in {(row.job, row.node) for row in rows["charges"] if not row.site}:
            is_once = self.head.disk.cpu_seconds(*key) <= len(self._reported.get(key, ()))
            require(is_once, 7, f"usage of {key} is counted twice", key[0])
        self._check_memory()

    def _check_job_row(self, row):
        is_guest = "@" in row.owner  # Its name is unique only at its home.
        if not is_guest:
            first = self._jobs_by_name.setdefault(row.name, row.id)
            require(first == row.id, 1, f"{row.name} made two jobs", row.id)
        if State(row.state).has_ended:
            self._ended_jobs.add(row.id)
        if self._states.get(row.id) != row.state:
            self._states[row.id] = row.state
            self.world.note(f"job {row.id} is {row.state} on disk", row.id)

    def _check_attempt(self, row):
        instance = row.job, row.task, row.position
        is_new = (instance, row.number) not in self._recorded
        require(is_new, 2, f"{row} is recorded twice", row.job)
        self._recorded.add((instance, row.number))
        if not row.nodes.startswith(f"{self.head.config.site_name}-"):
            return
        require(row.ended >= row.started, 2, f"{row} runs backwards", row.job)
        if row.cause == Cause.SUCCESS:
            where = (*instance, row.nodes.split(",")[0])
            self._successes[where] -= 1
            require(self._successes[where] >= 0, 2, f"{row} never happened", row.job)

    def _check_progress(self, job, task, new):
        old = self._progress.get((job, task))
        self._progress[job, task] = new
        if new.ended == new.size:
            self._ever_ended.add((job, task))
            # The head that stored it may die before its memory is next looked at.
            done = self._ever_done[job, task] = RangeSet.span(0, new.size)
            self._finished[job, task] = done - new.failed - new.cancelled
        if old and not self.users.may_have_requeued(job):
            is_kept = not (old.failed - new.failed or old.cancelled - new.cancelled)
            require(is_kept and new.ended >= old.ended, 2, f"task {task} changes its outcome", job)

    # In the head's memory.

    def _check_memory(self):
        if state := self.head.state:
            check_memory(state)
            check_limits(state, self._failed_cards)
            # A task may end and be requeued within one commit.
            for job in state.jobs.by_id.values():
                self._ever_ended.update((job.id, task.id) for task in job.tasks if task.has_ended)
                self._note_outcomes(job)
