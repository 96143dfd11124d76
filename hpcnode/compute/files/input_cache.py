"""What the node keeps of inputs, so that those which tasks share cross the network once."""

import errno
import os
import shutil
import time
from collections import Counter
from contextlib import closing
from functools import partial
from weakref import WeakValueDictionary

import trio

from hpcnode.model.units import rough_size
from hpcnode.protocol.files import Entry, Manifest, Piece
from hpcnode.staging import transfer
from hpcnode.staging.folders import Folder
from hpcnode.staging.packing import Unpacker

_IDLE_SECONDS = 120.0
_PART_SECONDS = 3600.0  # for which a broken transfer can be resumed
_MANIFEST_BYTES = 16 << 20
_QUICK_BYTES = 64 << 10


class InputCache:
    """Files are known by their paths, in a folder that only the daemon can enter."""

    def __init__(self, head: transfer.Peer) -> None:
        self._head = head
        self._manifests: dict[tuple[str, str], tuple[Manifest, int]] = {}  # oldest first
        self._locks: WeakValueDictionary[tuple[str, str], trio.Lock] = WeakValueDictionary()
        self._used_at: dict[str, float] = {}  # of the files that are here
        self._users: Counter[str] = Counter()
        self._removing = trio.Lock()

    def _lock(self, owner: str, files: str) -> trio.Lock:
        return self._locks.setdefault((owner, files), trio.Lock())

    async def manifest(self, owner: str, files: str) -> Manifest:
        if (owner, files) not in self._manifests:
            async with self._lock(owner, files):
                if (owner, files) not in self._manifests:
                    await self._fetch_manifest(owner, files)
        found = self._manifests[owner, files] = self._manifests.pop((owner, files))
        return found[0]

    async def _fetch_manifest(self, owner: str, files: str) -> None:
        data = await transfer.read_whole(transfer.source_at(self._head, owner), files)
        parse = partial(transfer.parse_manifest, data, files)
        manifest = parse() if len(data) < _QUICK_BYTES else await trio.to_thread.run_sync(parse)
        kept = self._manifests
        while len(kept) > 64 or sum(size for _, size in kept.values()) > _MANIFEST_BYTES:
            del kept[next(iter(kept))]
        kept[owner, files] = manifest, len(data)

    def claim(self, folder: str, owner: str, sizes: dict[str, int]) -> dict[str, str]:
        """The path for each digest. None is removed until it is released."""
        paths = {d: f"{folder}/{transfer.digest_of((owner + d).encode())}" for d in sizes}
        self._users.update(paths.values())
        return paths

    def release(self, paths: dict[str, str]) -> None:
        for path in paths.values():
            self._users[path] -= 1
            if not self._users[path]:
                del self._users[path]
            if path in self._used_at:
                self._used_at[path] = trio.current_time()

    async def fill(
        self, folder: str, owner: str, files: str, paths: dict[str, str], sizes: dict[str, int]
    ) -> None:
        """Fetch those of the claimed files that are not here."""
        if all(path in self._used_at for path in paths.values()):
            return
        async with self._lock(owner, files):
            async with self._removing:  # What was chosen for removal before the claim goes first.
                absent = {d: path for d, path in paths.items() if path not in self._used_at}
            if not absent:
                return
            entries = [Entry(os.path.basename(path), d, sizes[d]) for d, path in absent.items()]
            room = await trio.to_thread.run_sync(_room_in, folder)
            if room < 3 * sum(entry.size for entry in entries):
                await self.prune(folder, idle_seconds=0)
            with closing(Unpacker(Folder(folder), entries, durable=False)) as unpacker:
                await trio.to_thread.run_sync(_check_room, folder, unpacker, sum(sizes.values()))
                try:
                    await transfer.copy(
                        unpacker.sizes,
                        transfer.source_at(self._head, owner),
                        lambda pieces: trio.to_thread.run_sync(unpacker.put, pieces),
                    )
                except OSError as error:  # Its file name is a digest, which tells a user nothing.
                    raise OSError(error.errno, error.strerror) from None
            self._used_at.update(dict.fromkeys(absent.values(), trio.current_time()))

    def invalidate(self, paths: dict[str, str]) -> None:
        for path in paths.values():
            self._used_at.pop(path, None)

    async def prune(self, folder: str, idle_seconds: float = _IDLE_SECONDS) -> None:
        """Remove idle files, and those from before a restart, which a power cut may have torn."""
        async with self._removing:
            since = trio.current_time() - idle_seconds
            idle = [p for p, at in self._used_at.items() if at <= since and p not in self._users]
            for path in idle:
                del self._used_at[path]
            await trio.to_thread.run_sync(_remove, folder, idle, {*self._used_at, *self._users})


def _room_in(folder: str) -> int:
    os.makedirs(folder, 0o700, exist_ok=True)
    return shutil.disk_usage(folder).free


def _check_room(folder: str, unpacker: Unpacker, own_copy: int) -> None:
    """An input that cannot fit must not fill the disk under the node's other tasks."""
    held = unpacker.put([Piece(digest, size, 0, b"") for digest, size in unpacker.sizes.items()])
    needed, room = sum(unpacker.sizes.values()) - sum(held) + own_copy, _room_in(folder)
    if needed > room:
        reason = f"its inputs need {rough_size(needed)}, and {rough_size(room)} is free"
        raise OSError(errno.ENOSPC, reason)


def _remove(folder: str, idle: list[str], wanted: set[str]) -> None:
    try:
        present = [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        present = []
    for path in {*idle, *present} - wanted:
        try:
            if not path.endswith(".part") or os.lstat(path).st_mtime < time.time() - _PART_SECONDS:
                os.unlink(path)
        except OSError:
            continue
