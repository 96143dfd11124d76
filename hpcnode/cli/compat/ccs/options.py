"""The options of jobs and tasks, and the terms that they set."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from hpcnode.cli.compat.ccs.line import CcsLine, Options
from hpcnode.cli.framework import output
from hpcnode.formats import ccs_values
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.kinds import FLAG, Kind
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Priority
from hpcnode.model.sweep import Sweep, parse_sweep
from hpcnode.model.terms import terms_of
from hpcnode.model.text import quoted
from hpcnode.model.units import Span, parse_count

SIZE_OPTIONS = ("numcores", "numprocessors", "numsockets", "numnodes")
SIZES = ("cores", "nodes", "sockets")
_PAIR = re.compile(r"""([^;=]+)=("[^";]*;[^"]*"|'[^';]*;[^']*')\s*(?=;|$)|[^;]+""")


def _pairs(text: str) -> dict[str, str]:
    """Quotes round a value with semicolons keep it whole. Any others are part of the value."""
    pairs = []
    for found in _PAIR.finditer(text):
        name, in_quotes = found.groups()
        if in_quotes:
            pairs.append(f"{name.lstrip()}={in_quotes[1:-1]}")
        elif found[0].strip():
            pairs.append(found[0].lstrip())
    table: dict[str, str] = kinds.TABLE.read(pairs)
    return table


def _priority(text: str) -> Priority:
    priority = ccs_values.parse_priority(text)
    if ccs_values.priority_number(text) % ccs_values.PRIORITY_STEP:
        output.warn([f"The priority {quoted(text)} counts as the nearest, {priority}."])
    return priority


def _sweep(text: str) -> Sweep:
    return parse_sweep(f"1-{text}" if re.fullmatch(r"\s*[0-9]+\s*", text) else text)


def _bounds(text: str) -> Span | None:
    """One number is a minimum: hardly any node has just that much memory."""
    low, _, high = text.replace("*", "0").partition("-")
    return ccs_values.parse_bounds(low, high)


def _hold_until(text: str) -> datetime:
    if re.fullmatch("[0-9]+", text.strip()):
        minutes = parse_count(text, most=int(limits.LONGEST_DURATION // 60))
        return datetime.now(UTC) + timedelta(minutes=minutes)
    return ccs_values.parse_date(text, None)


def _task_type(text: str) -> str:
    if text.strip().lower() == "service":
        raise BadInput(
            "hpcnode does not honour Service.", "Use a sweep in a job that runs until canceled."
        )
    word: str = kinds.choice(("Basic", "ParametricSweep", "NodePrep", "NodeRelease")).read(text)
    return word


PAIRS = Kind("A=1;B=2", _pairs, repeats=True)
RUNTIME = Kind("[[DAYS:]HOURS:]MINUTES|Infinite", ccs_values.parse_runtime)

# Terms whose value is written otherwise than in the native spelling.
_KINDS = {
    "runtime": RUNTIME,
    "priority": Kind(f"{'|'.join(Priority)}|0..4000", _priority),
    "sweep": Kind("START-END[:STEP]", _sweep),
    "hold_until": Kind("TIME|MINUTES", _hold_until),
    "kind": Kind("Basic|ParametricSweep|NodePrep|NodeRelease", _task_type),
    **dict.fromkeys(("env", "job_env", "extended"), PAIRS),
    **dict.fromkeys(("node_cores", "node_memory"), Kind("MIN[-MAX]", _bounds)),
}


def _declared(holder: type[Struct]) -> Options:
    return {
        spelling: _KINDS.get(name, term.kind)
        for name, term in terms_of(holder).items()
        for spelling in term.ccs
    }


JOB_OPTIONS: Options = {
    **_declared(JobSpec),
    "nodegroupop": kinds.choice(("Intersect", "Uniform", "Union")),
    "singlenode": FLAG,
}
TASK_OPTIONS: Options = {
    **_declared(TaskSpec),
    "taskexecutionfailureretrylimit": terms_of(TaskSpec)["retries"].kind,
}
_NO_MAIL = "Use `hpcnode job submit --notify start,end`, which tells the job's owner."
NEVER_HONOURED = {
    **dict.fromkeys(("emailaddress", "notifyonstart", "notifyoncompletion"), _NO_MAIL),
    "estimatedprocessmemory": "Give the task --memory, which is reserved and enforced.",
}
ONLY_FOR_TASKS = dict.fromkeys(
    ("validexitcodes", "taskexecutionfailureretrylimit"),
    "Here that is a term of a task: give it to `job add`.",
)


def _terms(line: CcsLine, holder: type[Struct]) -> dict[str, Any]:
    line.at_most_one(*SIZE_OPTIONS)
    line.at_most_one("askednodes", "requestednodes")
    return {
        name: line[spelling]
        for name, term in terms_of(holder).items()
        for spelling in term.ccs
        if line[spelling] is not None
    }


def job_terms(line: CcsLine) -> dict[str, Any]:
    """An empty value in a table stands for a name to remove."""
    terms = _terms(line, JobSpec)
    if rule := line["nodegroupop"]:
        terms["any_node_group"] = rule == "Union"
        if rule == "Uniform" and len(terms.get("node_groups", ())) > 1:
            raise BadInput(
                "hpcnode does not honour /nodegroupop:Uniform with several groups.",
                "Name one group, or use Intersect or Union.",
            )
    return terms


def task_terms(line: CcsLine, *, beside_job: bool) -> dict[str, Any]:
    """`beside_job`: the options that jobs have too are the job's."""
    terms = _terms(line, TaskSpec)
    if beside_job:
        terms = {
            name: v for name, v in terms.items() if name not in (*SIZES, "runtime", "exclusive")
        }
    if line["taskexecutionfailureretrylimit"] is not None:
        terms["retries"] = line["taskexecutionfailureretrylimit"]
    if variables := terms.pop("env", None):
        if kept := {name: value for name, value in variables.items() if value}:
            terms["env"] = kept
        if unset := [name for name, value in variables.items() if not value]:
            terms["unset_env"] = unset
    if kind := terms.pop("kind", None):
        if (kind == "ParametricSweep") != ("sweep" in terms):
            raise BadInput(
                f"/type:{kind} {'takes no' if 'sweep' in terms else 'needs'} /parametric.",
                "Make the two agree.",
            )
        if kind.startswith("Node"):
            terms["kind"] = terms_of(TaskSpec)["kind"].read(kind)
    return terms


def with_table_changes(table: dict[str, str] | None, changes: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in ((table or {}) | changes).items() if value}
