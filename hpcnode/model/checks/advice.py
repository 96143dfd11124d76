"""What an ended job asked for beside what it used, with advice for its next run."""

import math
from typing import NamedTuple

from hpcnode.model.limits import MIB
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.units import format_duration, format_size, rough_duration, rough_size
from hpcnode.model.views import JobView

_SHORTEST_TO_JUDGE = 2.0  # seconds; in less, starting up outweighs the work


class Comparison(NamedTuple):
    what: str
    asked: str
    used: str
    advice: str = ""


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
    offered = usage.core_seconds
    asked = max((task.cores.low or 1 if task.cores else 1 for task in spec.tasks), default=1)
    is_single = sum(job.counts.values()) == 1
    if is_single and usage.longest_seconds and usage.attempts == 1:
        # The charge also counts the time round the task, and the rest of an exclusive job's nodes.
        asked = max(asked, job.cores)
        offered = asked * usage.longest_seconds
    share = min(1.0, usage.cpu_seconds / offered) if offered else 0.0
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
