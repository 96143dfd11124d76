"""The least that a head must do around the policy, on simulated time, with its own checks."""

from collections import Counter
from dataclasses import replace

from hpcnode.model.errors import Refused
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import terms_of
from hpcnode.scheduler.demands import demand_of, requirement_of
from hpcnode.scheduler.planner import check_fits, explain, may_extend, plan
from hpcnode.scheduler.queue import JobQueue
from hpcnode.scheduler.search.placement import (
    is_undersized,
    licenses_for,
    may_grow,
    place_task,
    surplus,
)
from hpcnode.scheduler.simulated import SimulatedCluster
from hpcnode.scheduler.types import ClusterSnapshot, NodeInfo, merged, without

GIB = 1 << 30
FOR_EVER = 10**9


def node(name, cores=4, gib=16, gpus=0, **more):
    return NodeInfo(
        name, Resources(cores, gib * GIB, gpus), Resources(cores, gib * GIB, gpus), **more
    )


def spec(holder, terms):
    return holder(**{name: terms_of(holder)[name].read(value) for name, value in terms.items()})


class Task:
    def __init__(self, count=1, takes=FOR_EVER, **terms):
        self.requirement = requirement_of(spec(TaskSpec, terms))
        self.queued, self.takes, self.running = count, takes, []


class Job:
    def __init__(self, sandbox, id, tasks, owner, foreign, terms):
        self.sandbox, self.id, self.tasks = sandbox, id, list(tasks)
        self.owner, self.foreign, self.spec = owner, foreign, spec(JobSpec, terms)
        self.started = self.ended = None

    def demand(self):
        requirements = dict.fromkeys(
            task.requirement for task in self.tasks if task.queued or task.running
        )
        who = {"owner": self.owner, "admin": self.owner == "root", "foreign": self.foreign}
        demand = demand_of(self.id, self.spec, requirements, arch="", **who)
        demand.wants = tuple((task.requirement, task.queued) for task in self.tasks if task.queued)
        return demand

    @property
    def allocation(self):
        return self.sandbox.simulated.allocations.get(self.id)

    @property
    def cores(self):
        return {n: s.cores for n, s in self.allocation.held.items()} if self.allocation else {}

    @property
    def why(self):
        return explain(self.sandbox.cluster(), self.sandbox.waiting(), self.id, self.sandbox.now)

    def may_run_until(self, moment):
        sandbox = self.sandbox
        return (
            may_extend(sandbox.cluster(), sandbox.waiting(), self.id, moment, sandbox.now) is None
        )

    def add(self, task):
        self.tasks.append(task)
        try:
            check_fits(self.demand(), self.sandbox.nodes, self.sandbox.simulated.cluster.licenses)
        except Refused:
            self.tasks.pop()
        self.allocation.behind = max(self.sandbox.jobs)
        self.sandbox.settle()


