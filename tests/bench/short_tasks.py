"""Short tasks, beside HyperQueue, Slurm and xargs on the same slots."""

import statistics
import subprocess
import sys

from tests.bench.rig import SLOTS, Finding, interleaved, rig, seconds_of
from tests.bench.slurm import slurm_driver
from tests.support.live import HPCNODE

# What the chart draws: for each kind of work, each contender's tasks a second.
rates = {}


def _xargs(bench, size):
    argv = ["xargs", "-I{}", f"-P{SLOTS}", "/bin/true"]
    return seconds_of(subprocess.run, argv, input=b"x\n" * size, check=True, **bench.as_user)


def _race(rounds, title, size, contenders):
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
    rates[title] = {name: sample.median for name, sample in full.items()}
    ratios = {name: full["hpcnode"].median / sample.median for name, sample in full.items()}
    text = "; ".join(
        f"{name} {sample.show('/s', int(sample.median < 30))}"
        + ("" if name == "hpcnode" else f", **{ratios[name]:.2f} times**")
        for name, sample in full.items()
    )
    return text, ratios, "; ".join(f"{name} {s.median:,.0f}/s" for name, s in tenth.items())


def against_peers(rounds):
    with rig() as bench, slurm_driver(bench) as slurm:
        ours, theirs = bench.driver("hpcnode"), bench.driver("HyperQueue")

        def both(work):
            return {
                "hpcnode": (lambda size: ours(work, size), 0),
                "HyperQueue": (lambda size: theirs(work, size), 0),
            }

        others = {
            "xargs": (lambda size: _xargs(bench, size), 0),
            "Slurm": (lambda size: slurm("sweep", size), 40),
        }
        title = "sweep of 10,000"
        text, ratios, tenth = _race(rounds, title, 10_000, both("sweep") | others)
        is_met = ratios["HyperQueue"] >= 2 and ratios["xargs"] >= 0.8
        yield Finding(title, text, "2 times HyperQueue; 0.8 of xargs", is_met, tenth)

        title = "10,000 distinct tasks"
        text, ratios, tenth = _race(rounds, title, 10_000, both("distinct"))
        yield Finding(title, text, "HyperQueue's rate", ratios["HyperQueue"] >= 1, tenth)

        title = "chain of 200"
        text, ratios, tenth = _race(rounds, title, 200, both("chain"))
        yield Finding(title, text, "4 times HyperQueue", ratios["HyperQueue"] >= 4, tenth)

        title = "2,000 one-task jobs"
        others = {"Slurm": (lambda size: slurm("jobs", size), 40)}
        text, ratios, tenth = _race(rounds, title, 2000, both("jobs") | others)
        is_met = ratios["HyperQueue"] >= 0.5 and ratios["Slurm"] >= 10
        yield Finding(title, text, "0.5 of HyperQueue; 10 times Slurm", is_met, tenth)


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
