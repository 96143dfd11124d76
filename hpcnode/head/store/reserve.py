"""Room on the head's disk that is taken in advance, so that nothing else can fill it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcnode.model import limits

_MOST_BYTES = 16 * limits.MIB


def free_bytes(folder: Path) -> int:
    total, _, free = shutil.disk_usage(folder)
    return free if total else limits.LARGEST_SIZE  # A file system with no limit reports no size.


class Reserve:
    """A file that is emptied only for the length of one write, and takes the room back after it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".reserve"
        self.size = min(_MOST_BYTES, shutil.disk_usage(folder).total // 8) or _MOST_BYTES
        self.held = self._path.stat().st_size if self._path.exists() else 0
        self._users = 0

    @property
    def is_whole(self) -> bool:
        return self.held >= self.size

    def fill(self) -> None:
        """As far as there is room."""
        if self.is_whole or self._users:
            return
        wanted = min(self.size, self.held + free_bytes(self._path.parent))
        with suppress(OSError), open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)) as file:
            if wanted > self.held:
                os.posix_fallocate(file.fileno(), 0, wanted)
                self.held = wanted

    @contextmanager
    def released(self) -> Iterator[bool]:
        """Give the room up if the disk is short of it. Yields whether it is."""
        is_undersized = bool(self._users) or free_bytes(self._path.parent) < self.size
        if not is_undersized:
            yield False
            return
        with suppress(OSError):
            os.truncate(self._path, 0)
        self.held = 0
        self._users += 1
        try:
            yield True
        finally:
            self._users -= 1
            self.fill()
