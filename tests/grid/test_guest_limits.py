"""A guest is held to the far site's limits, and all that it uses is told to its home."""

import pytest

from hpcnode.client.inside import steps
from hpcnode.protocol import requests
from hpcnode.protocol.steps import StepSpec
from tests.grid.sites import call, link, start, until
from tests.support.live import wait_until
from tests.support.needs import needs_root

pytestmark = [needs_root, pytest.mark.slow]

TEMPLATE = """name = "Guests"
[limits]
priority = { max = "Normal" }
excluded_nodes = { required = ["private"] }
"""


@pytest.fixture(scope="module")
def pair(make_module_site):
    terms = {"template": "Guests", "max_priority": "Highest", "cores": 3}
    home = make_module_site("home")
    nodes = {"ash": 2, "birch": 2, "private": 1}
    far = make_module_site("far", nodes, config={"sites": {"home": terms}}, accounts=1)
    far.out("jobtemplate", "add", "-", input=TEMPLATE)
    link(home, far)
    return home, far


def send(home, *tasks):
    with home.connect() as cluster:
        job = cluster.create_job(site="far")
        for terms in tasks:
            job.add_task("sleep 600", **terms)
        return job.submit().id


def test_neither_priority_nor_required_nodes_take_a_guest_past_a_limit(pair):
    home, _ = pair
    urgent = start(home, "true", site="far", priority="Highest")
    private = send(home, {"required_nodes": ["private"]})
    wide = send(home, *({"required_nodes": [name], "cores": 2} for name in ("ash", "birch")))
    assert "does not allow priority" in until(home, urgent, "Failed").message
    assert "required node 'private'" in until(home, private, "Failed").message
    assert "needs 4 cores, and it offers 3" in until(home, wide, "Failed").message


def test_the_attempt_at_home_has_the_cpu_time_of_every_node(pair):
    home, far = pair
    job = send(home, {"nodes": 2, "cores": 2})
    until(home, job, "Running")
    guest = call(far, requests.ListJobs(states=["Running"]))[0].id
    connection = far.connect().connection
    attempt = steps.find_attempt(connection, guest)
    burn = "sh -c 'ulimit -t 1; while :; do :; done'"
    linger = "trap '' TERM; sleep 600 >/dev/null 2>&1 &"  # so that this node reports last
    step = StepSpec(argv=["sh", "-c", f"{burn}; {linger}"], cwd="/")
    steps.run_steps(connection, attempt, [(attempt.nodes[1][0], step)], on_output=lambda *_: None)
    with home.connect() as cluster:
        cluster.job(job).cancel()
        task = cluster.job(job).task(1)
        wait_until(lambda: sum(each.cpu_seconds for each in task.view().history) > 0.2)
        usage = cluster.job(job).view().usage
        assert task.view().history[0].cpu_seconds == pytest.approx(usage.cpu_seconds, abs=0.01)
