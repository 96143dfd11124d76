"""Owned nodes, borrowing and pre-emption, told as stories on the simulated cluster."""

import pytest
from msgspec import structs

from hpcnode.head.views.nodes import node_owners
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.settings.sharing import NodeOwner, SharingLimit
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.model.who import Who
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin.reservations import AddReservation
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ROOT, ANN, BO, CY = USERS
GRACE = 3.0


@pytest.fixture
def begin():
    """Makes nodes of these sizes, and gives the story and them. The last is Ann's if `owned`."""
    with checked_world(seed=0) as world:

        def make(*sizes, owned=False, borrow=True, **params):
            last = f"home-{'abc'[len(sizes) - 1]}"
            owner = NodeOwner(who=Who(("ann",)), nodes=(last,), borrow=borrow)
            story = Story(world, owners=(owner,) if owned else (), preempt_grace=GRACE, **params)
            nodes = [story.add_node(cores) for cores in sizes]
            story.run_for(1)
            return story, *nodes

        yield make
        print(world.story())  # Shown if the test fails.


def view(story, job):
    return story.ask(r.ViewJob(job))


def create(story, owner, *tasks, **terms):
    return story.ask(r.CreateJob(JobSpec(tasks=list(tasks), **terms), Origin()), owner)


def start(story, owner, *tasks, **terms):
    job = story.submit(owner, *tasks, **terms)
    story.run_until(lambda: any(job in story.jobs_on(node) for node in story.cluster.nodes))
    return job


def causes(story, job):
    rows = story.cluster.head.disk.query("SELECT cause FROM attempts WHERE job=?", job)
    return sorted(cause for (cause,) in rows)


def finish(story, *jobs):
    story.run_until(lambda: all(story.state_of(job).has_ended for job in jobs))
    assert {story.state_of(job) for job in jobs} == {State.FINISHED}


def test_an_owner_prefers_her_own_node_and_others_are_told_whose_it_is(begin):
    story, _, hers = begin(2, 4, owned=True, borrow=False)
    assert story.jobs_on(hers) == set()
    assert {start(story, ANN, task(50))} == story.jobs_on(hers)

    only_there = create(story, BO, task(1), asked_nodes=[hers.name], preemptible=True)
    spanning = start(story, BO, task(50, 2))
    behind = story.submit(BO, task(1))

    assert "home-b belongs to ann" in only_there.warnings[0]
    assert "home-b belongs to ann" in story.ask(r.WhyJob(only_there.job.id)).message
    why = story.ask(r.WhyJob(behind)).message
    assert f"held by job {spanning}" in why
    assert "home-b, which belongs to ann" in why
    assert [node.owner for node in story.ask(r.ListNodes())] == ["", "ann"]


def test_the_youngest_loans_that_suffice_are_taken_back(begin):
    story, node = begin(4, owned=True)
    oldest, large, small = (
        start(story, BO, task(40, cores), preemptible=True) for cores in (1, 2, 1)
    )
    hers = story.submit(ANN, task(5, 2))
    asked_at = story.world.now

    why = story.ask(r.WhyJob(hers))
    assert f"lent to job {large}, which is being pre-empted" in why.message
    assert why.expected_start is not None
    story.run_until(lambda: hers in story.jobs_on(node))

    assert story.jobs_on(node) == {oldest, small, hers}
    assert GRACE - 0.5 < story.world.now - asked_at < GRACE + 0.5
    finish(story, oldest, large, small)
    assert [view(story, job).preempted for job in (oldest, large, small)] == [0, 1, 0]
    assert causes(story, large) == [Cause.PREEMPTED, Cause.SUCCESS]


def test_nobody_is_preempted_while_there_is_room_elsewhere(begin):
    story, public, _ = begin(2, 2, owned=True)
    first = start(story, CY, task(5, 2))
    loan = start(story, BO, task(40, 2), preemptible=True)
    finish(story, first)

    assert {start(story, ANN, task(1, 2))} == story.jobs_on(public)
    assert view(story, loan).borrowing
    assert view(story, loan).preempted == 0


def test_a_preempted_sweep_keeps_its_place_and_what_has_finished(begin):
    story, node = begin(2, owned=True)
    sweep = start(story, BO, task(10, sweep=parse_sweep("1-6")), preemptible=True)
    later = story.submit(CY, task(1, 2), preemptible=True)
    story.run_for(12)
    finish(story, story.submit(ANN, task(1, 2)))

    story.run_until(lambda: node.running)
    assert story.jobs_on(node) == {sweep}
    finish(story, sweep, later)
    assert causes(story, sweep) == [Cause.PREEMPTED] * 2 + [Cause.SUCCESS] * 6


