"""`executor(workers=...)`. The functions are local, so that they travel by value."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import wait

import pytest

import hpcnode
from hpcnode.client.connection import Connection
from hpcnode.client.executors import pool_job
from tests.keys.machines import log_in
from tests.support.live import PATIENCE, wait_until


@pytest.fixture
def api(cluster, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with cluster.connect() as connected:
        yield connected


def gated(folder):
    """A function that says where it has begun, and returns once the test makes `go`."""

    def call(name):
        (folder / f"began-{name}-{os.getpid()}").write_text(os.environ["HPCNODE_NODE"])
        while not (folder / "go").exists():
            time.sleep(0.02)
        return name

    return call


def begun(folder):
    return list(folder.glob("began-*"))


def test_calls_share_warm_processes_in_one_job(api, folder):
    def nested():
        return lambda: "travels back"

    with api.executor(workers=2, project=folder.name, env={"MODE": "warm"}) as pool:
        assert list(pool.map(pow, range(500), [2] * 500)) == [n * n for n in range(500)]
        assert len(set(pool.map(lambda _: os.getpid(), range(50)))) <= 2
        chunks = list(pool.map(lambda n: (n, os.getpid()), range(25), chunksize=10))
        assert [n for n, _ in chunks] == list(range(25))
        assert len({(n // 10, pid) for n, pid in chunks}) == 3
        data = os.urandom(10 << 20)
        assert pool.submit(lambda given: given[::-1], data).result() == data[::-1]
        assert pool.submit(os.getenv, "MODE").result() == "warm"
        assert pool.submit(nested).result()() == "travels back"
        error = pool.submit(lambda: 1 / 0).exception()
        assert isinstance(error, ZeroDivisionError) and "Traceback" in error.__notes__[0]
        assert isinstance(pool.submit(threading.Lock).exception(), TypeError)
        assert isinstance(pool.submit(sys.exit, 3).exception(), SystemExit)
        pool.submit(print, "noise")
    (view,) = api.jobs(project=folder.name)
    assert view.state == "Finished"
    assert api.job(view.id).output() == b"noise\n"
    with pytest.raises(RuntimeError):
        pool.submit(print)


@pytest.mark.parametrize(
    "terms",
    [
        *({"workers": size} for size in (0, -1, "8", 1.5, (2, 1), (0, 0), (1, 2, 3), 10**6)),
        {"workers": 1, "site": "any"},
        {"workers": 1, "stage_out": ["file"]},
    ],
)
def test_terms_that_cannot_be_honoured_are_refused(folder, terms):
    with pytest.raises(hpcnode.BadInput):
        hpcnode.connect(folder / "none.sock").executor(**terms)


@pytest.mark.slow
@pytest.mark.parametrize(("terms", "tries"), [({"retries": 1}, 2), ({"rerunnable": False}, 1)])
def test_only_the_call_that_kills_its_workers_is_given_up(api, folder, terms, tries):
    def call(n):
        if n == 150:
            with open(folder / "tries", "a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    with api.executor(workers=1, project=folder.name, **terms) as pool:
        futures = [pool.submit(call, n) for n in range(300)]
    assert "died while making this call" in futures.pop(150).exception().cause
    assert [future.result() for future in futures] == [*range(150), *range(151, 300)]
    assert (folder / "tries").read_text() == "x" * tries
    assert [view.state for view in api.jobs(project=folder.name)] == ["Finished"]


@pytest.mark.slow
def test_a_call_is_rerun_when_the_whole_task_dies(api, folder):
    def call():
        if not (folder / "tried").exists():
            (folder / "tried").touch()
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(PATIENCE)
        return "again"

    with api.executor(workers=1) as pool:
        assert pool.submit(call).result(PATIENCE) == "again"


@pytest.mark.slow
def test_it_grows_to_its_limit_and_shrinks_to_its_least(make_cluster, folder, monkeypatch):
    monkeypatch.setattr(pool_job, "_SHRINK_SECONDS", 0.3)
    limit = {"name": "few", "who": ["*"], "cores": 3}
    api = make_cluster({"limit": [limit]}, nodes={"ash": 8}).connect()
    with api.executor(workers=(1, 6)) as pool:
        futures = [pool.submit(gated(folder), n) for n in range(6)]
        wait_until(lambda: len(begun(folder)) == 3 and api.job(1).view().counts["Queued"] == 3)
        assert api.job(1).view().cores == 3
        assert sum(future.running() for future in futures) == 3
        (folder / "go").touch()
        assert [future.result(PATIENCE) for future in futures] == list(range(6))
        wait_until(lambda: api.job(1).view().cores == 1)
        assert pool.submit(abs, -1).result(PATIENCE) == 1
    assert [view.state for view in api.jobs()] == ["Finished"]

    with api.executor(workers=(0, 2)) as pool:
        for job in (2, 3):
            assert len(api.jobs()) == job - 1
            assert pool.submit(abs, -1).result(PATIENCE) == 1
            assert api.job(job).wait(PATIENCE).state == "Finished"


@pytest.mark.slow
def test_calls_outlive_restarts_and_the_loss_of_a_node(make_cluster, folder):
    params = {"heartbeat_interval": "0.5s", "inactivity_count": 8, "node_lost_after": "5s"}
    cluster = make_cluster({"params": params}, nodes={"ash": 1, "birch": 1})
    with cluster.connect().executor(workers=2) as pool:
        futures = [pool.submit(gated(folder), n) for n in range(2)]
        wait_until(lambda: len(begun(folder)) == 2)
        cluster.head.kill()
        cluster.start_head()
        cluster.nodes["ash"].kill()
        cluster.nodes["ash"].start()
        (folder / "go").touch()
        assert [future.result(PATIENCE) for future in futures] == [0, 1]
        assert len(begun(folder)) == 2

        for path in (folder / "go", *begun(folder)):
            path.unlink()
        futures = [pool.submit(gated(folder), n) for n in range(2)]
        wait_until(lambda: len(begun(folder)) == 2)
        os.kill(cluster.nodes["birch"].pid, signal.SIGSTOP)
        (folder / "go").touch()
        assert [future.result(PATIENCE) for future in futures] == [0, 1]
        assert sorted(path.read_text() for path in begun(folder)) == ["ash", "ash", "birch"]
        os.kill(cluster.nodes["birch"].pid, signal.SIGCONT)


@pytest.mark.slow
def test_cancelling_the_job_fails_every_call_that_is_not_done(api, folder):
    with api.executor(workers=1, project=folder.name) as pool:
        futures = [pool.submit(gated(folder), n) for n in range(3)]
        wait_until(lambda: begun(folder))
        assert futures.pop().cancel() and not futures[0].cancel()
        api.job(api.jobs(project=folder.name)[0].id).cancel("Enough.")
        assert all("Enough." in future.exception(PATIENCE).cause for future in futures)
        with pytest.raises(hpcnode.Refused, match="Cancelled"):
            pool.submit(print)


@pytest.mark.slow
def test_calls_that_a_worker_gives_back_can_be_cancelled(api, folder):
    def call(is_slow):
        time.sleep(0.5 * is_slow)

    with api.executor(workers=1) as pool:
        list(pool.map(call, [False] * 100))
        blocker = pool.submit(gated(folder), "first")
        futures = [pool.submit(call, True) for _ in range(100)]
        (folder / "go").touch()
        blocker.result(PATIENCE)
        wait_until(lambda: futures[0].running() or futures[0].done())
        pool.shutdown(wait=False, cancel_futures=True)
    assert sum(future.cancelled() for future in futures) > 90


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 1])
def test_a_callback_that_exits_stops_no_other_call(api, folder, workers):
    with api.executor(workers=workers) as pool:
        first = pool.submit(gated(folder), "first")
        first.add_done_callback(lambda _: sys.exit(1))
        (folder / "go").touch()
        assert first.result(PATIENCE) == "first"
        assert pool.submit(abs, -1).result(PATIENCE) == 1


@pytest.mark.slow
def test_ctrl_c_drops_the_calls_that_wait(api, folder):
    code = f"""import hpcnode, os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def call(caller):
    if not os.path.exists("interrupted"):
        open("interrupted", "w")
        os.kill(caller, signal.SIGINT)
    time.sleep(0.5)
