"""The portal: its pages' data on a large cluster, and what open pages cost a sweep."""

import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from heapq import heappop, heappush

import psutil
import tomli_w

from tests.bench.rig import Finding, Sample, cpu_seconds, interleaved, rig, seconds_of
from tests.support.live import wait_until
from tests.support.portal import WITH_PORTAL, answer, http_client, new_key, portal_url

SCALE = float(os.environ.get("HPCNODE_BENCH_SCALE", 1))
OPEN_PAGES = 100
OPENING, WATCHED = 10, 12  # seconds
JOB = {"task": [{"command": ["sleep", "1"]}]}


def _start_portal(live):
    live.config_file.write_text(tomli_w.dumps(WITH_PORTAL | live.config))
    live.head.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "The portal is at" in live.head.text())
    return portal_url(live)


def _page_times(node_count, job_count, rounds):
    """Milliseconds for each page, as a user with one job sees a full cluster and a long queue."""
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
        own = answer(client.post("/jobs", json=JOB), 201)["id"]
        cluster.submit_all(job() for _ in range(job_count))
        user, names = bench.user.name, ",".join(node.name for node in cluster.nodes()[:50])
        pages = {
            "cluster": ["/overview", f"/jobs?owner={user}&limit=5"],
            "jobs": ["/jobs?limit=50"],
            "queued jobs": ["/jobs?state=Queued&limit=50"],
            "own jobs": [f"/jobs?owner={user}&limit=50"],
            "search": ["/jobs?name_prefix=none&limit=50", "/jobs?project=none&limit=50"],
            "job": [f"/jobs/{own}{part}" for part in ("", "/terms?tasks=false", "/why")],
            "tasks": [f"/jobs/{running}", f"/jobs/{running}/tasks?limit=50"],
            "nodes": ["/nodes?limit=50", f"/gpus?node={names}"],
            "submit": ["/templates", "/apps", "/jobs/check"],
            "usage": ["/usage", f"/limits?user={user}"],
        }

        def load(paths):
            for path in paths:
                method, body = ("POST", JOB) if path == "/jobs/check" else ("GET", None)
                answer(client.request(method, path, json=body))

        def time_of(paths):
            """After a change and a pause, as a page that polls a busy cluster meets it."""
            job().submit()
            time.sleep(1.1)
            return 1000 * seconds_of(load, paths)

        return interleaved(rounds, **{n: partial(time_of, paths) for n, paths in pages.items()})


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
def _open_pages(url, keys):
    """The first page, for each key, asking as `static/lib/live.js` does.

    They are bare sockets, since browsers would take the processors from the sweep.
    """
    address = ("127.0.0.1", int(url.rpartition(":")[2]))
    closing, refusals, pauses, due, asked = threading.Event(), [], [], [], {}
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for number, key in enumerate(keys):
            headers = f"Host: portal\r\nAuthorization: Bearer {key}\r\nCache-Control: max-age=2"
            # A name of its own in each list of own jobs, so that no two share an answer.
            own_jobs = f"/jobs?owner=user{number}&limit=5"
            for path, every in (("/overview", 3), (own_jobs, 3), ("/overview", 10)):
                made = stack.enter_context(socket.create_connection(address))
                selector.register(made, selectors.EVENT_READ, every)
                asked[made] = f"GET /api/v1{path} HTTP/1.1\r\n{headers}\r\n\r\n".encode()
                heappush(due, (time.monotonic() + OPENING * number / len(keys), id(made), made))

        def browse():
            while not closing.wait(0.02):
                while due and due[0][0] <= time.monotonic():
                    made = heappop(due)[2]
                    made.sendall(asked[made])
                for ready, _ in selector.select(0):
                    data = ready.fileobj.recv(1 << 20)
                    if not data or data.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5")):
                        refusals.append(data)
                    elif least := re.search(rb"x-poll-interval: (\d+)", data):
                        pauses.append(max(ready.data, int(least[1])))
                        again = time.monotonic() + pauses[-1]
                        heappush(due, (again, id(ready.fileobj), ready.fileobj))

        thread = threading.Thread(target=browse)
        thread.start()
        try:
            time.sleep(OPENING)
            yield
        finally:
            closing.set()
            thread.join()
        assert not refusals, refusals[0]
        assert len(pauses) >= 2 * len(asked), "The pages were not all served."


def open_pages(rounds):
    with rig() as bench, bench.cluster.connect() as cluster:
        live = bench.cluster
        url = _start_portal(live)
        with http_client(url, new_key(live, user=bench.user)) as client:
            keys = [answer(client.post("/keys"), 201)["key"] for _ in range(OPEN_PAGES - 1)]
            keys.append(client.headers["authorization"].split()[1])
        [portal] = psutil.Process(live.head.pid).children()
        job = cluster.create_job()
        job.add_task(["/bin/true"], sweep=range(10**7))
        job.submit()
        shares = {False: Sample([]), True: Sample([])}

        def progress():
            cpu = cpu_seconds(live.head.pid) + cpu_seconds(portal.pid)
            return job.view().counts["Finished"], cpu, time.monotonic()

        def rate(*, is_watched):
            with _open_pages(url, keys) if is_watched else ExitStack():
                before = progress()
                time.sleep(WATCHED)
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
