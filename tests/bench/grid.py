"""Three sites run jobs with files while heads and links are killed; then all is checked.

python -m tests.bench.grid [--jobs 3000] [--seed 1] [--calm]      (as root)
"""

import argparse
import contextlib
import hashlib
import multiprocessing
import os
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

import hpcnode
from hpcnode.model.settings.places import parse_address
from hpcnode.protocol import sites as wire
from hpcnode.security.tokens import parse_token
from tests.bench.rig import Finding
from tests.chaos.proxy import Proxy
from tests.grid.sites import call, site_maker, wait_for_site
from tests.support.live import LiveCluster

NAMES = ("ost", "west", "nord")
USERS_A_SITE = 3
# Cleaning an account searches the temporary folders. Each node gets its own, as a machine has.
_MOUNT = 'mount -t tmpfs none /tmp && mount -t tmpfs none /var/tmp && exec "$@"'
OWN_TMP = ("unshare", "--mount", "sh", "-c", _MOUNT, "sh")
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
        pids = [node.pid for site in self.sites for node in site.nodes.values()]
        daemons = sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)
        return heads, daemons, sum(map(cpu_of, pids)) - daemons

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


def use_site(socket, name, work, marks, numbers):
    """One user: submits all its jobs, then checks each. Returns their sites and attempts."""
    dice, jobs, found = random.Random(numbers[0]), [], []
    os.chdir(work)
    with hpcnode.connect(socket) as cluster:
        for n in numbers:
            data = dice.randbytes(dice.choice(SIZES))
            Path(f"in.{n}").write_bytes(data)
            where = dice.choice(["any", *(other for other in NAMES if other != name)])
            job = cluster.create_job(site=where, exclusive=False)
            command = f"echo {n} >> {marks}; tr a-z A-Z < in.{n} > out.{n}"
            job.add_task(command, stage_in=f"in.{n}", stage_out=f"out.{n}", clean_env=True)
            jobs.append((n, job.submit(), hashlib.sha256(data.upper()).digest()))
        for n, job, digest in jobs:
            ended = job.wait(timeout=900)  # which also fetches its files
            assert ended.state == "Finished", ended
            assert hashlib.sha256(Path(f"out.{n}").read_bytes()).digest() == digest
            found.append((name, ended.site or name, ended.usage.attempts))
            if ended.usage.attempts != 1:
                print("Tried again:", job.task(1).view().history[0].message, flush=True)
    return found


def run(make_site, folder, count, seed, pause):
    """`pause` is the mean time between two faults; 0 for none. Returns the figures."""
    marks = folder / "marks"
    marks.touch()
    marks.chmod(0o666)
    with contextlib.ExitStack() as stack:
        grid = Grid(make_site, stack, seed)
        homes = grid.sites * USERS_A_SITE
        orders = [
            (home.socket, home.name, home.work, marks, range(n, count, len(homes)))
            for n, home in enumerate(homes)
        ]
        users = stack.enter_context(multiprocessing.get_context("forkserver").Pool(len(homes)))
        before, began = grid.cpu(), time.monotonic()
        with grid.storm(pause):
            jobs = [job for found in users.starmap(use_site, orders, 1) for job in found]
        seconds, after = time.monotonic() - began, grid.cpu()
        assert sorted(map(int, marks.read_text().split())) == list(range(count))
        of_tasks = check_accounts(grid.sites, jobs)
    heads, nodes, shepherds = (late - early for early, late in zip(before, after, strict=True))
    shepherds -= of_tasks
    return {
        "jobs": count,
        "jobs that ran at another site": sum(home != site for home, site, _ in jobs),
        **grid.faults,
        "seconds": round(seconds),
        "ms of CPU a job, all daemons": round(1000 * (heads + nodes + shepherds) / count, 1),
        "  heads": round(1000 * heads / count, 1),
        "    of which starting again": round(1000 * grid.of_restarts / count, 1),
        "  nodes": round(1000 * nodes / count, 1),
        "  launchers and shepherds": round(1000 * shepherds / count, 1),
    }


def check_accounts(sites, jobs):
    """Both sides' records are equal, and count each job. Returns the tasks' own CPU time."""
    seconds = 0.0
    for home in sites:
        for far in sites:
            query = wire.ReadUsage(user=f"root@{home.name}", site=far.name)
            rows = call(home, query)
            assert rows == call(far, query)
            attempts = [n for *way, n in jobs if way == [home.name, far.name]]
            counted = [(row.jobs, row.attempts) for row in rows]
            assert counted == [(len(attempts), sum(attempts))] * bool(attempts)
            seconds += sum(row.cpu_seconds for row in rows)
    return seconds


def measure(count, seed, pause):
    folder = Path(tempfile.mkdtemp(prefix="hpct-", dir="/var/lib"))
    folder.chmod(0o755)

    def make_cluster(config):
        return LiveCluster(folder / config["site_name"], config).start_head()

    try:
        with contextlib.contextmanager(site_maker)(make_cluster, folder, OWN_TMP) as make_site:
            return run(make_site, folder, count, seed, pause)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def grid_job(rounds):
    """With no faults. Each round adds 200 jobs."""
    figures = {name.strip(): value for name, value in measure(200 * rounds, 1, 0).items()}
    whole = figures["ms of CPU a job, all daemons"]
    parts = (f"{name} {figures[name]}" for name in ("heads", "nodes", "launchers and shepherds"))
    yield Finding("a grid job", f"{whole} ms of CPU: {', '.join(parts)}", "20 ms", whole <= 20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calm", action="store_true", help="kill nothing")
    options = parser.parse_args()
    figures = measure(options.jobs, options.seed, 0 if options.calm else 4)
    print("Every result came home once and intact, and the accounts agree.")
    for name, value in figures.items():
        print(f"{name:40} {value:>8,}")


if __name__ == "__main__":
    main()
