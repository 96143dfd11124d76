"""The head's database as dictionaries of the same bytes."""

from collections import Counter

from msgspec import msgpack

from hpcnode.head.state.records import JobRecord, Progress, Stored, StoredTask
from hpcnode.model.specs import Origin, TaskSpec


class Disk:
    def __init__(self):
        self.jobs, self.origins, self.tasks, self.progress, self.items = {}, {}, {}, {}, {}
        self.attempts = {}
        self.replies = []
        self.charges = []
        self.cpu = Counter()  # by job and node
        self.tenancies = set()

    def apply(self, changes):
        self.jobs.update((row[0], (row[-2], row[-1])) for row in changes.jobs)
        self.origins.update(changes.origins)
        for job, number, origin, spec in changes.tasks:
            self.tasks.setdefault(job, {})[number] = origin, spec
        self.progress.update(((job, task), value) for job, task, value in changes.progress)
        for kind, key, value in changes.items:
            self.items[kind, key] = value
        self.attempts.update((attempt[:4], attempt) for attempt in changes.attempts)
        self.charges += changes.charges
        for charge in changes.charges:
            self.cpu[charge.job, charge.node] += charge.cpu_seconds
        for begins, node, account, owner, job, _ in changes.tenancies:
            if begins:
                self.tenancies.add((node, account, owner, job))
        self.replies += changes.replies

    def record(self, job):
        return msgpack.decode(self.jobs[job][1], type=JobRecord) if job in self.jobs else None

    def progress_of(self, job, task):
        return msgpack.decode(self.progress[job, task], type=Progress)

    def specs(self, job):
        rows = sorted(self.tasks.get(job, {}).items())
        return {number: msgpack.decode(spec, type=TaskSpec) for number, (_, spec) in rows}

    def load(self, jobs):
        stored = Stored(jobs=[self.record(job) for job in jobs])
        for job in jobs:
            stored.tasks[job] = [
                StoredTask(number, self.tasks[job][number][0], spec, self.progress_of(job, number))
                for number, spec in self.specs(job).items()
            ]
        stored.origins = {key: msgpack.decode(v, type=Origin) for key, v in self.origins.items()}
        return stored

    def everything_live(self):
        stored = self.load(sorted(job for job, (is_live, _) in self.jobs.items() if is_live))
        stored.items = [(*key, value) for key, value in self.items.items() if value is not None]
        stored.replies = list(self.replies)
        return stored
