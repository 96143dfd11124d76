"""Limits and charges, told as stories."""

from itertools import count

import pytest

from hpcnode.model.errors import NotPermitted, Refused
from hpcnode.model.settings.sharing import Project, SharingLimit
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.states import State
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.who import Who
from hpcnode.protocol.admin.reservations import AddReservation
from hpcnode.protocol.requests import AddTasks, CreateJob, ModifyJob, WhyJob
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ANN, BO = USERS[1:3]
NUMBERS = count()  # The invariants tell jobs apart by name.


@pytest.fixture
def limited():
    with checked_world(seed=0) as world:

        def begin(who=("ann",), preset="classic", **amounts):
            limit = SharingLimit(name="few", who=Who(who), **amounts)
            story = Story(world, limits=(limit,), preset=preset)
            return story, story.add_node(8)

        yield begin
        print(world.story())


def create(story, *tasks, exclusive=False, **terms):
    spec = JobSpec(name=f"job{next(NUMBERS)}", tasks=list(tasks), exclusive=exclusive, **terms)
    return story.ask(CreateJob(spec, Origin()), ANN).job.id


def sweep(seconds):
    return task(seconds, sweep=parse_sweep("1-1000"))


def test_a_sweep_is_capped_and_a_job_that_waits_holds_up_nobody(limited):
    story, node = limited(cores=3)
    wide = story.submit(ANN, sweep(500), runtime=600.0)
    waiting, other = story.submit(ANN, task(1, 3)), story.submit(BO, task(500, 5))
    story.run_for(5)

    assert len(node.running) == 4 and story.jobs_on(node) == {wide, other}
    why = story.ask(WhyJob(waiting))
    assert "The limit few allows ann 3 cores" in why.message
    assert why.expected_start == story.cluster.head.state.wall(
        story.cluster.head.disk.record(wide).deadline
    )


def test_a_job_that_could_never_fit_is_refused(limited):
    story, _ = limited(cores=4, runtime=100.0, queued_jobs=1, core_hours=0.1)
    for refused, terms, words in (
        (task(1, 5), {}, "4 cores"),
        (task(1), {"exclusive": True}, "whole of its nodes"),
        (task(1), {"runtime": 101.0}, "to run"),
        (task(1, 4), {}, "0.1 core hours"),
    ):
        with pytest.raises(Refused, match=words):
            create(story, refused, **terms)
    running = story.submit(ANN, task(50))
    story.run_for(5)
    with pytest.raises(Refused, match="to run"):
        story.ask(ModifyJob(running, JobSpec(runtime=200.0)), ANN)
    create(story, task(1), hold=True)
    with pytest.raises(Refused, match="1 queued job"):
        create(story, task(1), hold=True)


def test_a_sweep_stops_when_its_hours_are_spent_and_a_restart_forgets_none(limited):
    story, node = limited(core_hours=0.05, period="year")
    job = story.submit(ANN, sweep(5))
    story.run_for(10)
    story.cluster.head.crash()
    story.run_for(90)

    assert story.state_of(job) is State.QUEUED and not node.running
    assert 180 <= story.cluster.head.disk.record(job).usage.core_seconds < 280
    assert "anew with the next year" in story.ask(WhyJob(job)).message


def test_a_sweep_makes_room_under_a_shared_limit(limited):
    story, _ = limited(("ann", "bo"), "lab", per="all", cores=4)
    story.submit(ANN, sweep(5))
    story.run_for(5)
    job = story.submit(BO, task(1, 2))
    story.run_for(30)

    assert story.state_of(job) is State.FINISHED


def test_only_a_preemptible_job_borrows_past_a_limit(limited):
    story, node = limited(cores=2, borrow=True)
    first, _ = story.submit(ANN, task(100, 2)), story.submit(ANN, task(100))
    borrower = story.submit(ANN, task(100, 4), preemptible=True)
    story.run_for(5)

    assert story.jobs_on(node) == {first, borrower}


def test_an_exclusive_job_is_charged_for_its_whole_node_while_it_runs(limited):
    story, _ = limited(cores=8)
    job = create(story, task(100), exclusive=True)
    story.run_for(70)
    assert 0 < story.cluster.head.disk.record(job).usage.core_seconds <= 8 * 70

    story.run_until(lambda: story.state_of(job).has_ended)
    assert story.cluster.head.disk.record(job).usage.core_seconds == pytest.approx(800, abs=10)


def test_a_job_that_asks_for_no_time_limit_is_told_of_the_one_that_it_gets(limited):
    story, _ = limited(runtime=120.0)
    for runtime, is_told in ((0.0, True), (None, False)):
        spec = JobSpec(name=f"for-{runtime}", tasks=[task(1)], runtime=runtime)
        accepted = story.ask(CreateJob(spec, Origin()), ANN)
        assert accepted.job.runtime_seconds == 120
        assert ("time limit of 2m" in "".join(accepted.warnings)) == is_told