cluster = hpcnode.connect({api._connection.address!r})
with cluster.executor(workers=1, project={folder.name!r}) as pool:
    [pool.submit(call, os.getpid()) for _ in range(1000)][-1].result()"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=PATIENCE)
    assert ended.stderr.endswith(b"KeyboardInterrupt\n")
    assert [view.state for view in api.jobs(project=folder.name)] == ["Finished"]


@pytest.mark.slow
def test_calls_and_many_jobs_come_from_a_machine_that_has_logged_in(cluster, api, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", log_in(cluster, "laptop")["XDG_CONFIG_HOME"])
    with hpcnode.connect(api.view().address) as afar:
        jobs = [afar.create_job(exclusive=False) for _ in range(3)]
        for job in jobs:
            job.add_task("true")
        assert [job.wait().state for job in afar.submit_all(jobs)] == ["Finished"] * 3
        for workers in (2, None):
            with afar.executor(workers=workers) as pool:
                assert len(pool.submit(os.urandom, 3 << 20).result(PATIENCE)) == 3 << 20


@pytest.mark.slow
def test_workers_that_cannot_start_say_why(api):
    with api.executor(workers=1, env={"PYTHONHOME": "/no/such/folder"}) as pool:
        error = pool.submit(print).exception(PATIENCE)
    assert "could start" in error.cause and "encodings" in error.remedy


@pytest.mark.slow
def test_the_job_ends_with_its_caller_or_its_executor(api, folder):
    code = f"""import hpcnode, os, time
pool = hpcnode.connect({api._connection.address!r}).executor(workers=1, project={folder.name!r})
pool.submit(abs, 1).result()
pool.submit(time.sleep, 1000)
os._exit(0)"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert api.executor(workers=1, project=folder.name).submit(abs, -1).result(PATIENCE) == 1
    gc.collect()
    jobs = [api.job(view.id) for view in api.jobs(project=folder.name)]
    assert [job.wait(PATIENCE).state for job in jobs] == ["Cancelled", "Finished"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 2])
def test_calls_that_only_wait_cause_no_requests(api, monkeypatch, workers):
    sent, call = [], Connection.call

    def counted(self, request, **options):
        sent.append(request)
        return call(self, request, **options)

    pool = api.executor(workers=workers, hold=True)
    futures = [pool.submit(print) for _ in range(20)]
    monkeypatch.setattr(Connection, "call", counted)

    def is_quiet():
        sent.clear()
        return not wait(futures, timeout=1.5).done and not sent

    wait_until(is_quiet, seconds=20)
    pool.shutdown(cancel_futures=True)
    assert all(future.cancelled() for future in futures)


@pytest.mark.slow
def test_a_call_with_a_job_of_its_own_outlives_the_head(make_cluster, folder):
    cluster = make_cluster(nodes={"ash": 1})
    with cluster.connect().executor() as pool:
        future = pool.submit(gated(folder), "done")
        wait_until(lambda: begun(folder))
        cluster.head.kill()
        (folder / "go").touch()
        cluster.start_head()
        assert future.result(PATIENCE) == "done"


@pytest.mark.parametrize("workers", [1, None])
def test_a_process_that_a_call_forks_does_not_answer(api, workers):
    def forks(in_child):
        if not (child := os.fork()):
            return in_child()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def hangs_up():
        raise EOFError

    with api.executor(workers=workers) as pool:
        endings = [lambda: sys.exit(7), lambda: "from the child", hangs_up]
        assert list(pool.map(forks, endings, timeout=PATIENCE)) == [7, 0, 1]


@pytest.mark.parametrize("workers", [1, None])
def test_odd_errors_reach_their_futures(api, workers):
    class Frozen(Exception):
        def __setattr__(self, name, value):
            if name == "__notes__":
                raise AttributeError(name)
            super().__setattr__(name, value)

    class Empty(Exception):
        def __len__(self):
            return 0

    class ExitsWhenUnpickled:
        def __reduce__(self):
            return sys.exit, (3,)

    def fail(kind):
        raise kind

    with api.executor(workers=workers) as pool:
        for kind, future in [
            (Frozen, pool.submit(fail, Frozen)),
            (Empty, pool.submit(fail, Empty)),
            (SystemExit, pool.submit(ExitsWhenUnpickled)),
        ]:
            with pytest.raises(kind):
                future.result(PATIENCE)


def test_a_map_in_chunks_can_be_closed_as_any_other(api):
    with api.executor(workers=1) as pool:
        results = pool.map(abs, range(-9, 0), chunksize=2)
        assert next(results) == 9
        results.close()
        assert list(results) == []
