"""Two heads, three members of etcd and three nodes work through tasks while the active head fails.

Each has a network namespace of its own. A take-over lasts from the fault until the other head has
acknowledged a login's write and every node has connected to it.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from random import Random

import hpcnode
from hpcnode.launcher.processes import become_subreaper
from tests.chaos.havoc import descendants, send
from tests.chaos.network import Network
from tests.chaos.workload import Record, draw_plan, judge
from tests.keys.machines import log_in
from tests.support.live import PATIENCE, Daemon, LiveCluster, wait_until
from tests.support.two_heads import TwoHeads

# The last four drop packets: all of the head's, those from it, those to it, and those between it
# and etcd or the standby.
FAULTS = ("kill", "freeze", "lost disk", "partition", "mute", "deaf", "minority")
_SWITCH_OVER = "switch-over"
_NODES = ("ash", "birch", "cedar")
_PORT = 7400


class Trial:
    def __init__(self, folder, stack, seed):
        self.random, self.seconds = Random(seed), defaultdict(list)
        network = self.network = stack.enter_context(Network())
        self.etcd_machines = [network.add(f"etcd{number}") for number in (1, 2, 3)]
        first, second = network.add("first"), network.add("second")
        config = {"failover": {"etcd": _start_etcd(folder, self.etcd_machines)}}
        cluster = self.cluster = LiveCluster(
            folder, config, prefix=first.prefix, listen=f"{first.address}:{_PORT}"
        )
        stack.callback(self._clear_away)
        cluster.start_head()
        # The nodes and the login come before the standby, so they have to learn of it.
        for name in _NODES:
            cluster.add_node(name, 4, prefix=network.add(name).prefix)
        os.environ.update(log_in(cluster, "laptop"))
        self.client = hpcnode.connect()
        heads = self.heads = TwoHeads(
            cluster, prefix=second.prefix, listen=f"{second.address}:{_PORT}"
        )
        self.machine_of = {heads.active: first, heads.standby: second}
        heads.make_standby()
        self.runs = cluster.work / "runs"
        self.runs.touch()

    def run(self, tasks, faults):
        """Each fault meets one job under way, and the submission of another."""
        ends = [tasks * part // (2 * len(faults)) for part in range(2 * len(faults) + 1)]
        plans = [
            draw_plan(self.random, f"job{n}", end - start, is_brisk=n % 4 == 0)
            for n, (start, end) in enumerate(pairwise(ends))
        ]
        waits = []
        for fault, running, arriving in zip(faults, plans[::2], plans[1::2], strict=True):
            running.submit(self.client, self.cluster.work)
            waits.append(_meanwhile(self._wait_for, running))
            self._wait_until_under_way(running)
            waits.append(_meanwhile(self._submit_and_wait, arriving))
            time.sleep(self.random.uniform(0, 0.05))  # Before, in or after that submission.
            self._take_over(fault)
        for wait in waits:
            wait.result()
        record = Record(self.runs.read_text())
        broken, counts = judge(self.client, plans, record, exactly_once=True)
        return [*broken, *self._compare_accounts(tasks), *self._leftovers()], counts

    def _submit_and_wait(self, plan):
        plan.submit(self.client, self.cluster.work)
        self._wait_for(plan)

    def _wait_for(self, plan):
        self.client.job(plan.id).wait(timeout=3 * PATIENCE)

    def _wait_until_under_way(self, plan):
        some = self.random.randint(1, max(1, plan.sweeps[0].size // 2))
        wait_until(lambda: self.runs.read_text().count(f"began {plan.id}.") >= some, "its tasks")

    def _take_over(self, fault):
        heads, nodes = self.heads, self.cluster.nodes.values()
        connections = {node: _connections(node) for node in nodes}
        began = time.monotonic()
        cure = self._strike(fault, heads.active)
        self.client.set_variables(LAST_FAULT=fault)
        while any(_connections(node) == before for node, before in connections.items()):
            assert time.monotonic() < began + PATIENCE, "a node has not found the new head"
            time.sleep(0.02)
        self.seconds[fault].append(time.monotonic() - began)
        leader = self.client.view().address
        assert leader == f"{self.machine_of[heads.active].address}:{_PORT}", f"{leader} leads"
        print(f"  {fault}: {self.seconds[fault][-1]:.1f} s", flush=True)
        cure()
        heads.wait_until_in_step()

    def _strike(self, fault, head):
        """Gives what brings the head back, as the standby."""
        if fault == _SWITCH_OVER:
            self.heads.promote()
            return lambda: None
        self.heads.swap()
        if fault in ("kill", "lost disk"):
            head.kill()
            return head.start if fault == "kill" else self.heads.make_standby
        if fault == "freeze":
            head.process.send_signal(signal.SIGSTOP)
            return lambda: head.process.send_signal(signal.SIGCONT)
        here = [self.machine_of[head]]
        others = [machine for machine in self.network.machines if machine not in here]
        if fault == "minority":
            others = [*self.etcd_machines, self.machine_of[self.heads.active]]
        if fault != "deaf":
            self.network.drop(here, others)
        if fault != "mute":
            self.network.drop(others, here)
        return self.network.heal

    def _compare_accounts(self, tasks):
        """Each head gives them from its own database."""
        accounts = [self.cluster.out("usage", "--json")]
        self._take_over(_SWITCH_OVER)
        accounts.append(self.cluster.out("usage", "--json"))
        if accounts[0] != accounts[1]:
            yield f"the heads' accounts differ: {accounts}"
        if (charged := sum(row["attempts"] for row in json.loads(accounts[1]))) != tasks:
            yield f"{charged:,} attempts are charged for {tasks:,} tasks"

    def _leftovers(self):
        for node in self.client.nodes():
            if node.cores_used or node.state != "Ready":
                yield f"node {node.name} is not idle and Ready"
        for daemon in (*self.cluster.nodes.values(), self.heads.standby, self.heads.active):
            if daemon.stop() != 0 or "Traceback" in daemon.text():
                yield f"{daemon.log} shows a fault"

    def _clear_away(self):
        while left := descendants():
            for process in left:
                send(process, signal.SIGKILL)
        self.cluster.remove_cgroups()


def _meanwhile(work, plan):
    """Unlike a pool's, its thread does not hold up a trial that has failed."""
    future = Future()

    def run():
        try:
            future.set_result(work(plan))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _connections(node):
    return node.text().count("Connected to the head")


