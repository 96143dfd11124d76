import re

import pytest

from hpcnode.head.forwarding import hosting, outbox, sending
from tests.simulation.cluster import run
from tests.simulation.grid import linked_sites
from tests.simulation.world import Violation


def forwarded_in(seeds):
    endings = (run(seed, linked_sites)[-1][2] for seed in seeds)
    return sum(int(re.match(r"(\d+) instances succeeded away", text)[1]) for text in endings)


def test_jobs_run_once_and_accounts_agree_whichever_head_or_link_fails():
    assert forwarded_in(range(15)) > 50


@pytest.mark.slow
def test_the_same_holds_for_many_more_seeds():
    assert forwarded_in(range(15, 115)) > 400


def take_back_without_confirmation(patch):
    def hasty(state, sent):
        outbox.post(state, sent.site, sending.m.RecallJob(sent.job))
        sending.on_declined(state, sent, "")

    patch.setattr(sending, "recall", hasty)


def bill_only_while_connected(patch):
    usage_report = hosting._report_usage
    patch.setattr(
        hosting,
        "_report_usage",
        lambda state, *rest: state.sites.peers and usage_report(state, *rest),
    )


@pytest.mark.parametrize(
    ("plant", "invariant"),
    [(take_back_without_confirmation, 9), (bill_only_while_connected, 10)],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_bug_is_caught(monkeypatch, plant, invariant):
    plant(monkeypatch)
    with pytest.raises(Violation) as caught:  # noqa: PT012
        for seed in range(400):
            run(seed, linked_sites)
    assert caught.value.invariant == invariant
