"""A job's staged inputs, chosen among the user's uploads. No file of the portal's is ever read."""

import os
from collections.abc import Sequence

from msgspec import structs

from hpcnode.client.staging import copy, with_app_files
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.execution import staging
from hpcnode.model.execution.staging import Instance, Reach, Selection, Wanted
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.text import quoted
from hpcnode.portal.api.job_keys import UploadedFile
from hpcnode.portal.head_access import UserConnection
from hpcnode.protocol import framing
from hpcnode.protocol.files import MANIFEST_VERSION, MOST_SPANS, Entry, Manifest, Piece, PutFiles
from hpcnode.staging import transfer
from hpcnode.staging.folders import check_path

_MOST_COMPARISONS = 1_000_000


def staged(
    head: UserConnection, job: JobSpec, tasks: Sequence[TaskSpec], uploads: list[UploadedFile]
) -> tuple[list[TaskSpec], Origin]:
    """The tasks with their files, and what they start from: the user's home, and no variables."""
    if job.app:
        tasks = with_app_files(head, job.app, job.site, tasks)
    elif uploads:
        tasks = [structs.replace(t, stage_in=["."]) if t.stage_in is None else t for t in tasks]
    manifest = _Chooser(uploads).manifest_for(tasks)
    name = _store(head, manifest) if manifest.groups else ""
    return list(tasks), Origin(cwd=head.holder.home, arch=os.uname().machine, files=name)


def _entry_of(upload: UploadedFile) -> Entry:
    """A node fetches no empty content, so the entry carries that."""
    data = None if upload.size else b""
    return Entry(upload.path, upload.digest, upload.size, upload.executable, data)


class _Chooser:
    def __init__(self, uploads: list[UploadedFile]) -> None:
        self._entries = {upload.path: _entry_of(upload) for upload in uploads}
        if len(self._entries) < len(uploads):
            raise BadInput("Two uploads have the same path.", "Rename one.")
        for path in self._entries:
            check_path(path)
        self._comparisons = len(uploads)

    def manifest_for(self, tasks: Sequence[TaskSpec]) -> Manifest:
        groups: dict[str, list[Entry]] = {}
        for task in filter(staging.stages, tasks):
            staging.check_staging(task)
            for text in staging.inputs_of(task):
                varies = staging.varies(text, task.parameter_names)
                for instance in staging.instances_of(task) if varies else [(None, None)]:
                    self._count(1)
                    if (key := Wanted(text, instance).key) not in groups:
                        groups[key] = self._matches(text, instance)
        return Manifest(MANIFEST_VERSION, groups)

    def _matches(self, text: str, instance: Instance) -> list[Entry]:
        wanted = Wanted(text, instance)
        if wanted.name in self._entries:
            return [self._entries[wanted.name]]
        self._count(len(self._entries))
        selection = Selection([text], instance)
        found = [each for path, each in self._entries.items() if selection.reach(path) is Reach.ALL]
        if not (found or wanted.is_optional):
            raise BadInput(
                f"The input {quoted(wanted.name, 300)} is not among the uploads.",
                "Upload it, and list it under `uploads` with that path.",
            )
        return found

    def _count(self, comparisons: int) -> None:
        self._comparisons += comparisons
        if self._comparisons > _MOST_COMPARISONS:
            raise BadInput("The job stages too many files.", "Pack them into an archive.")


def _store(head: UserConnection, manifest: Manifest) -> str:
    """Asking for the uploads also keeps them from being purged until the job has them."""
    encoded = framing.encode(manifest)
    if len(encoded) > transfer.MANIFEST_BYTES:
        raise BadInput("The list of files to stage is too long.", "Pack them into an archive.")
    name = transfer.digest_of(encoded)
    entries = list({(e.digest, e.size): e for e in transfer.entries_of(manifest)}.values())
    for start in range(0, len(entries), MOST_SPANS):
        some = entries[start : start + MOST_SPANS]
        questions = [Piece(entry.digest or "", entry.size, 0, b"") for entry in some]
        for entry, held in zip(some, head.call(PutFiles(questions, name)), strict=True):
            if held != entry.size:
                raise Refused(
                    f"The head does not have the upload {quoted(entry.path)}.", "Upload it again."
                )
    copy(
        head,
        "Sending",
        {name: len(encoded)},
        lambda spans: [encoded[span.offset : span.offset + span.count] for span in spans],
        lambda pieces: head.call(PutFiles(pieces, name)),
    )
    return name
