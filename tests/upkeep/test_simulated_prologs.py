"""The invariants hold when every node has a prolog, which takes time and may fail."""

from functools import partial

import pytest

from hpcnode.head.core import allocations
from hpcnode.model.resources import NodeFacts
from tests.simulation import scenario


@pytest.mark.slow
def test_random_runs_with_prologs(monkeypatch):
    outcomes, prolog_ended = set(), allocations.prolog_ended

    def noting(*arguments, has_succeeded):
        outcomes.add(has_succeeded)
        prolog_ended(*arguments, has_succeeded=has_succeeded)

    monkeypatch.setattr(scenario, "NodeFacts", partial(NodeFacts, follows_jobs=True))
    monkeypatch.setattr(allocations, "prolog_ended", noting)
    for seed in range(8):
        scenario.run(seed, scenario.one_site)
    assert outcomes == {True, False}
