"""Reservations and maintenance, told as stories on the simulated cluster."""

from datetime import UTC, datetime

import pytest

from hpcnode.head.views import planning
from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.states import Cause, State, Wait
from hpcnode.model.sweep import parse_sweep
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin.reservations import AddReservation, ListReservations, RemoveReservation
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ROOT, ANN, BO = USERS[:3]
CLASS = {"who": ["project:class"]}
IN_CLASS = {"project": "class", "reservation": "class"}


@pytest.fixture
def story():
    with checked_world(seed=0) as world:
        story = Story(world, preempt_grace=3.0)
        story.node = story.add_node(cores=4)
        story.run_for(1)
        yield story
        print(world.story())  # Shown if the test fails.


def reserve(story, name, begins_in, seconds, **terms):
    start = datetime.fromtimestamp(story.cluster.head.clocks.wall() + begins_in, UTC)
    terms = terms if "cores" in terms or "nodes" in terms else {"all_nodes": True, **terms}
    return story.ask(AddReservation(name, seconds, start, **terms))


def view(story, job):
    return story.ask(r.ViewJob(job))


def started(story, job):
    story.run_until(lambda: story.state_of(job) is not State.QUEUED)
    return view(story, job).started_at


def create(story, owner, *tasks, **terms):
    """Without the story's defaults, and with the reply."""
    spec = JobSpec(name=f"made at {story.world.now}", tasks=list(tasks), **terms)
    return story.ask(r.CreateJob(spec, Origin()), owner)


def is_at(moment, expected):
    return 0 <= (moment - expected).total_seconds() + 0.001 < 0.1


def test_only_what_ends_in_time_starts_before_maintenance_and_the_rest_at_its_end(story):
    window = reserve(story, "repair", 21.3, 10).reservation
    endless, long = story.submit(ANN, task(1, 2)), story.submit(ANN, task(1), runtime=25.0)
    short = story.submit(BO, task(1), runtime=15.0)

    assert started(story, short) < window.start
    why = story.ask(r.WhyJob(endless))
    assert "maintenance repair" in why.message
    assert is_at(why.expected_start, window.end)
    assert view(story, long).waits_for is Wait.RESERVATION
    assert is_at(started(story, endless), window.end)
    assert is_at(started(story, long), window.end)
    assert story.ask(ListReservations()) == []


def test_a_job_in_a_reservation_starts_with_it_across_a_restart_and_ends_with_it(story):
    window = reserve(story, "class", 60.7, 10, **CLASS).reservation
    job = story.submit(ANN, task(1000), **IN_CLASS)
    assert "reservation class" in story.ask(r.WhyJob(job)).message
    story.cluster.head.crash()

    assert is_at(started(story, job), window.start)
    story.run_until(lambda: story.state_of(job).has_ended)
    ended = view(story, job)
    assert (ended.cause, ended.message) == (
        Cause.JOB_TIME_LIMIT,
        "The job reached the end of its reservation.",
    )
    assert (ended.ended_at - window.end).total_seconds() < 5


def test_reserved_cores_are_kept_from_others_and_bound_their_own_jobs(story):
    reserve(story, "class", 0, 100, cores=2, **CLASS)
    others = [story.submit(BO, task(50)) for _ in range(3)]
    # They ask for nothing shared, and still use the part of the node that is theirs.
    own = [create(story, ANN, task(50), **IN_CLASS).job.id for _ in range(3)]
    story.run_for(2)
    assert story.jobs_on(story.node) == {*others[:2], *own[:2]}

    story.ask(r.Cancel(r.Instances(others[0])))
    story.ask(r.Cancel(r.Instances(others[2])))
    story.run_for(10)
    assert story.state_of(own[2]) is State.QUEUED
    assert view(story, own[2]).message == "reservation class is full"


