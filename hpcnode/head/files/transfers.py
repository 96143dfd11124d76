"""Transferring a job's files between this head's store and another site, or a folder here.

Each function may be repeated after a break, and goes on from where that came.
"""

import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TypeVar

import trio

from hpcnode.head.files import outputs
from hpcnode.head.files.catalog import Outputs
from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.model.errors import Refused
from hpcnode.model.execution import staging
from hpcnode.model.specs import TaskSpec
from hpcnode.model.sweep import Item
from hpcnode.model.text import quoted
from hpcnode.protocol.files import FileSpan, ListOutputs, MarkDelivered
from hpcnode.staging import packing, transfer
from hpcnode.staging.folders import Folder, rights_of
from hpcnode.staging.transfer import Peer, Sink, Source

T = TypeVar("T")
Path = str | os.PathLike[str]


async def copy_inputs(files: str, source: Source, sink: Sink) -> None:
    """A manifest and all that it names. The sink's batch must be `files`."""
    data = await transfer.read_whole(source, files)
    manifest = transfer.parse_manifest(data, files)
    await transfer.copy(transfer.stored_sizes(transfer.entries_of(manifest)), source, sink)

    async def from_memory(spans: list[FileSpan]) -> list[bytes]:
        return [data[span.offset : span.offset + span.count] for span in spans]

    await transfer.copy({files: len(data)}, from_memory, sink)


async def push_inputs(head: Head, peer: Peer, owner: str, files: str, far_owner: str) -> None:
    if files:
        source = head.part(FileStore).source(owner)
        await copy_inputs(files, source, transfer.sink_at(peer, far_owner, files))


def expects_outputs(job: JobEntry) -> bool:
    return bool(job.record.spec.app) or any(staging.outputs_of(task.spec) for task in job.tasks)


async def pull_outputs(head: Head, peer: Peer, job: JobEntry, far_job: int) -> None:
    """Bring home the outputs of `far_job`, which has ended, as those of `job`."""
    store, batch = head.part(FileStore), f"job {job.id}"
    request, has_any, refusal = ListOutputs(far_job), False, None

    async def take(owner: str, sets: list[Outputs]) -> None:
        sizes = transfer.stored_sizes(entry for _, entries in sets for entry in entries)
        sink = store.sink(job.record.owner, batch)
        await transfer.copy(sizes, transfer.source_at(peer, owner), sink)
        await store.keep(batch, sets)

    while True:
        page = await peer.call(request)
        sets = []
        for output_set in page.output_sets:
            task = job.task(output_set.task) if 0 < output_set.task <= len(job.tasks) else None
            if task and 0 <= output_set.position < task.progress.size:
                selection = outputs.selection_of(head, job, task, output_set.position)
                entries = await outputs.asked_for(selection, output_set.entries)
                entries = await outputs.set_apart_unforeseen(
                    head, job, task, output_set.position, entries
                )
                sets.append((outputs.source_of(job, task, output_set.position), entries))
        try:
            if sets:
                await take(page.owner, sets)
        except Refused:
            # Past the quota, as from a node: each instance's that fit, or else its small ones.
            for instance, entries in sets:
                for offered in (entries, [entry for entry in entries if entry.data is not None]):
                    try:
                        await take(page.owner, [(instance, offered)])
                        break
                    except Refused as error:
                        refusal = refusal or error
        has_any |= bool(page.output_sets)
        if page.after is None or page.after <= (request.after or (0, 0)):
            break
        request = ListOutputs(far_job, page.after)
    if refusal:
        raise refusal
    if has_any:
        await peer.call(MarkDelivered(far_job, None))


async def _in_thread(as_user: tuple[int, int] | None, work: Callable[..., T], *values: object) -> T:
    def run() -> T:
        with rights_of(as_user):
            return work(*values)

    return await trio.to_thread.run_sync(run)


async def unpack_inputs(
    head: Head,
    owner: str,
    files: str,
    task: TaskSpec,
    index: int | None,
    item: Item | None,
    folder: Path,
    as_user: tuple[int, int] | None = None,
) -> None:
    source, manifest = head.part(FileStore).source(owner), None
    if files:
        manifest = transfer.parse_manifest(await transfer.read_whole(source, files), files)
    entries = transfer.inputs_for(manifest, task, (index, item))
    with closing(packing.Unpacker(Folder(folder), entries, durable=False)) as unpacker:
        try:
            await _in_thread(as_user, unpacker.write_carried)
            await transfer.copy(unpacker.sizes, source, partial(_in_thread, as_user, unpacker.put))
        except OSError as error:
            name = quoted(error.filename)
            raise Refused(f"The input {name} cannot be written: {error.strerror}.") from None


async def collect_outputs(
    head: Head,
    job: JobEntry,
    task: TaskEntry,
    position: int,
    folder: Path,
    as_user: tuple[int, int] | None = None,
) -> str:
    """Store an instance's outputs. Returns what was wrong with them, if anything."""
    store, batch, place = head.part(FileStore), f"job {job.id}.{task.id}.{position}", Folder(folder)
    selection = outputs.selection_of(head, job, task, position)
    uid = as_user[0] if as_user else None
    entries, problem = await _in_thread(as_user, packing.collect, place, selection, uid)
    paths = {entry.digest: entry.path for entry in entries}
    source = partial(_in_thread, as_user, packing.read_spans, place, paths)
    try:
        await transfer.copy(
            transfer.stored_sizes(entries), source, store.sink(job.record.owner, batch)
        )
        await store.keep(batch, [(outputs.source_of(job, task, position), entries)])
    except Refused as refusal:
        return f"Its outputs could not be stored. {refusal}"
    return problem
