"""The preset lab, told as scripts for the simulated cluster."""

from collections import Counter

import pytest
from msgspec import structs

from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.sharing import Project, SharingLimit
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.model.who import read_who
from hpcnode.protocol.admin.reservations import AddReservation, RemoveReservation
from hpcnode.protocol.requests import SetParams, WhyJob
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ANN, BO, CY = USERS[1:]


@pytest.fixture
def story():
    with checked_world(seed=0) as world:
        yield Story(world, preset="lab")
        print(world.story())  # Shown if the test fails.


def add_node(story, cores, memory=64, gpus=0):
    node = story.cluster.add_node(NodeFacts(cores=cores, memory=memory, gpus=gpus))
    story.run_for(1)
    return node


def sweep(seconds, cores=1, size=1000, **terms):
    return task(seconds, cores, sweep=parse_sweep(f"1-{size}"), **terms)


def running(story):
    """Instances by job."""
    return Counter(each.start.job.id for node in story.cluster.nodes for each in node.running)


def wait_of(story, job):
    began = story.world.now
    story.run_until(lambda: job in running(story))
    return story.world.now - began


def stays_at(story, counts, seconds):
    """Instances end and begin all the while, so it is judged by what each job holds."""
    state = story.cluster.head.state
    story.run_until(lambda: running(story) == counts)
    held = {job: dict(state.queue.allocations[job].held) for job in counts}
    for _ in range(seconds):
        story.run_for(1)
        assert {job: state.queue.allocations[job].held for job in counts} == held


@pytest.mark.parametrize("seconds", [pytest.param(0.5, marks=pytest.mark.slow), 5])
def test_sweeps_settle_at_even_shares(story, seconds):
    add_node(story, 4), add_node(story, 2)
    first = story.submit(ANN, sweep(seconds))
    story.run_for(6)
    second = story.submit(BO, sweep(seconds))
    story.run_for(2 * seconds + 1)
    stays_at(story, {first: 3, second: 3}, 6)
    third = story.submit(CY, sweep(seconds))
    story.run_for(2 * seconds + 1)
    stays_at(story, {first: 2, second: 2, third: 2}, 6)


def test_sweeps_share_the_gpus_of_a_cluster_with_cores_to_spare(story):
    add_node(story, 16, gpus=4)
    first = story.submit(ANN, sweep(5, gpus=1))
    story.run_for(6)
    second = story.submit(BO, sweep(5, gpus=1))
    stays_at(story, {first: 2, second: 2}, 11)


def test_a_sweep_of_wide_instances_collects_its_share_from_narrow_ones(story):
    add_node(story, 12)
    narrow = story.submit(ANN, sweep(4))
    story.run_for(2)
    wide = story.submit(BO, sweep(7, 3))
    stays_at(story, {narrow: 6, wide: 2}, 15)


def test_a_sweep_keeps_what_the_other_cannot_use(story):
    small, _ = add_node(story, 2), add_node(story, 8)
    first = story.submit(ANN, sweep(3))
    story.run_for(2)
    second = story.submit(BO, sweep(3), asked_nodes=[small.name])
    stays_at(story, {first: 8, second: 2}, 7)


def test_a_projects_share_weighs_its_sweeps(story):
    head = story.cluster.head
    projects = {"big": Project(share=3)}
    head.service.engine.configure(structs.replace(head.state.config, projects=projects))
    add_node(story, 8)
    light = story.submit(ANN, sweep(3), project="not declared")
    story.run_for(2)
    heavy = story.submit(BO, sweep(3), project="big")
    stays_at(story, {light: 2, heavy: 6}, 7)


def test_a_sweep_gets_its_share_beside_a_long_queue_of_plain_jobs(story):
    add_node(story, 4)
    for _ in range(16):
        story.submit(ANN, task(10))
    job = story.submit(BO, sweep(40))
    story.run_for(25)
    assert running(story)[job] >= 2