def test_a_sweep_with_limited_instances_runs_up_to_a_weekly_class_and_after_it(story):
    added = reserve(story, "class", 20, 10, every="week", **CLASS)
    starts = []
    story.cluster.watcher.on_start.append(lambda *_: starts.append(story.world.now))
    begins = story.world.now + 20
    sweep = story.submit(BO, task(2, runtime=3.0, sweep=parse_sweep("1-60")))
    endless = create(story, BO, task(1))

    story.run_until(lambda: story.state_of(sweep).has_ended)

    assert story.state_of(sweep) is State.FINISHED
    assert len(starts) == 60
    assert sum(start < begins for start in starts) >= 28
    assert not [start for start in starts if begins - 3 < start < begins + 9.9]
    assert "no time limit can never start" in added.warnings[0]
    assert "will not start" in endless.warnings[0]
    assert "will not start" in story.ask(r.WhyJob(endless.job.id)).message


def test_the_reason_names_the_reservation_that_decides_the_wait(story):
    reserve(story, "repair", 0, 10)
    reserve(story, "class", 20, 10, every="day", **CLASS)
    jobs = [story.submit(BO, task(1), runtime=runtime) for runtime in (5.0, 50.0, None)]
    assert [view(story, job).message for job in jobs] == [
        "after maintenance repair",
        "after reservation class",
        "never fits before reservation class",
    ]


def test_overlapping_jobs_are_named_and_start_nothing_more_once_it_has_begun(story):
    sweep = story.submit(BO, task(4, sweep=parse_sweep("1-12"), max_parallel=2))
    story.submit(BO, task(2), runtime=3.0)
    story.run_until(lambda: len(story.node.running) == 3)

    assert reserve(story, "repair", 5, 30).reservation.overlapping_jobs == [sweep]
    story.run_for(12)
    assert not story.node.running
    story.run_until(lambda: story.state_of(sweep) is State.FINISHED)


def test_a_job_neither_grows_nor_is_extended_into_a_reservation(story):
    other = story.add_node(cores=2)
    reserve(story, "repair", 50, 10, nodes=[other.name])
    sweep = story.submit(BO, task(3, sweep=parse_sweep("1-12")), runtime=100.0)
    story.run_until(lambda: story.node.running)
    short = story.submit(ANN, task(20), runtime=30.0)
    story.run_until(lambda: other.running)

    assert story.jobs_on(other) == {short}
    with pytest.raises(Refused, match="maintenance repair"):
        story.ask(r.ModifyJob(short, JobSpec(runtime=60.0)))
    assert view(story, sweep).nodes == [story.node.name]


def test_the_promise_to_the_head_job_falls_after_a_reservation_that_it_would_meet(story):
    window = reserve(story, "repair", 30, 10).reservation
    story.submit(BO, task(19, 2), runtime=20.0)
    wide = story.submit(ANN, task(1, 4), runtime=15.0)
    filler = story.submit(BO, task(1), runtime=25.0)

    assert is_at(story.ask(r.WhyJob(wide)).expected_start, window.end)
    assert started(story, filler) < window.start
    assert is_at(started(story, wide), window.end)


def test_removal_lets_waiting_jobs_go_on_as_ordinary_ones(story):
    reserve(story, "class", 1000, 10, **CLASS)
    own, other = story.submit(ANN, task(1), **IN_CLASS), story.submit(BO, task(1))
    story.ask(RemoveReservation("class"))
    story.run_until(lambda: {story.state_of(own), story.state_of(other)} == {State.FINISHED})


@pytest.mark.parametrize(
    ("cores", "terms", "error", "words"),
    [
        (1, {"reservation": "class"}, NotPermitted, "only for project:class"),
        (1, {"reservation": "repair"}, NotPermitted, "for maintenance"),
        (1, {"reservation": "klass"}, NotFound, "no reservation"),
        (3, IN_CLASS, Refused, "holds 2 cores"),
    ],
)
def test_a_job_that_may_not_use_a_reservation_is_refused(story, cores, terms, error, words):
    reserve(story, "class", 10, 10, cores=2, **CLASS)
    reserve(story, "repair", 30, 10)
    with pytest.raises(error, match=words):
        create(story, ANN, task(1, cores), **terms)


