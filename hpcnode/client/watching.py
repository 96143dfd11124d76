"""Waiting, and reading what the head hands over a page at a time."""

import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.model.errors import BadInput, TimedOut, Unreachable
from hpcnode.model.text import quoted
from hpcnode.model.units import rough_duration
from hpcnode.model.views import JobEvent, JobView, Output, TaskView
from hpcnode.protocol import requests

_LONGEST_POLL = 30.0
_LARGEST_JOB_PAGE = 10_000

Stream = tuple[int, int | None, int, str]  # task, index, attempt, and stdout or stderr


def stream_of(piece: Output) -> Stream:
    return piece.task_id, piece.index, piece.attempt, piece.stream


def job_progress(
    connection: Connection, job: int, *, timeout: float | None = None, every: float = _LONGEST_POLL
) -> Iterator[JobView]:
    """The job as it is `every` so many seconds, and last as it ended."""
    deadline = _deadline(timeout)
    while True:
        left = max(0.0, deadline - time.monotonic())
        try:
            view, has_ended = connection.call(
                requests.WaitJob(job, min(every, left)), patience=left
            )
        except Unreachable as error:
            if timeout is None or time.monotonic() < deadline:
                raise
            raise Unreachable(error.cause, f"Job {job} may still be running.") from None
        yield view
        if has_ended:
            return
        if timeout is not None and time.monotonic() >= deadline:
            raise TimedOut(
                f"Job {job} is still {view.state} after {rough_duration(timeout)}.",
                "It goes on; wait again or cancel it.",
            )


def wait_for_job(connection: Connection, job: int, timeout: float | None = None) -> JobView:
    for view in job_progress(connection, job, timeout=timeout):
        last = view
    return last


def _deadline(timeout: float | None) -> float:
    try:
        return FOR_EVER if timeout is None else time.monotonic() + timeout
    except TypeError:
        raise BadInput(
            f"timeout cannot be {quoted(timeout)}.", "Give a number of seconds."
        ) from None


def read_events(connection: Connection, timeout: float | None = None) -> Iterator[JobEvent]:
    """Events from this call on, even those that come before the first is asked for."""
    start, _ = connection.call(requests.ReadEvents(None, 0.0))
    deadline = _deadline(timeout)

    def events(cursor: int) -> Iterator[JobEvent]:
        while (left := deadline - time.monotonic()) > 0:
            request = requests.ReadEvents(cursor, min(left, _LONGEST_POLL))
            cursor, batch = connection.call(request, patience=left)
            yield from batch

    return events(start)


def list_jobs(connection: Connection, query: requests.ListJobs, limit: int | None) -> list[JobView]:
    """The newest `limit` jobs that match, or all of them, by rising id."""
    jobs: list[JobView] = []
    while size := min(_LARGEST_JOB_PAGE, _LARGEST_JOB_PAGE if limit is None else limit - len(jobs)):
        before = jobs[0].id if jobs else query.before_id
        page = connection.call(replace(query, limit=size, before_id=before))
        jobs[:0] = page
        if len(page) < size:
            break
    return jobs


def list_tasks(connection: Connection, query: requests.ListTasks) -> Iterator[TaskView]:
    while True:
        page = connection.call(query)
        yield from page
        if len(page) < query.limit:
            return
        last = page[-1]
        query = replace(query, after=(last.id, -1 if last.index is None else last.index))


def read_output(
    connection: Connection,
    job: int,
    task: int | None = None,
    index: int | None = None,
    *,
    attempt: int | None = None,
    with_running: bool = True,
    patience: float | None = None,
) -> Iterator[Output]:
    """Each instance's last ended attempt, or this one; then what running ones have written."""
    request = requests.ReadOutput(job, task, index, attempt=attempt)
    while True:
        page = connection.call(request, patience=patience)
        yield from page.pieces
        if not page.more:
            break
        request = replace(request, cursor=page.cursor)
    if with_running:
        running = connection.call(requests.PeekOutput(job, task, index), patience=patience)
        yield from (piece for piece in running if attempt in (None, piece.attempt))


def follow_output(
    connection: Connection,
    job: int,
    task: int | None = None,
    index: int | None = None,
    least_pause: Callable[[], float] = float,
) -> Iterator[Output]:
    """Each byte of every attempt once, as it is written, until the job or the task ends."""
    seen: dict[Stream, int] = {}  # how far each stream of a running attempt was read
    cursor: list[int] = []
    pause = 0.0
    while True:
        # Asked before the output is read, so that nothing can be written after the last read.
        _, has_ended = connection.call(requests.WaitJob(job, pause), patience=FOR_EVER)
        if task is not None and not has_ended:
            view = connection.call(requests.ViewTask(job, task, index), patience=FOR_EVER)
            has_ended = view.state.has_ended
        more, complete = True, set()
        while more:
            request = requests.ReadOutput(job, task, index, as_ended=True, cursor=cursor)
            page = connection.call(request, patience=FOR_EVER)
            cursor, more = page.cursor, page.more
            for piece in page.pieces:
                if stream_of(piece) in seen:
                    complete.add(stream_of(piece))
                    yield from _unseen_part(piece, seen)
                else:
                    yield piece
        if has_ended:
            return
        seen = {stream: offset for stream, offset in seen.items() if stream not in complete}
        peek = requests.PeekOutput(job, task, index, [(*s, offset) for s, offset in seen.items()])
        pieces = connection.call(peek, patience=FOR_EVER)
        for piece in pieces:
            yield from _unseen_part(piece, seen)
        pause = max(0.1 if pieces else min(pause + 0.1, 0.5), least_pause())


def follow_attempt(
    connection: Connection, job: int, task: int | None, index: int | None, attempt: int
) -> Iterator[Output]:
    """As `follow_output`, for the attempts of one number. Raises if none came about."""
    pieces = follow_output(connection, job, task, index)
    yield from (piece for piece in pieces if piece.attempt == attempt)
    connection.call(requests.ReadOutput(job, task, index, attempt=attempt))


def _unseen_part(piece: Output, seen: dict[Stream, int]) -> Iterator[Output]:
    skip = max(0, seen.get(stream_of(piece), 0) - piece.offset)
    if skip < len(piece.data) or (piece.gap_reason and not skip):
        seen[stream_of(piece)] = piece.offset + len(piece.data)
        yield replace(piece, offset=piece.offset + skip, data=piece.data[skip:])
