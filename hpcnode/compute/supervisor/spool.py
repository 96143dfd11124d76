"""The node's memory across restarts: one journal for each shepherd.

The daemon writes DISPATCHED before it gives a shepherd an attempt. The shepherd writes STARTED
before the spawn, and OUTCOME when the tree is empty. The daemon writes FORGOTTEN once the head has
the result. DISPATCHED also lists the instances of the attempt's batch, and each OUTCOME dispatches
the next of those. No command, environment or secret is ever written here.
"""

import os
import re
import secrets
import socket
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

from msgspec import msgpack, structs

from hpcnode.compute.state.effects import AttemptGrant, Key
from hpcnode.launcher import protocol as p
from hpcnode.model.errors import Refused
from hpcnode.security.files import write_private

VERSION = 1
_ROOM_BYTES = 256 << 10
_encode = msgpack.Encoder().encode


@dataclass(slots=True)
class JournalEntry:
    """What the spool knows of one attempt."""

    grant: AttemptGrant
    runtime: float
    memory: int
    grace_period: float
    dispatched_at: float
    notes: dict[str, str]  # what each hook wants to be reminded of
    started_at: float | None = None
    outcome: p.Outcome | None = None

    def for_instance(self, grant: AttemptGrant) -> "JournalEntry":
        """For another instance of the same batch."""
        return JournalEntry(
            grant, self.runtime, self.memory, self.grace_period, self.dispatched_at, {}
        )


@dataclass(slots=True)
class JournalContents:
    spec: p.ShepherdSpec | None = None
    boot_id: str = ""
    pid: int = 0
    start_time: int = 0
    entries: dict[Key, JournalEntry] = field(default_factory=dict)  # those not yet forgotten

    @property
    def has_unstarted(self) -> bool:
        return any(e.started_at is None and not e.outcome for e in self.entries.values())


