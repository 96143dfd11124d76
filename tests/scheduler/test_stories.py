"""Each promise of the policy, on simulated time."""

import itertools
import random
from functools import partial

import pytest

from hpcnode.model.errors import Refused
from hpcnode.model.faults import Fault
from hpcnode.model.gpus import Card
from hpcnode.model.resources import Resources
from hpcnode.scheduler.fairness.reordering import smallest_first
from hpcnode.scheduler.planner import check_fits, plan
from hpcnode.scheduler.queue import JobQueue, decayed
from hpcnode.scheduler.search.placement import slot_size
from hpcnode.scheduler.types import Demand, Requirement
from tests.scheduler.sandbox import GIB, Job, Sandbox, Task, node


@pytest.fixture
def two():
    return Sandbox(node("ash"), node("birch"), licenses={"cad": 2})


@pytest.mark.parametrize(
    ("terms", "cores"),
    [
        ({}, {"ash": 1}),
        ({"cores": 4}, {"ash": 4}),
        ({"cores": 6}, {"ash": 4, "birch": 2}),
        ({"cores": "2-*"}, {"ash": 4, "birch": 4}),
        ({"nodes": 2}, {"ash": 4, "birch": 4}),
        ({"nodes": 2, "cores": 5}, {"ash": 3, "birch": 2}),
        ({"nodes": 2, "cores": 6, "cores_per_rank": 2}, {"ash": 4, "birch": 2}),
        ({"nodes": 2, "cores_per_node": 3}, {"ash": 3, "birch": 3}),
        ({"sockets": 1}, {"ash": 4}),
        ({"required_nodes": "birch,ash"}, {"ash": 1, "birch": 1}),
        ({"required_nodes": "birch", "cores": 3}, {"birch": 3}),
        ({"cores": 4, "memory_per_core": "8G"}, {"ash": 2, "birch": 2}),
    ],
)
def test_a_task_lies_as_its_terms_say(two, terms, cores):
    job = two.submit(task := Task(**terms))
    assert job.cores == cores
    assert {name: amount.cores for name, amount in task.running[0][1].items()} == cores


def test_a_task_that_fits_one_node_waits_rather_than_span(two):
    two.submit(cores=2, asked_nodes="ash"), two.submit(cores=2, asked_nodes="birch")
    assert two.submit(cores=4).started is None


def test_required_nodes_override_the_asked_nodes_and_the_maximum(two):
    job = two.submit(Task(required_nodes="ash,birch"), asked_nodes="ash", cores=1)
    assert job.cores == {"ash": 1, "birch": 1}


def test_a_jobs_own_cores_lie_where_its_tasks_can_use_it(two):
    assert two.submit(Task(9, cores=3), cores=6).cores == {"ash": 3, "birch": 3}


def test_tasks_that_need_different_things_get_one_node_that_suits_both():
    sandbox = Sandbox(node("small", gib=4, gpus=1), node("cpu"), node("both", gpus=1))
    assert set(sandbox.submit(Task(gpus=1), Task(memory="8G"), nodes=1).cores) == {"both"}


@pytest.mark.parametrize("maximum", [{"cores": 1}, {"nodes": 1}])
def test_tasks_that_no_allocation_within_the_maximum_suits_are_refused(maximum):
    sandbox = Sandbox(node("small", gib=4, gpus=1), node("cpu"))
    with pytest.raises(Refused, match="on 2 nodes, which is more than its maximum"):
        sandbox.submit(Task(gpus=1), Task(memory="8G"), **maximum)


def test_a_job_gives_back_what_its_last_tasks_cannot_use_but_keeps_its_minimum(two):
    job = two.submit(Task(7, takes=5), Task(), cores="2-8")
    assert sum(job.cores.values()) == 8
    two.run_until(5)
    assert sum(job.cores.values()) == 2


def test_a_sweep_shrinks_for_a_higher_priority_and_grows_again(two):
    sweep = two.submit(Task(1000, takes=10), priority="Lowest")
    urgent = two.submit(Task(takes=15, cores=4))
    two.run_until(10)
    assert urgent.started == 10
    two.run_until(25)
    assert sum(sweep.cores.values()) == 8


def test_a_sweep_leaves_the_node_that_is_wanted_and_goes_on_elsewhere(two):
    sweep = two.submit(Task(1000, takes=10), priority="Lowest")
    urgent = two.submit(cores=4, asked_nodes="ash")
    two.run_until(10)
    assert (urgent.started, sweep.cores) == (10, {"birch": 4})


