"""After a job: what it asked for beside what it used, and its failures by cause."""

from hpcnode.cli.framework import output
from hpcnode.client.connection import Connection
from hpcnode.model.checks.advice import Comparison, compare
from hpcnode.model.errors import NotPermitted
from hpcnode.model.states import Cause, State
from hpcnode.model.text import plural, quoted
from hpcnode.model.views import FailureGroup, JobView
from hpcnode.protocol import requests

_GROUPS_SHOWN = 10
_LONGEST_INDICES = 200


def look_back(connection: Connection, job: JobView) -> tuple[list[FailureGroup], list[Comparison]]:
    """Both are empty for someone who may not read the job."""
    failures, comparisons = [], []
    try:
        if job.counts.get(State.FAILED):
            failures = connection.call(requests.ListFailures(job.id))
        if job.state.has_ended and job.usage.attempts:
            spec = connection.call(requests.ExportJob(job.id))
            comparisons = compare(job, spec, {job.cause, *(group.cause for group in failures)})
    except NotPermitted:
        pass
    return failures, comparisons


def print_comparisons(rows: list[Comparison]) -> None:
    if rows:
        output.say()
        output.print_table(("Resource", "Asked", "Used"), (row[:3] for row in rows))
    for row in rows:
        if row.advice:
            output.say(row.advice)


def print_failures(job: JobView, groups: list[FailureGroup]) -> None:
    for group in groups[:_GROUPS_SHOWN]:
        task = f"{job.id}.{group.task_id}"
        name = f" {quoted(group.task_name)}" if group.task_name else ""
        how = group.cause.replace("_", " ")
        if group.cause is Cause.EXIT_CODE:
            how += f" {group.exit_code}"
        elif group.cause is Cause.SIGNAL and group.exit_code:
            how += f" {group.exit_code - 128}"
        count = f"{plural(group.count, 'instance')} " if group.indices else ""
        output.say()
        output.say(f"Task {task}{name}: {count}failed ({how}).")
        is_long = len(group.indices) > _LONGEST_INDICES
        if group.indices:
            shown = group.indices[:_LONGEST_INDICES].rpartition(",")[0] + ",..."
            output.say(f"  Indices: {shown if is_long else group.indices}")
        if group.message not in job.message:
            output.say(f"  {'First:   ' if group.indices else ''}{group.message}")
        for line in group.error_tail.splitlines():
            output.say(f"  | {line.expandtabs()}")
        if group.cause is not Cause.DEPENDENCY:
            which = " --failed" if is_long else f".{group.indices}" if group.indices else ""
            output.say(f"  Rerun:   hpcnode task requeue {task}{which}")
    if len(groups) > _GROUPS_SHOWN:
        output.say()
        output.say(f"{plural(len(groups) - _GROUPS_SHOWN, 'more group')}; --json has them all.")
    if len(groups) > 1:
        output.say()
        output.say(f"Rerun all that failed: hpcnode job requeue {job.id} --failed")
