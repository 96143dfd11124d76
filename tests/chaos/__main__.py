"""A head and three nodes work through tasks while processes are killed and connections cut.

The seed fixes the workload and the dice. The timing is real, so no two runs are the same.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random

import hpcnode
from hpcnode.launcher.processes import become_subreaper
from hpcnode.model.settings.places import parse_address
from tests.chaos.havoc import Havoc, descendants, send
from tests.chaos.proxy import Proxy
from tests.chaos.workload import Record, draw_plan, judge
from tests.support.live import PATIENCE, LiveCluster, wait_until

_NODES = ("ash", "birch", "cedar")
_JOBS_AHEAD = 3


class Trial:
    def __init__(self, folder, stack, mode, seed):
        self.everything, self.random = mode == "everything", Random(f"{mode} {seed}")
        params = {"heartbeat_interval": "0.5s", "task_retry_count": 1000}
        params["node_lost_after"] = "2.5s" if self.everything else "10m"
        cluster = self.cluster = LiveCluster(folder, {"params": params})
        stack.callback(self._clear_away)
        self.client = cluster.start_head().connect()
        address = parse_address(self.client.view().address)
        proxies = [stack.enter_context(closing(Proxy(address))) for _ in _NODES]
        for name, proxy in zip(_NODES, proxies, strict=True):
            cluster.add_node(name, 4, config={"head": proxy.address})
        door = stack.enter_context(closing(Proxy(cluster.socket, str(folder / "door.sock"))))
        self.submitter = hpcnode.connect(door.address)
        # Commands give up on a head that stays away; this one is to wait for every answer.
        call = self.submitter._connection.call
        self.submitter._connection.call = lambda request, **_: call(request, patience=PATIENCE)
        self.havoc = Havoc(cluster, [*proxies, door], self.random, everything=self.everything)
        self.runs = cluster.work / "runs"
        self.runs.touch()

    def run(self, tasks, blows):
        """One job goes in with each blow, so that every blow meets work and a submission."""
        # Every fifth is a larger sweep of tasks so short that they run in batches.
        weights = [1 if number % 5 else 4 for number in range(blows)]
        ends = [0, *(tasks * part // sum(weights) for part in accumulate(weights))]
        plans = [
            draw_plan(self.random, f"job{n}", end - start, is_brisk=weights[n] > 1)
            for n, (start, end) in enumerate(pairwise(ends))
            if end > start
        ]
        with ThreadPoolExecutor(_JOBS_AHEAD + 1) as pool:
            flights = []
            for plan in plans:
                self._tend_until(lambda: sum(not f.done() for f in flights) <= _JOBS_AHEAD)
                flights.append(pool.submit(self._see_through, plan))
                until = time.monotonic() + self.random.expovariate(4)
                self._tend_until(lambda until=until: time.monotonic() > until)
                self._tend_until(self.havoc.strike)
                if self.random.random() < 0.5:
                    self.havoc.disturb_a_connection()
            self.havoc.tend(cure_all=True)
            self._tend_until(lambda: all(flight.done() for flight in flights))
            for flight in flights:
                flight.result()
        record = Record(self.runs.read_text())
        broken, counts = judge(self.client, plans, record, exactly_once=not self.everything)
        return [*broken, *self._leftovers(), *self.havoc.surprises], counts

    def _see_through(self, plan):
        plan.submit(self.submitter, self.cluster.work)
        self.client.job(plan.id).wait(timeout=3 * PATIENCE)

    def _tend_until(self, condition):
        while not condition():
            self.havoc.tend()
            time.sleep(0.05)

    def _leftovers(self):
        folder, daemons = self.cluster.folder, [*self.cluster.nodes.values(), self.cluster.head]
        yield from _remains(
            "a node is not idle and Ready",
            lambda: [n for n in self.client.nodes() if n.cores_used or n.state != "Ready"],
        )
        yield from _remains("journals", lambda: list(folder.glob("node-*/spool/*.journal")))
        for daemon in daemons:
            if daemon.stop() != 0 or "Traceback" in daemon.text():
                yield f"{daemon.log} shows a fault"
        yield from _remains("processes", descendants)
        yield from _remains("scratch folders", lambda: list(folder.glob("scratch-*/*")))
        for path in self.cluster.cgroups():
            yield f"left: the cgroup {path}"

    def _clear_away(self):
        while left := descendants():
            for process in left:
                send(process, signal.SIGKILL)
        self.cluster.remove_cgroups()


def _remains(what, look):
    try:
        wait_until(lambda: not look(), seconds=30)
    except AssertionError:
        yield f"left: {what}: {look()}"


def _try(mode, options):
    folder = Path(tempfile.mkdtemp(prefix="hpcnode-chaos-"))
    folder.chmod(0o755)
    print(f"{mode}: {options.tasks:,} tasks, seed {options.seed}, in {folder}", flush=True)
    began = time.monotonic()
    with ExitStack() as stack:
        trial = Trial(folder, stack, mode, options.seed)
        broken, counts = trial.run(options.tasks, options.blows)
    lost = trial.cluster.head.text().count("was lost")
    print("  harm:", ", ".join(f"{k} {n}" for k, n in sorted(trial.havoc.counts.items())))
    print("  work:", ", ".join(f"{k} {n:,}" for k, n in counts.items()), f"; nodes lost {lost}")
    for line in broken[:30]:
        print("  BROKEN:", line)
    verdict = f"{len(broken)} promises broken; the logs are kept" if broken else "nothing lost"
    print(f"  {verdict} ({time.monotonic() - began:.0f} s)", flush=True)
    if not broken:
        shutil.rmtree(folder)
    return not broken


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--tasks", type=int, default=20_000)
    parser.add_argument("--blows", type=int, default=150, help="signals to send (default 150)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mode", choices=["daemons", "everything"], help="by default, both")
    options = parser.parse_args()
    if not 0 < options.blows <= options.tasks:
        parser.error("--blows must be from 1 to the number of tasks")
    become_subreaper(b"hpcnode-chaos")
    modes = [options.mode] if options.mode else ["daemons", "everything"]
    passed = [_try(mode, options) for mode in modes]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
