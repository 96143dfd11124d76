import re

import pytest

from hpcnode.model import limits
from hpcnode.model.checks.validation import check_job
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.sweep import Sweep, parse_sweep
from hpcnode.model.units import Span


def task(name=None, *depend, **terms):
    return TaskSpec(**{"command": "a", "name": name, "depend": list(depend) or None, **terms})


@pytest.mark.parametrize(
    ("tasks", "complaint"),
    [
        ([task(command=None)], "has no command"),
        ([task("a", "b"), task("b", "c"), task("c", "a")], "cycle"),
        ([task("a"), task("a", "a")], "cycle: 'a' -> 'a'"),
        ([task("map"), task("b", "mpa")], "Did you mean map?"),
        ([task(sweep=parse_sweep("1"), items=["a"])], "both sweep and items"),
        ([task(items=[])], "has 0 items"),
        ([task(kind=TaskKind.NODE_PREP, cores=Span(1, 1))], "takes no cores"),
        ([task(kind=TaskKind.NODE_PREP)] * 2, "more than one node_prep"),
        ([task(cores=Span(1, 1), nodes=Span(2, 2))], "cannot be spread"),
        ([task(command="a" * (limits.COMMAND_BYTES + 1))], "more than 2 MiB"),
        ([task(env={"BIG": "a" * limits.ENVIRONMENT_BYTES})], "'BIG'"),
    ],
)
def test_a_job_that_makes_no_sense_is_refused_with_the_cause(tasks, complaint):
    with pytest.raises(BadInput, match=re.escape(complaint)):
        check_job(JobSpec(tasks=tasks))


@pytest.mark.parametrize(
    "terms",
    [
        {"runtime": float("nan")},
        {"runtime": float("inf")},
        {"runtime": -1.0},
        {"memory": 1 << 63},
        {"cores": Span(0, 0)},
        {"cores": Span(-1, 2)},
        {"cores": Span(3, 2)},
        {"retries": 1001},
        {"sweep": Sweep(())},
        {"sweep": Sweep(((0, 1, 0, 5),))},
        {"sweep": Sweep(((0, 9, -1, 5),))},
        {"sweep": Sweep(((3, 1, 1, 5),))},
        {"sweep": Sweep(((0, 1, 1, 2**63),))},
        {"command": ["a\0"]},
        {"env": {"A=B": "c"}},
        {"style": "other"},
        {"valid_exit_codes": []},
    ],
    ids=str,
)
def test_a_value_built_by_hand_obeys_the_rules_of_a_typed_one(terms):
    with pytest.raises(BadInput):
        check_job(JobSpec(tasks=[task(**terms)]))
