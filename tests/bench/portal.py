"""The portal: its pages' data on a large cluster, and what open pages cost a sweep."""

import os
import selectors
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import psutil
import tomli_w

from tests.bench.rig import Finding, Sample, cpu_seconds, interleaved, rig, seconds_of
from tests.support.live import wait_until
from tests.support.portal import WITH_PORTAL, answer, http_client, new_key, portal_url

SCALE = float(os.environ.get("HPCNODE_BENCH_SCALE", 1))
OPEN_PAGES = 100


def _start_portal(live):
    live.config_file.write_text(tomli_w.dumps(WITH_PORTAL | live.config))
    live.head.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "The portal is at" in live.head.text())
    return portal_url(live)


def _page_times(node_count, job_count, rounds):
    """Milliseconds for each path, as a user with one job sees a full cluster and a long queue."""
    with rig(with_node=False) as bench, bench.cluster.connect() as cluster:
        live, folder = bench.cluster, bench.folder / "nodes"
        folder.mkdir()
        argv = [sys.executable, "-m", "tests.bench.pretended_nodes", folder, str(node_count)]
        nodes = subprocess.Popen([*argv, cluster.node_token(approve=True)])
        bench.stack.callback(nodes.wait)
        bench.stack.callback(nodes.kill)
        wait_until(lambda: cluster.view().nodes["Ready"] == node_count, seconds=300)

        def job(**terms):
            made = cluster.create_job(runtime="2h", **terms)
            made.add_task(["sleep", "7200"])
            return made

        running = job(nodes=node_count, run_until_canceled=True).submit().id
        client = http_client(_start_portal(live), new_key(live, user=bench.user))
        own = answer(client.post("/jobs", json={"task": [{"command": ["sleep", "1"]}]}), 201)["id"]
        cluster.submit_all(job() for _ in range(job_count))
        paths = {
            "overview": "/overview",
            "jobs": "/jobs",
            "queued jobs": "/jobs?state=Queued,Running",
            "own jobs": f"/jobs?owner={bench.user.name}",
            "search": "/jobs?name_prefix=none",
            "job": f"/jobs/{own}",
            "why": f"/jobs/{own}/why",
            "tasks": f"/jobs/{running}/tasks",
            "10 nodes": "/nodes?limit=10",
            "usage": "/usage",
            "session": "/session",
        }

        def median_of(path):
            times = (seconds_of(lambda: answer(client.get(path))) for _ in range(10))
            return 1000 * statistics.median(times)

        return interleaved(rounds, **{n: lambda p=path: median_of(p) for n, path in paths.items()})


def portal_pages(rounds):
    nodes, jobs = int(1000 * SCALE), int(100_000 * SCALE)
    small, large = _page_times(10, 1000, rounds), _page_times(nodes, jobs, rounds)
    ratios = {name: large[name].median / small[name].median for name in large}
    yield Finding(
        "portal's data, 100,000 jobs and 1,000 nodes",
        "; ".join(
            f"{n} {large[n].median:.1f} ms, {ratio:.1f} times" for n, ratio in ratios.items()
        ),
        "2 times a hundredth of that",
        max(ratios.values()) <= 2,
    )


@contextmanager
def _open_pages(url, key):
    """Each follows the overview, and asks for the list of jobs every two seconds.

    They are bare sockets, since browsers would take the processors from the sweep.
    """
    address = ("127.0.0.1", int(url.rpartition(":")[2]))
    headers = f"Host: portal\r\nAuthorization: Bearer {key}\r\nCache-Control: max-age=2\r\n\r\n"
    with ExitStack() as stack, selectors.DefaultSelector() as selector:

        def connect():
            made = stack.enter_context(socket.create_connection(address))
            selector.register(made, selectors.EVENT_READ)
            return made

        for _ in range(OPEN_PAGES):
            connect().sendall(f"GET /api/v1/events?overview=true HTTP/1.1\r\n{headers}".encode())
        lists, closing, refusals = [connect() for _ in range(OPEN_PAGES)], threading.Event(), []

        def browse():
            while not closing.wait(0.2):
                for _ in range(OPEN_PAGES // 10):
                    lists.append(lists.pop(0))
                    lists[-1].sendall(f"GET /api/v1/jobs HTTP/1.1\r\n{headers}".encode())
                for ready, _ in selector.select(0):
                    data = ready.fileobj.recv(1 << 20)
                    if not data or data.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5")):
                        refusals.append(data)

        thread = threading.Thread(target=browse)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            thread.join()
        assert not refusals, refusals[0]


def open_pages(rounds):
    with rig() as bench, bench.cluster.connect() as cluster:
        live = bench.cluster
        url, key = _start_portal(live), new_key(live, user=bench.user)
        [portal] = psutil.Process(live.head.pid).children()
        job = cluster.create_job()
        job.add_task(["/bin/true"], sweep=range(10**7))
        job.submit()
        shares = {False: Sample([]), True: Sample([])}

        def progress():
            cpu = cpu_seconds(live.head.pid) + cpu_seconds(portal.pid)
            return job.view().counts["Finished"], cpu, time.monotonic()

        def rate(*, is_watched):
            with _open_pages(url, key) if is_watched else ExitStack():
                time.sleep(2)
                before = progress()
                time.sleep(5)
                done, cpu, seconds = (b - a for a, b in zip(before, progress(), strict=True))
            shares[is_watched].values.append(100 * cpu / seconds)
            return done / seconds

        rates = interleaved(
            rounds, alone=lambda: rate(is_watched=False), watched=lambda: rate(is_watched=True)
        )
        job.cancel()
        job.wait()
    loss = 100 * (1 - rates["watched"].median / rates["alone"].median)
    yield Finding(
        "a sweep beside 100 open pages",
        f"{rates['watched'].show('/s')} against {rates['alone'].show('/s')} with none, {loss:.0f}% "
        f"less; head and portal take {shares[True].median:.0f}% of a core against "
        f"{shares[False].median:.0f}%",
        "10% less",
        loss < 10,
    )
