"""Taking a backup from a running head."""

from msgspec import Struct

from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request

VERSION = 2  # In version 1 the keys and the catalogue of files lay beside the database.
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

    def act(self) -> Act:
        return Act("backup")


class BackupMember(Struct, array_like=True):
    name: str  # within the state folder
    size: int
