"""Checks on a task's grid and table."""

import re
from collections.abc import Iterator

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.experiments import parameters
from hpcnode.model.specs import TaskSpec
from hpcnode.model.text import quoted, total_length


def check_parameters(task: TaskSpec, label: str) -> None:
    for name in (task.grid or {}).keys() & (task.rows or {}).keys():
        raise BadInput(
            f"{label} has {quoted(name)} both as an axis and as a column.", "Rename one of them."
        )
    parameters.check_names(task.parameter_names)
    if (count := parameters.count_instances(task.rows, task.grid)) > limits.SWEEP_SIZE:
        raise BadInput(
            f"{label} has {min(count, 10**18):,} instances or more; "
            f"the limit is {limits.SWEEP_SIZE:,}.",
            "Split it over several tasks, or do more work in each instance.",
        )
    given = (*(task.rows or {}).values(), *(task.grid or {}).values())
    if sum(total_length(values) + len(values) for values in given) > limits.ITEMS_BYTES:
        raise BadInput(
            f"{label} has more than {limits.ITEMS_BYTES >> 20} MiB of values.",
            "Put the data in a file that the task reads.",
        )
    longest = parameters.longest_values(task.rows, task.grid)
    used = (name for text in task.fillable_texts for name in re.findall(parameters.BRACED, text))
    if sum(len(longest.get(name, "")) for name in used) > limits.COMMAND_BYTES:
        raise BadInput(
            f"{label} names its parameters so often that it could pass "
            f"{limits.COMMAND_BYTES >> 20} MiB.",
            "Read them from the environment in a script.",
        )


def slips(task: TaskSpec) -> Iterator[str]:
    """What may be meant, but more often is not."""
    names = task.parameter_names
    if task.style == "ccs":
        yield "In a CCS command a parameter's {NAME} stays as typed. Write %HPCNODE_PARAM_NAME%."
    for name in parameters.names_in((task.env or {}).values()).intersection(names):
        variable = parameters.variables_for(names)[name]
        yield f"In variables {{{name}}} stays as typed. Read ${variable} instead."
    if task.rows:
        yield from _odd_rows(task.rows, parameters.names_in(task.fillable_texts))


def _odd_rows(rows: parameters.Columns, used: set[str]) -> Iterator[str]:
    """A spreadsheet's rows of units, notes and totals look like any other."""
    last = next(iter(rows.values()))[-1]
    if re.fullmatch(r"(?i)\W*(grand |sub)?(totals?|sum|average|mean)\W*", last):
        yield f"The last row, {quoted(last)}, runs like any other. Remove it if it is a summary."
    for name, values in rows.items():
        if name in used and "" in values:
            yield f"Row {values.index('') + 1:,} has no value for {quoted(name)}, and runs even so."
    for name, values in rows.items():
        if odd := next((value for value in values if value != value.strip()), None):
            yield f"{quoted(odd)} in the column {quoted(name)} keeps the white space round it."
            return
