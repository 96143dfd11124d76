"""Waiting for jobs at the command line: the progress bar, their output, and the verdict."""

import sys
from collections.abc import Iterable, Iterator

from hpcnode.cli.framework import output
from hpcnode.cli.jobs import fetch
from hpcnode.client import watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.model.states import State
from hpcnode.model.text import printable
from hpcnode.model.views import JobView, Output

_ENDED = (State.FINISHED, State.FAILED, State.CANCELLED)
_REDRAW_SECONDS = 0.25


def describe_counts(counts: dict[str, int]) -> str:
    """Such as `12 finished, 1 failed, 4 running`."""
    order = (*_ENDED, State.RUNNING, State.QUEUED, State.NOT_SUBMITTED)
    return ", ".join(f"{counts[s]:,} {s.lower().replace('_', ' ')}" for s in order if counts.get(s))


def standing(view: JobView) -> str:
    """A job's message, in words that can stand alone."""
    if view.state is State.NOT_SUBMITTED:
        return "not submitted"
    return (
        f"waiting: {view.message}" if view.state is State.QUEUED and view.message else view.message
    )


def count_ended(counts: dict[str, int]) -> int:
    return sum(counts.get(state, 0) for state in _ENDED)


def wait_with_progress(connection: Connection, job: int, timeout: float | None = None) -> JobView:
    """Wait, with a progress bar if standard error is a terminal."""
    connection.on_outage = output.note
    if not output.is_terminal(sys.stderr):
        return watching.wait_for_job(connection, job, timeout)
    return _draw(watching.job_progress(connection, job, timeout=timeout, every=_REDRAW_SECONDS))


def _draw(views: Iterator[JobView]) -> JobView:
    view = next(views)
    if view.state.has_ended:
        return [view, *views][-1]
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    with Progress(
        TextColumn(f"Job {view.id}"),
        BarColumn(bar_width=15),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
        console=output.console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
    ) as progress:
        bar = progress.add_task("")
        while True:
            reason = standing(view) if view.state is not State.RUNNING else ""
            progress.update(
                bar,
                total=sum(view.counts.values()),
                completed=count_ended(view.counts),
                description=printable(reason) or describe_counts(view.counts),
            )
            if (newer := next(views, None)) is None:
                return view
            view = newer


def verdict(view: JobView) -> str:
    if view.state is State.FINISHED:
        return f"Job {view.id} Finished."
    counts = f" ({describe_counts(view.counts)})" if sum(view.counts.values()) > 1 else ""
    return f"Job {view.id} {view.state}{counts}{': ' + view.message if view.message else '.'}"


def wait_and_print(connection: Connection, job: JobView, *, as_json: bool) -> int:
    """What `job submit --wait` does once the job is queued."""
    is_watched = output.is_terminal(sys.stderr)
    is_single = sum(job.counts.values()) == 1
    try:
        if is_single and output.is_terminal() and not as_json:
            # A person sees it live. A pipe gets just the last attempt, and sweeps come in order.
            connection.on_outage = output.note
            if is_watched:
                _show_while_queued(connection, job.id)
            write_output(watching.follow_output(connection, job.id))
            view = watching.wait_for_job(connection, job.id)
        else:
            view = wait_with_progress(connection, job.id)
            if not as_json:
                write_output(
                    watching.read_output(connection, job.id, with_running=False, patience=FOR_EVER)
                )
    except KeyboardInterrupt:
        output.note(f"Job {job.id} goes on. `hpcnode job cancel {job.id}` ends it.")
        raise
    is_delivered = fetch.after_wait(connection, view)
    if as_json:
        output.print_json(view)
    if view.state is not State.FINISHED or (is_watched and not as_json):
        output.note(verdict(view))
    if view.state is State.FAILED and not is_single:
        output.note(f"`hpcnode job view {job.id}` shows what failed.")
    return int(view.state is not State.FINISHED or not is_delivered)


def _show_while_queued(connection: Connection, job: int) -> None:
    from hpcnode.protocol.requests import WaitJob

    def while_queued() -> Iterator[JobView]:
        has_started = False
        while not has_started:
            request = WaitJob(job, _REDRAW_SECONDS, until_started=True)
            view, has_started = connection.call(request, patience=FOR_EVER)
            yield view

    _draw(while_queued())


def write_output(pieces: Iterable[Output], *, only: str | None = None, label: bool = False) -> bool:
    """Write each stream to ours of that name, or `only` one to stdout. True if there was any."""
    ends: dict[watching.Stream, int] = {}
    open_line: dict[str, watching.Stream] = {}  # whose line is unfinished on each of our streams
    has_explained = False
    for piece in pieces:
        if only and piece.stream != only:
            continue
        stream = watching.stream_of(piece)
        name = f"{piece.task_id}" + ("" if piece.index is None else f".{piece.index}")
        if piece.offset > ends.get(stream, piece.offset):
            gap = piece.offset - ends[stream]
            lost = f"hpcnode: {gap:,} bytes of task {name}'s {piece.stream} were not kept."
            if not piece.gap_reason:
                output.note(f"{lost} --{piece.stream} FILE keeps everything.")
            else:
                output.note(lost if has_explained else f"{lost} {piece.gap_reason}")
                has_explained = True
        ends[stream] = piece.offset + len(piece.data)
        if len(ends) > 10_000:  # far more than run at once, so the oldest has ended
            del ends[next(iter(ends))]
        data = piece.data
        if label and data:
            prefix, earlier = f"{name}: ".encode(), open_line.pop(piece.stream, None)
            start = b"" if earlier == stream else b"\n" * bool(earlier) + prefix
            data = start + data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
            if not data.endswith(b"\n"):
                open_line[piece.stream] = stream
        file = sys.stdout if only or piece.stream == "stdout" else sys.stderr
        file.buffer.write(data)
        file.buffer.flush()
    return bool(ends)
