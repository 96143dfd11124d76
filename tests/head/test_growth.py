"""No cost grows faster than the work. Work is counted, and never timed."""

import random
import tracemalloc
from contextlib import suppress

import pytest
import trio

from hpcnode.head.apply import apply, recover
from hpcnode.head.core import counterparts
from hpcnode.head.core import tasks as core_tasks
from hpcnode.head.store import reads
from hpcnode.head.views import batches
from hpcnode.model.checks.validation import check_task_set
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.limits import MIB
from hpcnode.model.ranges import RangeSet
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import parse_sweep
from tests.head.bare_head import BareHead, counting


def task(name=None, *depend, **terms):
    return TaskSpec(command=["true"], name=name, depend=list(depend) or None, **terms)


def named(count):
    return [task(f"t{number}") for number in range(count)]


def calls_to_run(tasks):
    head = BareHead()
    with counting() as work:
        job = head.submit(tasks)
        head.run(job)
    assert job.record.finished == len(tasks)
    return work.calls


@pytest.mark.parametrize(("parents", "children"), [(60, 60), (400, 1)])
def test_an_edge_costs_a_few_steps(parents, children):
    first = named(parents)
    names = [spec.name for spec in first]
    linked = calls_to_run(first + [task(None, *names)] * children)
    assert linked - calls_to_run(first + [task()] * children) < 50 * parents * children


def test_tasks_with_their_own_memory_cost_at_most_twice_as_much():
    own = calls_to_run([task(memory=(100 + number) * MIB) for number in range(500)])
    assert own < 2 * calls_to_run([task(memory=600 * MIB)] * 500)


@pytest.mark.parametrize("term", ["memory", "memory_per_core"])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_slot_has_at_most_an_eighth_more_memory_than_its_task_asks(term, one_by_one):
    head = BareHead()
    tasks = [task(**{term: (64 << 30) - number * 700 * MIB}) for number in range(40)][::-1]
    job = head.submit(tasks[:1] if one_by_one else tasks)
    for spec in tasks[len(job.tasks) :]:
        head.add(job, spec)
    assert len(job.requirements) <= 20
    while not job.is_done:
        assert job.leases(), "The largest fills the node exactly, and must still run."
        for pool, lease in job.leases():
            asked = job.task(lease.task).spec.memory_limit
            assert asked <= pool.record.share.memory <= asked * 9 / 8
        head.end_what_is_leased()


def test_no_task_enters_a_slot_that_was_made_for_less_before_a_restart():
    head = BareHead()
    small = [task(memory=1024 * MIB)] * 30
    job = head.submit(small + [task(memory=2048 * MIB + number) for number in range(20)])
    head.add(job, *[task(memory=1100 * MIB)] * 30)
    head.end_what_is_leased()
    head.restart()
    job = head.state.jobs.by_id[job.id]
    job.run.mean_seconds = 0.01  # so that tasks are leased ahead, into the slots that there are
    while not job.is_done:
        assert job.leases()
        for pool, lease in job.leases():
            assert job.task(lease.task).spec.memory <= pool.record.share.memory
        head.end_what_is_leased(most=1)


