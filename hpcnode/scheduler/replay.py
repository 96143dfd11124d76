"""Run a recorded workload through the planner, on one pool of identical cores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush
from math import inf
from typing import Protocol

from hpcnode.model.resources import Resources
from hpcnode.model.settings.params import Params
from hpcnode.model.settings.presets import with_preset
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.policy import Policy
from hpcnode.scheduler.reordering import smallest_first
from hpcnode.scheduler.simulated import SimulatedCluster
from hpcnode.scheduler.types import ClusterSnapshot, Demand, NodeFilter, NodeInfo, Requirement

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


def replay(
    jobs: Sequence[Arrival], cores: int, mode: str, on_start: Callable[[int], object] | None = None
) -> list[int]:
    """The start time of each of `jobs`, which are in order of arrival and fit in `cores`.

    `on_start` is told how many jobs have just started.
    """
    pool = NodeInfo("pool", Resources(cores), Resources(cores))
    # The default mode is the head as it comes; the classic ones see the whole queue.
    params = with_preset(Params(preset="lab")) if mode == "lab" else Params()
    mode = "default" if mode == "lab" else mode
    lookahead = params.backfill_lookahead if mode == "default" else -1
    simulated = SimulatedCluster(
        ClusterSnapshot({pool.name: pool}, {}, lookahead=lookahead, policy=Policy.of(params))
    )
    head_job: int | None = None
    requirements = cache(lambda size: (Requirement(min_cores=size, max_cores=size, max_nodes=1),))
    anywhere = NodeFilter()
    starts = [0] * len(jobs)
    waiting: dict[int, Demand] = {}
    ends: list[tuple[int, int]] = []
    arrived = 0
    while arrived < len(jobs) or waiting:
        next_submit = jobs[arrived].submit if arrived < len(jobs) else inf
        now = int(min(next_submit, ends[0][0] if ends else inf))
        while ends and ends[0][0] == now:
            simulated.end(heappop(ends)[1])
        while arrived < len(jobs) and (job := jobs[arrived]).submit == now:
            waiting[arrived] = Demand(
                arrived, requirements(job.cores), runtime=job.limit, nodes=anywhere, queued_at=now
            )
            arrived += 1
        queue: Iterable[Demand] = waiting.values()
        if params.reorder_window:
            queue = smallest_first(queue, head_job, now - params.reorder_window)
        decided = plan(simulated.cluster, queue, now, mode=mode)
        assignments = decided.assignments
        head_job = head_job if decided.head_job is None else decided.head_job
        for assignment in assignments:
            simulated.assign(waiting.pop(assignment.job), assignment, now)
            starts[assignment.job] = now
            heappush(ends, (now + jobs[assignment.job].run, assignment.job))
        if assignments and on_start:
            on_start(len(assignments))
    return starts


def figures_of(jobs: Sequence[Arrival], starts: Sequence[int], cores: int) -> Figures:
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
        utilisation=sum(job.cores * job.run for job in jobs) / (cores * span),
    )
