"""Bugs that random runs have found, each told as a script that outlives the generator."""

from unittest import mock

import pytest

from hpcnode.head.admission import filters
from hpcnode.head.events import activation
from hpcnode.model.checks.templates import Template
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.gpus import Card, CardUse
from hpcnode.model.settings.sharing import SharingLimit
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Priority, State, TaskKind
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.who import Who
from hpcnode.protocol.admission import PutTemplate
from hpcnode.protocol.requests import (
    Cancel,
    ChangeNodes,
    CreateJob,
    ExportJob,
    Instances,
    ListJobs,
    Requeue,
    WhyJob,
)
from tests.simulation.grid import SimLink
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ROOT, ANN, BO = USERS[:3]


@pytest.fixture
def story():
    with checked_world(seed=0) as world:
        yield Story(world)
        print(world.story())  # Shown if the test fails.


def test_a_job_does_not_grow_around_a_node_that_it_is_releasing(story):
    """It would take one node as it lets go of the other, for ever, and never hold both."""
    _, _, largest = (story.add_node(cores) for cores in (2, 4, 6))
    largest.lacks_mount = True
    story.run_for(1)
    release = TaskSpec(kind=TaskKind.NODE_RELEASE, command=["steady", "2"])
    job = story.submit(ROOT, task(2, 5, sweep=parse_sweep("1-2")), release)

    story.run_until(lambda: story.state_of(job).has_ended)

    assert story.state_of(job) is State.FINISHED


def test_a_late_greeting_from_before_a_reboot_is_not_believed_after_a_roll_back(story):
    node = story.add_node(cores=1)
    story.run_for(1)
    node.cut_off(8, ["up"])
    node.hang_up()
    story.run_until(lambda: node.up)  # This greeting is held up.
    story.run_for(0.5)
    node.cut_until["up"] = 0.0
    node.reboot()
    node.start()
    story.run_for(0.5)
    job = story.submit(ANN, task(30, rerunnable=False))
    story.run_until(lambda: node.running)

    node.cut_off(9)  # So no newer greeting comes first.
    story.cluster.head.fill_disk(1)
    with pytest.raises(HpcnodeError, match="disk is full"):
        story.ask(CreateJob(JobSpec(tasks=[task(1)]), Origin()))

    story.run_until(lambda: story.state_of(job).has_ended)
    assert story.state_of(job) is State.FINISHED


def test_a_site_that_restarts_goes_on_from_the_attempts_that_a_guest_came_with():
    with checked_world(seed=0) as world:
        home = Story(world, name="home", sites={"away": {}})
        away = Story(world, name="away", sites={"home": {}})
        home_node, away_node = home.add_node(cores=1), away.add_node(cores=1, accounts=("v1",))
        prepare = TaskSpec(kind=TaskKind.NODE_PREP, command=["steady", "0.1"])
        job = home.submit(ROOT, task(10), prepare, site="any")
        away.submit(ROOT, task(30), runtime=100.0)
        home.run_for(5)
        SimLink(world, (home.cluster, away.cluster))
        home.ask(ChangeNodes([home_node.name], "pause"))
        home.ask(Requeue(Instances(job)))
        home.run_until(lambda: len(away.cluster.head.disk.records()) == 2)
        assert away.jobs_on(away_node) == {1}

        away.cluster.head.crash()

        home.run_until(lambda: home.state_of(job).has_ended)
        sql = "SELECT task, position, number FROM attempts ORDER BY 1, 2, 3"
        assert home.cluster.head.disk.query(sql) == [(1, 0, 1), (1, 0, 2), (2, 0, 1), (2, 1, 1)]


def test_the_place_in_the_queue_follows_priority_and_leaves_out_held_jobs(story):
    story.add_node(cores=1)
    terms = ({}, {"priority": Priority.LOWEST}, {"hold": True}, {}, {})
    jobs = [story.submit(ANN, task(100), **each) for each in terms]

    def places():
        return [job.queue_position for job in story.ask(ListJobs(ids=jobs))]

    assert places() == [None, 3, None, 1, 2]
    story.ask(Cancel(Instances(jobs[3])))
    assert places() == [None, 2, None, None, 1]


def return_with_a_slow_orphan(story, node):
    """The node is given up while it runs a job of Ann's, whose process then takes long to die."""
    job = story.submit(ANN, task(1000, rerunnable=False))
    story.run_until(lambda: node.running)
    node.seconds_to_stop = (100,)
    node.cut_off(20)
    story.run_until(lambda: story.state_of(job) is State.FAILED)
    story.run_until(lambda: node.running[0].stopped)
    return node.running[0]


def test_a_promised_start_does_not_count_on_an_account_that_orphans_may_still_use(story):
    returned = story.add_node(cores=4, accounts=("v1",))
    orphan = return_with_a_slow_orphan(story, returned)
    other = story.add_node(cores=2, accounts=("v1",))
    story.submit(ROOT, task(20, 2), runtime=30.0, asked_nodes=[other.name])
    story.run_until(lambda: other.running)

    head_job = story.submit(BO, task(50, 2))
    later_job = story.submit(ROOT, task(50, 3), runtime=60.0)
    story.run_for(5)

    assert story.jobs_on(returned) == {orphan.start.job.id, later_job}
    assert story.ask(WhyJob(head_job)).expected_start is not None
    story.run_until(lambda: story.jobs_on(other) == {head_job})