def test_the_loop_does_nothing_for_each_task_of_a_prepared_job():
    calls = []
    for count in (400, 4000):
        head = BareHead()
        event = head.new_job(named(count), hold=True)
        with counting() as work:
            apply(head.state, event)
            changes = head.commit()
        calls.append(work.calls)
        assert (len(changes.tasks), changes.progress) == (count // 200, [])
    assert calls[1] - calls[0] < 360


def test_a_long_list_of_items_is_written_compressed_and_charged_in_full():
    head, items = BareHead(), [f"/data/project/sample-{n:060}" for n in range(30_000)]
    job = head.state.jobs.by_id[apply(head.state, head.new_job([task(items=items)])).job.id]
    [row] = head.commit().tasks
    assert 10 * len(row.spec) < sum(map(len, items)) < job.record.stored.records
    assert head.stored(job).task(1).spec.items == items


def test_one_task_is_added_and_read_whatever_the_size_of_its_job():
    adding, reading = [], []
    for count in (400, 4000):
        head = BareHead()
        job = head.submit([task("all", "t0")] * count + named(count), hold=True)
        with counting() as work:
            head.add(job, task("new", "t1", "all"), task("all", "t0"))
        adding.append(work.calls)
        head.cancel(job)
        head.commit()
        with counting() as work:
            assert head.stored(job, count + 7).task(count + 7).spec.name == "t6"
        reading.append(work.calls)
    assert adding[1] < 1.5 * adding[0] and reading[1] < 1.5 * reading[0]


@pytest.mark.parametrize("options", [{}, {"finish": True}, {"graceful": True}])
def test_a_halt_stores_nothing_for_untouched_tasks_and_they_read_back_the_same(options):
    head = BareHead()
    job = head.submit([*named(300), task("s", "t299", sweep=parse_sweep("1-9"))])
    head.cancel(job, 100)
    head.commit()
    head.cancel(job, **options)
    assert len(head.commit().progress) <= 8
    head.run(job)

    assert job.record.state is (State.FINISHED if "finish" in options else State.CANCELLED)
    assert not (job.open_instances or job.requirements or job.ready)
    assert job.record.cancelled == sum(len(each.progress.cancelled) for each in job.tasks)
    assert [each.progress for each in head.stored(job).tasks] == [t.progress for t in job.tasks]


@pytest.mark.parametrize("is_done", [False, True])
def test_a_requeue_after_a_halt_stores_nothing_for_untouched_tasks(is_done):
    head = BareHead()
    job = head.submit([*named(150), task("s", "t149", sweep=parse_sweep("1-9"))])
    head.cancel(job)
    if is_done:
        head.run(job)
    job = head.requeue(job, 70)
    head.commit()
    job = head.requeue(job)
    assert len(head.commit().progress) <= 20
    assert [each.progress for each in head.stored(job).tasks] == [t.progress for t in job.tasks]
    head.run(job)
    assert (job.record.state, job.record.finished) == (State.FINISHED, 159)


def test_one_task_is_requeued_without_linking_the_others_again():
    calls = []
    for count in (200, 2000):
        head = BareHead()
        job = head.submit([*named(count), task("last", "t5")], hold=True)
        head.cancel(job)
        head.commit()
        event = head.requeuing(job, 6)
        with counting() as work:
            apply(head.state, event)
        calls.append(work.calls)
    assert calls[1] < 1.5 * calls[0]


@pytest.mark.parametrize("is_chain", [False, True])
@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "requeue"])
def test_a_failure_reaches_many_dependents_over_several_commits(monkeypatch, is_chain, meanwhile):
    monkeypatch.setattr(core_tasks, "_FAILURES_AT_ONCE", 10)
    head = BareHead()
    job = head.submit([task("t0"), *(task(f"t{n + 1}", f"t{n * is_chain}") for n in range(60))])
    head.cancel(job, 1)
    head.end_what_is_leased()
    assert 0 < job.record.failed <= 20
    if meanwhile == "requeue":
        head.requeue(job, 1)
        head.commit()
        head.run(job)
        assert job.record.finished == 61
        return
    if meanwhile == "restart":
        head.restart()
    while head.state.jobs.by_id:
        assert batches.next_wake(head.state) == head.state.now
        assert 0 < len(head.commit().progress) <= 10 and not head.node.leases
    assert head.stored(job).record.failed == 60


@pytest.mark.parametrize("seed", range(10))
def test_a_requeue_agrees_with_linking_the_whole_job(seed):
    head, choose = BareHead(), random.Random(seed)
    job = head.submit([task()], hold=True, fail_dependent_tasks=seed > 1)
    for _ in range(40):
        with suppress(BadInput):
            head.add(job, _random_task(choose))
    for _ in range(20):
        with suppress(Refused):
            choose.choice((head.cancel, head.requeue))(job, choose.randint(2, len(job.tasks)))
        head.commit()
        anew = head.stored(job)
        counterparts.recheck(head.state, anew)
        assert job.requirements == anew.requirements
        for ours, other in zip(job.tasks, anew.tasks, strict=True):
            assert (ours.awaited, ours.ready_count) == (other.awaited, other.ready_count)
            assert bool(ours.failed_dependency) == bool(other.failed_dependency)


