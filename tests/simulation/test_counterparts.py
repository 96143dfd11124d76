"""`depend_each` and `after_each`: each index goes its own way."""

from datetime import UTC, datetime

import pytest

from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.states import Cause, State
from hpcnode.model.sweep import parse_sweep
from hpcnode.protocol import requests as r
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ROOT = USERS[0]
FINISHED, FAILED, CANCELLED = State.FINISHED, State.FAILED, State.CANCELLED


@pytest.fixture
def story():
    with checked_world(seed=0) as world:
        yield Story(world)
        print(world.story())  # Shown if the test fails.


def sweep(name, seconds=1, indices="10-30:10", **terms):
    return task(seconds, name=name, sweep=parse_sweep(indices), **terms)


def states(story, job, number):
    return [row.state for row in story.ask(r.ListTasks(job, task=number, expand=True))]


def one(job, number, index):
    return r.Instances(job, number, parse_sweep(str(index)))


def steer(story, request):
    story.cluster.users.send(ROOT, request, job=request.target.job)
    story.run_for(0.5)


def running(node):
    return {process.instance for process in node.running}


def restart_head(story):
    story.cluster.head.crash()
    story.run_until(lambda: story.cluster.head.state)


def test_an_instance_starts_while_the_other_counterparts_still_run(story):
    node = story.add_node(cores=4)
    job = story.submit(ROOT, sweep("a", 20, max_parallel=1), sweep("b", 20, depend_each=["a"]))

    story.run_until(lambda: running(node) == {(job, 1, 1), (job, 2, 0)})
    restart_head(story)  # The watcher sees to it that nothing starts early.

    story.run_until(lambda: story.state_of(job) is FINISHED)


def test_a_failure_stops_only_its_own_index_and_a_requeue_takes_that_up_again(story):
    story.add_node(cores=4)
    chain = sweep("a", 5), sweep("b", depend_each=["a"]), sweep("c", depend_each=["b"])
    job = story.submit(ROOT, *chain, task(1, depend=["c"]))
    steer(story, r.Cancel(one(job, 1, 20)))
    steer(story, r.Cancel(one(job, 3, 10)))
    story.run_until(lambda: story.state_of(job).has_ended)
    assert states(story, job, 2) == [FINISHED, FAILED, FINISHED]
    assert states(story, job, 3) == [CANCELLED, FAILED, FINISHED]
    view = story.ask(r.ViewTask(job, 2, 20))
    assert view.cause is Cause.DEPENDENCY and "in task 'a' was cancelled" in view.message

    steer(story, r.Requeue(one(job, 1, 20)))
    story.run_until(lambda: story.state_of(job).has_ended)
    assert states(story, job, 3) == [CANCELLED, FINISHED, FINISHED]


def test_where_dependencies_only_order_a_failure_stops_nothing(story):
    story.add_node(cores=2)
    tasks = sweep("a", 5), sweep("b", depend_each=["a"])
    job = story.submit(ROOT, *tasks, fail_dependent_tasks=False)
    steer(story, r.Cancel(one(job, 1, 30)))
    story.run_until(lambda: story.state_of(job).has_ended)
    assert states(story, job, 2) == [FINISHED] * 3


def test_ten_million_pairs_are_a_few_ranges(story):
    node = story.add_node(cores=2)
    many = "1-10000000"
    job = story.submit(
        ROOT, sweep("a", 1, many, max_parallel=1), sweep("b", 1, many, depend_each=["a"])
    )
    story.run_until(lambda: (job, 2, 2) in running(node))
    steer(story, r.Cancel(r.Instances(job, 1, parse_sweep("100-9000000"))))
    assert story.cluster.head.disk.progress(job, 2).failed.edges == [99, 9_000_000]


def test_a_job_holds_nothing_while_all_its_instances_wait_for_another_job(story):
    node = story.add_node(cores=2)
    first = story.submit(ROOT, sweep("a", 20, max_parallel=1))
    second = story.submit(ROOT, sweep("b"), after_each=[first])
    assert f"same index in job {first}" in str(story.ask(r.WhyJob(second)))

    story.run_until(lambda: running(node) == {(first, 1, 1), (second, 1, 0)})
    story.run_until(lambda: story.state_of(second) is State.QUEUED)
    assert second not in story.cluster.head.state.queue.allocations
    restart_head(story)
    steer(story, r.Cancel(one(first, 1, 30)))

    story.run_until(lambda: story.state_of(second).has_ended)
    assert states(story, second, 1) == [FINISHED, FINISHED, FAILED]


def test_a_job_that_has_ended_still_decides_each_index(story):
    story.add_node(cores=4)
    first = story.submit(ROOT, sweep("a", 5))
    steer(story, r.Cancel(one(first, 1, 10)))
    story.run_until(lambda: first not in story.cluster.head.state.jobs.by_id)
    second = story.submit(ROOT, sweep("b"), after_each=[first])
    story.run_until(lambda: story.state_of(second).has_ended)
    assert states(story, second, 1) == [FAILED, FINISHED, FINISHED]

    for job in (first, second):
        steer(story, r.Requeue(r.Instances(job)))
    story.run_until(lambda: story.state_of(second) is FINISHED)


def test_an_administrator_may_delay_a_job_that_waits_for_another(story):
    story.add_node(cores=1)
    first = story.submit(ROOT, sweep("a"), hold=True)
    second = story.submit(USERS[1], sweep("b"), after_each=[first])
    moment = datetime(2200, 1, 1, tzinfo=UTC)
    story.ask(r.ModifyJob(second, JobSpec(hold_until=moment)))
    assert story.ask(r.ExportJob(second)).hold_until == moment


def test_what_cannot_be_paired_is_refused(story):
    story.add_node(cores=1)
    plain, swept = (story.submit(ROOT, each, hold=True) for each in (task(1), sweep("a")))
    follower = story.submit(ROOT, sweep("b"), after_each=[swept])

    def job(*tasks, **terms):
        return r.CreateJob(JobSpec(tasks=list(tasks), **terms), Origin(), True)

    for request, said in [
        (job(sweep("a"), sweep("b", 1, "1-3", depend_each=["a"])), "the same indices"),
        (job(task(1, name="a"), sweep("b", depend_each=["a"])), "'a' is not a sweep"),
        (job(sweep("a"), task(1, depend_each=["a"])), "it is not a sweep"),
        (job(sweep("a", depend_each=["z"])), "no task has that name"),
        (job(sweep("a", depend=["b"]), sweep("b", depend_each=["a"])), "cycle"),
        (job(sweep("b"), after_each=[plain]), "has no sweep"),
        (job(task(1), after_each=[swept]), "needs a sweep"),
        (job(sweep("b", 1, "1-3"), after_each=[swept]), "the same indices"),
        (r.AddTasks(follower, [sweep("c", 1, "1-3")], Origin()), "the same indices"),
        (r.ModifyJob(swept, JobSpec(after=[follower])), "wait for itself"),
    ]:
        with pytest.raises(BadInput, match=said):
            story.ask(request)


def test_a_node_of_the_first_release_gets_no_grid(story):
    old = story.add_node(cores=4, protocol=1)
    new = story.add_node(cores=1)
    story.run_for(1)
    job = story.submit(ROOT, task(1, grid={"a": "1-3"}))
    story.run_until(lambda: new.running)
    assert [process.start.item for process in new.running] == [{"a": "1"}]
    assert not story.world.run_until(story.world.now + 10, lambda: old.running)
    assert story.state_of(job) is FINISHED
