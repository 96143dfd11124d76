"""What a job leaves: its output, its results and its staged files."""

import codecs
import csv
import io
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import IO, Annotated, Literal, TypeVar, cast

from msgspec import Meta, Struct

from hpcnode.client import watching
from hpcnode.client.results import list_results as all_results
from hpcnode.client.results import view_of
from hpcnode.formats.spreadsheet import cell_of
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.model.experiments.results import ResultTable, ResultView
from hpcnode.model.text import native_bytes
from hpcnode.model.views import Output
from hpcnode.portal import limits
from hpcnode.portal.answers import Download, EventStream, ListPage, Write, event
from hpcnode.portal.api.job_keys import Digest
from hpcnode.portal.api.jobs import Indices, instances
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.head_access import in_thread
from hpcnode.portal.route import Id, Index, Limit, Name
from hpcnode.portal.state import Portal
from hpcnode.protocol import files
from hpcnode.protocol import requests as r
from hpcnode.protocol.results import ListResults, ResultEntry
from hpcnode.staging.folders import check_path

T = TypeVar("T")
Position = tuple[int, int]

Cursor = Annotated[
    str,
    Meta(pattern=r"^([0-9]{1,15}\.[0-9]{1,15}\.[0-9]{1,9})?$", description="From a Link header."),
]
Columns = Annotated[str, Meta(description="Columns, with commas; downwards by -COLUMN.")]


def _check_index(task: int | None, index: int | None) -> None:
    if index is not None and task is None:
        raise BadInput("An index is given, but no task.", "Add task=1.")


def read_output(
    head: Head,
    job: Id,
    stream: Literal["stdout", "stderr"] = "stdout",
    task: Id | None = None,
    index: Index | None = None,
    attempt: Id | None = None,
    tail: Annotated[int, Meta(ge=1, le=limits.BODY_BYTES, description="Only the last bytes.")]
    | None = None,
) -> Download:
    _check_index(task, index)
    pieces = watching.read_output(head, job, task, index, attempt=attempt)
    parts: Iterable[bytes] = (piece.data for piece in pieces if piece.stream == stream)
    if tail:
        last = bytearray()
        for part in parts:
            last += part
            del last[:-tail]
        parts = [bytes(last)]
    return Download(f"job-{job}.{stream}.txt", parts)


def follow_output(
    head: Head, portal: Portal, job: Id, task: Id | None = None, index: Index | None = None
) -> EventStream:
    _check_index(task, index)
    head.call(r.ExportJob(job, with_tasks=False))  # So a refusal has its status.
    pieces = watching.follow_output(head, job, task, index, portal.feeds.output_pause)

    async def relay(write: Write) -> None:
        events = _output_events(pieces)
        portal.feeds.following_output += 1
        try:
            while text := await in_thread(partial(next, events, b"")):
                await write(text)
        finally:
            portal.feeds.following_output -= 1
        await write(event("end", {}))

    return EventStream(relay)


def _output_events(pieces: Iterable[Output]) -> Iterator[bytes]:
    unfinished: dict[watching.Stream, bytes] = {}  # A piece may end inside a character.
    for piece in pieces:
        data = unfinished.pop(watching.stream_of(piece), b"") + piece.data
        text, used = codecs.utf_8_decode(data, "replace", False)
        if data[used:]:
            unfinished[watching.stream_of(piece)] = data[used:]
        names = ("task_id", "index", "attempt", "stream", "offset", "gap_reason")
        fields = {name: getattr(piece, name) for name in names}
        yield event("output", {**fields, "size": len(piece.data), "text": text})


def _page(
    fetch: Callable[[Position | None], tuple[list[T], Position | None]], cursor: str, limit: int
) -> ListPage[T]:
    """A part of one of the head's larger pages. The cursor names that, and the rows to skip."""
    task, position, skipped = map(int, (cursor or "0.0.0").split("."))
    rows, following = fetch((task, position) if task else None)
    end = skipped + limit
    if end < len(rows):
        return ListPage(rows[skipped:end], {"cursor": f"{task}.{position}.{end}"})
    return ListPage(rows[skipped:], {"cursor": "{}.{}.0".format(*following)} if following else {})


def _table(head: Head, target: r.Instances, sort: str) -> ResultTable:
    views = list(islice(all_results(head, target), limits.TABLE_ROWS + 1))
    if len(views) > limits.TABLE_ROWS:
        raise Refused(
            f"The portal sorts and exports {limits.TABLE_ROWS:,} results at most.",
            "Choose some indices, page through them unsorted, or use `hpcnode job results`.",
        )
    table = ResultTable(views)
    table.sort(kinds.NAMES.read(sort))
    return table


