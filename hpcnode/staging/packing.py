"""Between entries and a folder: describing what is there, and putting what arrives in place.

All of this blocks, so a role calls it in a thread.
"""

import os
import stat
from collections.abc import Callable, Iterable

from hpcnode.model.errors import Refused
from hpcnode.model.execution.staging import MOST_FILES, Reach, Selection
from hpcnode.model.text import quoted
from hpcnode.protocol.files import CHUNK_BYTES, Entry, FileSpan, Piece
from hpcnode.staging.folders import Arriving, Folder, hash_file, make_folder
from hpcnode.staging.transfer import digest_of

CARRIED_BYTES = 8 << 10  # the largest file that an entry carries itself
CARRIED_IN_ALL = 256 << 10

OnRead = Callable[[int], None]  # told of each chunk's size; it may raise to stop the work


class Describer:
    """Makes the entries of one manifest, or of one attempt's outputs."""

    def __init__(self, on_read: OnRead | None = None) -> None:
        self._room, self._on_read = CARRIED_IN_ALL, on_read

    def describe(self, descriptor: int, path: str) -> Entry:
        found = os.fstat(descriptor)
        is_program = bool(found.st_mode & stat.S_IXUSR)
        if found.st_size > min(CARRIED_BYTES, self._room):
            digest = hash_file(descriptor, self._on_read).hexdigest()
            return Entry(path, digest, found.st_size, is_program)
        data = os.pread(descriptor, CARRIED_BYTES, 0)
        self._room = max(self._room - len(data), 0)
        return Entry(path, digest_of(data), len(data), is_program, data)


def collect(
    folder: Folder, selection: Selection, uid: int | None, on_read: OnRead | None = None
) -> tuple[list[Entry], str]:
    """The outputs in a private folder, and what was wrong with them. Only `uid`'s files count."""
    entries: list[Entry] = []
    problems, describer = [], Describer(on_read)
    try:
        for path, found in folder.walk(selection.reach):
            if selection.reach(path) is not Reach.ALL:
                continue
            if len(entries) >= MOST_FILES:
                return entries, f"It left more than {MOST_FILES:,} output files. Pack them in one."
            try:
                entries.append(_output(folder, path, found, uid, describer))
            except OSError as error:
                problems.append(f"The output {quoted(path)} was not taken: {error.strerror}.")
    except OSError as error:
        problems.append(f"Its private folder cannot be read: {error.strerror}.")
    missing = selection.missing([entry.path for entry in entries])
    problems += [f"It did not leave the output {quoted(name)}." for name in missing]
    return entries, problems[0] if problems else ""


def _output(
    folder: Folder,
    path: str,
    found: os.stat_result | OSError,
    uid: int | None,
    describer: Describer,
) -> Entry:
    if isinstance(found, OSError):
        raise found
    if stat.S_ISDIR(found.st_mode):
        return Entry(path)
    if not stat.S_ISREG(found.st_mode):
        raise OSError(0, "It is a link" if stat.S_ISLNK(found.st_mode) else "It is no plain file")
    with folder.reading(path) as descriptor:
        if uid not in (None, os.fstat(descriptor).st_uid):
            raise OSError(0, "It belongs to another user")
        return describer.describe(descriptor, path)


def read_spans(folder: Folder, paths: dict[str | None, str], spans: list[FileSpan]) -> list[bytes]:
    """A source. `paths` says where each digest's contents are."""
    contents = []
    for span in spans:
        try:
            with folder.reading(paths[span.digest]) as descriptor:
                contents.append(os.pread(descriptor, span.count, span.offset))
        except OSError as error:
            raise Refused(
                f"{quoted(paths[span.digest])} cannot be read: {error.strerror}."
            ) from None
    return contents


class Unpacker:
    """A sink that fills a folder. An `OSError` from it has the entry's path as its `filename`."""

    def __init__(self, folder: Folder, entries: Iterable[Entry], *, durable: bool) -> None:
        self._folder, self._durable = folder, durable
        self._carried: list[Entry] = []
        self._awaited: dict[str, list[Entry]] = {}
        self._open: dict[str, Arriving] = {}
        for entry in entries:
            if entry.digest and entry.data is None:
                self._awaited.setdefault(entry.digest, []).append(entry)
            else:
                self._carried.append(entry)

    @property
    def sizes(self) -> dict[str, int]:
        return {digest: entries[0].size for digest, entries in self._awaited.items()}

    def write_carried(self) -> None:
        for entry in self._carried:
            self._place(entry, [entry.data or b""])

    def copy_in(self, digest: str, source: int, on_read: OnRead | None = None) -> None:
        """Take these contents from an open file."""

        def read(offset: int) -> bytes:
            if on_read:
                on_read(CHUNK_BYTES)
            return os.pread(source, CHUNK_BYTES, offset)

        for entry in self._awaited.pop(digest):
            self._place(entry, map(read, range(0, entry.size, CHUNK_BYTES)))

    def _place(self, entry: Entry, chunks: Iterable[bytes]) -> None:
        try:
            if not entry.digest:
                with self._folder.parent(entry.path, make=True) as (parent, name):
                    make_folder(parent, name)
                return
            arriving, offset = Arriving(self._folder, *_terms(entry)), 0
            try:
                for chunk in chunks:
                    skip = arriving.held - offset
                    offset += len(chunk)
                    if 0 <= skip <= len(chunk) and arriving.add(
                        arriving.held, chunk[skip:], durable=self._durable
                    ):
                        return
                arriving.held = 0
            finally:
                arriving.close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, entry.path) from None
        raise Refused(f"{quoted(entry.path)} is damaged.", "Try again.")

    def put(self, pieces: list[Piece]) -> list[int]:
        return [self._put(piece) for piece in pieces]

    def _put(self, piece: Piece) -> int:
        first = self._awaited[piece.digest][0]
        if not piece.data:
            return Arriving.already_held(self._folder, *_terms(first))
        try:
            if piece.digest not in self._open:
                self._open[piece.digest] = Arriving(self._folder, *_terms(first))
            arriving = self._open[piece.digest]
            if not arriving.add(piece.offset, piece.data, durable=self._durable):
                return arriving.held
            self._open.pop(piece.digest).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, first.path) from None
        del self._awaited[piece.digest][0]
        if self._awaited[piece.digest]:
            with self._folder.reading(first.path) as descriptor:
                self.copy_in(piece.digest, descriptor)
        return piece.size

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _terms(entry: Entry) -> tuple[str, str, int, int]:
    return entry.path, entry.digest or "", entry.size, 0o777 if entry.executable else 0o666
