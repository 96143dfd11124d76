import subprocess
import sys

import pytest

from tests.chaos.take_overs import FAULTS
from tests.chaos.workload import Plan, Record, Sweep, judge
from tests.support.needs import REPOSITORY, needs_programs, needs_root


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("mode", ["daemons", "everything"])
def test_nothing_is_lost_while_processes_are_killed_and_connections_cut(mode):
    argv = [sys.executable, "-m", "tests.chaos", "--tasks=1500", "--blows=16", f"--mode={mode}"]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "tasks 1,500" in done.stdout
    assert "in batches 0," not in done.stdout


@pytest.mark.slow
@pytest.mark.timeout(400)
@needs_root
@needs_programs("etcd")
def test_nothing_is_lost_in_one_take_over_of_each_kind():
    argv = [sys.executable, "-m", "tests.chaos.take_overs", f"--count={len(FAULTS)}", "--tasks=800"]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "tasks 800, runs 800" in done.stdout
    assert [fault for fault in FAULTS if f"{fault}: 1 times" not in done.stdout] == []


def test_the_verdict_notices_each_kind_of_broken_promise(make_cluster):
    cluster = make_cluster(nodes={"ash": 2})
    client = cluster.connect()
    plan = Plan("one", [Sweep("quick", 2, False, False), Sweep("quick", 1, True, True)])
    plan.submit(client, cluster.work)
    client.job(plan.id).wait()
    truth = (cluster.work / "runs").read_text()

    def broken(text, plans=(plan,)):
        return " ".join(judge(client, plans, Record(text), exactly_once=False)[0])

    assert broken(truth) == ""
    assert "ran 2 times" in broken(truth + "began 1.1.2\n")
    assert "never ran to its end" in broken(truth.replace("ended 1.1.1\n", ""))
    assert "began before" in broken("began 1.2.1\n" + truth)
    assert "jobs differ" in broken(truth, [plan, Plan("lost", [], 2)])