def test_a_sweep_grows_into_idle_nodes_and_an_owners_sweep_takes_them_all_back_at_once(begin):
    story, public, hers = begin(1, 4, owned=True)
    sweep = start(story, BO, task(30, sweep=parse_sweep("1-3")), preemptible=True)
    story.run_until(lambda: len(hers.running) == 2)
    single = start(story, CY, task(30), preemptible=True)

    owners = start(story, ANN, task(30, sweep=parse_sweep("1-4")))
    assert view(story, owners).cores == 1
    story.run_for(GRACE + 1)

    assert view(story, owners).cores == 4
    assert story.jobs_on(public) == {sweep}
    finish(story, sweep, single, owners)


def wide_job_waits(story):
    """Half of the node is idle, and kept for the wide job."""
    running = start(story, ANN, task(20, 2), runtime=30.0)
    return running, story.submit(ANN, task(5, 4), runtime=10.0)


def test_cores_kept_for_the_head_job_are_lent_to_a_job_only_until_it_has_lost_them_once(begin):
    story, node = begin(4)
    _, wide = wide_job_waits(story)
    loan = start(story, BO, task(100, 2), preemptible=True)
    next_running = story.submit(ANN, task(20, 2), runtime=30.0)
    story.run_until(lambda: wide in story.jobs_on(node))

    assert story.world.now < 1 + 20 + GRACE + 1
    assert view(story, loan).state is State.QUEUED
    finish(story, loan, next_running)
    assert view(story, loan).preempted == 1


def test_a_loan_that_nobody_needs_becomes_ordinary_and_keeps_its_progress(begin):
    story, _ = begin(4)
    _, wide = wide_job_waits(story)
    loan = start(story, BO, task(100, 2), preemptible=True)
    assert view(story, loan).borrowing

    story.ask(r.Cancel(r.Instances(wide)))
    story.run_for(1)
    assert not view(story, loan).borrowing

    finish(story, loan, story.submit(ANN, task(1, 4)))
    assert causes(story, loan) == [Cause.SUCCESS]


def test_a_loan_is_converted_before_a_younger_job_has_its_turn(begin):
    story, _ = begin(4)
    _, wide = wide_job_waits(story)
    loan = start(story, BO, task(100, 2), preemptible=True)
    younger = story.submit(CY, task(1, 2))

    story.ask(r.Cancel(r.Instances(wide)))

    finish(story, loan, younger)
    assert causes(story, loan) == [Cause.SUCCESS]


def test_a_loan_of_licences_alone_is_not_converted_in_the_head_jobs_way(begin):
    """The borrower cannot start on the node that it was lent, and waits for another."""
    story, _, small = begin(2, 1)
    small.lacks_mount = True
    start(story, ANN, task(20, 2), runtime=30.0)
    head = story.submit(ANN, task(1, 2), license={"tool": 3})
    loan = story.submit(BO, task(1), license={"tool": 1}, preemptible=True)
    story.run_until(lambda: causes(story, loan))

    finish(story, head)

    assert not story.state_of(loan).has_ended
    finish(story, loan)
    assert story.state_of(head) is story.state_of(loan) is State.FINISHED


def test_a_job_borrows_an_owned_node_if_every_other_would_pass_its_limit(begin):
    limit = SharingLimit(name="each", who=Who(("*",)), cores=2)
    story, _, _ = begin(4, 2, owned=True, limits=(limit,))

    [warning] = create(story, BO, task(1), name="plain", exclusive=True).warnings
    accepted = create(story, BO, task(1), exclusive=True, preemptible=True)

    assert "will wait. The limit each allows bo 2 cores" in warning and not accepted.warnings
    finish(story, accepted.job.id)
    assert causes(story, accepted.job.id) == [Cause.SUCCESS]


def test_an_owners_job_starts_on_the_only_nodes_that_are_within_its_maximum(begin):
    """Its own node comes first, but fits only beside one that a search from there passes over."""
    story, *_ = begin(6, 1, 2, owned=True)
    two_nodes = TaskSpec(command=["steady", "10"], nodes=Span(2, 2))

    job = start(story, ANN, two_nodes, cores=Span(None, 3))

    assert sorted(view(story, job).nodes) == ["home-b", "home-c"]


