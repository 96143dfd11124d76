"""Which outputs are taken from an attempt, and which of the stored ones count."""

import trio
from msgspec import structs

from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.file_changes import OutputSource
from hpcnode.head.store import reads
from hpcnode.head.store.files import OutputSetRow
from hpcnode.head.views import apps
from hpcnode.head.views.federation import far_apps
from hpcnode.model.errors import Refused
from hpcnode.model.execution import staging
from hpcnode.model.text import quoted
from hpcnode.protocol.files import Entry, OutputSet, OutputSetPage
from hpcnode.staging.folders import check_path
from hpcnode.staging.transfer import digest_of

_QUICK_ENTRIES = 200


def _chosen_at_home(head: Head, job: JobEntry, task: TaskEntry) -> list[str]:
    """The outputs that the job's owner named, or this site's definition of its application."""
    spec = task.spec
    if job.record.spec.app in head.state.config.apps:
        spec = apps.for_node(head.state.config, job.record.spec, spec, "")
    return staging.outputs_of(spec)


def selection_of(head: Head, job: JobEntry, task: TaskEntry, position: int) -> staging.Selection:
    wanted = _chosen_at_home(head, job, task)
    if job.record.away and (app := job.record.spec.app):
        wanted += far_apps.outputs_of(head.state, job.record.away, app, task.spec)
    return staging.Selection(wanted, staging.instance_at(task.spec, position))


async def asked_for(selection: staging.Selection, entries: list[Entry]) -> list[Entry]:
    """Those that are among the outputs. What a node or a site sends besides is dropped."""

    def sift() -> list[Entry]:
        if len(entries) > staging.MOST_FILES:
            raise Refused(f"It left more than {staging.MOST_FILES:,} output files.")
        for entry in entries:
            check_path(entry.path)
            if entry.data is not None and entry.digest != digest_of(entry.data):
                raise Refused(f"The output {quoted(entry.path)} was damaged on its way.")
        return [entry for entry in entries if selection.reach(entry.path) is staging.Reach.ALL]

    return sift() if len(entries) < _QUICK_ENTRIES else await trio.to_thread.run_sync(sift)


async def set_apart_unforeseen(
    head: Head, job: JobEntry, task: TaskEntry, position: int, entries: list[Entry]
) -> list[Entry]:
    """Outputs whose names the far site chose go into a folder of their own, to replace nothing."""
    if not job.record.spec.app:
        return entries
    instance = staging.instance_at(task.spec, position)
    chosen = staging.Selection(_chosen_at_home(head, job, task), instance)
    foreseen = staging.Selection(
        far_apps.foreseen_outputs(head.state, job.record, task.spec), instance
    )
    folder = f"job-{job.id}-{job.record.away}"

    def place(entry: Entry) -> Entry:
        # A listed output may be a folder, and nobody expects a hidden file in that.
        is_hidden = any(part.startswith(".") for part in entry.path.split("/"))
        if chosen.reach(entry.path) is staging.Reach.ALL:
            return entry
        if foreseen.reach(entry.path) is staging.Reach.ALL and not is_hidden:
            return entry
        path = f"{folder}/{entry.path}"
        check_path(path)
        return structs.replace(entry, path=path)

    def place_all() -> list[Entry]:
        return [place(entry) for entry in entries]

    is_quick = len(entries) < _QUICK_ENTRIES
    return place_all() if is_quick else await trio.to_thread.run_sync(place_all)


def source_of(
    job: JobEntry,
    task: TaskEntry,
    position: int,
    *,
    attempt: int = 0,
    lease: int = 0,
    problem: str = "",
) -> OutputSource:
    index, origin = staging.instance_at(task.spec, position)[0], task.origin.value
    owner = job.record.owner
    return OutputSource(
        job.id, task.id, position, attempt, lease, index, owner, origin.host, origin.cwd, problem
    )


async def page_of(head: Head, job: int, after: tuple[int, int] | None) -> OutputSetPage:
    store, is_done = head.part(FileStore), job not in head.state.jobs.by_id
    stored, has_more = await store.output_sets(job, after or (0, 0))
    counting = await _counting(head, job, stored)
    if is_done and len(counting) < len(stored):
        stale = {output_set.id for output_set in stored} - {
            output_set.id for output_set in counting
        }
        await store.mark_delivered(job, list(stale))
    return OutputSetPage(
        [
            OutputSet(
                number,
                source.task,
                source.position,
                source.sweep_index,
                source.host,
                source.folder,
                files,
            )
            for number, source, files in counting
        ],
        (stored[-1].source.task, stored[-1].source.position) if has_more else None,
    )


async def _counting(head: Head, job: int, stored: list[OutputSetRow]) -> list[OutputSetRow]:
    """A node sends outputs before its result, and may be lost in between."""
    known = head.part(FileStore).last_attempts
    if all(source.attempt in (0, known.get(source[:3])) for _, source, _ in stored):
        return stored
    first, last = stored[0].source, stored[-1].source
    recorded = await reads.attempts_with_results(head.database, job, first[1:3], last[1:3])
    return [row for row in stored if not row.source.attempt or row.source[1:4] in recorded]
