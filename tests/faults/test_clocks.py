"""libfaketime moves the wall clock of one daemon, and leaves the machine's alone."""

import glob
import time

import pytest

from tests.faults.helpers import QUICK, submit
from tests.support.live import wait_until

LIBRARIES = glob.glob("/usr/lib*/**/faketime/libfaketimeMT.so.1") + glob.glob(
    "/usr/lib*/faketime/libfaketimeMT.so.1"
)
pytestmark = pytest.mark.skipif(not LIBRARIES, reason="needs faketime")
HOUR = 3600


class WallClock:
    def __init__(self, path, offset=0):
        self._path = path
        self.step_to(offset)
        self.prefix = [
            *("env", f"LD_PRELOAD={LIBRARIES[0]}", f"FAKETIME_TIMESTAMP_FILE={path}"),
            *("FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"),
            "FAKETIME_FORCE_MONOTONIC_FIX=0",
        ]

    def step_to(self, offset):
        self._path.with_suffix(".new").write_text(f"{offset:+}\n")
        self._path.with_suffix(".new").replace(self._path)


def offset_of_head(cluster):
    return round((cluster.connect().view().time.timestamp() - time.time()) / HOUR) * HOUR


def check_times(job):
    view, [attempt] = job.view(), job.task(1).view().history
    assert view.submitted_at <= view.started_at <= view.ended_at
    assert attempt.started_at <= attempt.ended_at
    assert (view.ended_at - view.submitted_at).total_seconds() < 300
    assert abs((attempt.started_at - view.started_at).total_seconds()) < 300
    assert 0 <= view.usage.core_seconds < 300


@pytest.mark.parametrize(
    "offset", [-13 * HOUR, pytest.param(800 * 24 * HOUR, marks=pytest.mark.slow)]
)
def test_a_node_with_a_wrong_clock_joins_and_its_times_are_right(make_cluster, folder, offset):
    cluster = make_cluster()
    node = cluster.add_node("ash", prefix=WallClock(folder / "clock", offset).prefix)
    assert time.strftime("%Y-%m-%d %H", time.gmtime()) not in node.text()
    job = submit(cluster, "true")
    assert job.wait().state == "Finished"
    check_times(job)


@pytest.mark.parametrize(
    "limit", [3, pytest.param(60, marks=pytest.mark.slow)], ids=["3 seconds", "a minute"]
)
def test_a_time_limit_lasts_as_long_when_clocks_step_each_way(make_cluster, folder, limit):
    clock = WallClock(folder / "clock")
    cluster = make_cluster(prefix=clock.prefix)
    cluster.add_node("ash", prefix=clock.prefix)
    began = time.monotonic()
    of_job = submit(cluster, "sleep 600", job={"runtime": f"{limit}s"})
    of_task = submit(cluster, "sleep 600", runtime=f"{limit}s")
    cluster.connect().set_params(**QUICK)
    for offset in (HOUR, -HOUR):
        clock.step_to(offset)
        wait_until(lambda offset=offset: offset_of_head(cluster) == offset, "the step to show")
    for job, cause in ((of_job, "job_time_limit"), (of_task, "time_limit")):
        view = job.wait(limit + 90)
        assert view.cause == cause and time.monotonic() - began >= limit
        assert (view.ended_at - view.started_at).total_seconds() >= limit - 0.01
        check_times(job)
    assert "Unreachable" not in cluster.head.text()


@pytest.mark.slow
def test_a_head_whose_clock_leaps_by_years_keeps_its_jobs_and_its_nodes(make_cluster, folder):
    clock = WallClock(folder / "clock")
    cluster = make_cluster({"params": QUICK}, prefix=clock.prefix, nodes={"ash": 2})
    jobs = []
    for offset in (800 * 24 * HOUR, -800 * 24 * HOUR):
        jobs.append(submit(cluster, "true"))
        jobs[-1].wait()
        cluster.head.kill()
        clock.step_to(offset)
        assert offset_of_head(cluster.start_head()) == offset
    jobs.append(submit(cluster, "true"))
    for job in jobs:
        assert job.wait().state == "Finished"
        check_times(job)
