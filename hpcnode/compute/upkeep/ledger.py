"""The jobs that are on this node, on disk: for a restarted daemon, and for the ssh gate."""

import os
import secrets
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct, field

from hpcnode.protocol.node import Occupant


class StayStage(StrEnum):
    ARRIVING = "arriving"
    PRESENT = "present"
    REFUSED = "refused"  # its prolog failed
    LEAVING = "leaving"


class Stay(Struct):
    """A job's time on a node. One that leaves and comes back has another."""

    occupant: Occupant
    boot_id: str
    stage: StayStage = StayStage.ARRIVING
    id: str = field(default_factory=lambda: secrets.token_hex(8))


class StayLedger:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "upkeep"

    def stays(self) -> list[Stay]:
        found = []
        for path in sorted(self.folder.glob("*.stay")):
            try:
                found.append(msgspec.json.decode(path.read_bytes(), type=Stay))
            except (OSError, ValueError, msgspec.DecodeError):
                continue  # It has just been removed, or a power cut left it empty.
        return found

    def save(self, stay: Stay) -> None:
        self.write(f"{stay.id}.stay", msgspec.json.encode(stay).decode())

    def remove(self, stay: Stay) -> None:
        (self.folder / f"{stay.id}.stay").unlink(missing_ok=True)
        for path in self.folder.glob(f"{stay.id}.*"):
            path.unlink(missing_ok=True)

    def read(self, name: str) -> str:
        try:
            return (self.folder / name).read_text("utf-8", "replace")
        except OSError:
            return ""

    def write(self, name: str, text: str) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        partial = self.folder / f"{name}.partial"
        partial.write_text(text, "utf-8")
        os.replace(partial, self.folder / name)


ADMIN_GROUP = "admin-group"  # the file with the head's `admin_group`, as it was last heard
