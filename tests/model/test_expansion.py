import pytest

from hpcnode.model.checks.validation import check_task
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import TaskSpec


@pytest.mark.parametrize(
    "task",
    [
        TaskSpec(command=["echo", "{item}" * 100_000], items=["x" * 100_000]),
        TaskSpec(command="true", stdout="%BIG%" * 10_000, style="ccs"),
    ],
    ids=["items", "variables"],
)
def test_a_small_task_that_would_expand_without_bound_is_refused(task):
    with pytest.raises(BadInput, match="could pass 64 MiB"):
        check_task(task)
