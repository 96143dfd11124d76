"""The node's state machine, with no processes."""

import random
from math import inf

import pytest

from hpcnode.compute.state import effects as fx
from hpcnode.compute.state import reports
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.devices import Devices
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NodeFacts, Resources
from hpcnode.model.specs import Origin, TaskSpec
from hpcnode.model.states import Affinity, Cause
from hpcnode.protocol import node as wire

ONE = Resources(1)


def connect(core, affinity=Affinity.NON_EXCLUSIVE_JOBS, now=0.0):
    hello = core.hello(NodeFacts(cores=1, memory=1), "boot", "spool")
    return hello, core.receive(wire.Settings(5, 20, 1, affinity, 1000, 0.5, "c"), now)


def connected(cores=4, gpus=0, **options):
    core = NodeCore(cores, [str(number) for number in range(gpus)])
    connect(core, **options)
    return core


def work(pool, slots, count, *, share=ONE, left=None, exclusive=False, lease=None, **terms):
    job = wire.JobContext(pool, "", "u", "u", "", exclusive, {}, left, None)
    positions = terms.pop("positions", RangeSet.span(0, count))
    leases = [wire.Lease(lease or pool, 1, TaskSpec(), "o", positions, **terms)] if count else []
    return wire.Work(pool, slots, share, job, {"o": Origin()}, leases)


def result(lease, position, **more):
    return wire.Result(lease, position, Cause.SUCCESS, 0, 0.0, 0.0, **more)


def only(kind, effects):
    return [effect for effect in effects if isinstance(effect, kind)]


def started(effects):
    return [(start.grant.lease, start.grant.position) for start in only(fx.Start, effects)]


def test_instances_run_in_order_and_never_more_than_the_slots():
    core = connected()
    assert started(core.receive(work(1, 2, 5), 0)) == [(1, 0), (1, 1)]
    assert started(core.finished(result(1, 1), 0)) == [(1, 2)]


def test_each_instance_gets_its_own_index_and_item():
    positions = RangeSet.of([2, 3, 7])
    sent = work(1, 3, 3, positions=positions, indices=[(20, 31, 10), (9, 10, 1)], items=list("abc"))
    starts = connected().receive(sent, 0)
    assert [(s.grant.position, s.index, s.item) for s in starts] == [
        (2, 20, "a"),
        (3, 30, "b"),
        (7, 9, "c"),
    ]


def test_results_linger_only_while_the_queue_is_well_stocked():
    core = connected()
    core.receive(work(1, 1, 9), 0)
    assert not only(wire.Report, core.finished(result(1, 0), 1))
    assert core.wake_at == 1.5
    assert core.tick(1.5) == [wire.Report(1, 1.5, [result(1, 0)])]
    sent = [bool(only(wire.Report, core.finished(result(1, n), 2))) for n in range(1, 5)]
    assert sent == [False, False, False, True]
    assert core.wake_at == inf


def test_lowering_the_slots_kills_nothing_and_a_new_pool_waits_for_the_cores():
    core = connected(2)
    core.receive(work(1, 2, 4), 0)
    assert core.receive(work(1, 1, 0), 0) == []
    assert core.receive(work(2, 1, 1), 0) == []
    assert started(core.finished(result(1, 0), 0)) == [(2, 0)]


def test_stop_ends_what_runs_gives_back_what_waits_and_ignores_the_unknown():
    core = connected()
    core.receive(work(1, 1, 3), 0)
    assert core.receive(wire.Stop(9, RangeSet.span(0, 3), Cause.CANCELLED), 0) == []
    assert core.receive(wire.Stop(1, RangeSet.span(0, 2), Cause.CANCELLED), 0) == [
        fx.End(1, 0, Cause.CANCELLED, False),
        wire.Report(1, 0, [], [(1, RangeSet.span(1, 2))]),
    ]
    assert started(core.finished(result(1, 0), 0)) == [(1, 2)]


def test_a_recall_is_always_answered():
    assert connected().receive(wire.Recall(7), 0) == [wire.Report(1, 0, [])]