def test_a_sweep_does_not_shrink_for_an_equal_or_for_a_licence(two):
    two.submit(cores=1, license="cad:2")
    two.submit(Task(1000, takes=10), cores="1-4", priority="Lowest")
    two.submit(cores=1, license="cad:1")
    two.submit(cores=8, priority="Lowest", runtime="1h")
    assert not two.yielding


def test_an_exclusive_task_has_its_node_to_itself(two):
    job = two.submit(exclusive := Task(exclusive=True), others := Task(6))
    assert len(exclusive.running) == 1 and len(others.running) == 4
    assert not any(place.keys() & exclusive.running[0][1].keys() for _, place in others.running)
    assert two.submit(cores=1).started is None and job.started == 0


@pytest.mark.parametrize(
    ("held", "head"),
    [
        ({"cores": 2}, {"cores": 4}),
        ({"memory": "8G"}, {"memory": "16G"}),
        ({"gpus": 1}, {"gpus": 2}),
    ],
)
def test_only_a_job_that_ends_in_time_may_take_what_is_reserved(held, head):
    sandbox = Sandbox(node("ash", gpus=2))
    sandbox.submit(Task(**held), runtime="100s")
    first = sandbox.submit(Task(takes=1, **head))
    late = sandbox.submit(Task(**held), runtime="101s")
    assert late.started is None
    assert late.why.short == f"kept for job {first.id}"
    assert late.why.advice == "With --runtime 1m15s or less it would start now."
    assert (first.why.expected_start, late.why.expected_start) == (100, None)
    assert sandbox.submit(Task(**held), runtime="100s").started == 0
    sandbox.run_until(100)
    assert first.started == 100


def test_a_job_that_waits_for_licences_holds_up_only_those_who_want_them(two):
    two.submit(cores=1, license="cad:1")
    first = two.submit(cores=1, license="cad:2")
    assert first.why.sentence.startswith(
        "It needs 2 licences of cad, but 1 of 2 is free; what it waits for is held by job 1."
    )
    assert two.submit(cores=1, license="cad:1").started is None
    assert two.submit(cores=4).started == 0


def test_a_head_job_behind_jobs_without_limits_is_not_starved(two):
    two.submit(cores=1, asked_nodes="ash")
    two.submit(Task(takes=3))
    two.submit(Task(takes=7), asked_nodes="birch")
    first = two.submit(cores=4)
    assert first.why.expected_start is None
    for moment in range(1, 8):
        two.submit(Task(takes=5), runtime="5s")
        two.run_until(moment)
    assert first.started == 7


def test_a_job_that_the_ready_nodes_cannot_run_blocks_nobody(two):
    two.nodes["birch"].paused = True
    large = two.submit(cores=8)
    assert "birch is Paused" in large.why.sentence
    assert two.submit(cores=4).cores == {"ash": 4}
    assert not two.submit(cores=4, owner="root").cores
    assert not two.submit(cores=4, asked_nodes=["birch"]).cores
    assert two.submit(cores=4, owner="root", asked_nodes=["birch"]).cores == {"birch": 4}


def test_growth_and_a_longer_limit_keep_the_promised_start():
    sandbox = Sandbox(node("ash", 6))
    blocker = sandbox.submit(cores=2, runtime="100s")
    sandbox.submit(Task(takes=10, cores=3), runtime="10s")
    sweep = sandbox.submit(Task(1000), runtime="1h")
    first = sandbox.submit(cores=4)
    sandbox.run_until(10)
    assert sweep.cores == {"ash": 2}
    assert not blocker.may_run_until(101) and not blocker.may_run_until(None)
    assert blocker.may_run_until(50) and sweep.may_run_until(None)
    sandbox.run_until(100)
    assert first.started == 100


def test_two_jobs_that_each_come_to_need_the_whole_cluster_both_end(two):
    jobs = [two.submit(Task(takes=5, cores=4)) for _ in range(2)]
    for job in jobs:
        job.add(Task(takes=5, cores=8))
    two.run_until(100)
    assert [job.ended for job in jobs] == [10, 15]


def test_a_job_that_needs_more_may_pass_a_head_job_that_waits_for_its_licences(two):
    job = two.submit(Task(takes=5), license="cad:2")
    other = two.submit(Task(takes=5, cores=8), license="cad:1")
    job.add(Task(takes=5, cores=8))
    two.run_until(100)
    assert job.ended == other.started == 10


