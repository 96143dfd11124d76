"""`job fetch`, and the delivery of outputs after a wait."""

import os
import sys
import time
from typing import TYPE_CHECKING

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FOLDER, Args, Command, Option
from hpcnode.client import staging
from hpcnode.client.connection import Connection
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.text import plural, portable
from hpcnode.model.units import rough_size
from hpcnode.model.views import JobView
from hpcnode.protocol.files import MarkDelivered
from hpcnode.protocol.requests import ViewJob

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.3  # A transfer that is over sooner shows no bar, and does not load rich.


class _Bar:
    def __init__(self) -> None:
        self._began = 0.0
        self._progress: Progress | None = None

    def __call__(self, what: str, done: int, total: int) -> None:
        if done >= total:
            if self._progress:
                self._progress.stop()
            self._began, self._progress = 0.0, None
        elif self._progress:
            self._progress.update(self._progress.task_ids[0], completed=done)
        elif not self._began:
            self._began = time.monotonic()
        elif time.monotonic() - self._began > _QUIET_SECONDS:
            from rich import progress

            self._progress = progress.Progress(
                progress.TextColumn(f"{what} files"),
                progress.BarColumn(bar_width=20),
                progress.DownloadColumn(binary_units=True),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
                console=output.console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._progress.add_task("", completed=done, total=total)
            self._progress.start()


show_progress = _Bar()


def _watch(connection: Connection) -> None:
    connection.on_outage = output.note
    if output.is_terminal(sys.stderr):
        connection.on_transfer = show_progress


def _summary(delivery: staging.Delivery) -> str:
    paths = delivery.paths
    if len(paths) == 1:
        return f"Fetched {portable(paths[0])} ({rough_size(delivery.size)})."
    folder = portable(os.path.commonpath(paths))
    return f"Fetched {plural(len(paths), 'file')} ({rough_size(delivery.size)}) into {folder}."


def after_wait(connection: Connection, job: JobView) -> bool:
    """Deliver what an ended job has left. False if that failed, which it has then said."""
    from hpcnode.cli.framework.errors import report

    _watch(connection)
    try:
        delivery = staging.deliver_awaited(connection, job)
    except Refused as refusal:
        report(refusal)
        return False
    output.warn(delivery.warnings)
    if delivery.paths and output.is_terminal(sys.stderr):
        output.note(_summary(delivery))
    return True


def fetch(args: Args) -> None:
    from hpcnode.cli.jobs.targets import job_id

    job = job_id(args.operands[0])
    if args["discard"] and args["to"] is not None:
        raise BadInput("--discard and --to contradict each other.", "Keep one of them.")
    with Connection(args.scheduler) as connection:
        _watch(connection)
        has_ended = connection.call(ViewJob(job)).state.has_ended
        if args["discard"]:
            connection.call(MarkDelivered(job, None))
            delivery, sentence = staging.Delivery(), f"The outputs of job {job} may now be purged."
        else:
            delivery = staging.fetch(connection, job, args["to"])
            sentence = _summary(delivery) if delivery.paths else f"Job {job} has no stored outputs."
    output.warn(delivery.warnings)
    if not has_ended:
        output.warn([f"Job {job} has not ended, so more may come."])
    if args.json:
        paths = list(map(portable, delivery.paths))
        output.print_json({"id": job, "files": paths, "bytes": delivery.size})
    else:
        output.say(sentence)


COMMANDS = [
    Command(
        "job fetch",
        "Collect the files that a job's tasks staged out.",
        fetch,
        operands="JOB",
        options=[
            Option(
                "to",
                "Write them into this folder.",
                FOLDER,
                default="where you submitted it; on another machine, the current folder",
            ),
            Option("discard", "Write nothing, and let the head purge them."),
        ],
        details="Files of the same names are replaced. A broken transfer goes on where it stopped.",
        example="hpcnode job fetch 7\nhpcnode job fetch 7 --to results",
    ),
]
