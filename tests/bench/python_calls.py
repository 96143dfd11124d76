"""Python function calls, beside Dask and the standard library's pool of processes."""

import time
from functools import partial

from tests.bench.rig import Finding, cpu_seconds, rig
from tests.bench.short_tasks import race

_WAITING_CALLS, _WAITING_SECONDS = 1000, 10


def small_calls(rounds):
    with (
        rig() as bench,
        bench.driver("hpcnode") as ours,
        bench.driver("Dask") as dask,
        bench.driver("processes") as processes,
    ):
        contenders = {
            "hpcnode": (partial(ours, "calls"), 0),
            "Dask": (partial(dask, "calls"), 2000),
            "`ProcessPoolExecutor`": (partial(processes, "calls"), 0),
        }
        text, ratios, tenth = race(rounds, 10_000, contenders)
    is_met = ratios["Dask"] >= 5
    yield Finding("10,000 small Python calls, with `workers`", text, "5 times Dask", is_met, tenth)


def waiting_calls(rounds):
    """The caller, the head and the node together, less what they use with no call."""

    def per_cent_of_a_core():
        before = sum(map(cpu_seconds, pids))
        time.sleep(_WAITING_SECONDS)
        return 100 * (sum(map(cpu_seconds, pids)) - before) / _WAITING_SECONDS

    used = {}
    with rig() as bench, bench.driver("hpcnode") as ours:
        pids = [bench.cluster.head.pid, bench.cluster.nodes["node"].pid]
        idle = per_cent_of_a_core()
        for kind, work in (
            ("a job each", "waiting_calls"),
            ("workers", "waiting_calls_of_workers"),
        ):
            pids[2:] = [int(ours(work, _WAITING_CALLS))]
            time.sleep(2)  # for the last of the submissions to be heard of
            used[kind] = per_cent_of_a_core() - idle
            ours(work, 0)
    text = "; ".join(f"{kind} {share:.2f}% of a core" for kind, share in used.items())
    yield Finding("1,000 Python calls that only wait", text, "0.2%", max(used.values()) <= 0.2)
