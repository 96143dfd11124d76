"""Tasks whose nodes get different shares."""

import pytest

from hpcnode.model.checks import templates, validation
from hpcnode.model.checks.term_limits import Limit
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec, TaskSpec
from tests.scheduler import test_properties
from tests.scheduler.sandbox import Sandbox, Task, node, spec

UNEVEN = [
    ({"cores": 6, "gpus_per_rank": 1}, "a1:1 b4:4 c1:1"),
    ({"cores": 2, "gpus_per_rank": 2}, "b2:4"),
    ({"cores": 6, "cores_per_rank": 2, "nodes": 2, "gpus_per_rank": 1}, "a2:1 b4:2"),
    ({"cores": 2, "nodes": 2, "total_gpus": 3}, "a1:1 b1:2"),
    ({"cores": 2, "nodes": 2, "total_gpus": 6}, "b1:4 c1:2"),
    ({"total_gpus": 2}, "b1:2"),
    ({"cores": 4, "max_cores_per_node": 3}, "a3:0 b1:0"),
    ({"cores": 2, "nodes": 2, "required_nodes": "c"}, "c1:0 a1:0"),
    ({"cores": 9, "nodes": 2, "required_nodes": "c"}, "c4:0 d5:0"),
]


def cluster():
    return Sandbox(node("a", gpus=1), node("b", gpus=4), node("c", gpus=2), node("d", cores=5))


@pytest.mark.parametrize(("terms", "shares"), UNEVEN)
def test_each_node_gets_its_own_share(terms, shares):
    task = Task(**terms)
    held = cluster().submit(task).allocation.held
    assert " ".join(f"{n}{share.cores}:{share.gpus}" for n, share in held.items()) == shares
    assert len(task.running) == 1


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"cores": 2, "nodes": 2, "total_gpus": 7}, "7 GPUs in all"),
        ({"cores": 8, "gpus_per_rank": 1}, "1 GPU for each rank"),
        ({"cores": 9, "max_cores_per_node": 2}, "at most 2 on each"),
        ({"cores": 5, "nodes": 5, "required_nodes": "a"}, "a and 4 more nodes"),
    ],
)
def test_what_can_never_fit_is_refused_in_its_own_terms(terms, words):
    with pytest.raises(Refused, match=words):
        cluster().submit(Task(**terms))


@pytest.mark.parametrize(
    "terms",
    [
        {"gpus": 1, "total_gpus": 2},
        {"nodes": 3, "total_gpus": 2},
        {"nodes": "1-2", "total_gpus": 2},
    ],
)
def test_counts_that_contradict_each_other_are_refused(terms):
    with pytest.raises(BadInput, match="total_gpus"):
        validation.check_task(spec(TaskSpec, {"command": "x", **terms}))


@pytest.mark.parametrize("terms", [{"total_gpus": 3}, {"cores": 3, "gpus_per_rank": 1}])
def test_a_templates_limit_on_gpus_holds_for_the_other_counts(terms):
    job = JobSpec(tasks=[spec(TaskSpec, terms)])
    wide, narrow = (
        templates.Template(
            name="t", task_defaults=TaskSpec(gpus=1), task_limits={"gpus": Limit(max=most)}
        )
        for most in (3, 2)
    )
    templates.check_limits(wide, filled := templates.apply_defaults(wide, job))
    assert filled.tasks == job.tasks
    with pytest.raises(Refused, match="gpus"):
        templates.check_limits(narrow, job)


def test_among_other_jobs_they_all_run_by_their_promised_starts(monkeypatch):
    kinds = [
        terms | {"required_nodes": "n1"} if "required_nodes" in terms else terms
        for terms, _ in UNEVEN
    ]

    def random_task(dice):
        terms = dice.choice([*kinds, {}, {"gpus": 1}, {"cores": 3}])
        return Task(dice.choice((1, 1, 3)), dice.randint(1, 30), **terms)

    monkeypatch.setattr(test_properties, "random_task", random_task)
    assert sum(map(test_properties.check_promises, range(8))) > 8
