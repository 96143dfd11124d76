"""No term and no later change takes a job past a template or the limit on a user's jobs."""

import sys

import pytest

from hpcnode.model.errors import Refused
from hpcnode.protocol import requests
from tests.admission.conftest import Bench
from tests.support.live import gate, wait_until

GENERAL = '[limits]\nnode_groups = { required = ["general"] }'


@pytest.fixture(scope="module")
def _three_nodes(make_module_cluster):
    groups = {"general": ["ash", "birch"], "owned": ["private"]}
    return Bench(
        make_module_cluster({"node_groups": groups}, nodes={"ash": 2, "birch": 2, "private": 4})
    )


@pytest.fixture
def bench(_three_nodes):
    yield _three_nodes
    _three_nodes.reset()


def on(*nodes, **terms):
    return {"required_nodes": list(nodes), **terms}


@pytest.mark.parametrize(
    ("limits", "job", "refused", "accepted"),
    [
        (GENERAL, {}, on("private"), on("ash")),
        (GENERAL, {"site": "any"}, on("ash", "private"), on("ash", "birch")),
        ('[limits]\nnode_groups = { allowed = ["general"] }', {}, on("private"), on("birch")),
        ('[limits]\nexcluded_nodes = { required = ["private"] }', {}, on("private"), on("ash")),
        ('[limits]\nasked_nodes = { allowed = ["ash"] }', {}, on("private"), on("ash")),
        ("[limits]\nasked_nodes = { forbidden = true }", {}, on("private"), {}),
        ("[limits]\nnode_cores = { max = 2 }", {}, on("private"), on("ash")),
        ("[limits]\ncores = { max = 2 }", {"cores": 2}, on("private", nodes=1), on("ash", nodes=1)),
        ("[limits]\ncores = { max = 2 }", {}, on("private", cores_per_node=4), on("private")),
        ("[limits]\nnodes = { max = 1 }", {}, on("ash", cores=4), on("private", cores=4)),
        ("[task_limits]\ncores = { max = 2 }", {}, {"cores_per_node": 4}, {"cores_per_node": 2}),
        ("[task_limits]\ncores = { max = 2 }", {}, {"cores_per_rank": 4}, {"cores_per_rank": 2}),
        ("[task_limits]\ncores = { max = 1 }", {}, on("ash", "birch"), on("ash")),
        ("[task_limits]\nnodes = { max = 1 }", {}, on("ash", "birch"), on("ash")),
        ("[task_limits]\nnodes = { max = 1 }", {}, on("ash", cores=4, nodes=1), on("ash")),
        (
            '[task_limits]\nmemory = { max = "1G" }',
            {},
            {"cores_per_rank": 4, "memory_per_core": "1G"},
            {"cores_per_rank": 4, "memory_per_core": "256M"},
        ),
        (
            '[task_limits]\nmemory_per_core = { max = "1G" }',
            {},
            {"cores": 2, "nodes": 2, "memory": "2G"},
            {"cores": 2, "memory": "2G"},
        ),
        ('[task_limits]\ncommand = { allowed = ["true"] }', {}, {"script": "id"}, {}),
        (
            "[task_limits]\nmax_checkpoints = { max = 3 }",
            {},
            {"checkpointable": True, "max_checkpoints": 4},
            {"checkpointable": True},
        ),
    ],
)
def test_a_tasks_terms_pass_no_limit_when_submitted_or_added(bench, limits, job, refused, accepted):
    bench.template(f'name = "Bound"\n{limits}')
    with pytest.raises(Refused, match="template 'Bound'"):
        bench.submit(template="Bound", hold=True, task=refused, **job)
    held = bench.submit(template="Bound", hold=True, task=accepted, **job)
    with pytest.raises(Refused, match="template 'Bound'"):
        held.add_task("true", **refused)


def test_a_limit_on_checkpoints_binds_a_task_that_gives_none(bench):
    bench.template('name = "Bound"\n[task_limits]\nmax_checkpoints = { max = 3 }')
    job = bench.submit(template="Bound", hold=True, task={"checkpointable": True})
    job.add_task("true")
    tasks = bench.call(requests.ExportJob(job.id)).tasks
    assert [task.max_checkpoints for task in tasks] == [3, None]


