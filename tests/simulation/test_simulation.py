import pytest
from msgspec import structs

from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.devices import Devices
from hpcnode.head.core import cycle, lifecycle, nodes, results, tasks
from hpcnode.head.core.handlers import HANDLERS
from hpcnode.head.events.requests import RequestAnswered
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State
from hpcnode.scheduler.planner import plan
from tests.simulation.cluster import run
from tests.simulation.head import SimHead
from tests.simulation.world import Violation


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_invariants_hold_under_faults(first):
    for seed in range(first, first + 50):
        assert any("the faults stop" in text for _, _, text in run(seed))


@pytest.mark.parametrize("seed", [13468, 19153, 19601])
def test_a_job_does_not_grow_around_a_node_that_it_is_releasing(seed):
    assert sum(" starts " in text for _, _, text in run(seed)) < 1000


@pytest.mark.parametrize("seed", [2657, 5202, 9730, 12562])
def test_a_reservation_does_not_count_on_an_account_that_strays_may_still_use(seed):
    assert any("the faults stop" in text for _, _, text in run(seed))


def test_a_seed_replays_exactly():
    assert run(11) == run(11)
    assert run(11) != run(12)


def speak_before_the_commit(patch):
    write = SimHead.write

    def hasty(head, batch, replies):
        head.speak(batch, replies)
        write(head, cycle.Batch(batch.changes, []), [])

    patch.setattr(SimHead, "write", hasty)


def forget_request_keys(patch):
    patch.setitem(HANDLERS, RequestAnswered, lambda *_: None)


def accept_a_stale_result(patch):
    record_late = results._record_late

    def credulous(state, node, lease, late):
        given_up = node.record.given_up.get(lease)
        job = given_up and state.jobs.by_id.get(given_up.payer.job)
        if job and len(job.tasks) == 1:
            positions = RangeSet.of(result.position for result in late)
            tasks.end(state, job, job.tasks[0], positions, State.FINISHED, Cause.SUCCESS)
        record_late(state, node, lease, late)

    patch.setattr(results, "_record_late", credulous)


def resend_after_a_reboot(patch):
    attend = nodes.attend

    def trusting(state, node, hello, dialled_at):
        attend(state, node, structs.replace(hello, boot_id="same", spool_id="same"), dialled_at)

    patch.setattr(nodes, "attend", trusting)


def hand_out_taken_cores(patch):
    take = Devices.take
    patch.setattr(Devices, "take", lambda self, count: tuple(range(len(take(self, count)))))
    patch.setattr(Devices, "give_back", lambda self, ids: self.__init__([0] * self.total))


def ignore_dependencies(patch):
    patch.setattr(tasks, "is_blocked", lambda job, task: False)


def backfill_without_a_reservation(patch):
    def greedy(cluster, waiting, now):
        plans = (plan(cluster, [demand], now) for demand in waiting)
        return next((each for each in plans if each.assignments), None) or plan(cluster, [], now)

    patch.setattr(cycle, "plan", greedy)


def count_a_repeated_result(patch):
    record = results._record

    def twice(state, node, pool, lease, reported, offset):
        repeats = [result for result in reported if result.position not in lease.positions]
        results.accounts.charge(state, pool.job.payer, node, pool.record.share, repeats)
        record(state, node, pool, lease, reported, offset)

    patch.setattr(results, "_record", twice)


def repeat_the_leader_in_its_train(patch):
    form_batch = NodeCore.form_batch

    def repeating(core, start, now):
        train = form_batch(core, start, now)
        return train and [*train[:-1], start]

    patch.setattr(NodeCore, "form_batch", repeating)


def never_send_lost_work_again(patch):
    patch.setattr(nodes, "_send_again", lambda *_: None)


def keep_timers(patch):
    leave = lifecycle.leave

    def forgetful(state, job):
        leave(state, job)
        if job.record.deadline and job.record.deadline > state.now:
            state.wake_at(job.record.deadline, job)

    patch.setattr(lifecycle, "leave", forgetful)


def cache_every_job(patch):
    enter = lifecycle.enter

    def caching(state, job):
        enter(state, job)
        vars(state).setdefault("new_cache", {})[job.id] = job

    patch.setattr(lifecycle, "enter", caching)


@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (speak_before_the_commit, 1),
        (forget_request_keys, 1),
        (accept_a_stale_result, 2),
        (resend_after_a_reboot, 2),
        (hand_out_taken_cores, 4),
        (ignore_dependencies, 5),
        (backfill_without_a_reservation, 6),
        (count_a_repeated_result, 7),
        (never_send_lost_work_again, 8),
        (repeat_the_leader_in_its_train, 2),
        (keep_timers, 9),
        (cache_every_job, 9),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_bug_is_caught(monkeypatch, plant, invariant):
    plant(monkeypatch)
    with pytest.raises(Violation) as caught:  # noqa: PT012
        for seed in range(600):
            run(seed)
    assert caught.value.invariant == invariant
    assert "Replay it with: make soak FIRST=" in caught.value.__notes__[-1]
