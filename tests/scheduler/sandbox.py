"""The least that a head must do around the policy, on pretended time, with its own checks."""

from collections import Counter
from dataclasses import replace

from hpcnode.model.errors import Refused
from hpcnode.model.resources import NOTHING, Share
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import terms_of
from hpcnode.scheduler.availability import merged
from hpcnode.scheduler.demands import demand_of, need_of_task
from hpcnode.scheduler.ledger import Ledger
from hpcnode.scheduler.placement import is_short, licenses_for, may_grow, place_task, surplus
from hpcnode.scheduler.planner import check_fits, explain, may_extend, plan
from hpcnode.scheduler.queue import Line
from hpcnode.scheduler.types import Cluster, Machine, without

GIB = 1 << 30
FOR_EVER = 10**9


def node(name, cores=4, gib=16, gpus=0, **more):
    return Machine(name, Share(cores, gib * GIB, gpus), Share(cores, gib * GIB, gpus), **more)


def spec(holder, terms):
    return holder(**{name: terms_of(holder)[name].read(value) for name, value in terms.items()})


class Task:
    def __init__(self, count=1, takes=FOR_EVER, **terms):
        self.need = need_of_task(spec(TaskSpec, terms))
        self.queued, self.takes, self.running = count, takes, []


class Job:
    def __init__(self, sandbox, id, tasks, owner, foreign, terms):
        self.sandbox, self.id, self.tasks = sandbox, id, list(tasks)
        self.owner, self.foreign, self.spec = owner, foreign, spec(JobSpec, terms)
        self.started = self.ended = None

    def demand(self):
        needs = dict.fromkeys(task.need for task in self.tasks if task.queued or task.running)
        who = {"owner": self.owner, "admin": self.owner == "root", "foreign": self.foreign}
        demand = demand_of(self.id, self.spec, needs, arch="", **who)
        demand.wants = tuple((task.need, task.queued) for task in self.tasks if task.queued)
        return demand

    @property
    def holding(self):
        return self.sandbox.ledger.holdings.get(self.id)

    @property
    def cores(self):
        return {n: s.cores for n, s in self.holding.allocation.items()} if self.holding else {}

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
            check_fits(self.demand(), self.sandbox.machines, self.sandbox.ledger.cluster.licenses)
        except Refused:
            self.tasks.pop()
        self.holding.behind = max(self.sandbox.jobs)
        self.sandbox.settle()


class Sandbox:
    def __init__(self, *machines, licenses=None, lookahead=-1):
        by_name = {machine.name: machine for machine in machines}
        self.ledger = Ledger(Cluster(by_name, {}, (), licenses or {}, lookahead))
        self.machines = self.ledger.machines
        self.line, self.jobs, self.now = Line(), {}, 0
        self.yielding, self.vacate = set(), {}

    def submit(self, *tasks, owner="ann", foreign=False, **terms):
        terms.setdefault("exclusive", False)
        if not tasks and not terms.get("run_until_canceled"):
            tasks = [Task(**{name: terms[name] for name in ("cores", "nodes") if name in terms})]
        job = Job(self, len(self.jobs) + 1, tasks, owner, foreign, terms)
        check_fits(job.demand(), self.machines, self.ledger.cluster.licenses)
        self.jobs[job.id] = job
        self.line.add(job.demand(), job.id)
        self.settle()
        return job

    def waiting(self):
        return self.line.ordered(None)

    def running(self):
        return [self.jobs[id] for id in self.ledger.holdings]

    def cluster(self):
        hungry = [job for job in self.running() if may_grow(job.holding, self.machines)]
        hungry.sort(key=lambda job: (-job.holding.demand.rank, job.id))
        return replace(self.ledger.cluster, hungry=[job.id for job in hungry])

    def end(self, job):
        self.ledger.end(job.id)
        job.ended = self.now

    def cancel(self, job):
        self.end(job)
        self.settle()

    def settle(self):
        for _ in range(50):
            for job in self.running():
                self._serve(job)
            decided = plan(self.cluster(), self.waiting(), self.now)
            for grant in decided.grants:
                job = self.jobs[grant.job]
                self.ledger.grant(job.demand(), grant, self.now)
                if job.started is None:
                    job.started = self.now
                    self.line.remove(job.id)
                    assert not is_short(job.holding, self.machines)
            self._check()
            self.vacate = decided.vacate
            was, self.yielding = self.yielding, decided.yielding
            if not decided.grants and self.yielding <= was:
                return
        raise AssertionError("the policy never came to rest")

    def _serve(self, job):
        holding = job.holding
        if job.id in self.yielding:
            self._trim(job, yielding=True)
        for task in job.tasks:
            while task.queued and (place := place_task(task.need, holding, self.machines)):
                assert all(holding.spare[name].holds(share) for name, share in place.items())
                holding.spare = without(holding.spare, place)
                task.queued -= 1
                task.running.append((self.now + task.takes, place))
        self._trim(job, yielding=job.id in self.yielding)

    def _trim(self, job, yielding):
        holding = job.holding
        holding.demand = job.demand()
        for name in holding.allocation:
            others = (self.ledger.holdings[id].demand for id in self.machines[name].jobs)
            self.machines[name].exclusive = any(demand.exclusive for demand in others)
        part = surplus(holding, self.machines, yielding=yielding, vacate=self.vacate.get(job.id))
        assert all(holding.spare[name].holds(share) for name, share in part.items())
        was_short = is_short(holding, self.machines)
        self.ledger.give_back(job.id, part)
        assert was_short or not is_short(holding, self.machines)
        holding.licenses = licenses_for(holding.demand, holding.allocation)

    def next_event(self):
        limits = [job.holding.ends_at for job in self.running() if job.holding.ends_at]
        ends = [end for job in self.running() for task in job.tasks for end, _ in task.running]
        return min(limits + ends, default=FOR_EVER)

    def run_until(self, moment):
        while (now := self.next_event()) <= moment:
            self.now = now
            for job in self.running():
                for task in job.tasks:
                    for entry in [entry for entry in task.running if entry[0] == now]:
                        task.running.remove(entry)
                        job.holding.spare = merged(job.holding.spare, entry[1])
                is_done = not any(task.queued or task.running for task in job.tasks)
                if job.holding.ends_at == now or (is_done and not job.spec.run_until_canceled):
                    self.end(job)
            self.settle()
        self.now = moment

    def _check(self):
        """Counted from the holdings, so that it does not rest on the ledger's own sums."""
        holdings = self.ledger.holdings.values()
        for name, machine in self.machines.items():
            here = [holding for holding in holdings if name in holding.allocation]
            assert machine.capacity.holds(sum((h.allocation[name] for h in here), NOTHING))
            assert all(holding.allocation[name].holds(NOTHING) for holding in here)
            assert len(here) < 2 or not any(self.jobs[h.demand.id].spec.exclusive for h in here)
            assert len({h.demand.owner for h in here if h.demand.foreign}) <= machine.accounts
        held = sum((Counter(holding.licenses) for holding in holdings), Counter())
        assert held <= Counter(self.ledger.cluster.licenses)
        for holding in holdings:
            assert holding.licenses == licenses_for(holding.demand, holding.allocation)
