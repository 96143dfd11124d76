"""Short instances run without the daemon, and none is lost, doubled or held up for that."""

from collections import Counter

import pytest

from hpcnode.launcher import protocol
from tests.compute.helpers import ended, lines_of, pids_in, shepherd_of, submit
from tests.support.live import HPCNODE, gate, is_alive, wait_until

SIZE, ODD = 300, 120


@pytest.fixture(scope="module")
def lone(make_module_cluster):
    return make_module_cluster(nodes={"ash": 2})


def sweep(cluster, folder, odd_one, **terms):
    """Short instances, of which one does something else the first time that it runs."""
    is_odd = f"[ {{index}}.$HPCNODE_ATTEMPT = {ODD}.1 ]"
    script = f"echo {{index}} | tee -a runs; if {is_odd}; then echo $$ > pid; {odd_one}; fi"
    job = submit(cluster, script, sweep=f"1-{SIZE}", workdir=str(folder), **terms)
    return job, pids_in(folder / "pid")[0]


def batches_in(cluster):
    journals = [path.read_bytes() for path in cluster.folder.glob("node-ash/spool/*.journal")]
    return [
        record[-1]
        for data in journals
        for record in protocol.read_records(data, data[: protocol.MARK_BYTES])
        if record[0] == protocol.DISPATCHED and record[-1]
    ]


def reruns(folder):
    runs = Counter(map(int, lines_of(folder / "runs")))
    assert sorted(runs) == list(range(1, SIZE + 1))
    return [index for index, count in runs.items() if count > 1]


def wait_for_the_others(job):
    wait_until(lambda: job.task(1).view().counts.get("Finished") == SIZE - 1, "all but one")


def test_a_long_instance_holds_up_no_other_and_is_the_one_that_a_cancel_meets(lone, folder):
    job, pid = sweep(lone, folder, "exec sleep 600")
    assert batches_in(lone)
    wait_for_the_others(job)
    assert [task.index for task in job.tasks(expand=True) if task.state == "Running"] == [ODD]
    assert sorted(map(int, job.output().split())) == list(range(1, SIZE + 1))
    job.cancel()
    ended(job)
    assert not is_alive(pid)
    assert {task.attempts for task in job.tasks(expand=True)} == {1}
    assert reruns(folder) == []


def test_a_stopped_shepherd_holds_up_only_the_instance_that_it_has(lone, folder):
    job, pid = sweep(lone, folder, f"kill -STOP $PPID; {gate('go')}")
    shepherd = shepherd_of(pid)
    wait_for_the_others(job)
    (folder / "go").touch()
    shepherd.resume()
    assert ended(job).state == "Finished"
    assert reruns(folder) == []


def test_a_dead_shepherd_costs_only_the_instance_that_it_had(lone, folder):
    job, _ = sweep(lone, folder, "kill -KILL $PPID; sleep 600")
    assert ended(job).state == "Finished"
    assert reruns(folder) == [ODD]
    assert [task.index for task in job.tasks(expand=True) if task.attempts > 1] == [ODD]


def test_a_dead_daemon_doubles_nothing_and_what_had_not_started_meets_no_limit(lone, folder):
    node = lone.nodes["ash"]
    job, _ = sweep(lone, folder, f"kill -KILL {node.pid}", runtime="2s")
    node.process.wait()
    outage_began = protocol.boot_clock()
    wait_until(lambda: protocol.boot_clock() > outage_began + 2, "the time limit to pass")
    node.start()
    assert ended(job).state == "Finished"
    assert reruns(folder) == []
    assert {task.attempts for task in job.tasks(expand=True)} == {1}


def test_an_instance_that_cannot_start_fails_alone(lone, folder):
    for index in set(range(1, SIZE + 1)) - {ODD}:
        (folder / str(index)).touch()
    job = submit(lone, ["cat"], sweep=f"1-{SIZE}", stdin="{index}", workdir=str(folder))
    ended(job)
    failed = [
        (task.index, task.cause) for task in job.tasks(expand=True) if task.state != "Finished"
    ]
    assert failed == [(ODD, "start_failed")]


def test_an_instance_starts_a_step_in_itself_and_no_other(lone, folder):
    step = f"{HPCNODE} slurm srun --jobid=${{HPCNODE_JOB_ID}}_{ODD} printenv HPCNODE_INDEX > step"
    job, _ = sweep(lone, folder, step)
    assert ended(job).state == "Finished", job.output("stderr")
    assert lines_of(folder / "step") == [str(ODD)]
    assert reruns(folder) == []


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["nobody", "shepherd", "daemon"])
def test_distinct_tasks_share_batches_and_each_keeps_its_own_terms(lone, folder, victim):
    node = lone.nodes["ash"]
    harm = {"nobody": "true", "shepherd": "kill -9 $PPID", "daemon": f"kill -9 {node.pid}"}[victim]
    job = lone.connect().create_job()
    for n in range(1, SIZE + 1):
        command = f"echo {n} >> runs; echo {n} $HPCNODE_TASK_ID $GROUP"
        if n == ODD:
            command += f"; [ $HPCNODE_ATTEMPT = 2 ] || {harm}"
        job.add_task(command, env={"GROUP": n // 7}, workdir=folder)
    job.submit()
    if victim == "daemon":
        node.process.wait()
        assert any(len(set(leases)) > 1 for leases in batches_in(lone))
        node.start()
    assert ended(job).state == "Finished"
    assert reruns(folder) == [ODD] * (victim == "shepherd")
    assert job.output().decode().splitlines() == [f"{n} {n} {n // 7}" for n in range(1, SIZE + 1)]