def test_a_job_that_waits_for_orphans_to_die_is_still_the_head_job(story):
    returned = story.add_node(cores=4, accounts=("v1",))
    orphan = return_with_a_slow_orphan(story, returned)
    other = story.add_node(cores=2)
    first_job = story.submit(ROOT, task(20), runtime=30.0, asked_nodes=[other.name])
    story.run_until(lambda: other.running)

    head_job = story.submit(BO, task(50, 2), asked_nodes=[returned.name])
    story.submit(ROOT, task(1, 2), asked_nodes=[other.name])  # Second, so it is promised nothing.
    later_job = story.submit(ROOT, task(50), runtime=60.0, asked_nodes=[other.name])
    story.run_for(5)

    assert story.jobs_on(other) == {first_job, later_job}
    assert story.ask(WhyJob(head_job)).expected_start is None
    story.run_until(lambda: head_job in story.jobs_on(returned))
    assert orphan.result


def test_a_refused_requeue_does_not_give_the_job_its_templates_new_defaults(story):
    story.ask(PutTemplate(Template(name="plain")))
    job = story.submit(ANN, task(50), template="plain")
    story.ask(PutTemplate(Template(name="plain", defaults=JobSpec(project="new"))))

    with pytest.raises(HpcnodeError, match="has no task 9"):
        story.ask(Requeue(Instances(job, task=9)), ANN)

    assert story.ask(ExportJob(job)).project is None


def test_a_refused_cancel_leaves_the_leases_of_its_task_alone(story):
    node = story.add_node(cores=1)
    job = story.submit(ANN, task(50, sweep=parse_sweep("1-3")))
    story.run_until(lambda: node.running)
    last_instance = Cancel(Instances(job, task=1, indices=parse_sweep("3-3")))
    story.ask(last_instance, ANN)

    with pytest.raises(Refused, match="nothing left to cancel"):
        story.ask(last_instance, ANN)

    story.run_for(1)  # Invariant 9 is checked just after the reply.


def test_a_job_is_on_record_as_an_accounts_tenant_only_once_it_starts():
    """A restart forgets what is held for the filter, and would leave such a record open."""
    codes = [activation.KEEP_RESOURCES]

    async def answer(head, question):
        return filters.FilterAnswer(codes[-1], "")

    with checked_world(seed=0) as world, mock.patch.object(filters, "ask", answer):
        story = Story(world, activation_filter="filter")
        head, node = story.cluster.head, story.add_node(cores=2, accounts=("v1",))
        job = story.submit(BO, task(50))
        story.run_until(lambda: head.disk.record(job).held_until)
        assert head.disk.query("SELECT job FROM tenancies") == []

        head.crash()
        codes.append(activation.START)
        story.run_until(lambda: node.running)

        assert head.disk.query("SELECT account, job, ended FROM tenancies") == [("v1", job, None)]


def test_a_running_job_whose_owner_is_then_given_an_account_is_on_record_as_its_tenant(story):
    """The node is late to say that it does not know the owner, so the first job starts without."""
    node = story.add_node(cores=2, accounts=("v1",))
    story.run_for(1)
    node.cut_off(4, ["up"])
    early = story.submit(ANN, task(20, name="first"), task(1, depend=["first"]))
    story.run_for(10)
    disk = story.cluster.head.disk
    assert story.jobs_on(node) == {early} and not disk.query("SELECT job FROM tenancies")
    late = story.submit(ANN, task(1))
    story.run_until(story.cluster.is_at_rest)
    ended = disk.query("SELECT job FROM tenancies WHERE ended IS NOT NULL ORDER BY job")
    assert ended == [(early,), (late,)]


def test_a_request_is_done_once_however_long_the_head_seems_to_have_been_down(story):
    story.add_node(cores=1)
    head, replies = story.cluster.head, []
    call = CreateJob(JobSpec(name="once", tasks=[task(1)]), Origin()).as_call(key="the same")
    head.request(ANN, call, replies.append)
    story.run_until(lambda: replies)
    head.reboot()
    head.clocks.step_to(13 * 3600.0)
    story.run_until(lambda: head.service)
    story.run_for(30)

    head.request(ANN, call, replies.append)
    story.run_for(1)

    assert replies == [replies[0]] * 2
    story.run_for(600)
    assert not head.state.access.replies


def test_a_card_that_comes_back_under_an_exclusive_job_is_not_given_to_it_past_its_limit():
    cards = (Card("0", "A100", 4), Card("1", "A100", 4))
    with checked_world(seed=0) as world:
        story = Story(world, limits=(SharingLimit(name="one", who=Who(("*",)), gpus=1),))
        node, users = story.add_node(cores=2, cards=cards), story.cluster.users
        story.cluster.watcher.card_failed(node, cards[1])
        with mock.patch.object(node, "_card_uses", return_value=(CardUse("1", fault="lost"),)):
            story.run_for(5)
            sweep = task(10, gpus=1, sweep=parse_sweep("1-3"))
            name = users.submit(ANN, JobSpec(tasks=[sweep], exclusive=True))
            story.run_until(lambda: node.running)
        story.run_for(12)

        assert story.cluster.head.state.nodes.by_name[node.name].info.capacity.gpus == 2
        assert len(node.running) == 1
        story.run_until(lambda: story.state_of(users.jobs[name]) is State.FINISHED)
