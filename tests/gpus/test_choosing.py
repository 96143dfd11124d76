"""Which cards a task may have, and the scheduler's choice where some are known only by count."""

import pytest

from hpcnode.model.checks.templates import Template, apply_defaults, check_limits
from hpcnode.model.checks.term_limits import Limit
from hpcnode.model.errors import Refused
from hpcnode.model.gpus import ALL_CARDS, WHOLE_CARD, Card, CardChoice
from hpcnode.model.resources import NodeFacts, Resources
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.scheduler.search.cards import pick_cards
from hpcnode.scheduler.types import NodeInfo

CARDS = (Card("big", "H100", 24), Card("small", "A100", 12))


def node_with(cards, gpus=2):
    capacity = NodeFacts(cores=8, memory=8, gpus=gpus, cards=cards).capacity
    return NodeInfo("ash", capacity, capacity, cards=cards)


def take(node, **choice):
    picked = pick_cards(CardChoice(**choice), node, node.free)
    if picked is None:
        return None
    node.free -= picked
    return [card for card, _ in picked.cards]


def test_shares_fill_a_card_to_the_byte_before_they_open_another():
    node = node_with(CARDS)
    assert [take(node, share=4) for _ in range(4)] == [["small"]] * 3 + [["big"]]
    assert take(node, count=1) is None
    assert take(node, share=21) is None
    assert take(node, share=20) == ["big"]


def test_a_node_that_gives_only_a_count_takes_only_plain_requests():
    node = node_with(())
    for choice in ({"share": 1}, {"count": 1, "memory": 1}, {"count": 1, "models": ("a",)}):
        assert take(node, **choice) is None
    assert pick_cards(CardChoice(count=2), node, node.free) == Resources(gpus=2)


def test_what_an_earlier_release_granted_by_count_is_not_granted_again_by_id():
    node = node_with(CARDS)
    node.free -= Resources(gpus=1)
    assert take(node, count=2) is None
    assert take(node, count=1) == ["small"]
    assert take(node, count=1) is None
    assert take(node, share=1) is None


def test_a_promise_is_of_the_cards_that_are_busy_now():
    node = node_with(CARDS)
    assert take(node, count=1, models=("h100",)) == ["big"]
    assert pick_cards(CardChoice(count=1), node, node.capacity).cards == (("big", WHOLE_CARD),)


@pytest.mark.parametrize(
    ("asked", "name", "is_allowed"),
    [
        ("H100", "NVIDIA A100-SXM4-80GB", False),
        ("a1", "NVIDIA A100-SXM4-80GB", True),
        ("80gb", "NVIDIA A100-SXM4-80GB", True),
        ("6000", "NVIDIA RTX A6000", True),
        ("rtx_a6000", "NVIDIA RTX A6000", True),
        ("a100_sxm4", "NVIDIA A100-SXM4-80GB", True),
        ("1g.10gb", "NVIDIA H100 MIG 1g.10gb", True),
    ],
)
def test_a_model_is_a_part_of_the_name_with_any_separator(asked, name, is_allowed):
    assert CardChoice(count=1, models=(asked,)).allows(Card("0", name)) == is_allowed


def admitted(limits, **terms):
    template = Template(name="Bound", task_limits=limits)
    job = apply_defaults(template, JobSpec(tasks=[TaskSpec(command="true", **terms)]))
    check_limits(template, job)
    return job.tasks[0]


@pytest.mark.parametrize("limit", [Limit(max=0), Limit(forbidden=True)])
def test_a_share_is_no_way_round_a_templates_limit_on_gpus(limit):
    with pytest.raises(Refused, match="gpus = 1"):
        admitted({"gpus": limit}, gpu_share=1 << 30)
    assert admitted({"gpus": Limit(max=1)}, gpu_share=1 << 30)


@pytest.mark.parametrize("limits", [{"gpus": Limit(max=1)}, {"gpu_model": Limit(allowed=["T4"])}])
def test_a_whole_node_is_no_way_round_a_templates_limit_on_gpus(limits):
    terms = {"gpus": 1, "extended": {ALL_CARDS: "true"}}
    assert not admitted(limits, **terms).extended
    assert admitted({"gpus": Limit(min=1)}, **terms).extended
    with pytest.raises(Refused):
        check_limits(Template(name="Bound", task_limits=limits), JobSpec(tasks=[TaskSpec(**terms)]))


def test_naming_no_model_is_no_way_round_a_templates_limit_on_models():
    limits = {"gpu_model": Limit(allowed=["T4", "L4"])}
    assert admitted(limits, gpus=1).gpu_model == ["T4", "L4"]
    assert admitted(limits).gpu_model is None
    with pytest.raises(Refused, match="any model"):
        admitted({"gpu_model": Limit(allowed=["RTX*"])}, gpus=1)
