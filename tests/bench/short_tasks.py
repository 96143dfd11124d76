"""Short tasks, beside HyperQueue, Slurm and xargs on the same slots."""

import statistics
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

from tests.bench.rig import SLOTS, Finding, interleaved, rig, seconds_of
from tests.bench.slurm import slurm_driver
from tests.support.live import HPCNODE

_SLURM_SIZE = 20


def _xargs(bench, size):
    argv = ["xargs", "-I{}", f"-P{SLOTS}", "/bin/true"]
    return seconds_of(subprocess.run, argv, input=b"x\n" * size, check=True, **bench.as_user)


def _race(rounds, size, contenders):
    """`contenders` gives for each a function of the size, and the size that it is run at."""

    def at(fraction):
        return interleaved(
            rounds,
            **{
                name: lambda run=run, count=(own or size) // fraction: count / run(count)
                for name, (run, own) in contenders.items()
                if fraction == 1 or not own
            },
        )

    tenth, full = at(10), at(1)
    ratios = {name: full["hpcnode"].median / sample.median for name, sample in full.items()}
    text = "; ".join(
        f"{name} {sample.show('/s', int(sample.median < 30))}"
        + ("" if name == "hpcnode" else f", **{ratios[name]:.2f} times**")
        for name, sample in full.items()
    )
    return text, ratios, "; ".join(f"{name} {s.median:,.0f}/s" for name, s in tenth.items())


@contextmanager
def _both(work):
    """Started anew for each kind of work, since HyperQueue slows as ended jobs pile up."""
    with rig() as bench:
        drivers = {name: bench.driver(name) for name in ("hpcnode", "HyperQueue")}
        yield bench, {name: (partial(run, work), 0) for name, run in drivers.items()}


def sweep(rounds):
    with _both("sweep") as (bench, contenders), slurm_driver(bench) as slurm:
        contenders["xargs"] = partial(_xargs, bench), 0
        contenders["Slurm"] = partial(slurm, "sweep"), _SLURM_SIZE
        text, ratios, tenth = _race(rounds, 10_000, contenders)
    is_met = ratios["HyperQueue"] >= 2 and ratios["xargs"] >= 0.8
    yield Finding("sweep of 10,000", text, "2 times HyperQueue; 0.8 of xargs", is_met, tenth)


def distinct_tasks(rounds):
    with _both("distinct") as (_, contenders):
        text, ratios, tenth = _race(rounds, 10_000, contenders)
    is_met = ratios["HyperQueue"] >= 1
    yield Finding("10,000 distinct tasks", text, "HyperQueue's rate", is_met, tenth)


def chain(rounds):
    with _both("chain") as (_, contenders):
        text, ratios, tenth = _race(rounds, 200, contenders)
    yield Finding("chain of 200", text, "4 times HyperQueue", ratios["HyperQueue"] >= 4, tenth)


def small_jobs(rounds):
    with _both("jobs") as (bench, contenders), slurm_driver(bench) as slurm:
        contenders["Slurm"] = partial(slurm, "jobs"), _SLURM_SIZE
        text, ratios, tenth = _race(rounds, 2000, contenders)
    is_met = ratios["HyperQueue"] >= 0.5 and ratios["Slurm"] >= 10
    yield Finding("2,000 one-task jobs", text, "0.5 of HyperQueue; 10 times Slurm", is_met, tenth)


def one_task(rounds):
    def typical(measure):
        return lambda: 1000 * statistics.median(measure() for _ in range(15))

    def rested(driver):
        # Otherwise the second of two tasks in a row would be measured, not one on an idle cluster.
        subprocess.run(["sleep", "0.1"], check=True)
        return driver("jobs", 1)

    with rig() as bench:
        ours, theirs = bench.driver("hpcnode"), bench.driver("HyperQueue")
        times = interleaved(
            rounds, ours=typical(lambda: rested(ours)), theirs=typical(lambda: rested(theirs))
        )
        cold = interleaved(
            rounds, ours=lambda: 1000 * (subprocess.run(["sleep", "7"]) and ours("jobs", 1))
        )
        ratio = times["ours"].median / times["theirs"].median
        yield Finding(
            "one task, idle cluster",
            f"hpcnode {times['ours'].show(' ms', 1)}; HyperQueue {times['theirs'].show(' ms', 1)}, "
            f"**{ratio:.2f} times** its time. With no shepherd left: {cold['ours'].show(' ms', 1)}",
            "3 times",
            ratio <= 3,
        )

        def process(*argv):
            quiet = {"stdout": subprocess.DEVNULL, "check": True}
            # Popen is slow to change user, and that would be counted on both sides.
            options = {key: bench.as_user[key] for key in ("env", "cwd")}
            return typical(lambda: seconds_of(subprocess.run, argv, **quiet, **options))

        times = interleaved(
            rounds,
            ours=process(HPCNODE, "job", "submit", "true"),
            bare=process(sys.executable, "-c", "pass"),
        )
        ratio = times["ours"].median / times["bare"].median
        yield Finding(
            "`hpcnode job submit true`",
            f"{times['ours'].show(' ms')}; `python -c pass` {times['bare'].show(' ms')}, "
            f"**{ratio:.2f} times**",
            "5 times",
            ratio <= 5,
        )