def test_a_backfilled_job_that_loses_its_node_does_not_pass_the_head_job(two):
    two.submit(cores=4, runtime="100s")
    first = two.submit(cores=8)
    small = two.submit(Task(takes=5), Task(takes=5, cores=4), cores="*-4", runtime="50s")
    small.spec.excluded_nodes = ["birch"]
    two.run_until(5)
    assert first.why.expected_start == 100 and "next in line" in first.why.sentence


def test_a_virtual_account_is_counted_like_any_other_resource():
    sandbox = Sandbox(node("ash", accounts=1, spare_accounts=1))
    first = sandbox.submit(owner="eve@far", foreign=True)
    other = sandbox.submit(owner="ivo@far", foreign=True)
    assert other.why.short == "needs a virtual account"
    sandbox.cancel(first)
    assert other.started == 0


def test_a_job_deep_in_the_queue_is_told_its_start_and_lookahead_bounds_backfill():
    sandbox = Sandbox(node("ash"), lookahead=1)
    jobs = [sandbox.submit(cores=3, runtime="10s") for _ in range(5)]
    assert [job.why.expected_start for job in jobs[1:]] == [10, 20, 30, 40]
    assert jobs[4].why.advice == "Submitted with --cores 1-3, it would fit what is free."
    assert "backfill looks at only 1 job" in sandbox.submit(cores=1, runtime="1s").why.sentence


@pytest.mark.parametrize(("held", "most_read"), [(4, 1), (3, 11)])
def test_a_pass_reads_no_more_of_the_queue_than_it_needs(held, most_read):
    sandbox = Sandbox(node("ash"), lookahead=10)
    sandbox.submit(cores=held)
    ids = itertools.count(100)
    endless = (Demand(id, (Requirement(min_cores=2, max_cores=2),)) for id in ids)
    assert not plan(sandbox.cluster(), endless, 0).assignments
    assert next(ids) == 100 + most_read


@pytest.mark.parametrize(
    ("task", "job", "cause"),
    [
        ({"gpus": 1}, {}, "needs 1 GPU on one node, but the most that any node has is 0."),
        (
            {"cores": 64, "nodes": 1},
            {},
            "64 cores on one node, but the most that any node has is 4.",
        ),
        (
            {"cores": 64},
            {},
            "64 cores, but the cluster has 8 on 2 nodes, and the most on one node is 4",
        ),
        (
            {"memory": "24G"},
            {},
            "24 GiB of memory on one node, but the most that any node has is 16 GiB",
        ),
        ({"cores": 8, "memory_per_core": "5G"}, {}, "8 cores with 5 GiB of memory for each core"),
        ({"nodes": 3}, {}, "needs 3 whole nodes, but the cluster has 2 nodes."),
        ({"cores": 5}, {"asked_nodes": "ash"}, "needs 5 cores, but it may use 4 on 1 node"),
        ({"cores": 4}, {"cores": 2}, "A task needs 4 cores, but its job may hold at most 2."),
        ({"required_nodes": "asj"}, {}, "No approved node is called 'asj'. Did you mean ash?"),
        ({}, {"asked_nodes": "oak"}, "No approved node is called 'oak'."),
        ({}, {"node_groups": "fat"}, "No node is in the group 'fat'."),
        (
            {},
            {"node_cores": "8-*"},
            "No node meets --node-cores 8-*. The most that any node has is 4",
        ),
        ({}, {"license": "cam"}, "no licence called 'cam'. Did you mean cad?"),
        ({}, {"license": "cad:3"}, "needs 3 licences of 'cad', but the cluster has 2."),
        ({"nodes": 1}, {"license": "cad:*"}, "needs 4 licences of 'cad', but the cluster has 2."),
        ({}, {"foreign": True}, "ash has no account for ann"),
    ],
)
def test_a_job_that_could_never_run_is_refused_with_the_numbers(two, task, job, cause):
    with pytest.raises(Refused) as refusal:
        two.submit(Task(**task), **job)
    assert cause in str(refusal.value)


def test_a_refusal_says_which_card_or_runtime_is_lacking():
    with_card = node("ash", gpus=1, cards=(Card("0", "T4", 16 * GIB),))
    nodes = {"ash": with_card, "birch": node("birch", has_container_runtime=True)}
    with pytest.raises(Refused, match="50 GiB of a GPU on one node, but no node has such a card"):
        check_fits(Demand(1, (Task(gpu_share="50G").requirement,)), nodes, {})
    with pytest.raises(Refused, match="is 0; ash has neither Apptainer nor Podman"):
        check_fits(Demand(1, (Task(gpus=1).requirement,), uses_containers=True), nodes, {})


