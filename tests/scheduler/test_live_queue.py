"""The policy as users meet it: a real head, real nodes and real processes."""

import itertools
from datetime import timedelta

import pytest

from hpcnode import Refused
from tests.support.live import gate, wait_until
from tests.support.needs import needs_root


@pytest.fixture(scope="module")
def live(make_module_cluster):
    """Birch has more memory than ash, and so comes first. Only ash has GPUs."""
    cluster = make_module_cluster({"licenses": {"cad": 2}})
    cluster.add_node("ash", 4, memory="4G", config={"gpus": 2})
    cluster.add_node("birch", 4, memory="32G")
    return cluster


class GatedJobs:
    """Submits jobs whose tasks run until `finish`."""

    def __init__(self, live, api):
        self.live, self.api, self.gates = live, api, {}

    def submit(self, task=None, **terms):
        job = self.api.create_job(**{"exclusive": False, **terms})
        path = self.live.work / f"gate-{next(GATES)}"
        sizes = {name: terms[name] for name in ("cores", "nodes") if name in terms}
        job.add_task(gate(path), workdir=self.live.work, **(sizes if task is None else task))
        job.submit()
        self.gates[job.id] = path
        return job

    def finish(self, job):
        self.gates[job.id].touch()
        assert job.wait(60).state == "Finished"

    def clear(self):
        for view in self.api.jobs(states=["Queued"]) + self.api.jobs(states=["Running"]):
            self.api.job(view.id).cancel(force=True)
        wait_until(lambda: not self.api.view().cores_used, "the cluster to be idle")


GATES = itertools.count()


@pytest.fixture
def gated(live):
    with live.connect() as api:
        gated = GatedJobs(live, api)
        yield gated
        gated.clear()


def runs(job):
    wait_until(lambda: job.view().counts["Running"], f"job {job.id} to run", 30)
    return job.view()


def contains(job, cores):
    wait_until(lambda: job.view().cores == cores, f"job {job.id} to hold {cores} cores", 30)


def waits(job):
    """Its short reason. A submission is planned before it is acknowledged."""
    view = job.view()
    assert view.state == "Queued"
    return view.message


def test_higher_priorities_go_first_and_a_moved_job_joins_the_end_of_its_group(gated):
    blocker = gated.submit(nodes=2)
    runs(blocker)
    names = ("Lowest", "BelowNormal", "Normal", "Normal", "AboveNormal", "Highest")
    lowest, moved, first, second, above, highest = (
        gated.submit(nodes=2, priority=name) for name in names
    )
    moved.modify(priority="Normal")
    gated.finish(blocker)
    for job in (highest, above, first, second, moved, lowest):
        runs(job)
        gated.finish(job)


@needs_root
def test_the_top_two_priorities_are_for_administrators(live, users):
    for priority in ("Highest", "AboveNormal"):
        done = live.run("job", "submit", "--priority", priority, "true", user=users[0])
        assert done.returncode == 1 and "administrator" in done.stderr


def test_nodes_with_most_memory_come_first_unless_the_job_says_otherwise(gated):
    assert runs(gated.submit()).nodes == ["birch"]
    assert runs(gated.submit(asked_nodes="ash")).nodes == ["ash"]
    assert runs(gated.submit(order_by="-memory")).nodes == ["ash"]
    required = gated.submit({"required_nodes": "ash,birch"}, asked_nodes="ash", cores=1)
    assert sorted(runs(required).nodes) == ["ash", "birch"]


def test_a_task_gets_as_near_its_maximum_as_it_can_and_may_span_nodes(gated, live):
    runs(gated.submit(cores=1))
    words = ("job", "submit", "--shared", "--wait", "--cores", "2-16", "echo $HPCNODE_CORES")
    assert live.out(*words).split()[-1] == "7"


