"""Random clusters and workloads. The sandbox checks after each pass that nothing is held twice."""

import random
from contextlib import suppress

import pytest

from hpcnode.model.errors import Refused
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.types import cores_in
from tests.scheduler.sandbox import Sandbox, Task, node


def random_cluster(dice):
    nodes = [
        node(
            f"n{number}",
            dice.choice((2, 4, 4, 8)),
            dice.choice((4, 8, 16)),
            dice.choice((0, 0, 2)),
            sockets=2,
            accounts=1,
            spare_accounts=1,
        )
        for number in range(dice.randint(1, 4))
    ]
    return Sandbox(*nodes, licenses={"cad": 4})


def some(dice, **choices):
    return {
        name: dice.choice(among) for name, (odds, *among) in choices.items() if dice.random() < odds
    }


def random_task(dice):
    size = dice.choice(
        [{}] * 6
        + [{"cores": cores} for cores in (2, 3, 4, 6, "1-3", "2-8", "2-*")]
        + [{"nodes": 1}, {"nodes": "1-2"}, {"nodes": 2, "cores": 5}, {"sockets": "1-3"}]
        + [{"cores": 6, "cores_per_rank": 2}, {"nodes": 2, "cores_per_node": 2}]
    )
    memory = dice.choice([{}, {}, {"memory": "1G"}, {"memory": "6G"}, {"memory_per_core": "2G"}])
    more = some(
        dice, gpus=(0.15, 1, 2), exclusive=(0.05, True), required_nodes=(0.05, "n0", "n1,n0")
    )
    return Task(dice.choice((1, 1, 3, 9)), dice.randint(1, 30), **size, **memory, **more)


def random_job(dice, *, limited):
    terms = dice.choice(
        [{}] * 4
        + [{"cores": cores} for cores in (2, 4, "1-6", "3-*", "*-4")]
        + [{"nodes": 1}, {"nodes": "1-2"}, {"nodes": 2, "cores": 6}, {"sockets": "1-2"}]
    ) | some(
        dice,
        exclusive=(0.25, True),
        license=(0.2, "cad:1", "cad:3", "cad:*"),
        asked_nodes=(0.1, "n0", "n0,n1"),
        priority=(0.3, "Lowest", "BelowNormal"),
        order_by=(0.1, "-cores", "memory"),
        runtime=(1 if limited else 0.4, "10s", "40s", "200s"),
    )
    if "runtime" in terms and dice.random() < 0.15:
        terms["run_until_canceled"] = True
    if dice.random() < 0.15:
        terms |= {"foreign": True, "owner": dice.choice(("eve@far", "ivo@far"))}
    return [random_task(dice) for _ in range(dice.choice((1, 1, 1, 2, 3)))], terms


def play(seed, *, limited, after_each_step):
    dice = random.Random(seed)
    sandbox = random_cluster(dice)
    for _ in range(30):
        tasks, terms = random_job(dice, limited=limited)
        with suppress(Refused):
            sandbox.submit(*tasks, **terms)
        after_each_step(sandbox, dice)
        sandbox.run_until(sandbox.now + dice.choice((0, 1, 5, 25)))
        after_each_step(sandbox, dice)
    while sandbox.running():
        assert sandbox.now < 100_000, "the jobs that run never end"
        sandbox.run_until(min(sandbox.next_event(), 100_000))
        after_each_step(sandbox, dice)
    return sandbox


def check_promises(seed):
    promises = {}

    def note_promise_and_extend(sandbox, dice):
        head = next(sandbox.waiting(), None)
        for id in [id for id in promises if id in sandbox.queue and id != head.id]:
            del promises[id]  # a job of higher priority has come before it
        if head:
            job = sandbox.jobs[head.id]
            promises[head.id] = min(job.why.expected_start, promises.get(head.id, 10**9))
        if sandbox.running() and dice.random() < 0.1:
            job = dice.choice(sandbox.running())
            if job.may_run_until(later := job.allocation.ends_at + dice.randint(1, 100)):
                job.allocation.ends_at = later

    sandbox = play(seed, limited=True, after_each_step=note_promise_and_extend)
    for id, promised in promises.items():
        rank = sandbox.jobs[id].demand().rank
        if not any(job.demand().rank > rank for job in sandbox.jobs.values() if job.id > id):
            assert sandbox.jobs[id].started <= promised, f"job {id}"
    return len(promises)


def check_progress(seed):
    def check_reasons_and_sizes(sandbox, dice):
        if dice.random() < 0.2:
            decided = plan(sandbox.cluster(), sandbox.waiting(), sandbox.now, explain=True)
            assert not decided.assignments
            assert all(decided.reasons[demand.id].sentence for demand in sandbox.waiting())
        for job in sandbox.running():
            demand = job.allocation.demand
            # Requirements that contradict each other win over the maximum.
            is_plain = len(job.tasks) == 1 and not (job.spec.nodes and job.spec.cores)
            if is_plain and not job.tasks[0].requirement.required_nodes:
                assert cores_in(job.allocation.held) <= demand.max_cores
                assert len(job.allocation.held) <= demand.max_nodes
                assert not demand.nodes.asked or set(job.cores) <= demand.nodes.asked
        if sandbox.running() and dice.random() < 0.03:
            dice.choice(sandbox.running()).add(Task(1, 5, cores=sandbox.nodes["n0"].capacity.cores))

    sandbox = play(seed, limited=False, after_each_step=check_reasons_and_sizes)
    assert all(job.ended is not None for job in sandbox.jobs.values())
    assert all(node.free == node.capacity for node in sandbox.nodes.values())


@pytest.mark.parametrize("seed", [*range(25), 175, 226, 341, 766, 980])
def test_backfill_growth_and_longer_limits_never_delay_the_head_job(seed):
    assert check_promises(seed)


@pytest.mark.parametrize("seed", range(25))
def test_nothing_is_granted_twice_and_every_accepted_job_ends(seed):
    check_progress(seed)


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_promises, check_progress])
def test_the_same_holds_for_many_more_seeds(check):
    for seed in range(25, 100):
        print("seed", seed)
        check(seed)
