"""Every shape of work at a size and at a tenth of it, while a second client times its own waits.

Run some alone with `python -m tests.bench.growth [--scale 0.1] [SHAPE...]`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hpcnode.client.connection import Connection
from hpcnode.protocol import requests as r
from tests.bench import report
from tests.bench.growth_shapes import SHAPES
from tests.bench.rig import Finding, cpu_seconds
from tests.support.live import LiveCluster, wait_until

LONGEST_WAIT = 0.25
# Ten times the work may cost twice what it should, and what should not grow may triple.
_MOST_RATIO = {"linear": 20, "flat": 3}
_NOISE_SECONDS = 0.02
_NODES = 2
_SUBMITS = r": (submit|resubmit|add)"
_LIMIT = {"name": "all", "who": ["*"], "cores": 100, "queued_jobs": 1_000_000}


@dataclass
class Step:
    grows: str
    cpu_seconds: float
    longest_wait: float
    cpu_in_a_wait: float  # the most that the head used during one; a busy machine adds nothing


class Bench:
    """A head under a limit, pretended nodes, and the second client."""

    def __init__(self, stack):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.live = LiveCluster(folder / "cluster", {"limit": [_LIMIT]})
        stack.callback(self.live.close)
        self.live.start_head()
        self.call = stack.enter_context(Connection(self.live.socket, reply_seconds=300)).call
        self.steps, self.findings, self._stack = {}, [], stack
        self._start("pretended_nodes", folder, _NODES, self.call(r.MakeNodeToken(approve=True)))
        wait_until(lambda: sum(bool(n.last_seen_at) for n in self.call(r.ListNodes())) == _NODES)
        self._bystander = self._start("bystander", self.live.socket, self.live.head.pid)

    def _start(self, module, *arguments):
        argv = [sys.executable, "-m", f"tests.bench.{module}", *map(str, arguments)]
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def _tell_bystander(self, word):
        print(word, file=self._bystander.stdin, flush=True)
        return map(float, self._bystander.stdout.readline().split())

    @contextmanager
    def step(self, title, grows="linear"):
        self._tell_bystander("start")
        began = cpu_seconds(self.live.head.pid)
        yield
        self.call(r.ViewCluster())  # What the head does after its reply counts too.
        used = cpu_seconds(self.live.head.pid) - began
        self.steps[title] = Step(grows, used, *self._tell_bystander("stop"))

    def once(self, title, request, grows="linear"):
        with self.step(title, grows):
            return self.call(request)

    def flat(self, title, request):
        """Often enough to stand out from the noise."""
        with self.step(title, "flat"):
            for _ in range(10):
                self.call(request)


def _measure(names, scale):
    """Each step at a tenth of its size and at the whole, by title, and further findings."""
    pairs = {}
    print(f"{'CPU time of the head':58}    tenth    whole  ratio  others wait (CPU)")
    with ExitStack() as stack:
        small, large = Bench(stack), Bench(stack)
        for name in names:
            shape, size = SHAPES[name]
            for bench, part in ((small, scale / 10), (large, scale)):
                bench.steps = {}
                shape(bench, max(2, round(size * part)))
            for title, step in large.steps.items():
                tenth, title = small.steps[title], f"{name}: {title}"
                pairs[title] = tenth, step
                print(
                    f"{title:58} {tenth.cpu_seconds:7.3f}s {step.cpu_seconds:7.3f}s "
                    f"{_ratio(tenth, step):6.1f} {step.longest_wait:7.3f}s "
                    f"({step.cpu_in_a_wait:.3f}) {step.grows}",
                    flush=True,
                )
        return pairs, large.findings


def _ratio(tenth, whole):
    return whole.cpu_seconds / max(tenth.cpu_seconds, _NOISE_SECONDS)


def _waits(work, pairs):
    waits = {title: whole.longest_wait for title, (_, whole) in pairs.items()}
    too_long = [f"{title} ({wait:.2f} s)" for title, wait in waits.items() if wait > LONGEST_WAIT]
    tenth = max((tenth.longest_wait for tenth, _ in pairs.values()), default=0)
    measured = "; ".join(too_long) or f"{max(waits.values(), default=0):.2f} s"
    return Finding(work, measured, f"{LONGEST_WAIT} s", not too_long, f"{tenth:.2f} s")


def growth(rounds, names=tuple(SHAPES), scale=1.0):
    """One round says enough, since what is looked for is a factor of ten."""
    pairs, findings = _measure(names, scale)
    too_steep, ratios = [], {"linear": [0], "flat": [0]}
    for title, (tenth, step) in pairs.items():
        ratios[step.grows].append(_ratio(tenth, step))
        if _ratio(tenth, step) > _MOST_RATIO[step.grows]:
            too_steep.append(title)
    measured = (
        f"{len(pairs)} steps; at most {max(ratios['linear']):.1f} times where it should be linear, "
        f"and {max(ratios['flat']):.1f} where flat"
    )
    yield Finding(
        "ten times the work, CPU time of the head",
        "; ".join([measured, *too_steep]),
        "20 times; 3 times",
        not too_steep,
    )
    submitting = {title: pair for title, pair in pairs.items() if re.search(_SUBMITS, title)}
    others = {title: pair for title, pair in pairs.items() if title not in submitting}
    yield _waits("a second client's longest wait, while work is submitted", submitting)
    yield _waits("a second client's longest wait, in all other steps", others)
    yield from findings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(SHAPES)}")
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    if unknown := set(options.names) - SHAPES.keys():
        parser.error(f"no such shape: {', '.join(unknown)}")
    began = time.monotonic()
    print(*map(report.row, growth(1, options.names or SHAPES, options.scale)), sep="\n")
    print(f"It took {time.monotonic() - began:.0f} s.")