def test_a_job_that_waits_for_many_looks_at_each_once():
    def calls(count):
        head = BareHead()
        parents = [head.submit([task()], hold=True) for _ in range(count)]
        with counting() as work:
            last = head.submit([task()], after_end=[job.id for job in parents])
            for job in parents:
                head.cancel(job)
        assert not last.record.waits_for
        return work.calls

    assert calls(100) < 10 * calls(10)


def _random_task(choose):
    def some_names():
        return choose.sample("abcde", choose.choice((0, 0, 0, 1, 1, 2))) or None

    return task(
        choose.choice([*"abcde", None]),
        *(some_names() or ()),
        depend_each=some_names() if choose.random() < 0.4 else None,
        sweep=choose.choice([None, *[parse_sweep("1-2")] * 4, parse_sweep("1-3")]),
    )


@pytest.mark.parametrize("seed", range(10))
def test_adding_tasks_agrees_with_judging_and_linking_the_whole_job(seed):
    head, choose = BareHead(), random.Random(seed)
    job = head.submit([task()], hold=True)
    for _ in range(60):
        tasks, count = [_random_task(choose) for _ in range(choose.randint(1, 2))], len(job.tasks)
        expected = count
        with suppress(BadInput):
            check_task_set([*(each.spec for each in job.tasks), *tasks])
            expected += len(tasks)
        with suppress(BadInput):
            head.add(job, *tasks)
        assert len(job.tasks) == expected, tasks
        if not (last := job.tasks[-1]).has_ended and last.id > 1 and choose.random() < 0.05:
            head.cancel(job, last.id)
    head.commit()
    for ours, anew in zip(job.tasks, head.stored(job).tasks, strict=True):
        assert (ours.awaited, ours.progress) == (anew.awaited, anew.progress)
        assert bool(ours.failed_dependency) == bool(anew.failed_dependency)
        assert not (ours.failed_dependency and ours.progress.pending)


class _Moving(list):
    moved = 0

    def __setitem__(self, where, new):
        self.moved += len(self) - where.stop
        super().__setitem__(where, new)


@pytest.mark.parametrize("first", [0, 1, 2])
@pytest.mark.parametrize(
    ("change", "plain"), [(RangeSet.update, set.union), (RangeSet.remove_all, set.difference)]
)
def test_many_runs_are_merged_and_not_moved_for_each_other(change, plain, first):
    one, other = set(range(1, 4000, 2)), set(range(first, 5000, 3))
    edges = _Moving(RangeSet.of(one).edges)
    changed = RangeSet(edges)
    change(changed, RangeSet.of(other))
    assert changed == RangeSet.of(plain(one, other)) and edges.moved <= len(one)


def test_a_restart_never_holds_the_text_of_like_environments_many_times():
    head, usual = BareHead(), tuple(f"V{number}={'x' * 1000}" for number in range(20))
    for number in range(400):
        apply(head.state, head.new_job([task()], Origin(env=(*usual, f"N={number}")), hold=True))
    head.commit()
    tracemalloc.start()
    try:
        state = recover(HeadConfig(), trio.run(reads.everything_live, head.database), 0.0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(state.jobs.by_id) == 400 and peak < 400 * 20_000 / 2


def test_queued_jobs_with_the_same_terms_keep_one_copy_of_them():
    head, tasks = BareHead(), [TaskSpec(command=["true"])]
    ids = [head.submit(tasks, hold=True, runtime=seconds).id for seconds in (60, 90, 60)]
    for _ in ("as submitted", "after a restart"):
        first, other, last = (head.state.jobs.by_id[job].record.spec for job in ids)
        assert first is last and (first.runtime, other.runtime) == (60, 90)
        head.restart()
