"""Random runs. Each raises a `Violation` by itself; the assertions here show that it had cause."""

from collections import Counter

import pytest

from hpcnode.head.runtime.registry import HANDLERS
from tests.simulation.disk import FAULTS
from tests.simulation.grid import linked_sites
from tests.simulation.scenario import run

_TROUBLES = (*(f"{fault} a commit" for fault in FAULTS), "loses power", "reboots", "is cut off")


@pytest.mark.parametrize("first", [0, pytest.param(100, marks=pytest.mark.slow)])
def test_the_invariants_hold_under_every_fault_and_every_kind_of_refusal(first):
    outcomes, notes, refused = Counter(), set(), set()
    for seed in range(first, first + 100):
        cluster = run(seed)
        stored = {record.id: record.state for record in cluster.head.disk.records()}
        outcomes.update(stored[job].name for job in cluster.users.jobs.values())
        notes.update(text for _, _, text in cluster.world.history)
        refused |= cluster.users.refused
    assert outcomes.keys() == {"FINISHED", "FAILED", "CANCELLED"}
    assert min(outcomes.values()) > 30
    for trouble in (*_TROUBLES, "Only cancels and deletions", "The head can write again"):
        assert any(trouble in note for note in notes), f"No run met `{trouble}`."
    writing = {handler.request for handler in HANDLERS.values() if handler.writes}
    assert writing - refused == set(), "Have meddling.py send these, so that they are refused."


def test_jobs_run_once_and_accounts_agree_whichever_head_or_link_fails():
    assert sum(run(seed, linked_sites) for seed in range(6)) > 15


@pytest.mark.slow
def test_the_same_holds_for_many_more_seeds():
    assert sum(run(seed, linked_sites) for seed in range(6, 46)) > 150


def test_a_seed_replays_exactly():
    first, second = ([run(seed).world.history for seed in range(10, 16)] for _ in range(2))
    assert first == second
    assert first[0] != first[1]
