import gzip
import hashlib
import json
import random
import subprocess

import pytest

from hpcnode.formats.swf import TraceJob, read_trace
from hpcnode.model.errors import BadInput
from hpcnode.scheduler.replay import replay
from tests.support.live import HPCNODE
from tests.support.needs import SHARED, needs_shared

TRACE = """\
; MaxProcs: 4
1 0 -1 100 3 -1 -1 -1 100 -1 1 1 1 -1 -1 -1 -1 -1
3 1 -1 500 1 -1 -1  1  20 -1 0 1 1 -1 -1 -1 -1 -1
2 1 -1  10 1 -1 -1  4  50 -1 1 1 1 -1 -1 -1 -1 -1
4 2 -1  10 5 -1 -1  1  50 -1 1 1 1 -1 -1 -1 -1 -1
5 2 -1   0 1 -1 -1  1  50 -1 1 1 1 -1 -1 -1 -1 -1
"""


def simulate(*words):
    return subprocess.run([HPCNODE, "simulate", *map(str, words)], capture_output=True, text=True)


def naive(jobs, cores, mode):
    """The replay rules, second by second, with nothing from the planner."""
    starts, queue, running = {}, [], []

    def free():
        return cores - sum(job.cores for job in running)

    def start(job):
        starts[job] = now
        queue.remove(job)
        running.append(job)

    now = 0
    while len(starts) < len(jobs):
        ended = [job for job in running if starts[job] + job.run == now]
        arrived = [job for job in jobs if job.submit == now]
        running = [job for job in running if job not in ended]
        queue += arrived
        while (ended or arrived) and queue and queue[0].cores <= free():
            start(queue[0])
        if (ended or arrived) and queue and mode != "fcfs":
            ends = {job: starts[job] + job.limit for job in running}
            for shadow in sorted(ends.values()):
                extra = cores - queue[0].cores - sum(j.cores for j in running if ends[j] > shadow)
                if extra >= 0:
                    break
            for job in sorted(queue[1:], key=lambda j: j.limit * j.cores * (mode == "default")):
                if job.cores <= free() and now + job.limit <= shadow:
                    start(job)
                elif job.cores <= min(free(), extra):
                    extra -= job.cores
                    start(job)
        now += 1
    return [starts[job] for job in jobs]


@pytest.mark.parametrize("mode", ["fcfs", "easy", "default"])
def test_start_times_equal_those_of_a_naive_simulator(mode):
    for seed in range(60):
        dice = random.Random(seed)
        cores, jobs = dice.choice((1, 4, 10, 32)), []
        for number in range(50):
            limit, size = dice.randint(1, 12), dice.randint(1, dice.randint(1, cores))
            run = dice.choice((limit, dice.randint(1, limit)))
            jobs.append(TraceJob(dice.randint(0, 60), number, size, run, limit))
        jobs.sort()
        assert replay(jobs, cores, mode).starts == naive(jobs, cores, mode), f"seed {seed}"


