"""Short runs that bring the planted bugs to light. Without the bug, each breaks no invariant."""

from datetime import UTC, datetime

from hpcnode.model.gpus import Card
from hpcnode.model.settings.sharing import NodeOwner, SharingLimit
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.model.who import Who
from hpcnode.protocol.admin.reservations import AddReservation
from hpcnode.protocol.requests import Cancel, CreateJob, Instances
from tests.simulation.grid import SimLink
from tests.simulation.head import ADMIN
from tests.simulation.invariants.grid import GridWatcher
from tests.simulation.reserving import Reserver
from tests.simulation.story import Story, task
from tests.simulation.users import USERS


def _finish(story):
    cluster = story.cluster
    story.world.run_until(story.world.now + 300, cluster.is_at_rest)
    cluster.check_end()


def _story_with_nodes(world, *cores):
    story = Story(world)
    nodes = [story.add_node(count) for count in cores]
    story.run_for(1)
    return story, *nodes


def a_job_ends_within_its_limit(world):
    story, _ = _story_with_nodes(world, 1)
    story.submit(ADMIN, task(1), runtime=600.0)
    _finish(story)


def a_submission_is_repeated(world):
    story, _ = _story_with_nodes(world, 1)
    call = CreateJob(JobSpec(name="once", tasks=[task(1)]), Origin()).as_call(key="the same")
    for _ in range(2):
        story.cluster.head.request(ADMIN, call, lambda reply: None)
        story.run_for(1)
    _finish(story)


def a_node_reboots_under_a_task(world):
    story, node = _story_with_nodes(world, 1)
    story.submit(ADMIN, task(30, rerunnable=False))
    story.run_until(lambda: node.running)
    node.reboot()
    node.start()
    _finish(story)


def short_instances_run_in_batches(world):
    story, _ = _story_with_nodes(world, 1)
    story.submit(ADMIN, task(0.002, sweep=parse_sweep("1-80")))
    story.submit(ADMIN, *(task(0.002, name=f"t{number}") for number in range(40)))
    _finish(story)


def a_task_fails_beside_an_idle_node(world):
    story, *_ = _story_with_nodes(world, 1, 1)
    story.submit(ADMIN, TaskSpec(command=["false", "1"], rerunnable=False))
    _finish(story)


def two_tasks_share_a_node(world):
    story, _ = _story_with_nodes(world, 2)
    story.submit(ADMIN, task(5), task(5))
    _finish(story)


def one_task_waits_for_another(world):
    story, _ = _story_with_nodes(world, 2)
    story.submit(ADMIN, task(5, name="first"), task(1, depend=["first"]), cores=Span(2, 2))
    _finish(story)


def a_long_job_queues_behind_a_wide_one(world):
    story, _ = _story_with_nodes(world, 2)
    story.submit(ADMIN, task(10), runtime=20.0)
    story.submit(ADMIN, task(1, cores=2), runtime=20.0)
    story.submit(ADMIN, task(1), runtime=100.0)
    _finish(story)


def a_task_spans_two_nodes(world):
    story, *_ = _story_with_nodes(world, 1, 1)
    story.submit(ADMIN, TaskSpec(command=["steady", "1"], nodes=Span(2, 2)))
    _finish(story)


def work_is_lost_on_its_way(world):
    story, node = _story_with_nodes(world, 1)
    node.cut_off(2, ["down"])
    story.submit(ADMIN, task(1))
    story.run_for(1)
    node.hang_up()
    _finish(story)


def requests_are_refused(world):
    """One on an empty head, and one while a job runs."""
    story, _ = _story_with_nodes(world, 1)
    for _ in range(2):
        story.cluster.users.send(ADMIN, Cancel(Instances(999)))
        story.run_for(1)
        story.submit(ADMIN, task(5))
    _finish(story)


