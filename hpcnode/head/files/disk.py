"""Large contents, which lie in files beside the database. Their disk work happens in threads."""

import errno
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import trio

from hpcnode.head.store.files import WHOLE, place_of
from hpcnode.model.errors import NotFound
from hpcnode.model.units import rough_size
from hpcnode.protocol.files import FileSpan, Piece
from hpcnode.security.files import sync_folder
from hpcnode.staging.folders import Arriving, Folder

_SPARE_BYTES = 8 << 20
_MOST_UPLOADS = 256  # that keep their file open between pieces


def check_space(folder: Path, size: int, used: int = 0) -> None:
    """An owner who has `used` bytes may fill half of what the others leave, and not the queue's."""
    total, _, free = shutil.disk_usage(folder)
    room = max(min(free - min(_SPARE_BYTES, total // 16), (free - used) // 2), 0)
    if total and size > room:
        reason = (
            f"{rough_size(size)} of files do not fit in the {rough_size(room)} that it can spare"
        )
        raise OSError(errno.ENOSPC, reason)


def gone() -> NotFound:
    return NotFound(
        "The head no longer has the file: those of ended jobs make room for new ones.",
        "Submit the job again.",
    )


@dataclass(slots=True)
class _Upload:
    turn: trio.Lock = field(default_factory=trio.Lock)
    arriving: Arriving | None = None
    users: int = 0


class LargeFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._threads = trio.CapacityLimiter(8)
        self._uploads: dict[Path, _Upload] = {}

    async def write(self, owner: str, piece: Piece) -> int:
        """Returns how much of the content is held. All of it is synced once it is whole."""
        place = place_of(self.folder, owner, piece.digest)
        upload = self._uploads[place] = self._uploads.pop(place, _Upload())  # now the newest
        upload.users += 1
        try:
            async with upload.turn:
                write = partial(_write, upload, place, piece)
                return await trio.to_thread.run_sync(write, limiter=self._threads)
        finally:
            upload.users -= 1
            if not upload.arriving:
                self._end_upload(place)
            for oldest in list(self._uploads)[:-_MOST_UPLOADS]:
                self._end_upload(oldest)

    def _end_upload(self, place: Path) -> None:
        upload = self._uploads.get(place)
        if upload and not upload.users:
            del self._uploads[place]
            if upload.arriving:
                upload.arriving.close()

    async def read(self, owner: str, spans: list[FileSpan]) -> list[bytes]:
        def read_all() -> list[bytes]:
            return [_read(place_of(self.folder, owner, span.digest), span) for span in spans]

        return await trio.to_thread.run_sync(read_all, limiter=self._threads)

    async def unlink(self, owner: str, digests: Iterable[str]) -> None:
        places = [place_of(self.folder, owner, digest) for digest in digests]
        for place in places:
            self._end_upload(place)
        if places:
            await trio.to_thread.run_sync(_remove, places)

    async def unlink_all_but(self, contents: list[tuple[str, str]]) -> None:
        """For a start: a head may have died between a commit and its `unlink`."""

        def remove_orphans() -> None:
            orphans = set(self.folder.iterdir()) - {place_of(self.folder, *c) for c in contents}
            _remove([place for place in orphans if re.fullmatch("[0-9a-f]{40}", place.name)])

        await trio.to_thread.run_sync(remove_orphans)


def _remove(places: list[Path]) -> None:
    for place in places:
        shutil.rmtree(place, ignore_errors=True)


def _write(upload: _Upload, place: Path, piece: Piece) -> int:
    terms = (Folder(place), WHOLE, piece.digest, piece.size, 0o600)
    if not upload.arriving:
        if (place / WHOLE).exists():
            return piece.size
        if not piece.data:
            return Arriving.already_held(*terms)
        for folder in (place.parent, place):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
                sync_folder(folder.parent)
        upload.arriving = Arriving(*terms)
    arriving, goes_on = upload.arriving, False
    try:
        check_space(place, len(piece.data))  # Uploads side by side were promised the same room.
        goes_on = not arriving.add(piece.offset, piece.data, durable=True)
    finally:
        if not goes_on:
            upload.arriving = None
            arriving.close()
    return arriving.held


def _read(place: Path, span: FileSpan) -> bytes:
    try:
        with open(place / WHOLE, "rb", buffering=0) as file:
            return os.pread(file.fileno(), span.count, span.offset)
    except FileNotFoundError:
        raise gone() from None