@pytest.mark.parametrize(
    ("name", "begins_in", "seconds", "terms", "error", "words"),
    [
        ("new", 14 * 86400 + 105, 10, {}, Refused, "overlap reservation class"),
        ("new", 86400 + 100, 10, {"cores": 3, "every": "day"}, Refused, "has 2 beside"),
        ("class", 0, 10, {}, Refused, "already"),
        ("a b", 0, 10, {}, BadInput, "cannot name"),
        ("new", -20, 10, {}, BadInput, "has passed"),
        ("new", 0, 86400, {"every": "day"}, BadInput, "no gap"),
        ("new", 0, 10, {"cores": 1, "all_nodes": True}, BadInput, "one of"),
        ("new", 0, 10, {"nodes": ["nowhere"]}, NotFound, "no node"),
        ("new", 0, 10, {"who": ["nobody-at-all"]}, BadInput, "no user"),
    ],
)
def test_a_bad_reservation_is_refused(story, name, begins_in, seconds, terms, error, words):
    reserve(story, "class", 100, 10, cores=2, every="week", **CLASS)
    with pytest.raises(error, match=words):
        reserve(story, name, begins_in, seconds, **terms)
    assert [each.name for each in story.ask(ListReservations())] == ["class"]


def test_a_preemptible_job_borrows_a_reservation_until_one_of_its_jobs_needs_it(story):
    reserve(story, "class", 5, 100, every="week", **CLASS)
    borrower = story.submit(BO, task(1000, 4), preemptible=True)
    story.run_for(10)
    assert story.jobs_on(story.node) == {borrower}

    own = story.submit(ANN, task(50), **IN_CLASS)
    story.run_for(8)
    assert story.jobs_on(story.node) == {own}
    assert story.state_of(borrower) is State.QUEUED


def test_a_preemptible_job_runs_until_maintenance_and_again_after_it(story):
    reserve(story, "repair", 30, 20)
    story.node.seconds_to_stop = (0.1,)
    borrower = story.submit(BO, task(1000), preemptible=True)
    story.run_for(24)
    assert story.jobs_on(story.node) == {borrower}
    story.run_for(6)
    assert not story.node.running
    story.run_for(19)
    assert not story.node.running
    story.run_for(2)
    assert story.jobs_on(story.node) == {borrower}


def test_a_loan_of_reserved_cores_does_not_drive_a_sweep_off_the_others(story):
    reserve(story, "class", 0, 100, cores=2, **CLASS)
    sweep = story.submit(BO, task(2, runtime=3.0, sweep=parse_sweep("1-12")))
    began = started(story, sweep)
    borrower = story.submit(ANN, task(1000, 2), preemptible=True)
    story.run_for(2)
    reserve(story, "later", 500, 10)  # Every running job is looked at again.
    story.run_for(5)
    assert story.jobs_on(story.node) == {sweep, borrower}
    assert view(story, sweep).started_at == began


def test_a_pass_does_not_read_the_jobs_that_a_reservation_keeps_out(story):
    reserve(story, "repair", 50, 20)
    long = [story.submit(ANN, task(1), runtime=500.0) for _ in range(3)]
    story.run_for(1)
    assert not list(story.cluster.head.state.queue.waiting.ordered(skip_parked=True))

    short = story.submit(ANN, task(1), runtime=5.0)
    story.run_for(10)
    assert [story.state_of(job) for job in (short, *long)] == [State.FINISHED, *[State.QUEUED] * 3]
    story.run_until(lambda: all(story.state_of(job) is State.FINISHED for job in long))


def test_nor_those_that_wait_for_theirs_to_begin(story):
    reserve(story, "class", 50, 20, **CLASS)
    jobs = [story.submit(ANN, task(1, 4), **IN_CLASS) for _ in range(2)]
    story.run_for(1)
    assert not planning.cluster(story.cluster.head.state, skip_parked=True).in_reservations()
    story.run_for(60)
    assert {story.state_of(job) for job in jobs} == {State.FINISHED}