def test_a_required_node_of_an_owner_is_warned_of_though_the_job_excludes_it(begin):
    story, _, owned = begin(2, 2, owned=True)
    there = task(1, required_nodes=[owned.name])

    [warning] = create(story, BO, there, excluded_nodes=[owned.name]).warnings

    assert "home-b belongs to ann" in warning


def test_room_past_a_limit_is_lent_until_another_user_needs_it_or_the_limit_allows_it(begin):
    limit = SharingLimit(name="each", who=Who(("*",)), cores=2, borrow=True)
    story, node = begin(4, limits=(limit,))
    within = start(story, BO, task(30, 2))
    older, younger = (start(story, BO, task(100), preemptible=True) for _ in range(2))

    finish(story, story.submit(CY, task(1)))
    assert [view(story, job).preempted for job in (older, younger)] == [0, 1]

    finish(story, within)
    story.run_for(1)
    assert story.jobs_on(node) == {older, younger}
    assert not any(view(story, job).borrowing for job in (older, younger))


def test_a_sweep_grows_past_its_limit_and_returns_within_it(begin):
    limit = SharingLimit(name="each", who=Who(("*",)), cores=2, borrow=True)
    story, node = begin(4, limits=(limit,))
    sweep = start(story, BO, task(30, sweep=parse_sweep("1-8")), preemptible=True)
    story.run_until(lambda: len(node.running) == 4)

    other = start(story, CY, task(10, 2))
    story.run_for(1)

    assert story.world.now < 10
    assert view(story, sweep).cores == 2
    finish(story, other, sweep)


def test_a_reservations_idle_node_is_lent_until_one_of_its_jobs_comes(begin):
    story, _ = begin(2)
    story.ask(AddReservation("class", 200, None, all_nodes=True, who=["project:class"]))
    loan = start(story, BO, task(50, 2), preemptible=True)

    finish(story, story.submit(ANN, task(1), project="class", reservation="class"))

    finish(story, loan)
    assert causes(story, loan) == [Cause.PREEMPTED, Cause.SUCCESS]


@pytest.mark.parametrize("after", [0.0, 0.002, 1.0, GRACE - 0.01, GRACE + 0.005])
def test_a_preemption_survives_a_crash_of_the_head(begin, after):
    story, _ = begin(1, owned=True)
    loan = start(story, BO, task(50), preemptible=True)
    hers = story.submit(ANN, task(1))
    story.run_for(after)
    story.cluster.head.crash()

    finish(story, hers)
    assert story.world.now < 30
    finish(story, loan)
    assert causes(story, loan) == [Cause.PREEMPTED, Cause.SUCCESS]


def test_a_cancelled_loan_that_may_run_on_is_still_taken_back(begin):
    story, _ = begin(1, owned=True)
    loan = start(story, BO, task(250), preemptible=True)
    story.ask(r.Cancel(r.Instances(loan), graceful=True))

    finish(story, story.submit(ANN, task(1)))

    assert story.world.now < 10
    assert story.state_of(loan) is State.CANCELLED


def test_a_job_that_could_not_be_preempted_or_run_again_is_refused(begin):
    (story,) = begin()
    story.add_node(2, protocol=1)
    with pytest.raises(BadInput, match="not rerunnable"):
        create(story, BO, task(1, rerunnable=False), preemptible=True)
    with pytest.raises(Refused, match="too old for pre-emptible jobs"):
        create(story, BO, task(1), preemptible=True)


def give_to_ann(story, node, *, borrow):
    head = story.cluster.head
    owner = NodeOwner(who=Who(("ann",)), nodes=(node,), borrow=borrow)
    head.config = structs.replace(head.config, owners=(owner,))
    head.service.engine.configure(head.config)
    story.ask(r.ListJobs())


def test_a_preemptible_job_becomes_a_loan_when_its_node_gains_an_owner(begin):
    story, node = begin(2)
    other = start(story, BO, task(1000, 2), preemptible=True)
    give_to_ann(story, "home-a", borrow=True)
    owners = start(story, ANN, task(50, 2))
    assert story.jobs_on(node) == {owners} and view(story, other).preempted == 1


def test_a_sweep_leaves_a_node_that_gains_an_owner_and_loses_no_work(begin):
    story, node = begin(2)
    other = start(story, BO, task(10, sweep=parse_sweep("1-1000")))
    give_to_ann(story, "home-a", borrow=False)
    story.run_for(30)
    seen = view(story, other)
    assert not node.running and seen.state is State.QUEUED and "ann" in seen.message
    assert seen.usage.attempts == seen.counts["Finished"] > 0