def test_spent_hours_are_named_before_a_limit_that_a_jobs_end_would_lift(limited):
    story, _ = limited(cores=1, core_hours=0.001)
    story.submit(ANN, task(100))
    story.run_for(30)
    assert "core hours" in story.ask(WhyJob(story.submit(ANN, task(1)))).message


def test_a_full_shared_limit_holds_up_only_those_under_it(limited):
    story, node = limited(who=("ann", "bo"), per="all", cores=2)
    first = story.submit(ANN, task(20, 2))
    waiting = [story.submit(user, task(1)) for user in (ANN, BO, ANN)]
    outside = story.submit(USERS[3], task(10))
    story.run_for(5)

    assert story.jobs_on(node) == {first, outside}
    story.run_until(lambda: all(story.state_of(job) is State.FINISHED for job in waiting))


def test_only_members_charge_a_project():
    with checked_world(seed=0) as world:
        story = Story(world, projects={"chem": Project(members=Who(("bo",)))})
        story.add_node(1)
        with pytest.raises(NotPermitted, match="ann is not a member"):
            create(story, task(1), project="chem")
        own = create(story, task(1), project="label", hold=True)
        with pytest.raises(NotPermitted, match="ann is not a member"):
            story.ask(ModifyJob(own, JobSpec(project="chem")), ANN)
        member = story.submit(BO, task(1), project="chem")
        story.run_until(lambda: story.state_of(member) is State.FINISHED)


def reserve_for_ann(story):
    story.run_for(1)
    story.ask(AddReservation("class", 5000.0, who=["*"], all_nodes=True))


def test_a_job_in_a_reservation_cannot_borrow_so_its_limits_bind_it(limited):
    story, _ = limited(cores=2, runtime=100.0, borrow=True)
    reserve_for_ann(story)
    outside = create(story, task(1, 4), preemptible=True, hold=True)
    with pytest.raises(Refused, match="2 cores"):
        story.ask(ModifyJob(outside, JobSpec(reservation="class")), ANN)
    for preemptible in (True, False):
        with pytest.raises(Refused, match="2 cores") as refusal:
            create(story, task(1, 4), preemptible=preemptible, reservation="class")
        assert "--preemptible" not in refusal.value.remedy

    endless = create(story, task(1), preemptible=True, reservation="class")
    story.run_for(10)
    assert story.state_of(endless) is State.FINISHED


def test_a_job_that_lacks_the_hours_holds_up_no_shorter_one_in_its_reservation(limited):
    story, _ = limited(core_hours=1.0)
    reserve_for_ann(story)
    first, long, short = (
        create(story, task(seconds), runtime=runtime, reservation="class")
        for seconds, runtime in ((500, 2000.0), (1, 2000.0), (1, 50.0))
    )
    story.run_for(10)
    states = [story.state_of(job) for job in (first, long, short)]
    assert states == [State.RUNNING, State.QUEUED, State.FINISHED]


def test_a_job_that_can_only_borrow_is_told_so(limited):
    story, _ = limited(cores=2, borrow=True)
    story.submit(BO, task(100, 8))
    story.run_for(2)
    borrower = create(story, task(1, 4), preemptible=True)
    story.run_for(2)
    assert "waits to borrow" in story.ask(WhyJob(borrower)).message


def test_a_project_keeps_the_charge_for_the_time_before_a_job_left_it(limited):
    story, _ = limited(("project:chem",), core_hours=0.01, period="year")
    job = story.submit(ANN, task(100, 8), project="chem")
    story.run_for(20)
    story.ask(ModifyJob(job, JobSpec(project="other")), ANN)
    story.run_until(lambda: story.state_of(job).has_ended)

    [use] = story.cluster.head.state.usage.hours.values()
    assert use.core_seconds == pytest.approx(8 * 20, abs=16)
    assert story.cluster.head.disk.record(job).usage.core_seconds == pytest.approx(800, abs=10)


def test_an_exclusive_task_is_refused_if_its_jobs_nodes_would_then_pass_a_limit(limited):
    story, first = limited(cores=10)
    nodes = first, story.add_node(8)
    job = story.submit(ANN, task(100, 5), task(100, 5))
    story.run_until(lambda: all(node.running for node in nodes))
    story.ask(AddTasks(job, [task(1)], Origin()), ANN)

    with pytest.raises(Refused, match="few allows ann 10 cores"):
        story.ask(AddTasks(job, [task(1, exclusive=True)], Origin()), ANN)