def _start_etcd(folder, machines):
    """Gives the addresses for clients."""
    peers = {f"etcd{n}": f"http://{machine.address}:2380" for n, machine in enumerate(machines, 1)}
    urls = [f"http://{machine.address}:2379" for machine in machines]
    for (name, peer), url, machine in zip(peers.items(), urls, machines, strict=True):
        argv = [*machine.prefix, "etcd", "--name", name, "--data-dir", str(folder / name)]
        argv += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        argv += ["--listen-client-urls", url, "--advertise-client-urls", url]
        argv += ["--initial-cluster", ",".join(f"{k}={v}" for k, v in peers.items())]
        Daemon(argv, folder / f"{name}.log", {"PATH": os.environ["PATH"]}).start()
    return urls


def _draw_faults(count, seed):
    """As many of each kind as can be, in any order."""
    faults = [FAULTS[number % len(FAULTS)] for number in range(count)]
    Random(seed).shuffle(faults)
    return faults


def _report(seconds):
    unplanned = [each for fault in FAULTS for each in seconds[fault]]
    for name, times in (*sorted(seconds.items()), ("all but switch-overs", unplanned)):
        if times:
            middle, worst = statistics.median(times), max(times)
            print(f"  {name}: {len(times)} times, median {middle:.1f} s, worst {worst:.1f} s")


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos.take_overs", description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="take-overs (default 50)")
    parser.add_argument("--tasks", type=int, help="by default 400 for each take-over")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    faults = [*_draw_faults(options.count, options.seed), _SWITCH_OVER]
    tasks = options.tasks or 400 * options.count
    if options.count < 1 or tasks < 2 * len(faults):
        parser.error("give at least one take-over, and four tasks for each")
    if os.geteuid() != 0 or not shutil.which("etcd"):
        parser.error("it needs root and etcd")
    if not options.inside:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.orig_argv[1:], "--inside"])
    become_subreaper(b"hpcnode-chaos")
    folder = Path(tempfile.mkdtemp(prefix="hpcnode-chaos-"))
    folder.chmod(0o755)
    print(
        f"{options.count} take-overs, {tasks:,} tasks, seed {options.seed}, in {folder}", flush=True
    )
    with ExitStack() as stack:
        trial = Trial(folder, stack, options.seed)
        broken, counts = trial.run(tasks, faults)
    _report(trial.seconds)
    print("  work:", ", ".join(f"{k} {n:,}" for k, n in counts.items()))
    for line in broken[:30]:
        print("  BROKEN:", line)
    print(f"  {len(broken)} promises broken; the logs are kept" if broken else "  nothing lost")
    if not broken:
        shutil.rmtree(folder)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
