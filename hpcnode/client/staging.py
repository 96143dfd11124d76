"""Sending a job's inputs and writing its outputs, with the user's own rights."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from msgspec import Struct, structs

from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.model.errors import BadInput, NotPermitted, Refused
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.text import native_bytes, portable, quoted
from hpcnode.model.views import JobView
from hpcnode.protocol import files
from hpcnode.protocol.files import Entry, FileSpan, OutputSet, Piece

_PATIENCE = 600.0  # A transfer that is under way outlasts a restart of the head.
_SECONDS_A_BYTE = 1 / (20 << 20)  # The head may have to check all that it got before a break.


class Delivery(Struct):
    paths: list[str] = []  # of the files that were written
    size: int = 0
    warnings: list[str] = []


def send_inputs(
    connection: Connection, job: JobSpec, tasks: Sequence[TaskSpec]
) -> tuple[list[TaskSpec], str]:
    """The tasks with their application's files, and what `Origin.files` is to be for them."""
    from hpcnode.client.staging_inputs import Inputs

    tasks = with_app_files(connection, job.app, job.site, tasks) if job.app else list(tasks)
    inputs = Inputs(tasks)
    if not inputs.manifest.groups:
        return tasks, ""
    name, sizes = inputs.describe(partial(_report, connection, "Reading"))
    patience = None  # A head that is down at the start is reported at once.

    def put(pieces: list[Piece]) -> list[int]:
        nonlocal patience
        held = connection.call(files.PutFiles(pieces, name), patience=patience)
        patience = _PATIENCE + max(piece.size for piece in pieces) * _SECONDS_A_BYTE
        return held

    copy(connection, "Sending", sizes, inputs.read, put)
    return tasks, name


def with_app_files(
    connection: Connection, name: str, site: str | None, tasks: Sequence[TaskSpec]
) -> list[TaskSpec]:
    """Home's definition, and the inputs of the site that the job must go to."""
    from hpcnode.model.settings.apps import App, with_files

    views = [v for v in connection.call(files.ListApps()) if v.name == name and v.allowed]
    chosen = [view for view in views if view.site in ("", site)] or views[:1]
    for view in chosen:  # With none, the head or the job's site refuses it.
        # Which outputs another site's has, the head knows once the job has run there.
        app = App(inputs=view.inputs, outputs=[] if view.site else view.outputs, both=view.both)
        tasks = [with_files(name, app, task) for task in tasks]
    return list(tasks)


def _report(connection: Connection, what: str, done: int, total: int) -> None:
    if connection.on_transfer:
        connection.on_transfer(what, done, total)


def copy(
    connection: Connection,
    what: str,
    sizes: Mapping[str, int],
    source: Callable[[list[FileSpan]], list[bytes]],
    sink: Callable[[list[Piece]], list[int]],
) -> None:
    from hpcnode.staging.transfer import Copy, is_question

    progress = Copy(sizes)
    try:
        while spans := progress.spans():
            contents = [b""] * len(spans) if is_question(spans) else source(spans)
            progress.note(spans, sink(progress.pieces(spans, contents)))
            _report(connection, what, progress.done, progress.total)
    finally:
        _report(connection, what, progress.total, progress.total)


def fetch(connection: Connection, job: int, to: str | os.PathLike[str] | None = None) -> Delivery:
    """Write all the stored outputs of a job: into `to`, else where it was submitted, else here."""
    page = connection.call(files.ListOutputs(job))
    if to is not None and page.output_sets:
        try:
            os.makedirs(to, exist_ok=True)
        except OSError as error:
            raise BadInput(f"The folder {quoted(to)} cannot be made: {error.strerror}.") from None

    def target(output_set: OutputSet) -> str:
        return os.fspath(to) if to is not None else _home_of(output_set, page) or "."

    return _deliver(connection, job, page, target)


