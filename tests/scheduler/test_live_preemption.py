"""Pre-emption with real processes."""

import getpass
import signal

import pytest

from tests.support.live import gate, is_alive, wait_until

pytestmark = pytest.mark.slow
AS_OWNER = ("--project", "vision", "--shared")


@pytest.fixture(scope="module")
def lab(make_module_cluster):
    """Every node belongs to a project, so that one user can be both owner and borrower."""
    cluster = make_module_cluster({"params": {"preempt_grace": "2s"}}, nodes={"ash": 2})
    with cluster.config_file.open("a") as file:
        file.write('[[owner]]\nwho = ["project:vision"]\n')
        file.write('node_groups = ["ComputeNodes"]\nborrow = true\n')
        file.write(f'[projects.vision]\nmembers = ["{getpass.getuser()}"]\n')
    cluster.head.process.send_signal(signal.SIGHUP)
    wait_until(lambda: cluster.json("node", "view", "ash")["owner"], "the reload")
    return cluster


def lines_of(path):
    return path.read_text().split() if path.exists() else []


def causes(lab, job):
    return [attempt["cause"] for attempt in lab.json("task", "view", f"{job}.1")["history"]]


def test_the_owner_is_shown_and_a_job_that_cannot_run_is_told(lab):
    assert "project:vision" in lab.out("node", "list")
    assert "project:vision (lent while idle)" in lab.out("node", "view", "ash")
    submitted = lab.run("job", "submit", "--name", "outsider", "true")
    assert "ash belongs to project:vision" in submitted.stderr
    job = lab.json("job", "list")[-1]["id"]
    assert "With --preemptible" in lab.out("job", "why", job)

    lab.out("job", "modify", job, "--preemptible")

    assert lab.wait(job)["state"] == "Finished"


def test_a_task_is_warned_then_killed_and_run_again_though_the_head_dies_meanwhile(lab):
    pids, warned, done = (lab.work / name for name in ("pids", "warned", "done"))
    script = f"trap 'echo $$ >> {warned}' USR1; echo $$ >> {pids}; {gate(done)}"
    loan = lab.submit("--preemptible", "--warn-signal", "USR1", script)
    (first,) = wait_until(lambda: lines_of(pids), "the borrower to start")

    owners = lab.submit(*AS_OWNER, f"! kill -0 {first}")
    assert wait_until(lambda: lines_of(warned), "the warning") == [first]
    lab.head.kill()
    wait_until(lambda: not is_alive(int(first)), "the node to kill it")
    lab.start_head()

    assert lab.wait(owners)["state"] == "Finished"
    done.touch()
    assert lab.wait(loan)["state"] == "Finished"
    assert lines_of(warned) == [first]
    assert causes(lab, loan) == ["preempted", "success"]
    assert "preempted 1 time" in lab.out("job", "view", loan)


def test_a_batch_job_that_exits_well_on_term_is_run_again_and_its_log_says_why(lab):
    began, log, done = (lab.work / name for name in ("began", "batch.log", "batch-done"))
    script = lab.work / "batch.sh"
    script.write_text(f"#!/bin/sh\ntrap 'exit 0' TERM\necho x >> {began}\n{gate(done)}\n")
    options = ("--parsable", "--hold", "--open-mode=append", "-o", log)
    loan = lab.out("slurm", "sbatch", *options, script).strip()
    lab.out("job", "modify", loan, "--preemptible", "--release")
    wait_until(began.exists, "the borrower to start")

    assert lab.wait(lab.submit(*AS_OWNER, "--cores", 2, "true"))["state"] == "Finished"
    done.touch()

    assert lab.wait(loan)["state"] == "Finished"
    assert causes(lab, loan) == ["preempted", "success"]
    assert "DUE TO PREEMPTION" in log.read_text()


def test_a_task_on_two_nodes_leaves_both_and_resumes_from_its_checkpoint(lab):
    lab.add_node("birch", 2)
    began = lab.work / "wide-began"
    saved = "$HPCNODE_CHECKPOINT_DIR/saved"
    script = f"[ -e {saved} ] && exit; trap 'touch {saved}; exit 0' USR1; touch {began}; "
    script += gate(lab.work / "never")
    terms = ("--preemptible", "--checkpointable", "--nodes", 2, "--required-nodes", "birch,ash")
    loan = lab.submit(*terms, script)
    wait_until(began.exists, "the borrower to start")

    assert lab.wait(lab.submit(*AS_OWNER, "--nodes", 2, "true"))["state"] == "Finished"

    assert lab.wait(loan)["state"] == "Finished"
    assert causes(lab, loan) == ["preempted", "success"]