def test_unacknowledged_results_are_held_and_sent_again():
    core = connected()
    core.receive(work(1, 2, 2), 0)
    core.finished(result(1, 0), 0)
    hello, effects = connect(core)
    assert hello.held == [wire.Held(1, RangeSet.span(0, 2), 1, ONE, job=1, owner="u")]
    assert effects == [wire.Report(2, 0, [result(1, 0)])]
    assert core.receive(work(1, 2, 2), 0) == []
    assert core.receive(wire.Ack(2), 0) == [fx.Forget([result(1, 0)])]


def test_what_was_given_back_before_a_reconnect_is_not_given_back_after_it():
    core = connected()
    core.receive(work(1, 1, 3, left=10), 0)
    core.disconnected()
    assert core.tick(10) == []
    hello, effects = connect(core, now=10)
    assert (hello.held[0].positions, effects) == (RangeSet.span(0, 1), [])


def test_at_the_jobs_deadline_only_a_release_task_still_starts():
    core = connected()
    core.receive(work(1, 1, 3, left=10), 0)
    assert core.receive(wire.SetDeadline(1, 20), 0) == [fx.MoveDeadline(1, 0, 20)]
    assert core.tick(10) == []
    assert core.tick(20) == [wire.Report(1, 20, [], [(1, RangeSet.span(1, 3))])]
    (start,) = core.receive(work(1, 2, 1, lease=5, left=0, outlives_job=True), 20)
    assert start.grant.job_deadline is None


def test_nothing_starts_while_results_pile_up_and_reports_stay_small():
    core = connected(1)
    core.receive(work(1, 1, 1000), 0)
    large, sent, position = wire.Stream(bytes(1 << 20)), [], 0
    while started(effects := core.finished(result(1, position, stdout=large), 0)):
        sent += only(wire.Report, effects)
        position += 1
    assert position == reports.BACKLOG_BYTES >> 20
    assert [len(report.results) for report in sent] == [4, 4, 4, 4]
    assert started(core.receive(wire.Ack(1), 0)) == [(1, position + 1)]


@pytest.mark.parametrize(
    ("affinity", "exclusive", "cores", "pinned"),
    [
        (Affinity.ALL_JOBS, True, 2, True),
        (Affinity.ALL_JOBS, False, 4, False),
        (Affinity.ALL_JOBS, False, 0, False),
        (Affinity.NON_EXCLUSIVE_JOBS, False, 2, True),
        (Affinity.NON_EXCLUSIVE_JOBS, True, 2, False),
        (Affinity.NO_JOBS, False, 2, False),
    ],
)
def test_pinning_follows_the_affinity_type(affinity, exclusive, cores, pinned):
    sent = work(1, 1, 1, share=Resources(cores), exclusive=exclusive)
    assert connected(affinity=affinity).receive(sent, 0)[0].pinned is pinned


def test_a_tasks_cores_lie_in_one_domain_where_they_can():
    cores = Devices([0, 0, 0, 0, 1, 1, 1, 1])
    assert [cores.take(n) for n in (2, 3, 1, 2)] == [(0, 1), (4, 5, 6), (7,), (2, 3)]


def test_a_share_that_the_node_no_longer_has_is_refused_instead_of_waiting_for_ever():
    (report,) = connected(2).receive(work(1, 1, 1, share=Resources(3)), 0)
    assert [each.cause for each in report.results] == [Cause.NODE_FAULT]


@pytest.mark.parametrize("seed", range(30))
def test_under_random_events_nothing_is_granted_twice_or_lost(seed):
    draw, core = random.Random(seed), connected(4, 2)
    running, accounted, given, sequences = {}, set(), set(), []

    def apply(effects):
        for start in only(fx.Start, effects):
            key = start.grant.lease, start.grant.position
            assert key not in running and key not in accounted
            running[key] = start.grant
        for report in only(wire.Report, effects):
            sequences.append(report.sequence)
            accounted.update((r.lease, r.position) for r in report.results)
            accounted.update((lease, n) for lease, some in report.returned for n in some)
        for kind in ("cores", "gpus"):
            taken = [n for grant in running.values() for n in getattr(grant, kind)]
            assert len(taken) == len(set(taken))

    def finish_one():
        key = draw.choice(sorted(running))
        del running[key]
        apply(core.finished(result(*key), 0))

    for pool in range(1, 60):
        share, count = Resources(draw.randint(0, 4), 0, draw.randint(0, 2)), draw.randint(1, 6)
        given.update((pool, n) for n in range(count))
        apply(core.receive(work(pool, draw.randint(1, 3), count, share=share), 0))
        other = draw.randint(1, pool)
        stop = wire.Stop(other, RangeSet.span(1, 4), Cause.CANCELLED)
        apply(core.receive(draw.choice([wire.Recall(other), stop, wire.Ack(other)]), 0))
        if draw.random() < 0.1:
            apply(connect(core)[1])
        while running and draw.random() < 0.6:
            finish_one()
    while running:
        finish_one()
    apply(core.tick(1))
    for sequence in sequences:
        core.receive(wire.Ack(sequence), 1)
    assert accounted == given
    assert core.is_idle


