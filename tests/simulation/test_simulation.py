"""Random runs. Each raises a `Violation` by itself; the assertions here show that it had cause."""

from collections import Counter

import pytest

from hpcnode.head.runtime.registry import HANDLERS
from hpcnode.model.specs import JobSpec
from tests.simulation.cluster import ANONYMOUS
from tests.simulation.disk import FAULTS
from tests.simulation.grid import linked_sites
from tests.simulation.head import ADMIN
from tests.simulation.meddling import Meddler
from tests.simulation.scenario import run
from tests.simulation.story import Story, task
from tests.simulation.users import USERS
from tests.simulation.workload import Workload

_TROUBLES = (*(f"{fault} a commit" for fault in FAULTS), "loses power", "reboots", "is cut off")


def outcomes_and_notes(seeds):
    outcomes, notes = Counter(), set()
    for seed in seeds:
        cluster = run(seed)
        stored = {record.id: record.state for record in cluster.head.disk.records()}
        outcomes.update(stored[job].name for job in cluster.users.jobs.values())
        notes.update(text for _, _, text in cluster.world.history)
    return outcomes, notes


def test_the_invariants_hold_in_random_runs():
    outcomes, _ = outcomes_and_notes(range(10))
    assert outcomes.keys() == {"FINISHED", "FAILED", "CANCELLED"}


@pytest.mark.slow
@pytest.mark.timeout(600)  # It needs half a minute of CPU, which a busy machine spreads out.
@pytest.mark.parametrize("first", [10, 110])
def test_the_invariants_hold_under_every_fault(first):
    outcomes, notes = outcomes_and_notes(range(first, first + 100))
    assert outcomes.keys() == {"FINISHED", "FAILED", "CANCELLED"}
    assert min(outcomes.values()) > 30
    for trouble in (*_TROUBLES, "Only cancels and deletions", "The head can write again"):
        assert any(trouble in note for note in notes), f"No run met `{trouble}`."


def everyone_sends_every_request(world):
    """Some are refused at the door, and others by their handlers, while a job runs."""
    story = Story(world)
    story.add_node(cores=2)
    users, meddler = story.cluster.users, Meddler(Workload(story.cluster))
    job = story.submit(USERS[1], task(100))
    for caller in (ANONYMOUS, USERS[2], ADMIN):
        users.submit(caller, JobSpec(tasks=[task(1, depend=["nobody"])]))
        for request in meddler.every_request(job):
            users.send(caller, request, job=job)
            story.run_until(lambda: not users.open_requests)
    story.run_for(1)
    return users.refused


def test_every_kind_of_writing_request_is_refused_and_then_changes_nothing():
    refused = run(0, everyone_sends_every_request)
    writing = {handler.request for handler in HANDLERS.values() if handler.writes}
    assert writing - refused == set(), "Have meddling.py send these, so that they are refused."


@pytest.mark.slow
def test_jobs_run_once_and_accounts_agree_whichever_head_or_link_fails():
    assert sum(run(seed, linked_sites) for seed in range(6)) > 15


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", [6, 26])
def test_the_same_holds_for_many_more_seeds(first):
    assert sum(run(seed, linked_sites) for seed in range(first, first + 20)) > 75


@pytest.mark.parametrize("seeds", [(10, 11), pytest.param(range(12, 16), marks=pytest.mark.slow)])
def test_a_seed_replays_exactly(seeds):
    first, second = ([run(seed).world.history for seed in seeds] for _ in range(2))
    assert first == second
    assert first[0] != first[1]
