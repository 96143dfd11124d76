"""Taking a backup from a running head, and the file that holds one."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

import msgspec
from msgspec import Struct

from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request

VERSION = 2  # In version 1 the keys and the catalogue of files lay beside the database.
WRITTEN = b"."
LABEL = "hpcnode-backup.json"


class BackupLabel(Struct):
    """The first member of a backup, which is a gzipped tar file of the state folder."""

    version: int
    release: str = ""
    cluster: str = ""
    made_at: float = 0.0  # on the head's wall clock


class MakeBackup(Request[BackupLabel]):
    """After the reply come more `Reply` frames: a `BackupMember`, its bytes in pieces, and so on.

    `None` in place of a member says that the backup is whole.
    """

    confirms: bool = False  # The caller sends `WRITTEN` once the file is on its disk.

    def act(self) -> Act:
        return Act("backup")


class BackupMember(Struct, array_like=True):
    name: str  # within the state folder
    size: int


def pack(
    file: BinaryIO,
    label: BackupLabel,
    members: Iterable[tuple[BackupMember, Callable[[], bytes]]],
) -> None:
    """Each member comes with a function that gives the next piece of its bytes."""
    import gzip
    import tarfile

    def add(member: BackupMember, next_piece: Callable[[], bytes]) -> None:
        header = tarfile.TarInfo(member.name)
        header.size, header.mode, header.mtime = member.size, 0o600, int(label.made_at)
        archive.write(header.tobuf())
        left = member.size
        while left > 0:
            left -= archive.write(next_piece())
        archive.write(bytes(-member.size % tarfile.BLOCKSIZE))

    with gzip.GzipFile("", "wb", 1, file) as archive:
        text = msgspec.json.encode(label)
        add(BackupMember(LABEL, len(text)), lambda: text)
        for member, next_piece in members:
            add(member, next_piece)
        archive.write(bytes(2 * tarfile.BLOCKSIZE))
