"""Random runs on two heads. Each raises a `Violation` by itself; these show that it had cause."""

import pytest

from tests.simulation.pair import scripts
from tests.simulation.pair.scenario import two_heads
from tests.simulation.scenario import run

_TROUBLES = (
    *("is frozen", "loses power", "loses its disk", "etcd is down", "to etcd until"),
    *("is promoted", "hands over", "goes on alone", "Copying the active head's database"),
)


def take_overs_and_notes(seeds):
    clusters = [run(seed, two_heads) for seed in seeds]
    notes = {text for cluster in clusters for _, _, text in cluster.world.history}
    return sum(len(cluster.head.history.leaders) - 1 for cluster in clusters), notes


def test_the_invariants_hold_across_take_overs():
    take_overs, _ = take_overs_and_notes(range(1, 3))
    assert take_overs


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_they_hold_under_every_fault_of_two_heads():
    take_overs, notes = take_overs_and_notes(range(3, 43))
    assert take_overs > 20
    for trouble in _TROUBLES:
        assert any(trouble in note for note in notes), f"No run met `{trouble}`."


@pytest.mark.slow
def test_a_seed_replays_exactly():
    first, second = (run(1, two_heads).world.history for _ in range(2))
    assert first == second


def test_a_standby_that_asks_for_a_copy_hears_of_it_before_the_head_goes_on_alone():
    run(0, scripts.the_head_dies_as_its_standby_asks_for_a_copy)


def test_nothing_is_lost_if_the_old_head_is_kept_off_after_a_promotion_that_etcd_has_missed():
    run(0, scripts.a_head_dies_after_a_promotion_that_etcd_has_missed)