def test_a_sweep_grows_as_cores_come_free_and_gives_back_what_it_cannot_use(gated, live):
    other = gated.submit(cores=4)
    runs(other)
    job = gated.api.create_job(exclusive=False, cores="2-6")
    job.add_task(gate(live.work / "grow-{index}"), sweep="1-6")
    contains(job.submit(), 4)
    gated.finish(other)
    contains(job, 6)
    for index in range(1, 6):
        (live.work / f"grow-{index}").touch()
    contains(job, 2)


def test_a_sweep_makes_way_for_a_higher_priority_and_then_spreads_again(gated):
    sweep = gated.api.create_job(exclusive=False, priority="BelowNormal")
    sweep.add_task(["sleep", "0.2"], sweep="1-100000")
    contains(sweep.submit(), 8)
    for name in ("ash", "birch"):
        urgent = gated.submit(cores=4, asked_nodes=name)
        runs(urgent)
        contains(sweep, 4)
        gated.finish(urgent)
        contains(sweep, 8)
    assert sweep.view().counts["Failed"] == sweep.view().counts["Cancelled"] == 0


def test_an_exclusive_job_shares_no_node_in_either_direction(gated):
    shared = gated.submit()
    exclusive = gated.submit(exclusive=True)
    assert (runs(shared).nodes, runs(exclusive).nodes) == (["birch"], ["ash"])
    assert waits(gated.submit(asked_nodes="ash", runtime="1m"))
    second = gated.submit(exclusive=True)
    assert "With --shared it would fit now." in second.why().message
    gated.finish(shared)
    assert runs(second).nodes == ["birch"]


def test_an_exclusive_task_shares_no_node_with_another_task(gated, live):
    job = gated.submit({"exclusive": True}, nodes=1)
    runs(job)
    other = job.add_task(["true"], workdir=live.work)
    assert other.view().state == "Queued"
    gated.finish(job)


def test_run_until_canceled_keeps_its_cores_for_added_tasks_until_its_limit(gated, live):
    job = gated.api.create_job(run_until_canceled=True, cores="2-8", runtime="1h").submit()
    contains(job, 8)
    outsider = gated.submit()
    task = job.add_task(["true"], cores=3, workdir=live.work)
    wait_until(lambda: task.view().state == "Finished", "the added task")
    assert (job.view().state, job.view().cores) == ("Running", 8) and waits(outsider)
    job.modify(runtime="1s")
    runs(outsider)
    assert job.wait(30).state.has_ended


def test_a_task_larger_than_its_running_job_makes_the_job_grow(gated, live):
    job = gated.submit()
    runs(job)
    task = job.add_task("echo $CUDA_VISIBLE_DEVICES", gpus=2, workdir=live.work)
    wait_until(lambda: task.view().state == "Finished", "the added task")
    assert task.view().nodes == ["ash"]
    wait_until(lambda: job.view().nodes == ["birch"], "ash to be given back")


@pytest.mark.parametrize(
    ("small", "large", "short"),
    [
        ({"task": {"cores": 2}}, {"task": {"cores": 4}}, "4 cores on one node"),
        ({"task": {"memory": "2G"}}, {"task": {"memory": "4G"}}, "4 GiB of memory"),
        ({"task": {"gpus": 1}}, {"task": {"gpus": 2}}, "2 GPUs"),
        ({"license": "cad:1"}, {"license": "cad:2"}, "2 licences of cad"),
    ],
    ids=["cores", "memory", "gpus", "licences"],
)
def test_backfill_and_a_longer_limit_never_delay_the_head_job(gated, small, large, short):
    blocker = gated.submit(**small, asked_nodes="ash", runtime="1h")
    began = runs(blocker).started_at
    first = gated.submit(**large, asked_nodes="ash", runtime="1h")
    why = first.why()
    assert short in why.message and f"held by job {blocker.id}" in why.message
    assert abs(why.expected_start - began - timedelta(hours=1)) < timedelta(seconds=5)

    long = gated.submit(**small, asked_nodes="ash", runtime="2h")
    assert f"kept for job {first.id}" in waits(long)
    why = long.why()
    assert abs(why.expected_start - began - timedelta(hours=2)) < timedelta(seconds=5)
    long.modify(runtime=why.message.partition("With --runtime ")[2].split()[0])
    runs(long)
    for job, limit in ((long, "2h"), (blocker, "2h"), (blocker, "infinite")):
        with pytest.raises(Refused, match=f"would delay job {first.id}"):
            job.modify(runtime=limit)
    gated.finish(long), gated.finish(blocker)
    runs(first)


