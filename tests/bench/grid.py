"""Three sites run jobs with files while heads and links are killed; then all is checked.

python -m tests.bench.grid [--jobs 3000] [--seed 1] [--calm]      (as root)
"""

import argparse
import contextlib
import hashlib
import random
import shutil
import signal
import tempfile
import threading
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import psutil
from msgspec import structs

from hpcnode.model.places import parse_address
from hpcnode.security.tokens import parse_token
from hpcnode.wire import sites as wire
from tests.chaos.proxy import Proxy
from tests.grid.sites import call, site_maker, wait_for_site
from tests.support.live import LiveCluster

NAMES = ("ost", "west", "nord")
# Each of the store's three ways to keep a file is used.
SIZES = (2 << 10,) * 18 + (32 << 10, 256 << 10)


def cpu_of(pid):
    """Of a process and all below it, living or reaped."""
    seconds = 0.0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


class Grid:
    def __init__(self, make_site, stack, seed):
        self.random = random.Random(seed)
        self.sites = [make_site(name, {f"{name}1": 4}, accounts=2) for name in NAMES]
        self.proxies = []
        for dialling, listening in combinations(self.sites, 2):
            token = parse_token(call(listening, wire.MakeSiteToken()), "site")
            self.proxies.append(proxy := Proxy(parse_address(token.addresses[0])))
            stack.callback(proxy.close)
            call(dialling, wire.AddSite(str(structs.replace(token, addresses=[proxy.address]))))
            wait_for_site(dialling, listening.name)
        self.faults = Counter()
        self.of_dead_heads = self.of_restarts = 0.0

    def cpu(self):
        heads = sum(cpu_of(site.head.pid) for site in self.sites) + self.of_dead_heads
        return heads, sum(cpu_of(n.pid) for site in self.sites for n in site.nodes.values())

    def harm(self):
        if self.faults["heads killed"] <= self.faults["links cut"] / 2:
            site = self.random.choice(self.sites)
            site.head.process.send_signal(signal.SIGSTOP)
            self.of_dead_heads += cpu_of(site.head.pid)
            site.head.kill()
            site.start_head()
            self.of_restarts += cpu_of(site.head.pid)
            self.faults["heads killed"] += 1
        else:
            self.random.choice(self.proxies).cut()
            self.faults["links cut"] += 1

    @contextlib.contextmanager
    def storm(self, pause):
        is_over, dice = threading.Event(), random.Random(self.random.random())

        def rage():
            while not is_over.wait(dice.uniform(0, 2 * pause)):
                self.harm()

        thread = threading.Thread(target=rage)
        if pause:
            thread.start()
        try:
            yield
        finally:
            is_over.set()
            if pause:
                thread.join()


def run(make_site, folder, count, seed, pause):
    """`pause` is the mean time between two faults; 0 for none. Returns the figures."""
    marks, dice = folder / "marks", random.Random(seed)
    marks.touch()
    marks.chmod(0o666)
    with contextlib.ExitStack() as stack:
        grid = Grid(make_site, stack, seed)
        clusters = {site: stack.enter_context(site.connect()) for site in grid.sites}
        before, began, jobs, ran_at = grid.cpu(), time.monotonic(), [], Counter()
        with grid.storm(pause):
            for n in range(count):
                home, data = dice.choice(grid.sites), dice.randbytes(dice.choice(SIZES))
                where = dice.choice(["any", *(name for name in NAMES if name != home.name)])
                (home.work / f"in.{n}").write_bytes(data)
                with contextlib.chdir(home.work):
                    job = clusters[home].create_job(site=where, exclusive=False)
                    command = f"echo {n} >> {marks}; tr a-z A-Z < in.{n} > out.{n}"
                    job.add_task(command, stage_in=f"in.{n}", stage_out=f"out.{n}", clean_env=True)
                    jobs.append((home, job.submit(), hashlib.sha256(data.upper()).digest()))
            for n, (home, job, digest) in enumerate(jobs):
                ended = job.wait(timeout=600)
                assert (ended.state, ended.usage.attempts) == ("Finished", 1), ended
                job.fetch()
                assert hashlib.sha256((home.work / f"out.{n}").read_bytes()).digest() == digest
                ran_at[home.name, ended.site or home.name] += 1
        seconds, after = time.monotonic() - began, grid.cpu()
        assert sorted(map(int, marks.read_text().split())) == list(range(count))
        of_tasks = check_accounts(grid.sites, ran_at)
    heads, nodes = after[0] - before[0], after[1] - before[1] - of_tasks
    return {
        "jobs": count,
        "jobs that ran at another site": sum(n for (a, b), n in ran_at.items() if a != b),
        **grid.faults,
        "seconds": round(seconds),
        "ms of CPU a job, all daemons": round(1000 * (heads + nodes) / count, 1),
        "  heads": round(1000 * heads / count, 1),
        "    of which starting again": round(1000 * grid.of_restarts / count, 1),
        "  nodes, with launchers and shepherds": round(1000 * nodes / count, 1),
    }


def check_accounts(sites, ran_at):
    """Both sides' records are equal, and count each job. Returns the tasks' own CPU time."""
    seconds = 0.0
    for home in sites:
        for far in sites:
            query = wire.ReadUsage(user=f"root@{home.name}", site=far.name)
            rows = call(home, query)
            assert rows == call(far, query)
            assert sum(row.attempts for row in rows) == ran_at[home.name, far.name]
            seconds += sum(row.cpu_seconds for row in rows)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calm", action="store_true", help="kill nothing")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="hpct-"))
    folder.chmod(0o755)

    def make_cluster(config):
        return LiveCluster(folder / config["site_name"], config).start_head()

    try:
        with contextlib.contextmanager(site_maker)(make_cluster, folder) as make_site:
            figures = run(make_site, folder, options.jobs, options.seed, 0 if options.calm else 4)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    print("Every result came home once and intact, and the accounts agree.")
    for name, value in figures.items():
        print(f"{name:40} {value:>8,}")


if __name__ == "__main__":
    main()