def a_lost_node_returns_with_a_result(world):
    story = Story(world)
    lost, other = story.add_node(cores=1), story.add_node(cores=1)
    story.run_for(1)
    job = story.submit(ADMIN, task(30))
    story.run_until(lambda: lost.running)
    lost.cut_off(35)
    story.run_until(lambda: other.running)
    story.run_until(lambda: story.state_of(job).has_ended and not other.running)
    story.run_until(story.cluster.is_at_rest)


def two_sweeps_in_a_row(world):
    story = Story(world)
    story.add_node(cores=2)
    first = task(5, name="first", sweep=parse_sweep("1-3"))
    job = story.submit(ADMIN, first, task(1, sweep=first.sweep, depend_each=["first"]))
    story.run_until(lambda: story.state_of(job).has_ended)
    story.run_until(story.cluster.is_at_rest)


def a_job_is_recalled_over_a_silent_link(world):
    """Home has room for the job again, and has not heard that the other site has started it."""
    home = Story(world, name="home", sites={"away": {}})
    away = Story(world, name="away", sites={"home": {}})
    home_node, away_node = home.add_node(cores=1), away.add_node(cores=1, accounts=("v1",))
    watcher = GridWatcher([home.cluster, away.cluster])
    link = SimLink(world, (home.cluster, away.cluster))
    home.submit(ADMIN, task(8))
    home.run_until(lambda: home_node.running)
    job = home.submit(ADMIN, task(30), site="any")
    home.run_until(lambda: away.cluster.head.state.jobs.by_id)
    link.cut(15)
    home.run_until(lambda: away_node.running)
    home.run_until(lambda: home.state_of(job).has_ended and watcher.is_quiet())
    watcher.check_all_came_home()


def shares_and_a_model_are_asked_for(world):
    story = Story(world)
    story.add_node(cores=6, cards=(Card("0", "A100", 4), Card("1", "H100", 6)))
    story.run_for(1)
    story.submit(ADMIN, task(5, gpus=1, gpu_model=["h100"]))
    jobs = [story.submit(ADMIN, task(5, gpu_share=2)) for _ in range(4)]
    story.run_until(lambda: all(story.state_of(job).has_ended for job in jobs))


def a_sweep_comes_before_maintenance(world):
    story = Story(world)
    node, head = story.add_node(cores=1), story.cluster.head
    start = datetime.fromtimestamp(head.clocks.wall() + 10, UTC)
    Reserver(world, head, story.cluster.users, [node.name]).add(
        AddReservation("repair", 5.0, start, all_nodes=True)
    )
    story.run_for(1)
    story.submit(ADMIN, task(2, runtime=3.0, sweep=parse_sweep("1-9")))
    story.run_for(12)


def an_owner_takes_a_node_back(world):
    story = Story(world, owners=(NodeOwner(who=Who(("root",)), nodes=("home-a",), borrow=True),))
    node = story.add_node(cores=1)
    story.run_for(1)
    story.submit(USERS[1], task(100, retries=1), preemptible=True)
    story.run_until(lambda: node.running)
    story.submit(ADMIN, task(1))
    story.run_until(story.cluster.is_at_rest)


def two_jobs_meet_a_limit(world):
    story = Story(world, limits=(SharingLimit(name="few", who=Who(("*",)), cores=2),))
    story.add_node(4)
    for _ in range(2):
        story.submit(ADMIN, task(10, 2))
    story.run_for(30)


def a_guest_ends_while_the_link_is_down(world):
    home = Story(world, name="home", sites={"away": {}})
    away = Story(world, name="away", sites={"home": {}})
    node = away.add_node(cores=1, accounts=("v1",))
    watcher = GridWatcher([home.cluster, away.cluster])
    link = SimLink(world, (home.cluster, away.cluster))
    home.run_for(5)
    job = home.submit(ADMIN, task(90), site="away")
    home.run_until(lambda: node.running)
    link.cut(120)
    home.run_until(lambda: home.state_of(job).has_ended and watcher.is_quiet())
    watcher.check_all_came_home()
