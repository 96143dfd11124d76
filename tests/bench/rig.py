"""What the benchmarks share: a cluster as users run it, and how figures are taken and shown."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.live import LiveCluster
from tests.support.users import User

SLOTS = len(os.sched_getaffinity(0))
MIB = 1 << 20
STEADY = 0.6  # of a rate; on a shared machine, noise alone moves one by a third


@dataclass
class Finding:
    work: str
    measured: str
    target: str
    is_met: bool
    tenth: str = ""  # the same at a tenth of the size


@dataclass
class Sample:
    values: list

    @property
    def median(self):
        return statistics.median(self.values)

    def show(self, unit, digits=0):
        low, median, high = (
            f"{value:,.{digits}f}" for value in (min(self.values), self.median, max(self.values))
        )
        return f"{median}{unit} ({low} to {high})"


def interleaved(rounds, **measures):
    """Each measure in turn, round after round, so that all meet the same noise."""
    samples = {name: Sample([]) for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            samples[name].values.append(measure())
    return samples


def seconds_of(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def cpu_seconds(pid):
    """Of all its threads, to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_mib(pid):
    return psutil.Process(pid).memory_info().rss / MIB


def peak_memory_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class Rig:
    """Root daemons with default settings on the real disk, and an ordinary user."""

    preset = "classic"  # unless a benchmark names one

    def __init__(self, stack, with_node, preset):
        self.stack = stack
        self.folder = Path(tempfile.mkdtemp(prefix="hpcb-", dir="/var/tmp"))
        self.folder.chmod(0o755)
        stack.callback(shutil.rmtree, self.folder)
        self.user = User(self.folder)
        stack.callback(self.user.remove)
        params = {"grace_period": "5s", "preset": preset or self.preset}
        self.cluster = LiveCluster(self.folder / "cluster", {"params": params})
        stack.callback(self.cluster.close)
        self.cluster.start_head()
        if with_node:
            self.cluster.add_node("node", SLOTS)

    @property
    def as_user(self):
        return {"env": self.cluster.env | self.user.env, "cwd": self.user.home, **self.user.popen}

    @contextmanager
    def connect_as_user(self):
        """The head knows a local caller by the effective user id, so this process takes that."""
        with chdir(self.user.home):
            os.seteuid(self.user.uid)
            try:
                with self.cluster.connect() as cluster:
                    yield cluster
            finally:
                os.seteuid(0)

    @contextmanager
    def driver(self, scheduler):
        """A function from a kind of work and its size to the seconds that it takes."""
        script = Path(__file__).with_name("driver.py")
        process = subprocess.Popen(
            [sys.executable, "-P", script, scheduler, str(SLOTS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **self.as_user,
        )

        def run(work, size):
            print(work, size, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        with process:
            try:
                run("sweep" if scheduler in ("hpcnode", "HyperQueue") else "calls", 20)
                yield run
            finally:
                for each in (*psutil.Process(process.pid).children(recursive=True), process):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


@contextmanager
def rig(*, with_node=True, preset=None):
    with ExitStack() as stack:
        yield Rig(stack, with_node, preset)
