"""A check that never fails proves nothing, so each invariant must catch a bug."""

from unittest import mock

import pytest

from hpcnode.head.core import accounts
from tests.simulation.invariants import INVARIANTS, Violation
from tests.simulation.planted_bugs import BUGS
from tests.simulation.scenario import one_site, run


def test_every_invariant_has_a_planted_bug():
    assert {bug.invariant for bug in BUGS} == INVARIANTS.keys()


def first_violation(scenario):
    for seed in range(200):
        try:
            run(seed, scenario)
        except Violation as violation:
            return seed, violation
    pytest.fail("No seed showed the bug.")


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: f"{bug.invariant}-{bug.wrapper.__name__}")
def test_a_planted_bug_is_caught_by_its_invariant(bug):
    with bug.planted():
        seed, violation = first_violation(bug.scenario)
    assert violation.invariant == bug.invariant, violation
    assert violation.__notes__[-1].startswith(f"Seed {seed}. ")
    run(seed, bug.scenario)  # It was the planted bug, and no other.


def test_a_fault_that_the_head_survives_still_fails_the_run():
    broken = mock.patch.object(accounts, "charge", side_effect=ZeroDivisionError)
    with broken, pytest.raises(ZeroDivisionError):
        first_violation(one_site)