def test_advice_never_names_a_size_that_would_not_fit(two):
    two.submit(cores=7)
    assert "--cores" not in two.submit(nodes=2, cores=2).why.advice


def test_backfill_reaches_a_small_job_behind_many_unlike_ones_on_a_large_cluster():
    sandbox = Sandbox(*(node(f"n{number}") for number in range(300)))
    sandbox.submit(Task(300, memory="9G"), runtime="1h")
    requirements = [
        Requirement(per_node=Resources(memory=8 * GIB + number)) for number in range(200)
    ] + [Requirement(per_node=Resources(memory=GIB))]
    waiting = [
        Demand(id, (requirement,), runtime=60) for id, requirement in enumerate(requirements, 2)
    ]
    assert [assignment.job for assignment in plan(sandbox.cluster(), waiting, 0).assignments] == [
        waiting[-1].id
    ]


def test_a_cluster_with_no_nodes_accepts_any_size_but_no_unknown_licence():
    assert Sandbox().submit(cores=64).why.short == "no nodes"
    with pytest.raises(Refused, match="no licence"):
        check_fits(Job(None, 1, [Task()], "ann", False, {"license": "cad"}).demand(), {}, {})


def test_only_a_task_of_one_size_on_one_node_has_a_slot(two):
    assert slot_size(Task(cores=2, memory="1G").requirement, two.nodes) == Resources(2, GIB)
    for terms in ({"cores": "1-2"}, {"cores": 5}, {"nodes": 1}, {"required_nodes": "ash"}):
        assert slot_size(Task(**terms).requirement, two.nodes) is None


def test_the_line_is_by_priority_then_sequence_or_by_usage():
    queue = JobQueue()
    for id, owner, rank in [
        (1, "ann", 2),
        (2, "bob", 2),
        (3, "ann", 2),
        (4, "ann", 3),
        (5, "cy", 2),
    ]:
        queue.add(Demand(id, (), sharer=owner, rank=rank), id)
    queue.remove(1)
    assert (len(queue), 1 in queue) == (4, False)
    queue.add(Demand(1, (), sharer="ann"), 1)
    assert [demand.id for demand in queue.ordered(None)] == [4, 1, 2, 3, 5]
    assert [demand.id for demand in queue.ordered({"ann": 9.0})] == [4, 2, 5, 1, 3]
    assert decayed(8, 20, 10) == 2


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_promised_start_outlasts_a_nodes_reconnection(two, is_busy):
    if is_busy:
        two.submit(cores=4, asked_nodes="birch", runtime="60s")
    birch = two.nodes["birch"]
    birch.available, birch.reconnecting = False, True
    wide = two.submit(cores=8)
    long, brief = (two.submit(cores=1, runtime=limit) for limit in ("9h", "10s"))
    assert (long.started, brief.started) == (None, 0 if is_busy else None)
    assert wide.why.expected_start == (60 if is_busy else 0)
    birch.reconnecting = False  # it is Unreachable
    two.settle()
    assert long.started == 0


@pytest.mark.parametrize("cores_of_first", [1, 8], ids=["in order", "in backfill"])
def test_a_fault_in_the_planner_names_the_job_in_hand(cores_of_first):
    sandbox = Sandbox(node("ash", cores=8))
    sandbox.submit(cores=1, runtime="100s")
    first = Demand(2, (Requirement(min_cores=cores_of_first, max_cores=cores_of_first),))
    broken = Demand(3, (Requirement(core_step=0),))
    with pytest.raises(Fault) as caught:
        plan(sandbox.cluster(), [first, broken], 0)
    assert caught.value.subject == 3
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("usage", [None, {}, {"ann": 9.0}, {"ann": 2.0, "bob": 1.0}])
@pytest.mark.parametrize("reorder", [iter, partial(smallest_first, head_job=7, overdue_at=5)])
def test_positions_are_those_of_the_order_however_deep(usage, reorder):
    queue, draw = JobQueue(), random.Random(1)
    for id in range(4000):
        sharer, rank = draw.choice(["ann", "bob", "cy"]), draw.choice([1, 2, 2, 2, 2])
        terms = {"runtime": draw.choice([None, 10, 20, 30]), "queued_at": id}
        queue.add(Demand(id, (), sharer=sharer, rank=rank, **terms), id)
    position_of = queue.positions(usage, reorder)
    found = [position_of(demand.id) for demand in queue.ordered(usage, reorder)]
    assert (found, position_of(4000)) == (list(range(1, 4001)), None)
