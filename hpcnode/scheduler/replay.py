"""Run a recorded workload through the planner, on one pool of identical cores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from heapq import heapify, heappop, heappush
from math import inf
from typing import Protocol

from hpcnode.model.resources import Resources
from hpcnode.model.settings.params import Params
from hpcnode.model.settings.presets import with_preset
from hpcnode.scheduler.fairness.reordering import smallest_first
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.rules.policy import Policy
from hpcnode.scheduler.simulated import SimulatedCluster
from hpcnode.scheduler.types import (
    Allocation,
    Assignment,
    ClusterSnapshot,
    Demand,
    Loan,
    NodeFilter,
    NodeInfo,
    Requirement,
)

# Shorter jobs count as this long, or their slowdown would swamp the mean.
SLOWDOWN_BOUND = 10


class Arrival(Protocol):
    @property
    def submit(self) -> int: ...
    @property
    def cores(self) -> int: ...
    @property
    def run(self) -> int: ...
    @property
    def limit(self) -> int: ...


@dataclass(slots=True)
class Figures:
    jobs: int
    mean_wait: float
    max_wait: int
    mean_bounded_slowdown: float
    utilisation: float
    preempted: int
    wasted: float  # the work that pre-emption threw away, over the work that was kept


@dataclass(slots=True)
class Schedule:
    starts: list[int]  # of each job's last run
    preempted: int = 0
    wasted_core_seconds: int = 0


class _Replay:
    """Pre-emption takes no time here, and loses all that the job had done."""

    def __init__(self, jobs: Sequence[Arrival], cores: int, policy: str) -> None:
        pool = NodeInfo("pool", Resources(cores), Resources(cores))
        # The default mode is the head as it comes; the classic ones see the whole queue.
        params = with_preset(Params(preset="lab")) if policy == "lab" else Params()
        self._jobs, self._mode = jobs, "default" if policy == "lab" else policy
        lookahead = params.backfill_lookahead if self._mode == "default" else -1
        self._simulated = SimulatedCluster(
            ClusterSnapshot({pool.name: pool}, {}, lookahead=lookahead, policy=Policy.of(params))
        )
        self._head_job: int | None = None
        self.schedule = Schedule([0] * len(jobs))
        self.waiting: dict[int, Demand] = {}  # in order of arrival
        self.ends: list[tuple[int, int]] = []

    def end_jobs(self, now: int) -> None:
        while self.ends and self.ends[0][0] == now:
            self._simulated.end(heappop(self.ends)[1])

    def start_jobs(self, now: int) -> None:
        simulated, window = self._simulated, self._simulated.cluster.policy.reorder_window
        while True:
            queue: Iterable[Demand] = self.waiting.values()
            if window:
                queue = smallest_first(queue, self._head_job, now - window)
            decided = plan(simulated.cluster, queue, now, mode=self._mode)
            self._head_job = self._head_job if decided.head_job is None else decided.head_job
            simulated.cluster.claims = decided.claims
            simulated.borrowers.difference_update(decided.converted)
            for assignment in decided.assignments:
                self._start(assignment, now)
            for assignment in decided.loans:
                self._start(assignment, now).loan = Loan(now)
                simulated.borrowers.add(assignment.job)
            if not decided.preempted:
                return
            for job in decided.preempted:
                self._preempt(job, now)
            self.waiting = dict(sorted(self.waiting.items()))

    def _start(self, assignment: Assignment, now: int) -> Allocation:
        job = assignment.job
        self.schedule.starts[job] = now
        heappush(self.ends, (now + self._jobs[job].run, job))
        return self._simulated.assign(self.waiting.pop(job), assignment, now)

    def _preempt(self, job: int, now: int) -> None:
        demand, start = self._simulated.allocations[job].demand, self.schedule.starts[job]
        self._simulated.end(job)
        self.ends.remove((start + self._jobs[job].run, job))
        heapify(self.ends)
        self.waiting[job] = replace(demand, was_preempted=True)
        self.schedule.preempted += 1
        self.schedule.wasted_core_seconds += (now - start) * self._jobs[job].cores


def replay(
    jobs: Sequence[Arrival],
    cores: int,
    policy: str,
    on_progress: Callable[[int], object] | None = None,
    *,
    preemptible: bool = False,
) -> Schedule:
    """`jobs` are in order of arrival and fit in `cores`. `on_progress` is told how many started."""
    run = _Replay(jobs, cores, policy)
    requirements = cache(lambda size: (Requirement(min_cores=size, max_cores=size, max_nodes=1),))
    anywhere = NodeFilter()
    arrived = 0
    while arrived < len(jobs) or run.waiting:
        next_submit = jobs[arrived].submit if arrived < len(jobs) else inf
        now = int(min(next_submit, run.ends[0][0] if run.ends else inf))
        run.end_jobs(now)
        while arrived < len(jobs) and (job := jobs[arrived]).submit == now:
            run.waiting[arrived] = Demand(
                arrived,
                requirements(job.cores),
                runtime=job.limit,
                nodes=anywhere,
                queued_at=now,
                sequence=arrived,
                preemptible=preemptible,
            )
            arrived += 1
        run.start_jobs(now)
        if on_progress:
            on_progress(arrived - len(run.waiting))
    return run.schedule


def figures_of(jobs: Sequence[Arrival], schedule: Schedule, cores: int) -> Figures:
    starts, work = schedule.starts, sum(job.cores * job.run for job in jobs)
    waits = [start - job.submit for job, start in zip(jobs, starts, strict=True)]
    slowdown = sum(
        max(1.0, (wait + job.run) / max(job.run, SLOWDOWN_BOUND))
        for job, wait in zip(jobs, waits, strict=True)
    )
    span = max(start + job.run for job, start in zip(jobs, starts, strict=True)) - jobs[0].submit
    return Figures(
        jobs=len(jobs),
        mean_wait=sum(waits) / len(jobs),
        max_wait=max(waits),
        mean_bounded_slowdown=slowdown / len(jobs),
        utilisation=work / (cores * span),
        preempted=schedule.preempted,
        wasted=schedule.wasted_core_seconds / work,
    )