def test_a_reservation_avoids_an_owners_node_and_otherwise_goes_before_the_owner(begin):
    story, free, owned = begin(2, 4, owned=True, borrow=False)
    small = story.ask(AddReservation("small", 500, cores=2, who=["project:b"]))
    large = story.ask(AddReservation("large", 500, cores=4, who=["project:c"]))
    assert not small.warnings and "home-b from the owner" in large.warnings[0]
    first = start(story, BO, task(50, 2), reservation="small", project="b")
    second = start(story, CY, task(50, 4), reservation="large", project="c")
    assert (story.jobs_on(free), story.jobs_on(owned)) == ({first}, {second})


def test_the_owner_is_named_even_while_a_reservation_is_in_the_way_too(begin):
    story, *_ = begin(2, 4, owned=True)
    story.ask(AddReservation("repair", 500, all_nodes=True))
    job = story.submit(BO, task(1, 4))
    assert "home-b belongs to ann" in story.ask(r.WhyJob(job)).message


def test_a_borrower_is_told_of_the_maintenance_that_keeps_it_out(begin):
    story, _ = begin(2, owned=True)
    story.ask(AddReservation("repair", 500, all_nodes=True))
    why = story.ask(r.WhyJob(story.submit(BO, task(1), preemptible=True)))
    assert "maintenance repair" in why.message and why.expected_start


def test_an_owners_unknown_node_is_a_fault_until_it_joins(begin):
    story, _ = begin(2)
    give_to_ann(story, "home-b", borrow=False)
    assert "no node 'home-b'" in "".join(node_owners.faults(story.cluster.head.state))
    story.add_node(2)
    story.run_for(1)
    assert not node_owners.faults(story.cluster.head.state)


@pytest.mark.parametrize("preemptible", [False, True])
def test_a_claim_to_a_lent_account_lets_no_other_job_of_its_owner_in_early(begin, preemptible):
    [story] = begin()
    node = story.add_node(4, accounts=("v1",))
    node.seconds_to_stop = (GRACE,)
    story.run_for(1)
    first = start(story, ROOT, task(10, 2))
    wide = story.submit(CY, task(1, 3))
    lent = start(story, BO, task(100), preemptible=True)
    small = story.submit(CY, task(1), preemptible=preemptible)
    finish(story, first, wide, small, lent)
    assert Cause.PREEMPTED in causes(story, lent)


def test_a_borrower_that_started_without_an_account_has_none_to_share(begin):
    """The node is late to say that it does not know Cy, and Bo then gets its only account."""
    [story] = begin()
    node = story.add_node(5, accounts=("v1",))
    story.run_for(1)
    first = start(story, ROOT, task(60, 2), runtime=70.0)
    wide = story.submit(ROOT, task(1, 5))
    story.run_for(3)
    node.cut_off(4, ["up"])
    without = start(story, CY, task(100), preemptible=True)
    story.run_for(10)
    holder = start(story, BO, task(100), preemptible=True)
    small = story.submit(CY, task(1), runtime=10.0)
    finish(story, first, wide, without, holder, small)


@pytest.mark.parametrize(
    ("preemptible", "borrow", "words"),
    [(False, True, "belongs to ann"), (True, False, "belongs to ann"), (True, True, "limit few")],
)
def test_a_limit_promises_no_start_on_a_node_that_the_owner_keeps(
    begin, preemptible, borrow, words
):
    limit = SharingLimit(name="few", who=Who(("bo",)), running_jobs=1)
    story, *_ = begin(1, 4, owned=True, borrow=borrow, limits=(limit,))
    start(story, BO, task(100), runtime=200.0)
    job = story.submit(BO, task(1), asked_nodes=["home-b"], preemptible=preemptible)

    why = story.ask(r.WhyJob(job))
    assert words in why.message
    assert (why.expected_start is not None) == (preemptible and borrow)


def test_a_list_tells_a_job_that_fits_no_gap_from_one_that_waits_for_the_next(begin):
    story, _ = begin(2)
    story.ask(AddReservation("daily", 600, all_nodes=True, every="day"))
    short, long = (story.submit(BO, task(1), runtime=hours * 3600.0) for hours in (1, 30))

    listed = {job.id: job.message for job in story.ask(r.ListJobs())}
    assert listed == {short: "after maintenance daily", long: "never fits before maintenance daily"}
