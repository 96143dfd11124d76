"""What a head knows of the pair by itself. It lies beside the database, and is never copied."""

import re
import secrets
import socket
from pathlib import Path

import msgspec
from msgspec import Struct

from hpcnode.head.failover.facts import Memory
from hpcnode.model.errors import Refused
from hpcnode.protocol.admin.standby import HeadAddress, HeadKeys
from hpcnode.security.files import write_private

FILE = "standby.json"
_VERSION = 1


class _RecordVersion(Struct):
    version: int


class PairRecord(Struct, frozen=True, kw_only=True):
    version: int = _VERSION
    id: str
    name: str
    parity: int
    memory: Memory
    port: int = 0  # that this head chose, since the database holds the other's
    peer: HeadAddress | None = None
    token_digest: str = ""  # of the --standby that it joined with, which later starts may repeat
    keys: HeadKeys | None = None  # from joining, until its database holds them


def host_name() -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", socket.gethostname())[:63]


def new_id() -> str:
    return secrets.token_hex(8)


def read(folder: Path) -> PairRecord | None:
    path = folder / FILE
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_RecordVersion).version > _VERSION:
            raise Refused(f"{path} was written by a newer release.", "Run that release.")
        return msgspec.json.decode(data, type=PairRecord)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise Refused(
            f"{path} cannot be read, so this head does not know whether it was replaced.",
            "If the other head is active, move the state folder aside and join again with a token "
            "from `hpcnode standby token`. If that head is gone for good, delete the file.",
        ) from None


def write(folder: Path, record: PairRecord) -> None:
    try:
        write_private(folder / FILE, msgspec.json.encode(record))
    except OSError as error:
        raise Refused(
            f"The head cannot write {folder / FILE}: {error.strerror}.",
            "Check the disk, and start it again.",
        ) from None