class Journal:
    def __init__(self, spool: "Spool", name: str, mark: bytes) -> None:
        self.name, self.mark = name, mark
        self.path = spool.folder / f"{name}.journal"
        self.unacknowledged = 0
        self.is_in_use = True  # by a shepherd, or by the cleaning up after one
        # A socket's path has to be short, whatever the state folder's is.
        self._socket_path = f"/proc/self/fd/{spool.descriptor}/{name}.socket"
        self._descriptor: int | None = None

    @property
    def descriptor(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        return self._descriptor

    def write(self, record: p.Message) -> None:
        p.append_record(self.descriptor, self.mark, record)

    def record_dispatch(self, entry: JournalEntry, batch: Sequence[AttemptGrant]) -> None:
        limits = (entry.runtime, entry.memory, entry.grace_period)
        followers = [grant.position for grant in batch], [grant.lease for grant in batch]
        when = entry.dispatched_at
        self.write((p.DISPATCHED, _encode(entry.grant), *limits, when, entry.notes, *followers))

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def outcomes_from(self, offset: int) -> dict[Key, p.Outcome]:
        data = os.pread(self.descriptor, self.size() - offset, offset)
        records = p.read_records(data, self.mark)
        return {
            (each[1], each[2]): p.Outcome(*each[1:]) for each in records if each[0] == p.OUTCOME
        }

    def forget(self, keys: list[Key]) -> None:
        self.unacknowledged -= len(keys)
        if self.is_in_use or self.unacknowledged:
            try:
                self.write((p.FORGOTTEN, keys))
            except OSError:
                pass  # At worst a restart reports them again, which the head expects.
        if not self.is_in_use:
            self.release()

    def release(self) -> None:
        """Its shepherd is gone. The file goes too, once the head has all its results."""
        self.is_in_use = False
        self.close()
        try:
            Path(self._socket_path).unlink(missing_ok=True)
            if not self.unacknowledged:
                self.path.unlink(missing_ok=True)
        except OSError:
            pass

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(self._socket_path)
            listener.listen(4096)
        except OSError:
            listener.close()
            raise
        return listener

    def connect(self) -> socket.socket:
        """Raises `ConnectionRefusedError` or `FileNotFoundError` if the shepherd is gone."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)
            connection.connect(self._socket_path)
        except OSError:
            connection.close()
            raise
        return connection

    def read(self) -> JournalContents:
        contents = JournalContents()
        entries = contents.entries
        batch: deque[Key] = deque()
        # At most one: the shepherd may have taken its permit.
        upcoming: dict[Key, JournalEntry] = {}
        for kind, *fields in p.read_records(self.path.read_bytes(), self.mark):
            if kind == p.OPENED:
                contents.boot_id, contents.spec = fields[0], p.ShepherdSpec(*fields[1:])
            elif kind == p.HELLO:
                contents.pid, contents.start_time = fields[:2]
            elif kind == p.DISPATCHED:
                grant = msgpack.decode(fields[0], type=AttemptGrant)
                entries[grant.lease, grant.position] = JournalEntry(grant, *fields[1:6])
                # Release 0.1.0 lists no leases, since its batches keep to one.
                leases = fields[7] if len(fields) > 7 else repeat(grant.lease)
                batch, upcoming = deque(zip(leases, fields[6], strict=False)), {}
            elif kind == p.FORGOTTEN:
                for key in fields[0]:
                    entries.pop(key, None)
            elif entry := upcoming.pop(key := (fields[0], fields[1]), None) or entries.get(key):
                entries[key] = entry
                if kind == p.STARTED:
                    entry.started_at = fields[2]
                elif kind == p.OUTCOME:
                    entry.outcome = p.Outcome(*fields)
                    if batch:
                        lease, position = batch.popleft()
                        grant = structs.replace(entry.grant, lease=lease, position=position)
                        upcoming = {(lease, position): entry.for_instance(grant)}
        entries |= upcoming
        return contents


class Spool:
    def __init__(self, state_dir: Path, boot_id: str) -> None:
        self.folder, self.boot_id = state_dir / "spool", boot_id
        label = self.folder / "spool"
        try:
            self.folder.mkdir(0o700, exist_ok=True)
            found = re.match(rb"(\d{1,9}) (\w+)\n", label.read_bytes()) if label.exists() else None
            if found and int(found[1]) > VERSION:
                raise Refused(f"{self.folder} is from a newer release.", "Upgrade hpcnode here.")
            # A new id tells the head that what this node was given may be lost.
            self.id = found[2].decode() if found else secrets.token_hex(8)
            if not found:
                write_private(label, f"{VERSION} {self.id}\n".encode())
            self.descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise Refused(
                f"{self.folder} cannot be used: {error.strerror}.",
                "Make room there, or name another folder with --state-dir.",
            ) from None

    def open_journal(self, spec: p.ShepherdSpec) -> Journal:
        journal = Journal(self, spec.name, spec.mark)
        try:
            journal.write((p.OPENED, self.boot_id, *spec))
        except OSError:
            journal.release()
            raise
        return journal

    def read(self) -> list[tuple[Journal, JournalContents]]:
        found = []
        for path in sorted(self.folder.glob("*.journal")):
            with path.open("rb") as file:
                journal = Journal(self, path.stem, file.read(p.MARK_BYTES))
            found.append((journal, journal.read()))
        # An attempt whose shepherd died before starting it may be in a later journal too.
        latest: dict[Key, JournalEntry] = {}
        for _, contents in found:
            for key, entry in contents.entries.items():
                if key not in latest or entry.dispatched_at > latest[key].dispatched_at:
                    latest[key] = entry
        for _, contents in found:
            contents.entries = {k: e for k, e in contents.entries.items() if latest[k] is e}
        return found

    def find_fault(self) -> str:
        """Why nothing can be written here, if that is so."""
        probe = self.folder / "probe"
        try:
            try:
                probe.write_bytes(bytes(_ROOM_BYTES))
            finally:
                probe.unlink(missing_ok=True)
        except OSError as error:
            return f"The spool {self.folder} cannot be written: {error.strerror}."
        return ""