def list_results(
    head: Head,
    job: Id,
    task: Id | None = None,
    indices: Indices | None = None,
    sort: Columns = "",
    cursor: Cursor = "",
    limit: Limit = limits.PAGE_ROWS,
) -> ListPage[ResultView]:
    target = instances(job, task, indices)
    if sort:
        return _page(lambda _: (_table(head, target, sort).views, None), cursor, limit)

    def fetch(start: Position | None) -> tuple[list[ResultEntry], Position | None]:
        found = head.call(ListResults(target, start or (0, 0)))
        return found.entries, found.next

    page = _page(fetch, cursor, limit)
    return ListPage([view_of(entry) for entry in page.items], page.following)


def csv_file(name: str, rows: Iterable[Iterable[object]]) -> Download:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell_of, row) for row in rows)
    return Download(name, [text.getvalue().encode()])


def export_results(
    head: Head, job: Id, task: Id | None = None, indices: Indices | None = None, sort: Columns = ""
) -> Download:
    table = _table(head, instances(job, task, indices), sort)
    return csv_file(f"job-{job}-results.csv", [table.columns, *table.rows()])


class OutputFile(Struct):
    task_id: int
    index: int | None
    path: str
    digest: str
    size: int


def list_files(
    head: Head, job: Id, cursor: Cursor = "", limit: Limit = limits.PAGE_ROWS
) -> ListPage[OutputFile]:
    def fetch(after: Position | None) -> tuple[list[OutputFile], Position | None]:
        page = head.call(files.ListOutputs(job, after))
        found = [
            OutputFile(each.task, each.index, entry.path, entry.digest, entry.size)
            for each in page.output_sets
            for entry in each.entries
            if entry.digest
        ]
        return found, page.after

    return _page(fetch, cursor, limit)


def _outputs(head: Head, job: int) -> Iterator[tuple[str, files.OutputSet, files.Entry]]:
    """Each file, with its owner and the instance that left it."""
    after = None
    while True:
        page = head.call(files.ListOutputs(job, after))
        for each in page.output_sets:
            yield from ((page.owner, each, entry) for entry in each.entries if entry.digest)
        if not (after := page.after):
            return


def download_file(head: Head, job: Id, digest: Digest, name: Name = "") -> Download:
    for owner, _, entry in _outputs(head, job):
        if entry.digest == digest:
            return Download(name or entry.path, _content(head, owner, entry), entry.size)
    raise NotFound(f"Job {job} has no such file.", "List its files for their digests.")


def download_files(head: Head, job: Id) -> Download:
    for count, (_, _, entry) in enumerate(_outputs(head, job), 1):
        check_path(entry.path)  # Whoever unpacks it must not be led out of their folder.
        if count > limits.ARCHIVE_FILES:
            raise Refused(
                f"The portal packs {limits.ARCHIVE_FILES:,} files at most.",
                f"Use `hpcnode job fetch {job}`.",
            )
    return Download(f"job-{job}.zip", _archive(head, job))


class _Unsent:
    """A file that cannot seek, so that an archive is written in one pass."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        data = b"".join(self._parts)
        self._parts.clear()
        return data


def _archive(head: Head, job: int) -> Iterator[bytes]:
    """Files that differ under one name are told apart as `job fetch` does it."""
    unsent, digests = _Unsent(), dict[str, str | None]()
    with zipfile.ZipFile(cast(IO[bytes], unsent), "w") as archive:
        for owner, instance, entry in _outputs(head, job):
            name = native_bytes(entry.path).decode(errors="replace")
            if digests.get(name) == entry.digest:
                continue
            while name in digests:
                numbers = (job, instance.task, instance.index)
                name += "".join(f".{number}" for number in numbers if number is not None)
            digests[name] = entry.digest
            member = zipfile.ZipInfo(f"job-{job}/{name}", time.localtime()[:6])
            member.file_size, member.compress_type = entry.size, zipfile.ZIP_DEFLATED
            member.external_attr = (0o100755 if entry.executable else 0o100644) << 16
            with archive.open(member, "w") as file:
                for part in _content(head, owner, entry):
                    file.write(part)
                    yield unsent.take()
    yield unsent.take()


def _content(head: Head, owner: str, entry: files.Entry) -> Iterator[bytes]:
    if entry.data is not None:
        yield entry.data
        return
    for offset in range(0, entry.size, files.CHUNK_BYTES):
        span = files.FileSpan(entry.digest or "", offset, files.CHUNK_BYTES)
        yield from head.call(files.GetFiles([span], owner))
