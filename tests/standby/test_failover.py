"""The failover machine under seeded faults."""

import itertools

import pytest

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover import events as ev
from hpcnode.head.failover import leading, waiting
from hpcnode.head.failover.facts import Memory, Obstacle
from hpcnode.head.failover.machine import Failover
from tests.standby.model import World

_WIRES = list(itertools.permutations(("a", "b", "etcd"), 2))


def _trouble(world):
    head, wire = world.random.choice(world.heads), world.random.choice(_WIRES)
    other = head.other
    match world.random.choice(("crash", "freeze", "cut", "cut", "mend", "mend", "promote")):
        case "crash" if head.machine:
            head.crash()
        case "freeze" if head.machine:
            head.is_frozen = True
        case "cut" if world.has_etcd:
            world.cuts.add(wire)
        case "promote" if head.machine and not head.is_frozen:
            # The administrator's word is good: the other head answers, or stays dead.
            if not (other.is_frozen or world.cuts):
                head.handle(ev.PromotionAsked(force=False))
                world.run_for(2)
        case _:
            _mend(world, head)


def _mend(world, head):
    world.cuts = {wire for wire in sorted(world.cuts) if world.random.random() < 0.4}
    head.thaw()
    if not head.machine:
        head.start()


def _run(seed, *, has_etcd):
    """Returns how often a head took over."""
    world = World(seed, has_etcd=has_etcd)
    world.run_for(5)
    for _ in range(30):
        _trouble(world)
        world.run_for(world.random.choice((0.25, 0.5, 1, 2, 4, 8)))
    world.cuts.clear()
    for head in world.heads:
        _mend(world, head)
    world.run_for(15)
    before = len(world.acknowledged)
    world.run_for(4)
    assert len(world.acknowledged) > before, f"seed {seed}: no service"
    assert sorted(head.machine.is_active for head in world.heads) == [False, True], seed
    assert all(head.machine.in_step for head in world.heads), seed
    return len(world.leaders) - 1


@pytest.mark.parametrize("has_etcd", [True, False])
def test_no_take_over_loses_a_commit_and_service_returns(has_etcd):
    assert sum(_run(seed, has_etcd=has_etcd) for seed in range(25)) > 10


@pytest.mark.parametrize("had_heard_a_pulse", [True, False])
def test_pulses_that_lay_unread_during_a_stall_never_put_a_standby_in_step(had_heard_a_pulse):
    standby = Failover("b", "a", 1, Memory(term=2, leads=False), has_etcd=False, now=0)
    pulse = ev.PulseHeard(term=2, in_step=True, has_etcd=False)
    if had_heard_a_pulse:
        standby.handle(pulse, 0)

    effects = [effect for _ in range(3) for effect in standby.handle(pulse, 10)]
    standby.handle(ev.LinkClosed(), 10)
    [ask] = standby.handle(ev.PromotionAsked(force=False), 10)

    assert fx.CloseLink() in effects
    answer = standby.handle(ev.PeerSilent(ask.question, is_refused=True), 10)
    assert answer == [fx.AnswerPromotion(Obstacle.OUT_OF_STEP)]
    standby.handle(pulse, 10)  # of a new link
    assert standby.in_step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("holder", "name", "bug", "has_etcd"),
    [
        (Failover, "may_acknowledge", lambda machine, _: machine.is_active, True),
        (leading, "_needs_etcd", lambda *_: False, True),
        (waiting, "has_everything", lambda _: True, True),
        (waiting, "on_stall", lambda _: None, False),
    ],
)
def test_each_rule_is_needed(monkeypatch, holder, name, bug, has_etcd):
    monkeypatch.setattr(holder, name, bug)
    with pytest.raises(AssertionError, match=r"lost a commit|replaced head"):
        sum(_run(seed, has_etcd=has_etcd) for seed in range(300))