def test_a_newcomer_starts_as_an_instance_ends_however_much_it_has_used(story):
    add_node(story, 4)
    earlier = story.submit(BO, task(60, 4))
    story.run_until(lambda: story.state_of(earlier) is State.FINISHED)
    hog = story.submit(ANN, sweep(10))
    story.run_for(2)
    job = story.submit(BO, task(2))
    assert f"instances of job {hog} end" in story.ask(WhyJob(job)).message
    assert wait_of(story, job) < 10
    story.run_until(lambda: running(story) == {hog: 4})


def test_a_sweep_leaves_for_a_job_as_wide_as_the_cluster_and_then_goes_on(story):
    add_node(story, 2), add_node(story, 2)
    hog = story.submit(ANN, sweep(5, size=20, rerunnable=False))
    story.run_for(2)
    wide = story.submit(BO, task(3, 4))
    assert wait_of(story, wide) < 5
    story.run_until(lambda: story.state_of(hog).has_ended)
    assert story.cluster.head.disk.record(hog).finished == 20


def test_a_wide_job_of_one_who_has_used_more_waits_until_the_sweep_has_caught_up(story):
    add_node(story, 2)
    earlier = story.submit(BO, task(30, 2))
    story.run_until(lambda: story.state_of(earlier) is State.FINISHED)
    story.submit(ANN, sweep(3))
    wide = story.submit(BO, task(3, 2))
    assert "By fair share, no sweep" in story.ask(WhyJob(wide)).message
    assert 25 < wait_of(story, wide) < 45


def test_a_sweep_does_not_leave_for_a_job_that_could_not_start_anyway(story):
    add_node(story, 4)
    story.submit(CY, task(1000))
    hog = story.submit(ANN, sweep(2))
    story.run_for(3)
    story.submit(BO, task(3, 4))
    story.run_for(10)
    assert len(story.cluster.head.state.queue.allocations[hog].held) == 1
    story.run_until(lambda: running(story)[hog] == 3)


def test_short_jobs_pass_a_head_job_with_no_known_start_but_cannot_starve_it(story):
    add_node(story, 4)
    story.submit(ANN, task(20, 2))
    wide = story.submit(BO, task(1, 4))
    long = story.submit(ANN, task(1), runtime=7200.0)
    assert "With --runtime 29m or less" in story.ask(WhyJob(long)).message
    short = [story.submit(ANN, task(7 + number), runtime=60.0) for number in range(12)]
    assert set(short[:2]) <= running(story).keys()
    assert wait_of(story, wide) < 20 + 12


def test_the_smallest_job_goes_next_but_the_head_job_keeps_its_place(story):
    add_node(story, 2)
    story.submit(ANN, task(20, 2), runtime=30.0)
    head, large, small = (story.submit(ANN, task(2, 2), runtime=limit) for limit in (90, 60, 9))
    story.run_until(lambda: story.state_of(large).has_ended)
    record = story.cluster.head.disk.record
    assert record(head).started_at < record(small).started_at < record(large).started_at


def test_no_smaller_job_passes_one_that_has_waited_for_the_reorder_window(story):
    story.ask(SetParams({"reorder_window": "10s"}))
    add_node(story, 1)
    story.submit(ANN, task(15), runtime=30.0)
    _, large = (story.submit(ANN, task(2), runtime=90.0) for _ in range(2))
    story.run_for(12)
    small = story.submit(ANN, task(2), runtime=9.0)
    wait_of(story, large)
    assert story.state_of(small) is State.QUEUED


def test_jobs_go_to_the_smallest_node_and_leave_free_gpus_some_room(story):
    gpu, large, small = add_node(story, 4, 16, gpus=2), add_node(story, 4), add_node(story, 2, 32)
    for node, cores in ((small, 2), (large, 4), (gpu, 2)):
        job = story.submit(ANN, task(1000, cores))
        wait_of(story, job)
        assert story.jobs_on(node) == {job}
    why = story.ask(WhyJob(story.submit(ANN, task(1))))
    assert "free GPUs keep" in why.message
    assert wait_of(story, story.submit(BO, task(5, 2, gpus=2))) < 1


