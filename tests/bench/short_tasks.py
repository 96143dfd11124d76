"""Short tasks, beside HyperQueue, Slurm and xargs on the same slots."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from tests.bench.rig import SLOTS, STEADY, Finding, interleaved, rig, seconds_of
from tests.bench.slurm import slurm_driver
from tests.support.live import HPCNODE

_SLURM_SIZE = 200


def _xargs(bench, size):
    # Not -n1: given an argument, /bin/true sets up its locale.
    argv = ["xargs", "-I{}", f"-P{SLOTS}", "/bin/true"]
    return seconds_of(subprocess.run, argv, input=b"x\n" * size, check=True, **bench.as_user)


def _xargs_distinct(bench, size):
    argv, numbers = ["xargs", "-n1", f"-P{SLOTS}", "/bin/true"], "\n".join(map(str, range(size)))
    return seconds_of(subprocess.run, argv, input=numbers.encode(), check=True, **bench.as_user)


def race(rounds, size, contenders):
    """`contenders` gives for each a function of the size, and the size that it is run at.

    The ratio named "tenth" is hpcnode's rate over its own at a tenth of the size.
    """

    def at(fraction):
        return interleaved(
            rounds,
            **{
                name: lambda run=run, count=(own or size) // fraction: count / run(count)
                for name, (run, own) in contenders.items()
            },
        )

    tenth, full = at(10), at(1)
    ratios = {name: full["hpcnode"].median / sample.median for name, sample in full.items()}
    text = "; ".join(
        f"{name} {sample.show('/s', int(sample.median < 30))}"
        + ("" if name == "hpcnode" else f", **{ratios[name]:.2f} times**")
        for name, sample in full.items()
    )
    ratios["tenth"] = full["hpcnode"].median / tenth["hpcnode"].median
    return text, ratios, "; ".join(f"{name} {s.median:,.0f}/s" for name, s in tenth.items())


@contextmanager
def _both(work):
    """HyperQueue is started anew for each run, since it slows as ended jobs pile up."""

    def theirs(size):
        with bench.driver("HyperQueue") as run:
            return run(work, size)

    with rig() as bench, bench.driver("hpcnode") as ours:
        yield bench, {"hpcnode": (partial(ours, work), 0), "HyperQueue": (theirs, 0)}


def _reaches(ratios, **least):
    return all(ratios[name] >= bound for name, bound in {"tenth": STEADY, **least}.items())


def sweep(rounds):
    with _both("sweep") as (bench, contenders), slurm_driver(bench) as slurm:
        contenders["xargs"] = partial(_xargs, bench), 0
        contenders["Slurm"] = partial(slurm, "sweep"), _SLURM_SIZE
        text, ratios, tenth = race(rounds, 10_000, contenders)
    is_met = _reaches(ratios, HyperQueue=2, xargs=0.8)
    yield Finding("sweep of 10,000", text, "2 times HyperQueue; 0.8 of xargs", is_met, tenth)


def distinct_tasks(rounds):
    with _both("distinct") as (bench, contenders):
        contenders["xargs"] = partial(_xargs_distinct, bench), 0
        text, ratios, tenth = race(rounds, 10_000, contenders)
    is_met = _reaches(ratios, HyperQueue=1, xargs=0.8)
    yield Finding("10,000 distinct tasks", text, "HyperQueue's rate; 0.8 of xargs", is_met, tenth)


def chain(rounds):
    with _both("chain") as (_, contenders):
        text, ratios, tenth = race(rounds, 200, contenders)
    yield Finding("chain of 200", text, "4 times HyperQueue", _reaches(ratios, HyperQueue=4), tenth)


def small_jobs(rounds):
    with _both("jobs") as (bench, contenders), slurm_driver(bench) as slurm:
        contenders["Slurm"] = partial(slurm, "jobs"), _SLURM_SIZE
        text, ratios, tenth = race(rounds, 2000, contenders)
    is_met = _reaches(ratios, HyperQueue=0.5, Slurm=10)
    yield Finding("2,000 one-task jobs", text, "0.5 of HyperQueue; 10 times Slurm", is_met, tenth)


def jobs_together(rounds):
    with _both("jobs_together") as (bench, contenders):
        contenders["xargs"] = partial(_xargs, bench), 0
        text, ratios, tenth = race(rounds, 2000, contenders)
    is_met, target = (
        _reaches(ratios, HyperQueue=1, xargs=1 / 3),
        "HyperQueue's rate; a third of xargs",
    )
    yield Finding("2,000 one-task jobs through `submit_all`", text, target, is_met, tenth)


def under_lab(rounds):
    """The two presets in turns, each on a cluster of its own."""
    sizes, ratios = {"sweep": 3000, "distinct": 2000, "chain": 200, "jobs": 300}, {}
    with (
        rig(preset="classic") as one,
        rig(preset="lab") as other,
        one.driver("hpcnode") as classic,
        other.driver("hpcnode") as lab,
    ):
        for work, size in sizes.items():
            times = interleaved(
                rounds, classic=partial(classic, work, size), lab=partial(lab, work, size)
            )
            ratios[work] = times["classic"].median / times["lab"].median
    text = "; ".join(f"{work} **{ratio:.2f} times**" for work, ratio in ratios.items())
    yield Finding(
        "rates under `lab`, over those under `classic`", text, "0.9", min(ratios.values()) >= 0.9
    )


def one_task(rounds):
    def typical(measure, count=15):
        return lambda: 1000 * statistics.median(measure() for _ in range(count))

    def rested(driver, seconds):
        time.sleep(seconds)
        return driver("jobs", 1)

    def compared(times):
        ratio = times["ours"].median / times["theirs"].median
        ours, theirs = (sample.show(" ms", 1) for sample in times.values())
        return f"hpcnode {ours}; HyperQueue {theirs}, **{ratio:.2f} times** its time", ratio

    with rig() as bench, bench.driver("hpcnode") as ours, bench.driver("HyperQueue") as theirs:
        drivers = {"ours": ours, "theirs": theirs}
        warm = {name: typical(partial(rested, run, 0.1)) for name, run in drivers.items()}
        # A cluster is idle only once the last task's shepherd has left.
        cold = {name: typical(partial(rested, run, 5), 3) for name, run in drivers.items()}
        (soon, soon_ratio), (idle, idle_ratio) = (
            compared(interleaved(rounds, **measures)) for measures in (warm, cold)
        )
        yield Finding(
            "one task, idle cluster",
            f"5 s after the last task: {idle}. 0.1 s after it: {soon}",
            "3 times",
            max(idle_ratio, soon_ratio) <= 3,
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