def test_a_job_too_large_for_the_ready_nodes_blocks_nobody(gated, live, users):
    gated.api.pause_nodes("birch")
    try:
        large = live.submit("--cores", 8, "true", user=users[0])
        assert "birch is Paused" in gated.api.job(large).why().message
        live.out("job", "submit", "--wait", "true", user=users[0])
    finally:
        gated.api.resume_nodes("birch")
    assert gated.api.job(large).wait(60).state == "Finished"


def test_the_commands_show_why_a_job_waits(gated, live):
    blocker = gated.submit(nodes=2, runtime="1h")
    runs(blocker)
    job = gated.submit(cores=3)
    why = live.json("job", "why", job.id)
    assert "3 cores on one node" in why["message"] and why["expected_start"]
    assert f"held by job {blocker.id}" in live.out("job", "why", job.id)
    assert waits(job) in live.out("job", "list")


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ("--cores 1 --gpus 1 --asked-nodes birch", ("1 GPU", "the most", "is 0")),
        ("--cores 64 --nodes 1", ("64 cores on one node", "any node has is 4")),
        ("--memory 33G", ("33 GiB of memory", "any node has is 32 GiB")),
        ("--license cam:1", ("'cam'", "Did you mean cad?")),
        ("--license cad:3", ("3 licences", "has 2")),
    ],
)
def test_a_request_that_can_never_fit_is_refused_and_holds_nobody_up(gated, live, terms, said):
    done = live.run("job", "submit", *terms.split(), "true")
    assert done.returncode == 1 and all(part in done.stderr for part in said), done.stderr
    runs(gated.submit())


@pytest.mark.parametrize(
    ("spelling", "mib"), [("24G", 24576), ("24GB", 24576), ("24GiB", 24576), ("24000", 24000)]
)
def test_each_spelling_of_memory_reserves_the_documented_amount(gated, live, spelling, mib):
    job = gated.api.job(live.submit("--memory", spelling, "sleep", "600"))
    runs(job)
    assert gated.api.nodes("birch")[0].memory_used_bytes == mib << 20
    assert ("24GiB" if mib == 24576 else "24000MiB") in job.export()


def test_fair_share_puts_the_lighter_user_first_only_when_it_is_on(gated, live, users):
    heavy, light = users

    def order_of_starts():
        blocker = gated.submit(nodes=2)
        runs(blocker)
        ids = [live.submit("--nodes", 2, "true", user=user) for user in (heavy, light)]
        gated.finish(blocker)
        views = [gated.api.job(id).wait(60) for id in ids]
        return [view.owner for view in sorted(views, key=lambda view: view.started_at)]

    assert order_of_starts() == [heavy.name, light.name]
    gated.api.set_params(fair_share=True)
    try:
        live.out("job", "submit", "--wait", "--nodes", 2, "sleep", "0.5", user=heavy)
        assert order_of_starts() == [light.name, heavy.name]
    finally:
        gated.api.set_params(fair_share=None)


@pytest.mark.parametrize("restarts", [False, True])
def test_raising_a_running_jobs_minimum_cannot_break_the_promised_start(live, gated, restarts):
    old = gated.submit({}, cores=2, runtime="9h", asked_nodes="ash")
    brief = gated.submit(cores=4, runtime="1h")
    runs(old), runs(brief)
    first = gated.submit(cores=6, runtime="1h")
    old.modify(cores=4)
    if restarts:
        live.head.kill()
        live.start_head()
        wait_until(lambda: first.why().expected_start, "the nodes to be back")
    gated.finish(brief)
    runs(first)
    gated.finish(first)
    contains(old, 4)
