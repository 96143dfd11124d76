"""A check that never fails proves nothing, so each invariant must catch a bug."""

from unittest import mock

import pytest

from hpcnode.head.core import accounts
from tests.simulation.invariants import INVARIANTS, Violation
from tests.simulation.planted_bugs import BUGS
from tests.simulation.scenario import run
from tests.simulation.scripts import a_job_ends_within_its_limit


def test_every_invariant_has_a_planted_bug():
    assert {bug.invariant for bug in BUGS} == INVARIANTS.keys()


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: f"{bug.invariant}-{bug.wrapper.__name__}")
def test_a_planted_bug_is_caught_by_its_invariant(bug):
    with bug.planted(), pytest.raises(Violation) as caught:
        run(0, bug.script)
    assert caught.value.invariant == bug.invariant, caught.value
    assert caught.value.__notes__[-1].startswith("Seed 0. ")
    run(0, bug.script)  # It was the planted bug, and no other.


def test_a_fault_that_the_head_survives_still_fails_the_run():
    broken = mock.patch.object(accounts, "charge", side_effect=ZeroDivisionError)
    with broken, pytest.raises(ZeroDivisionError):
        run(0, a_job_ends_within_its_limit)
