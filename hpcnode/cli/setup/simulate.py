"""`hpcnode simulate`: replay a workload trace."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FILE, Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import printable
from hpcnode.model.units import rough_duration


def simulate(args: Args) -> None:
    from hpcnode.formats.swf import read_trace
    from hpcnode.scheduler.replay import figures_of, replay

    source, target, policy = args.operands[0], args["starts"], args["policy"] or "default"
    if args["preemptible"] and policy == "fcfs":
        raise BadInput(
            "Under fcfs no job passes another, so none would borrow.",
            "Use --preemptible with --policy lab.",
        )
    trace = read_trace(source, args["cores"])
    if target is not None:
        if source != "-" and os.path.exists(target) and os.path.samefile(source, target):
            raise BadInput("--starts names the trace itself.", "Name another file.")
        _write(target, "a", "")  # find a bad path before the replay, and lose nothing by it
    with _progress(len(trace.jobs)) as advance:
        schedule = replay(
            trace.jobs, trace.cores, policy, advance, preemptible=bool(args["preemptible"])
        )
    if target is not None:
        rows = sorted(zip((job.number for job in trace.jobs), schedule.starts, strict=True))
        _write(target, "w", "job,start\n" + "".join(f"{job},{start}\n" for job, start in rows))
    figures = figures_of(trace.jobs, schedule, trace.cores)
    if args.json:
        more = {"dropped": trace.dropped, "cores": trace.cores, "policy": policy}
        output.print_json(asdict(figures) | more)
        return
    preemption = {"Pre-empted": f"{figures.preempted:,}", "Work wasted": f"{figures.wasted:.1%}"}
    output.print_fields(
        {
            "Policy": policy,
            "Cores": f"{trace.cores:,}",
            "Jobs": f"{figures.jobs:,} ({trace.dropped:,} dropped)",
            "Mean wait": f"{figures.mean_wait:,.2f} s ({rough_duration(figures.mean_wait)})",
            "Longest wait": f"{figures.max_wait:,} s ({rough_duration(figures.max_wait)})",
            "Mean bounded slowdown": f"{figures.mean_bounded_slowdown:,.2f}",
            "Utilisation": f"{figures.utilisation:.1%}",
        }
        | (preemption if args["preemptible"] else {})
    )


def _write(path: str, mode: str, text: str) -> None:
    try:
        with open(path, mode, encoding="ascii", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise BadInput(
            f"Cannot write {printable(path)}: {error.strerror}.", "Give --starts another path."
        ) from None


@contextmanager
def _progress(jobs: int) -> Iterator[Callable[[int], None] | None]:
    if not output.is_terminal(sys.stderr):
        yield None
        return
    from rich.progress import Progress

    with Progress(console=output.console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Replaying", total=jobs)
        yield lambda started: progress.update(bar, completed=started)


COMMANDS = [
    Command(
        "simulate",
        "Replay a workload trace through the scheduling policy.",
        simulate,
        operands="TRACE",
        options=[
            Option(
                "policy",
                "The head's, under classic or lab; backfill in order of arrival; or no backfill.",
                kinds.choice(("default", "lab", "easy", "fcfs")),
                default="default",
            ),
            Option("preemptible", "Treat every job as pre-emptible."),
            Option("cores", "The machine's size.", kinds.count(1), default="the trace's MaxProcs"),
            Option("starts", "Write each job's start time to this CSV file.", FILE),
        ],
        details="TRACE is in the Standard Workload Format, plain or gzipped. No head is needed.",
        example="hpcnode simulate KTH-SP2.swf.gz --policy easy",
        scheduler=False,
    )
]
