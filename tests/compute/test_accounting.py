"""What an attempt used is counted, and reruns come to an end."""

import json
import sys

import pytest

from hpcnode.client.inside import steps
from hpcnode.protocol.steps import StepSpec
from tests.compute.helpers import ended, lines_of, submit
from tests.support.live import wait_until

BURN = """import time
while time.process_time() < 0.5: pass
print(flush=True, file=open("burnt", "w"))
time.sleep(600)"""
UNTIL_TOLD = 'until [ -e go ]; do sleep 0.05; done; exit "$(cat go)"'


@pytest.mark.parametrize("how", ["cancelled", "forced", "failed"])
def test_the_cpu_time_of_every_node_counts_however_a_task_ends(cluster, folder, how):
    # The first node outlasts the other when they are stopped together.
    script = f"trap 'sleep 0.5; exit' TERM; {UNTIL_TOLD}"
    job = submit(cluster, script, nodes=2, cores=2, workdir=str(folder), job={"project": how})
    connection = cluster.connect().connection
    attempt = steps.find_attempt(connection, job.id)
    (folder / "burn.py").write_text(BURN)
    detached = StepSpec(argv=["sh", "-c", f"{sys.executable} burn.py >/dev/null 2>&1 &"])
    steps.run_steps(connection, attempt, [(attempt.nodes[1][0], detached)])
    lines_of(folder / "burnt")
    if how == "failed":
        (folder / "code").write_text("3")
        (folder / "code").rename(folder / "go")
    else:
        job.cancel(force=how == "forced")

    [only] = wait_until(lambda: ended(job).history, "the attempt to be recorded")
    assert 0.5 <= only.cpu_seconds == pytest.approx(job.view().usage.cpu_seconds, abs=0.01)
    rows = json.loads(cluster.out("usage", "--json", "--by", "project"))
    assert next(row["cpu_seconds"] for row in rows if row["key"] == how) >= 0.5


@pytest.mark.parametrize("limit_of", ["task", "job"])
def test_a_task_that_never_gets_further_is_requeued_only_up_to_its_limit(cluster, folder, limit_of):
    limit = {"runtime": "1m"}
    job = submit(
        cluster,
        ["sleep", "600"],
        checkpointable=True,
        max_checkpoints=2,
        warn_before="59.8s",
        workdir=str(folder),
        **(limit if limit_of == "task" else {"job": limit}),
    )
    assert [attempt.cause for attempt in ended(job).history] == ["checkpoint"] * 3
    view = job.view()
    assert view.state == "Failed" and "Given up after 2 requeues" in view.message
    assert "--max-checkpoints" in view.message
    job.requeue()
    assert len(ended(job).history) == 6


@pytest.mark.slow
def test_without_the_term_it_is_requeued_twenty_times(cluster, folder):
    terms = {"checkpointable": True, "runtime": "1m", "warn_before": "59.9s"}
    task = ended(submit(cluster, ["sleep", "600"], workdir=str(folder), **terms))
    assert (task.state, task.attempts) == ("Failed", 21)
