import os
import signal
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

import hpcnode
from hpcnode.client import watching
from hpcnode.client.connection import Connection
from hpcnode.client.submission import create_job, make_origin
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.protocol import requests
from tests.support.live import gate, wait_until
from tests.support.needs import REPOSITORY


@pytest.fixture
def api(cluster, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with cluster.connect() as connected:
        yield connected


def submitted(api, command, **terms):
    job = api.create_job(exclusive=False)
    job.add_task(command, **terms)
    return job.submit()


def test_importing_the_package_loads_nothing_else_and_every_public_name_exists():
    code = (
        "import sys, hpcnode; print(*(m for m in sys.modules if 'hpcnode.' in m or 'msgspec' in m))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"\n"
    assert [getattr(hpcnode, name).__name__ for name in hpcnode.__all__] == hpcnode.__all__


def test_every_public_method_is_documented():
    page = (REPOSITORY / "docs/python.md").read_text()
    for kind in (hpcnode.Cluster, hpcnode.Job, hpcnode.Task):
        assert [n for n in dir(kind) if not n.startswith("_") and f"`{n}" not in page] == []


def test_a_job_is_built_with_no_head_and_its_mistakes_are_raised_at_once(folder):
    job = hpcnode.connect(folder / "none.sock").create_job(runtime=timedelta(hours=1))
    assert [job.add_task(["echo", n]).id for n in range(3)] == [1, 2, 3]
    for terms in ({"runtime": 5}, {"core": 2}, {"sweep": "1-2", "items": ["a"]}):
        with pytest.raises(hpcnode.BadInput):
            job.add_task("true", **terms)
    job.modify(runtime=None, name="draft")
    assert job.export().count("[[task]]") == 3 and "runtime" not in job.export()
    with pytest.raises(hpcnode.Refused, match="submit"):
        job.wait()
    with pytest.raises(hpcnode.Unreachable):
        job.submit()


def test_an_origin_leaves_secrets_out_and_carries_bytes_that_are_not_text():
    env = {"KEY": "hunter2", "ODD": os.fsdecode(b"\xff")}
    origin = make_origin(Connection("/none"), JobSpec(secret=["KEY"]), [], env)
    assert origin.env == ("ODD=\U0010ffff",)


def test_tasks_are_added_to_a_running_job(api, folder):
    job = submitted(api, gate(folder / "go"), name="first")
    wait_until(lambda: job.view().state == "Running")
    with pytest.raises(hpcnode.TimedOut):
        job.wait(0.05)
    late = job.add_task(["echo", "late"], depend="first")
    (folder / "go").touch()
    assert job.wait().state == "Finished"
    assert (late.id, late.output()) == (2, b"late\n")


def test_following_gives_each_byte_once_while_the_task_runs(api, folder):
    job = submitted(api, f"echo early; {gate(folder / 'go')}; echo late; echo err >&2")
    pieces = job.follow()
    assert next(pieces).data == job.output() == b"early\n"
    (folder / "go").touch()
    assert sorted((p.stream, p.data) for p in pieces) == [
        ("stderr", b"err\n"),
        ("stdout", b"late\n"),
    ]


def test_following_one_task_ends_when_it_does(api, folder):
    other = api.create_job(exclusive=False, cores=2)
    other.add_task(gate(folder / "go"))
    quick = other.add_task(["echo", "quick"])
    other.submit()
    assert [piece.data for piece in quick.follow()] == [b"quick\n"]
    (folder / "go").touch()
    assert other.wait().state == "Finished"


def test_a_signal_reaches_the_task_and_finish_ends_a_job_well(api):
    job = submitted(api, "trap 'echo got' USR1; echo up; while :; do sleep 0.05; done")
    wait_until(job.output)
    job.signal(signal.SIGUSR1)
    wait_until(lambda: b"got" in job.output())
    job.finish()
    assert job.wait().state == "Finished"


def test_listings_are_read_across_pages(api, monkeypatch, folder):
    monkeypatch.setattr(watching, "_LARGEST_JOB_PAGE", 2)
    jobs = [api.create_job(project=folder.name).save() for _ in range(5)]
    ids = [job.id for job in jobs]
    assert [view.id for view in api.jobs(project=folder.name)] == ids
    assert [view.id for view in api.jobs(project=folder.name, limit=3)] == ids[2:]
    for terms in ({}, {"sweep": "0-3"}, {}):
        jobs[0].add_task("true", **terms)
    rows = watching.list_tasks(api.connection, requests.ListTasks(ids[0], expand=True, limit=2))
    assert [(r.id, r.index) for r in rows] == [(1, None), *((2, n) for n in range(4)), (3, None)]
    for job in jobs:
        job.cancel()


def test_a_submission_to_a_paused_head_is_repeated_and_makes_one_job(make_cluster):
    cluster = make_cluster()
    opened = []

    class Watched(Connection):
        def open_channel(self, seconds):
            opened.append(super().open_channel(seconds))
            if len(opened) == 3:
                os.kill(cluster.head.pid, signal.SIGCONT)
            return opened[-1]

    os.kill(cluster.head.pid, signal.SIGSTOP)
    with Watched(cluster.socket, reply_seconds=0.1) as connection:
        request = requests.CreateJob(
            JobSpec(tasks=[TaskSpec(command="true")]), make_origin(connection, JobSpec(), [])
        )
        accepted = connection.call(request, patience=60)
        assert [job.id for job in connection.call(requests.ListJobs())] == [accepted.job.id]
        assert create_job(connection, request.spec).job.id != accepted.job.id


@pytest.mark.slow
def test_the_executor_starts_python_as_the_caller_was_started(api, tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit(9)")
    code = f"""import hpcnode
with hpcnode.connect({api._connection.address!r}).executor() as pool:
    print(pool.submit(abs, -7).result())"""
    done = subprocess.run(
        [sys.executable, "-I", "-c", code],
        env={"PYTHONHOME": "/no/such/folder"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "7\n", done.stderr


def test_the_executor_returns_values_and_errors_and_keeps_prints_apart(api):
    offset = 40

    def chatty(n):
        print("noise")
        return {"sum": n + offset, "{index}": os.environ["HPCNODE_CORES"]}

    with api.executor(cores=2) as pool:
        good, bad = pool.submit(chatty, 2), pool.submit(lambda: 1 / 0)
        dead, huge = pool.submit(os._exit, 3), pool.submit(os.urandom, 3 << 20)
        with pytest.raises(TypeError):
            pool.submit(print, threading.Lock())
    assert good.result() == {"sum": 42, "{index}": "2"}
    assert isinstance(bad.exception(), ZeroDivisionError)
    assert "Failed" in dead.exception().cause
    assert len(huge.result()) == 3 << 20
    with pytest.raises(RuntimeError):
        pool.submit(print)


def test_cancelling_a_future_cancels_its_job(api, folder):
    with api.executor(hold=True, project=folder.name) as pool:
        assert pool.submit(print).cancel()
    assert [job.state for job in api.jobs(project=folder.name)] == ["Cancelled"]