def with_a_batch(**options):
    """Position 1 leads 2 to 10, in a pool of one slot."""
    core = connected()
    core.receive(work(1, 1, 20, **options), 0)
    [start] = only(fx.Start, core.finished(result(1, 0), 0))
    return core, [each.grant.position for each in core.form_batch(start, 0)]


def test_a_halted_batch_gives_back_what_has_not_started():
    core, batch = with_a_batch()
    assert batch == list(range(2, 11))
    assert only(fx.HaltBatch, core.receive(wire.Recall(1), 0)) == [fx.HaltBatch(1, 1)]
    [report] = core.batch_halted((1, 1), [result(1, 1), result(1, 2)], 0)
    assert [each.position for each in report.results] == [1, 2]
    assert report.returned == [(1, RangeSet.span(4, 11))]
    assert [grant.position for grant in core.running()] == [3]


def test_a_stop_halts_the_batch_before_it_ends_an_instance_of_it():
    core, _ = with_a_batch()
    stop = wire.Stop(1, RangeSet.of([5]), Cause.CANCELLED)
    assert core.receive(stop, 0) == [fx.HaltBatch(1, 1), fx.End(1, 5, Cause.CANCELLED, False)]


def test_a_slot_that_has_nothing_left_to_run_halts_the_batches_beside_it():
    core, _ = with_a_batch()
    effects = core.receive(work(1, 2, 0), 0)
    for position in range(11, 20):
        assert started(effects) == [(1, position)]
        assert not only(fx.HaltBatch, effects)
        effects = core.finished(result(1, position), 0)
    assert only(fx.HaltBatch, effects) == [fx.HaltBatch(1, 1)]


def with_a_batch_of_tasks(odd_terms=()):
    """Lease 2 leads, in a pool of one slot. Lease 7 has the odd terms."""
    core, sent = connected(), work(1, 1, 0)
    for n in range(1, 21):
        terms = dict(odd_terms) if n == 7 else {}
        spec = TaskSpec(name=f"t{n}", command=["echo", str(n)], env={"N": str(n)}, **terms)
        sent.leases.append(wire.Lease(n, n, spec, "o", RangeSet.span(0, 1)))
    core.receive(sent, 0)
    [start] = only(fx.Start, core.finished(result(1, 0), 0))
    return core, [each.grant.lease for each in core.form_batch(start, 0)]


def test_distinct_tasks_share_a_batch_and_a_stop_finds_one_of_them_there():
    core, batch = with_a_batch_of_tasks()
    assert batch == list(range(3, 12))
    stop = wire.Stop(4, RangeSet.of([0]), Cause.CANCELLED)
    assert core.receive(stop, 0) == [fx.HaltBatch(2, 0), fx.End(4, 0, Cause.CANCELLED, False)]
    [report] = core.batch_halted((2, 0), [result(2, 0), result(3, 0)], 0)
    assert [lease for lease, _ in report.returned] == list(range(5, 12))
    assert [grant.lease for grant in core.running()] == [4]


@pytest.mark.parametrize("terms", [{"runtime": 5.0}, {"stage_out": ["a"]}, {"rerunnable": False}])
def test_a_batch_ends_before_a_task_that_needs_other_limits_or_hooks(terms):
    assert with_a_batch_of_tasks(terms)[1] == [3, 4, 5, 6]


def test_no_batch_forms_just_before_the_deadline():
    assert with_a_batch(left=0.5)[1] == []


def test_an_instance_that_is_sent_again_does_not_wait_while_a_later_one_runs():
    core = connected()
    core.receive(work(1, 1, 1, positions=RangeSet.of([5])), 0)
    [report] = core.receive(work(1, 1, 8), 0)
    assert report.returned == [(1, RangeSet.span(0, 5))]
