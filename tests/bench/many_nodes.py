"""What a result costs the head when 1,000 nodes of 64 cores report."""

import os
import resource
import subprocess
import sys
import time

from tests.bench.rig import Finding, Sample, cpu_seconds, memory_mib, rig, seconds_of
from tests.support.live import wait_until

TASK_SECONDS = "3.2"  # 64,000 cores then give 20,000 results a second


def cost_of_a_start():
    """CPU microseconds, in parent and child together, by the cheapest way that Python has."""

    def used():
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(sum(resource.getrusage(who)[:2]) for who in whose)

    before = used()
    for _ in range(1000):
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
    return (used() - before) * 1000


def _measure(count, rounds):
    with rig(with_node=False) as bench, bench.cluster.connect() as cluster:
        live, folder = bench.cluster, bench.folder / "nodes"
        folder.mkdir()
        argv = [sys.executable, "-m", "tests.bench.pretended_nodes", folder, str(count)]
        nodes = subprocess.Popen([*argv, cluster.node_token(approve=True)])
        bench.stack.callback(nodes.wait)
        bench.stack.callback(nodes.kill)

        def are_all_here():
            time.sleep(0.5)
            return sum(node.last_seen_at is not None for node in cluster.nodes()) == count

        def progress():
            return job.view().counts["Finished"], cpu_seconds(live.head.pid), time.monotonic()

        wait_until(are_all_here, seconds=300)
        job = cluster.create_job()
        job.add_task(["sleep", TASK_SECONDS], sweep=range(10**7))
        job.submit()
        time.sleep(12)
        costs, rates = Sample([]), Sample([])
        for _ in range(rounds):
            before = progress()
            time.sleep(5)
            done, cpu, seconds = (b - a for a, b in zip(before, progress(), strict=True))
            costs.values.append(1e6 * cpu / done)
            rates.values.append(done / seconds)
        memory = memory_mib(live.head.pid)
        live.head.kill()
        back = seconds_of(lambda: (live.start_head(), wait_until(are_all_here, seconds=300)))
        done = progress()[0]
        wait_until(lambda: time.sleep(1) or progress()[0] > done + 3 * 64 * count)
        assert job.view().counts["Failed"] == 0
        job.cancel()
        job.wait()
        marked = live.head.text().count("is Unreachable")
    text = (
        f"{costs.show(' µs a result', 1)} at {rates.show('/s')}; {memory:.0f} MiB; "
        f"{marked} marked Unreachable; all back {back:.0f} s after a restart"
    )
    return text, costs.median, marked


def thousand_nodes(rounds):
    start = Sample([cost_of_a_start() for _ in range(rounds)]).median
    tenth, *_ = _measure(100, rounds)
    text, cost, marked = _measure(1000, rounds)
    yield Finding(
        "1,000 nodes of 64 cores",
        f"{text}. A start costs {start:.0f} µs, or {start / cost:.1f} results",
        "20 results",
        start / cost >= 20 and not marked,
        tenth,
    )