def test_a_job_that_fits_nowhere_else_may_take_what_gpus_keep(story):
    add_node(story, 8, gpus=2), add_node(story, 2)
    assert wait_of(story, story.submit(ANN, task(5, 8))) < 1


def test_so_may_one_whose_maximum_is_below_the_size_of_every_other_node(story):
    add_node(story, 2, gpus=2), add_node(story, 4)
    whole_node = TaskSpec(command=["steady", "5"], nodes=Span(1, 1))
    assert wait_of(story, story.submit(ANN, whole_node, cores=Span(None, 3))) < 1


def test_so_may_one_whose_limit_allows_fewer_gpus_than_are_free():
    with checked_world(seed=0) as world:
        limit = SharingLimit(name="few", who=read_who(["*"]), gpus=1)
        story = Story(world, preset="lab", limits=(limit,))
        add_node(story, 2, gpus=3)
        assert wait_of(story, story.submit(ANN, task(5))) < 1


def test_a_job_starts_at_its_minimum_if_its_maximum_would_pass_a_memory_limit():
    with checked_world(seed=0) as world:
        limit = SharingLimit(name="little", who=read_who(["*"]), memory=8)
        story = Story(world, preset="lab", limits=(limit,))
        add_node(story, 1, memory=8), add_node(story, 2, memory=8)
        job = story.submit(ANN, sweep(5, size=3, memory_per_core=4), cores=Span(3, 3))
        assert wait_of(story, job) < 1


def test_so_may_one_that_reservations_leave_only_the_gpu_node(story):
    add_node(story, 4, gpus=2), add_node(story, 4)
    story.ask(AddReservation("daily", 600, nodes=["home-b"], every="day"))
    assert wait_of(story, story.submit(ANN, task(5, 4))) < 1

    story.ask(RemoveReservation("daily"))
    story.run_for(10)
    story.ask(AddReservation("class", 600, nodes=["home-a"], who=["*"]))
    assert wait_of(story, story.submit(BO, task(5, 4), reservation="class")) < 1


def test_a_job_that_asks_for_no_memory_reserves_a_share_by_its_cores(story):
    add_node(story, 4, memory=64)
    wait_of(story, story.submit(ANN, task(20, 2)))
    assert wait_of(story, story.submit(BO, task(2, memory=32))) < 1
    assert wait_of(story, story.submit(BO, task(2, memory=33))) > 15


@pytest.mark.parametrize(("who", "cores", "shares"), [("bo", 2, (6, 2)), ("ann", 6, (4, 4))])
def test_shares_are_as_even_as_a_limit_allows(story, who, cores, shares):
    head = story.cluster.head
    limits = (SharingLimit(name="few", who=read_who(who), cores=cores),)
    head.service.engine.configure(structs.replace(head.state.config, limits=limits))
    add_node(story, 8)
    jobs = [story.submit(owner, sweep(3)) for owner in (ANN, BO)]
    story.run_for(7)
    stays_at(story, dict(zip(jobs, shares, strict=True)), 4)
    assert not head.state.queue.yielding


@pytest.mark.parametrize(
    ("amounts", "terms"), [({"gpus": 4}, {"gpus": 1}), ({"memory": 16}, {"memory": 4})]
)
def test_who_holds_less_of_a_shared_limit_is_judged_by_what_it_limits(amounts, terms):
    with checked_world(seed=0) as world:
        limit = SharingLimit(name="ours", who=read_who(["ann", "bo"]), per="all", **amounts)
        story = Story(world, preset="lab", limits=(limit,))
        add_node(story, 32, gpus=8)
        first = story.submit(ANN, sweep(5, **terms))
        story.run_for(6)
        second = story.submit(BO, sweep(5, 4, **terms))
        assert wait_of(story, second) < 6
        story.run_until(lambda: running(story).keys() == {first, second})