class Sandbox:
    def __init__(self, *nodes, licenses=None, lookahead=-1):
        by_name = {node.name: node for node in nodes}
        self.simulated = SimulatedCluster(
            ClusterSnapshot(by_name, {}, (), licenses or {}, lookahead)
        )
        self.nodes = self.simulated.nodes
        self.queue, self.jobs, self.now = JobQueue(), {}, 0
        self.yielding, self.vacate = set(), {}

    def submit(self, *tasks, owner="ann", foreign=False, **terms):
        terms.setdefault("exclusive", False)
        if not tasks and not terms.get("run_until_canceled"):
            tasks = [Task(**{name: terms[name] for name in ("cores", "nodes") if name in terms})]
        job = Job(self, len(self.jobs) + 1, tasks, owner, foreign, terms)
        check_fits(job.demand(), self.nodes, self.simulated.cluster.licenses)
        self.jobs[job.id] = job
        self.queue.add(job.demand(), job.id)
        self.settle()
        return job

    def waiting(self):
        return self.queue.ordered(None)

    def running(self):
        return [self.jobs[id] for id in self.simulated.allocations]

    def cluster(self):
        wants_more = [job for job in self.running() if may_grow(job.allocation, self.nodes)]
        wants_more.sort(key=lambda job: (-job.allocation.demand.rank, job.id))
        return replace(self.simulated.cluster, wants_more=[job.id for job in wants_more])

    def end(self, job):
        self.simulated.end(job.id)
        job.ended = self.now

    def cancel(self, job):
        self.end(job)
        self.settle()

    def settle(self):
        for _ in range(50):
            for job in self.running():
                self._serve(job)
            decided = plan(self.cluster(), self.waiting(), self.now)
            for assignment in decided.assignments:
                job = self.jobs[assignment.job]
                self.simulated.assign(job.demand(), assignment, self.now)
                if job.started is None:
                    job.started = self.now
                    self.queue.remove(job.id)
                    assert not is_undersized(job.allocation, self.nodes)
            self._check()
            self.vacate = decided.vacate
            was, self.yielding = self.yielding, decided.yielding
            if not decided.assignments and self.yielding <= was:
                return
        raise AssertionError("the policy never came to rest")

    def _serve(self, job):
        allocation = job.allocation
        if job.id in self.yielding:
            self._trim(job, yielding=True)
        for task in job.tasks:
            while task.queued and (place := place_task(task.requirement, allocation, self.nodes)):
                assert all(
                    allocation.spare[name].contains(amount) for name, amount in place.items()
                )
                allocation.spare = without(allocation.spare, place)
                task.queued -= 1
                task.running.append((self.now + task.takes, place))
        self._trim(job, yielding=job.id in self.yielding)

    def _trim(self, job, yielding):
        allocation = job.allocation
        allocation.demand = job.demand()
        for name in allocation.held:
            others = (self.simulated.allocations[id].demand for id in self.nodes[name].jobs)
            self.nodes[name].exclusive = any(demand.exclusive for demand in others)
        part = surplus(allocation, self.nodes, yielding=yielding, vacate=self.vacate.get(job.id))
        assert all(allocation.spare[name].contains(amount) for name, amount in part.items())
        was_short = is_undersized(allocation, self.nodes)
        self.simulated.give_back(job.id, part)
        assert was_short or not is_undersized(allocation, self.nodes)
        allocation.licenses = licenses_for(allocation.demand, allocation.held)

    def next_event(self):
        limits = [job.allocation.ends_at for job in self.running() if job.allocation.ends_at]
        ends = [end for job in self.running() for task in job.tasks for end, _ in task.running]
        return min(limits + ends, default=FOR_EVER)

    def run_until(self, moment):
        while (now := self.next_event()) <= moment:
            self.now = now
            for job in self.running():
                for task in job.tasks:
                    for entry in [entry for entry in task.running if entry[0] == now]:
                        task.running.remove(entry)
                        job.allocation.spare = merged(job.allocation.spare, entry[1])
                is_done = not any(task.queued or task.running for task in job.tasks)
                if job.allocation.ends_at == now or (is_done and not job.spec.run_until_canceled):
                    self.end(job)
            self.settle()
        self.now = moment

    def _check(self):
        """Counted from the allocations, so that it does not rest on the cluster's own sums."""
        allocations = self.simulated.allocations.values()
        for name, node in self.nodes.items():
            here = [allocation for allocation in allocations if name in allocation.held]
            assert node.capacity.contains(sum((h.held[name] for h in here), NOTHING))
            assert all(allocation.held[name].contains(NOTHING) for allocation in here)
            assert len(here) < 2 or not any(self.jobs[h.demand.id].spec.exclusive for h in here)
            assert len({h.demand.owner for h in here if h.demand.foreign}) <= node.accounts
        held = sum(
            (Counter(dict(allocation.licenses.named)) for allocation in allocations), Counter()
        )
        assert held <= Counter(self.simulated.cluster.licenses)
        for allocation in allocations:
            assert allocation.licenses == licenses_for(allocation.demand, allocation.held)