@pytest.mark.parametrize("limit", ["nodes = { max = 1 }", "cores = { max = 3 }"])
def test_the_required_nodes_of_all_tasks_count_together(bench, limit):
    bench.template(f'name = "Bound"\n[limits]\n{limit}')
    job = bench.submit(template="Bound", hold=True, task=on("ash", cores=2))
    job.add_task("true", **on("ash", cores=2))
    with pytest.raises(Refused, match="template 'Bound'"):
        job.add_task("true", **on("birch", cores=2))


def test_a_required_node_is_judged_at_modify_and_requeue_and_after_a_filter(bench):
    held = bench.submit(hold=True, task=on("private"))
    failed = bench.submit("false", task=on("private"))
    assert failed.wait().state == "Failed"
    bench.template(f'name = "Bound"\n{GENERAL}')
    with pytest.raises(Refused, match="required node private"):
        held.modify(template="Bound")
    bench.template(f'name = "Default"\n{GENERAL}')
    bench.filter("exit 1")
    with pytest.raises(Refused, match="required node private"):
        failed.requeue()


def test_a_required_node_that_has_yet_to_join_is_not_taken_on_trust(make_cluster):
    empty = Bench(make_cluster())
    empty.template(f'name = "Default"\n{GENERAL}')
    with pytest.raises(Refused, match="No approved node is called 'private'"):
        empty.submit(task=on("private"))


def test_a_series_takes_no_job_off_the_nodes_that_it_is_held_to(bench):
    bench.template('name = "Bound"\n[limits]\nasked_nodes = { allowed = ["ash"] }')
    assert bench.submit(series="s", asked_nodes=["private"]).wait().nodes == ["private"]
    follower = bench.submit(series="s", template="Bound").wait()
    assert (follower.state, follower.cause, follower.nodes) == ("Failed", "rejected", [])


def test_a_release_task_does_not_double_the_time_limit(bench):
    bench.template('name = "Bound"\n[limits]\nruntime = { max = "1h" }')
    job = bench.submit(template="Bound", hold=True, runtime="40m")
    with pytest.raises(Refused, match="at most 20m"):
        job.add_task("true", kind="node_release", runtime="1h")
    job.add_task("true", kind="node_release", runtime="20m")


def test_a_node_task_is_held_to_the_limit_on_memory(bench):
    bench.template('name = "Bound"\n[task_limits]\nmemory = { max = "50M" }')
    job = bench.submit(template="Bound", hold=True)
    greedy = [sys.executable, "-c", "import time; kept = b'x' * (300 << 20); time.sleep(600)"]
    job.add_task(greedy, kind="node_prep", workdir=str(bench.live.work))
    job.modify(hold=False)
    assert job.wait(60).cause == "out_of_memory"


def test_requeue_keeps_to_the_limit_on_a_users_jobs(bench):
    failed = bench.submit("false")
    assert failed.wait().state == "Failed"
    running = bench.submit(gate(bench.path("gate")))
    wait_until(lambda: running.view().state == "Running")
    bench.api.set_params(max_jobs_per_user=1)
    try:
        with pytest.raises(Refused, match="1 unended jobs, which is the limit"):
            failed.requeue()
        assert failed.view().state == "Failed"
        running.requeue()
    finally:
        bench.api.set_params(max_jobs_per_user="")


def test_a_templates_list_of_nodes_puts_no_job_on_a_paused_one(bench):
    bench.template('name = "Bound"\n[limits]\nasked_nodes = { allowed = ["ash"] }')
    bench.api.pause_nodes("ash")
    try:
        ordinary = bench.submit(template="Bound")
        assert bench.submit(template="Bound", asked_nodes=["ash"]).wait().state == "Finished"
        assert "ash is Paused" in ordinary.why().message
    finally:
        bench.api.resume_nodes("ash")