def test_simulate_reports_figures_and_writes_the_starts(tmp_path):
    (trace := tmp_path / "t.swf").write_text(TRACE)
    done = simulate(trace, "--json", "--starts", tmp_path / "starts.csv")
    assert json.loads(done.stdout) == {
        "jobs": 3,
        "dropped": 2,
        "cores": 4,
        "policy": "default",
        "mean_wait": 33,
        "max_wait": 99,
        "mean_bounded_slowdown": pytest.approx((1 + 10.9 + 1) / 3),
        "utilisation": pytest.approx(360 / 440),
        "preempted": 0,
        "wasted": 0,
    }
    assert (tmp_path / "starts.csv").read_bytes() == b"job,start\n1,0\n2,100\n3,1\n"
    assert "4 (1 dropped)" in simulate(trace, "--cores", 5, "--policy", "fcfs").stdout
    for target in (trace, tmp_path / "no" / "such.csv"):
        assert simulate(trace, "--starts", target).returncode == 2
    assert trace.read_text() == TRACE


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(TRACE.encode(), mtime=0),
        TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRACE.replace(" ", "\t").encode("utf-16"),
        b"; Acknowledge: J\xf6rg\n\n" + TRACE.lower().encode(),
    ],
    ids=["gzip", "windows", "utf-16", "latin-1"],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "plain").write_text(TRACE)
    (tmp_path / "saved").write_bytes(data)
    assert read_trace(tmp_path / "saved") == read_trace(tmp_path / "plain")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no jobs"),
        (TRACE.encode()[14:], "no MaxProcs"),
        (TRACE.encode() + b"6 3 -1\n", "line 7: a job has 18 fields"),
        (TRACE.replace("500", "nan").encode(), "line 3: field 4, 'nan', is not a number"),
        (gzip.compress(TRACE.encode(), mtime=0)[:-9], "damaged or cut-off"),
        (b"; MaxProcs: 1\n1 0 -1 9 2 -1 -1 2 9\n", "None of the 1 jobs"),
    ],
    ids=range(6),
)
def test_a_bad_trace_is_refused_with_the_place_and_the_cause(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        read_trace(tmp_path / "bad")


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("trace", "policy", "digest"),
    [
        ("KTH", "fcfs", "20ef2c25f0be1b74"),
        ("KTH", "easy", "88c233f2c3efb422"),
        ("CTC", "fcfs", "f7981b4d67f91b05"),
        ("CTC", "easy", "d3e0e49ff576d6a8"),
    ],
)
def test_public_traces_give_the_reference_start_times(tmp_path, trace, policy, digest):
    starts = tmp_path / "starts.csv"
    simulate(SHARED / "traces" / f"{trace}-SP2.swf.gz", "--policy", policy, "--starts", starts)
    assert hashlib.sha256(starts.read_bytes()).hexdigest().startswith(digest)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("trace", "slowdown", "easy_max_wait"), [("KTH", 69.5, 262_194), ("CTC", 28, 303_954)]
)
def test_the_default_policy_beats_easy_without_long_waits(trace, slowdown, easy_max_wait):
    figures = json.loads(simulate(SHARED / "traces" / f"{trace}-SP2.swf.gz", "--json").stdout)
    assert figures["mean_bounded_slowdown"] <= slowdown
    assert figures["max_wait"] <= 1.25 * easy_max_wait


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("trace", "slowdown", "easy_max_wait"), [("KTH", 55, 262_194), ("CTC", 24, 303_954)]
)
def test_the_lab_policy_does_better_still(trace, slowdown, easy_max_wait):
    path = SHARED / "traces" / f"{trace}-SP2.swf.gz"
    figures = json.loads(simulate(path, "--policy", "lab", "--json").stdout)
    assert figures["mean_bounded_slowdown"] <= slowdown
    assert figures["max_wait"] <= 1.25 * easy_max_wait


def test_a_preempted_job_waits_until_its_last_start_and_its_first_run_is_wasted(tmp_path):
    """Job 3 borrows the core that is kept for job 2, and loses 99 s of work to it."""
    jobs = [(1, 0, 100, 1), (2, 0, 200, 2), (3, 1, 500, 1)]
    lines = (
        f"{n} {at} 0 {run} {cores} -1 -1 {cores} {run}{' -1' * 9}\n" for n, at, run, cores in jobs
    )
    (trace := tmp_path / "t.swf").write_text("".join(lines))
    options = ("--cores", 2, "--preemptible", "--policy")

    figures = json.loads(simulate(trace, *options, "lab", "--json").stdout)

    assert (figures["preempted"], figures["max_wait"]) == (1, 299)
    assert figures["wasted"] == pytest.approx(99 / 1000)
    assert simulate(trace, *options, "fcfs").returncode == 2


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("trace", "slowdown", "easy_max_wait"), [("KTH", 43, 262_194), ("CTC", 18.5, 303_954)]
)
def test_borrowing_shortens_waits_and_wastes_little(trace, slowdown, easy_max_wait):
    path = SHARED / "traces" / f"{trace}-SP2.swf.gz"
    figures = json.loads(simulate(path, "--policy", "lab", "--preemptible", "--json").stdout)
    assert figures["mean_bounded_slowdown"] <= slowdown
    assert figures["max_wait"] <= 1.25 * easy_max_wait
    assert 0 < figures["wasted"] <= 0.05
