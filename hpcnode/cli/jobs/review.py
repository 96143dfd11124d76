"""After a job: what it asked for beside what it used, and its failures by cause."""

import math
from typing import NamedTuple

from hpcnode.cli.framework import output
from hpcnode.client.connection import Connection
from hpcnode.model.errors import NotPermitted
from hpcnode.model.limits import MIB
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.text import plural, quoted
from hpcnode.model.units import format_duration, format_size, rough_duration, rough_size
from hpcnode.model.views import FailureGroup, JobView
from hpcnode.protocol import requests

_SHORTEST_TO_JUDGE = 2.0  # seconds; in less, starting up outweighs the work
_GROUPS_SHOWN = 10
_LONGEST_INDICES = 200


class Comparison(NamedTuple):
    what: str
    asked: str
    used: str
    advice: str = ""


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


def compare(job: JobView, spec: JobSpec, causes: set[Cause | None]) -> list[Comparison]:
    rows = [_cores(job, spec), _memory(job, spec, Cause.OUT_OF_MEMORY in causes)]
    if job.usage.gpu_seconds:
        rows.append(_gpus(job, spec))
    if job.started_at and job.ended_at:
        took = (job.ended_at - job.started_at).total_seconds()
        was_hit = Cause.JOB_TIME_LIMIT in causes
        rows.append(_time(job, "Time", "--runtime", job.runtime_seconds, took, was_hit))
    if limits := [task.runtime for task in spec.tasks if task.runtime]:
        longest, was_hit = job.usage.longest_seconds, Cause.TIME_LIMIT in causes
        rows.append(_time(job, "Task time", "--task-runtime", max(limits), longest, was_hit))
    return rows


def _cores(job: JobView, spec: JobSpec) -> Comparison:
    usage = job.usage
    share = min(1.0, usage.cpu_seconds / usage.core_seconds) if usage.core_seconds else 0.0
    asked = max((task.cores.low or 1 if task.cores else 1 for task in spec.tasks), default=1)
    is_single = sum(job.counts.values()) == 1
    if is_single and usage.longest_seconds and usage.attempts == 1:
        asked = max(asked, round(usage.core_seconds / usage.longest_seconds))
    advice = ""
    enough = max(1, math.ceil(asked * share - 0.1))
    if job.state is State.FINISHED and usage.longest_seconds >= _SHORTEST_TO_JUDGE:
        option = "--cores" if is_single else "--task-cores"
        if enough * 2 <= asked:
            advice = f"Most cores were idle. Try {option} {enough}."
    used = f"{asked * share:.1f} busy ({share:.0%}), {rough_duration(usage.cpu_seconds)} of CPU"
    return Comparison("Cores", f"{asked}{'' if is_single else ' a task'}", used, advice)


def _gpus(job: JobView, spec: JobSpec) -> Comparison:
    usage, share = job.usage, max(task.gpu_share or 0 for task in spec.tasks)
    asked = f"{rough_size(share)} of one" if share else str(job.gpus or "all")
    used, advice = [], ""
    if usage.gpu_busy_seconds is not None:
        busy = min(1.0, usage.gpu_busy_seconds / usage.gpu_seconds)
        used.append(f"{busy:.0%} busy, {rough_duration(usage.gpu_busy_seconds)} of GPU")
        if job.state is State.FINISHED and usage.longest_seconds >= _SHORTEST_TO_JUDGE and not busy:
            advice = "Its GPUs did nothing. Check that the program uses them, or ask for none."
    if usage.peak_gpu_memory_bytes is not None:
        used.append(f"{rough_size(usage.peak_gpu_memory_bytes)} at the peak")
    return Comparison("GPUs", asked, ", ".join(used) or "not measured", advice)


def _memory(job: JobView, spec: JobSpec, ran_out: bool) -> Comparison:
    by_task = max((task.memory or 0 for task in spec.tasks), default=0)
    by_core = [
        (task.memory_per_core, task.cores.low or 1 if task.cores else 1)
        for task in spec.tasks
        if task.memory_per_core
    ]
    each, cores = max(by_core, key=math.prod, default=(0, 1))
    asked, peak = max(by_task, each * cores), job.usage.peak_memory_bytes
    option, share = ("--memory", 1) if by_task == asked else ("--memory-per-core", cores)
    advice, enough = "", _round_memory(peak * 1.5 / share)
    if ran_out and asked:
        advice = f"It ran out of memory. Try {option} {format_size(asked * 2 // share)}."
    elif job.state is State.FINISHED and peak and enough * share * 2 <= asked:
        advice = f"Most of the memory was unused. Try {option} {format_size(enough)}."
    used = f"{rough_size(peak)} at the peak" if peak else "too brief to measure"
    return Comparison("Memory", rough_size(asked) if asked else "no limit", used, advice)


def _round_memory(size: float) -> int:
    step = 64 * MIB if size < 2048 * MIB else 1024 * MIB
    return max(1, math.ceil(size / step)) * step


def _time(
    job: JobView, what: str, option: str, limit: float | None, took: float, was_hit: bool
) -> Comparison:
    advice = ""
    step = 60 if took < 1800 else 900
    enough = max(1, math.ceil(took * 2 / step)) * step
    if limit and was_hit:
        advice = f"It ran out of time. Try {option} {format_duration(limit * 2)}."
    elif limit and job.state is State.FINISHED and enough * 2 <= limit:
        advice = f"A shorter limit lets it start sooner. Try {option} {format_duration(enough)}."
    asked = format_duration(limit) if limit else "no limit"
    return Comparison(what, asked, rough_duration(took), advice)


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