def deliver_awaited(connection: Connection, job: JobView) -> Delivery:
    """After a wait: write the outputs where the job was submitted, unless that has been done."""
    try:
        page = connection.call(files.ListOutputs(job.id, if_undelivered=True), patience=FOR_EVER)
    except NotPermitted:
        return Delivery()
    if not page.is_own:
        return Delivery()
    if not all(_home_of(output_set, page) for output_set in page.output_sets):
        advice = (
            f"Job {job.id} was submitted elsewhere. `hpcnode job fetch {job.id}` gets its files."
        )
        return Delivery(warnings=[advice])
    return _deliver(connection, job.id, page, lambda output_set: _home_of(output_set, page) or ".")


def _home_of(output_set: OutputSet, page: files.OutputSetPage) -> str:
    """Another user's job must not choose where an administrator writes."""
    folder = os.fsdecode(native_bytes(output_set.folder))
    is_here = page.is_own and output_set.host == portable(os.uname().nodename)
    return folder if is_here and os.path.isdir(folder) else ""


def _deliver(
    connection: Connection, job: int, page: files.OutputSetPage, target: Callable[[OutputSet], str]
) -> Delivery:
    delivery, taken, written = Delivery(), dict[tuple[str, str], str | None](), []
    for output_sets in _pages(connection, job, page):
        by_folder: dict[str, list[Entry]] = {}
        for output_set in output_sets:
            folder = target(output_set)
            for entry in output_set.entries:
                if taken.get((folder, entry.path), entry.digest) != entry.digest:
                    entry = _renamed(entry, job, output_set, delivery)
                if (folder, entry.path) not in taken:
                    taken[folder, entry.path] = entry.digest
                    by_folder.setdefault(folder, []).append(entry)
        for folder, entries in by_folder.items():
            _write(connection, job, page.owner, folder, entries)
            delivery.paths += [_path(folder, entry) for entry in entries if entry.digest]
            delivery.size += sum(entry.size for entry in entries)
        written += [output_set.id for output_set in output_sets]
    if written and page.is_own:
        connection.call(files.MarkDelivered(job, written), patience=_PATIENCE)
    return delivery


def _pages(
    connection: Connection, job: int, page: files.OutputSetPage
) -> Iterator[list[OutputSet]]:
    yield page.output_sets
    while page.after:
        page = connection.call(files.ListOutputs(job, page.after), patience=_PATIENCE)
        yield page.output_sets


def _renamed(entry: Entry, job: int, output_set: OutputSet, delivery: Delivery) -> Entry:
    numbers = ".".join(str(n) for n in (job, output_set.task, output_set.index) if n is not None)
    path = f"{entry.path}.{numbers}"
    if not delivery.warnings:
        delivery.warnings.append(
            f"Several tasks left different files named {quoted(entry.path)}, so the later ones "
            f"are named like {quoted(path)}. Put {{index}} into the names of a sweep's outputs."
        )
    return structs.replace(entry, path=path)


def _path(folder: str, entry: Entry) -> str:
    return os.path.abspath(os.path.join(folder, os.fsdecode(native_bytes(entry.path))))


def _write(connection: Connection, job: int, owner: str, folder: str, entries: list[Entry]) -> None:
    from hpcnode.staging.folders import Folder
    from hpcnode.staging.packing import Unpacker

    def get(spans: list[FileSpan]) -> list[bytes]:
        return connection.call(files.GetFiles(spans, owner), patience=_PATIENCE)

    with closing(Unpacker(Folder(folder, is_chosen=True), entries, durable=True)) as unpacker:
        try:
            unpacker.write_carried()
            copy(connection, "Fetching", unpacker.sizes, get, unpacker.put)
        except OSError as error:
            raise Refused(
                f"The output {quoted(error.filename)} cannot be written in "
                f"{quoted(portable(os.path.abspath(folder)), 300)}: {error.strerror}.",
                f"The head keeps it. Try `hpcnode job fetch {job}` again, or with --to DIR.",
            ) from None
