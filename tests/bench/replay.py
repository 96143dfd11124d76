"""Time the policy: whole traces, and single passes over a large cluster.

python -m tests.bench.replay [TRACE...]
"""

import statistics
import sys
import time

from hpcnode.formats.swf import read_trace
from hpcnode.model.resources import Resources
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.units import Span
from hpcnode.scheduler.demands import demand_of, requirement_of
from hpcnode.scheduler.planner import MODES, plan
from hpcnode.scheduler.queue import JobQueue
from hpcnode.scheduler.replay import figures_of, replay
from hpcnode.scheduler.simulated import SimulatedCluster
from hpcnode.scheduler.types import ClusterSnapshot, NodeInfo
from tests.support.needs import SHARED


def time_trace(path):
    trace = read_trace(path)
    for mode in MODES:
        began = time.process_time()
        schedule = replay(trace.jobs, trace.cores, mode)
        seconds = time.process_time() - began
        figures = figures_of(trace.jobs, schedule, trace.cores)
        print(
            f"{path.rpartition('/')[2]} {mode:8} {seconds:5.1f} s  "
            f"slowdown {figures.mean_bounded_slowdown:8,.2f}  longest wait {figures.max_wait:,}"
        )


def demand(id, cores, exclusive, instances=1, memory=None):
    requirement = requirement_of(TaskSpec(cores=Span(cores, cores), memory=memory))
    job = JobSpec(exclusive=exclusive, runtime=3600.0 + id)
    made = demand_of(id, job, [requirement], owner="ann", admin=False, foreign=False, arch="")
    made.wants = ((requirement, instances),)
    return made


def time_pass(title, node_count, jobs):
    """One pass on nodes of 64 cores, once all of `jobs` that can start have started."""
    whole = Resources(64, 256 << 30)
    nodes = {f"n{n}": NodeInfo(f"n{n}", whole, whole) for n in range(node_count)}
    simulated, queue = SimulatedCluster(ClusterSnapshot(nodes, {}, lookahead=1000)), JobQueue()
    for job in jobs:
        queue.add(job, job.id)
    began = time.process_time()
    for assignment in plan(simulated.cluster, queue.ordered(None), 0).assignments:
        simulated.assign(jobs[assignment.job], assignment, 0).spare = {}
        queue.remove(assignment.job)
    filling, times = time.process_time() - began, []
    simulated.cluster.wants_more = [
        job for job in simulated.allocations if jobs[job].wants[0][1] > 1
    ]
    for _ in range(21):
        began = time.process_time()
        plan(simulated.cluster, queue.ordered(None), 1)
        times.append(time.process_time() - began)
    began = time.process_time()
    plan(simulated.cluster, queue.ordered(None), 1, explain=True)
    explaining = time.process_time() - began
    print(
        f"{title}, {node_count:,} nodes, {len(queue):,} waiting: "
        f"{statistics.median(times) * 1e3:.2f} ms a pass, {explaining * 1e3:,.0f} ms with reasons; "
        f"{filling * 1e3:,.0f} ms to start "
        f"{len(simulated.allocations):,}"
    )


def main():
    for nodes, count in ((100, 10_000), (1000, 100_000)):
        for title, cores, exclusive in (
            ("exclusive jobs", 1, True),
            ("shared jobs of 1 core", 1, False),
            ("shared jobs of 24 cores", 24, False),
        ):
            time_pass(title, nodes, [demand(id, cores, exclusive) for id in range(count)])
        unlike = [demand(id, 1, False, memory=(200 << 30) + (id << 12)) for id in range(count)]
        time_pass("shared jobs of unlike memory", nodes, unlike)
        time_pass("one sweep", nodes, [demand(0, 1, True, 1_000_000)])
    for path in sys.argv[1:] or sorted(map(str, SHARED.glob("traces/*.swf.gz"))):
        time_trace(path)


if __name__ == "__main__":
    main()
