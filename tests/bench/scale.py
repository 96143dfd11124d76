"""Size: a sweep of a million, a long queue, full slots, and doing nothing."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from tests.bench.rig import (
    SLOTS,
    STEADY,
    Finding,
    Sample,
    cpu_seconds,
    interleaved,
    memory_mib,
    peak_memory_mib,
    rig,
    seconds_of,
)
from tests.support.live import wait_until

_LONGEST_GAP_MS = 50  # An instance that waits behind another leaves a slot idle for far longer.
_AT_ONCE_MS = 100


def _job(cluster, command=("/bin/true",), *, task=None, **terms):
    job = cluster.create_job(**terms)
    job.add_task(list(command), **task or {})
    return job


def _use_of_slots(cluster, lengths):
    """The share of slot time in tasks, up to the last start; and the longest gap in any slot."""
    job = _job(cluster, ["sleep", "{item}"], task={"items": lengths})
    began = time.time()
    end = job.submit().wait()
    assert end.state == "Finished" and end.owner != "root"
    spans = sorted(
        (row.started_at.timestamp(), row.ended_at.timestamp()) for row in job.tasks(expand=True)
    )
    last_start = spans[-1][0]
    busy = sum(min(end, last_start) - start for start, end in spans)
    ends = sorted(end for _, end in spans)
    gap = max(start - end for (start, _), end in zip(spans[SLOTS:], ends, strict=False))
    return 100 * busy / (SLOTS * (last_start - began)), gap * 1000


def full_slots(rounds):
    chance = random.Random(1)
    lengths = [chance.choice(["0.01"] * 12 + ["0.1"] * 3 + ["1"]) for _ in range(60 * SLOTS)]

    def measure(items):
        runs = [_use_of_slots(cluster, items) for _ in range(rounds)]
        use, gap = (Sample(list(values)) for values in zip(*runs, strict=True))
        text = f"{use.show('% of slot time', 1)}; longest idle slot {gap.show(' ms')}"
        return text, use.median >= 97 and gap.median <= _LONGEST_GAP_MS

    with rig() as bench, bench.connect_as_user() as cluster:
        for work, items in (
            ("tasks of 100 ms", ["0.1"] * 50 * SLOTS),
            ("tasks of 10 ms to 1 s, mixed", lengths),
        ):
            tenth, _ = measure(items[: len(items) // 10])
            measured, is_met = measure(items)
            yield Finding(work, measured, f"97%; {_LONGEST_GAP_MS} ms", is_met, tenth)


def accept_a_million(rounds):
    with rig() as bench, bench.connect_as_user() as cluster:
        head = bench.cluster.head.pid

        def accept(size):
            jobs = [
                _job(cluster, hold=True, task={"sweep": range(size)} if size else None)
                for _ in range(20)
            ]
            return 1000 * statistics.median(seconds_of(job.submit) for job in jobs)

        accept(0)
        before = memory_mib(head)
        times = interleaved(
            rounds, one=lambda: accept(0), tenth=lambda: accept(10**5), all=lambda: accept(10**6)
        )
        job = _job(cluster, task={"sweep": range(10**6)}).submit()
        wait_until(lambda: job.view().counts["Finished"] > 2000)
        more = peak_memory_mib(head) - before
        answers = [
            1000 * seconds_of(ask) for ask in (job.view, lambda: list(job.tasks()), job.cancel)
        ]
        ratio = times["all"].median / times["one"].median
        yield Finding(
            "sweep of 1,000,000: accepted",
            f"{times['all'].show(' ms', 1)}, {ratio:.2f} times one task; {more:.1f} MiB more "
            "while it runs; view, listtasks and cancel in {:.0f}, {:.0f} and {:.0f} ms".format(
                *answers
            ),
            f"2 times; 10 MiB; {_AT_ONCE_MS} ms",
            ratio <= 2 and more < 10 and max(answers) <= _AT_ONCE_MS,
            times["tenth"].show(" ms", 1),
        )


def run_a_million(rounds):
    size = 10**6
    with rig() as bench, bench.connect_as_user() as cluster:
        pids = bench.cluster.head.pid, bench.cluster.nodes["node"].pid
        job = _job(cluster, task={"sweep": range(size)}).submit()
        marks = [(time.monotonic(), 0)]
        memory = []
        while marks[-1][1] < size:
            time.sleep(0.5)
            view = job.view()
            assert view.state in ("Running", "Finished"), view
            if view.counts["Finished"] >= len(marks) * size // 10:
                marks.append((time.monotonic(), view.counts["Finished"]))
                memory.append([memory_mib(pid) for pid in pids])
        rates = Sample([(n - m) / (t - s) for (s, m), (t, n) in pairwise(marks)])
        (head_first, node_first), (head_last, node_last) = memory[0], memory[-1]
        growth = max(max(each) - each[0] for each in zip(*memory, strict=True))
        yield Finding(
            "sweep of 1,000,000: run once",
            f"{marks[-1][0] - marks[0][0]:.0f} s; by tenths {rates.show('/s')}; "
            f"head {head_last:.0f} MiB, node {node_last:.0f} MiB at the end",
            "flat and steady",
            growth < 10 and min(rates.values) >= STEADY * max(rates.values),
            f"{rates.values[0]:,.0f}/s; head {head_first:.0f} MiB, node {node_first:.0f} MiB",
        )


def long_queue(rounds):
    with rig() as bench, bench.cluster.connect() as cluster:
        live = bench.cluster
        _job(cluster, ["sleep", "3600"], runtime="2h").submit()
        queued, figures = 0, {}

        def submit():
            return 1000 * seconds_of(_job(cluster, exclusive=False, runtime="10m").submit)

        for size in (1000, 10_000, 100_000):
            with ThreadPoolExecutor(16) as threads:
                list(threads.map(lambda _: submit(), range(size - queued)))
            times = interleaved(
                rounds,
                submit=lambda: statistics.median(submit() for _ in range(20)),
                list=lambda: 1000 * seconds_of(live.out, "job", "list"),
            )
            queued, memory = size + 20 * rounds, peak_memory_mib(live.head.pid)
            live.head.kill()
            restart = seconds_of(lambda: (live.start_head(), cluster.job(1000).view()))
            figures[size] = times, max(memory, peak_memory_mib(live.head.pid)), restart

        def show(size):
            times, memory, restart = figures[size]
            return (
                f"submit {times['submit'].show(' ms', 1)}, list {times['list'].show(' ms')}, "
                f"{memory:.0f} MiB at most, restart {restart:.1f} s"
            )

        ratios = [figures[100_000][0][n].median / figures[1000][0][n].median for n in times]
        yield Finding(
            "100,000 queued jobs",
            "{}; {:.2f} and {:.2f} times those with 1,000".format(show(100_000), *ratios),
            "2 times; 500 MiB; 10 s",
            max(ratios) <= 2 and figures[100_000][1] < 500 and figures[100_000][2] < 10,
            show(10_000),
        )


def idle(rounds):
    with rig() as bench, bench.cluster.connect() as cluster:
        _job(cluster, task={"sweep": range(100)}).submit().wait()
        time.sleep(8)
        daemons = {"head": bench.cluster.head.pid, "node": bench.cluster.nodes["node"].pid}
        before = {name: cpu_seconds(pid) for name, pid in daemons.items()}
        time.sleep(20)
        use = {n: (5 * (cpu_seconds(p) - before[n]), memory_mib(p)) for n, p in daemons.items()}
        yield Finding(
            "idle, for 20 s",
            "; ".join(
                f"{name} {cpu:.2f}% of a core, {mib:.0f} MiB" for name, (cpu, mib) in use.items()
            ),
            "0.5%; 80 MiB",
            all(cpu < 0.5 and mib < 80 for cpu, mib in use.values()),
        )
