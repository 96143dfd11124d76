"""Restoring a backup into a state folder, or only checking that it could be."""

import gzip
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import msgspec
import trio
from msgspec import Struct

from hpcnode.head.state.restoring import plan_restore
from hpcnode.head.store import format_2, reads, writes
from hpcnode.head.store.database import DamagedDatabase, NewerDatabase, StoreFailure, open_database
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.text import quoted
from hpcnode.protocol.admin import backup as wire
from hpcnode.security.files import claim_folder, sync_folder

_DATABASE = "head.db"
_UNPACKING = ".restoring"
_LATEST_TIME = 1e11


class Restored(Struct):
    state_dir: str
    cluster: str
    age_seconds: float  # negative if this machine's clock is behind the old head's
    jobs: int  # not ended
    held: list[int]
    nodes: list[str]
    next_job: int
    former_heads: list[str]  # both, if there was a standby


class CheckedBackup(Struct):
    file: str
    cluster: str
    release: str
    made_at: datetime
    jobs: int  # not ended
    nodes: int


def check(file: Path) -> CheckedBackup:
    """Restore it into a temporary folder."""
    try:
        with tempfile.TemporaryDirectory(prefix="hpcnode-check-") as name:
            label = _unpack(file, Path(name))
            restored = trio.run(_bring_up_to_date, file, Path(name), label)
    except OSError as error:
        raise Refused(
            f"The backup cannot be unpacked for the check: {error.strerror}.",
            "Set TMPDIR to a folder with room for it.",
        ) from None
    made_at = datetime.fromtimestamp(label.made_at, UTC)
    nodes = len(restored.nodes)
    return CheckedBackup(
        str(file.absolute()), label.cluster, label.release, made_at, restored.jobs, nodes
    )


def restore(file: Path, folder: Path) -> Restored:
    """All or nothing: a refusal leaves `folder` as it was."""
    was_there, had_lock = folder.exists(), (folder / "lock").exists()
    lock = claim_folder(folder)
    unpacked = folder / _UNPACKING
    try:
        if set(os.listdir(folder)) - {"lock", "lost+found", _UNPACKING}:
            raise Refused(
                f"The state folder {folder} is not empty.",
                "Move it aside, or name another with --state-dir.",
            )
        shutil.rmtree(unpacked, ignore_errors=True)
        unpacked.mkdir(0o700)
        label = _unpack(file, unpacked)
        restored = trio.run(_bring_up_to_date, file, unpacked, label)
        # The database goes last: a head refuses to start on the rest without it.
        for entry in sorted(unpacked.iterdir(), key=lambda path: path.name == _DATABASE):
            entry.rename(folder / entry.name)
        sync_folder(folder)
        return restored
    except OSError as error:
        raise Refused(
            f"The backup cannot be restored to {folder}: {error.strerror}.",
            "Check the disk's free space and the folder's rights.",
        ) from None
    finally:
        shutil.rmtree(unpacked, ignore_errors=True)
        with suppress(OSError):
            if not had_lock:
                (folder / "lock").unlink()
            if not was_there:
                folder.rmdir()
        os.close(lock)


def _damaged(file: Path, why: object) -> BadInput:
    return BadInput(
        f"{file} is damaged, or is not an hpcnode backup: {why}.", "Use another backup."
    )


def _unpack(file: Path, folder: Path) -> wire.BackupLabel:
    try:
        packed = file.open("rb")
    except OSError as error:
        raise BadInput(f"{file} cannot be read: {error.strerror}.", "Check the name.") from None
    try:
        with packed, gzip.open(packed) as plain, tarfile.open(fileobj=plain, mode="r|") as archive:
            label = _read_label(file, archive)
            while member := archive.next():
                _unpack_member(archive, member, folder)
            while plain.read(1 << 20):  # The checksum is at the very end.
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise _damaged(file, error) from None
    old_keys = [format_2.OLD_AUTHORITY, format_2.OLD_SEAL] if label.version == 1 else []
    for name in (_DATABASE, *old_keys):
        if not (folder / name).is_file() or not (folder / name).stat().st_size:
            raise _damaged(file, f"it has no {name}")
    return label


def _read_label(file: Path, archive: tarfile.TarFile) -> wire.BackupLabel:
    first = archive.next()
    content = first and first.name == wire.LABEL and first.isfile() and archive.extractfile(first)
    if not content:
        raise ValueError("it has no label")
    label = msgspec.json.decode(content.read(1 << 16), type=wire.BackupLabel)
    if label.version > wire.VERSION:
        raise _newer(file, label)
    if not 0 <= label.made_at < _LATEST_TIME:
        raise ValueError("its label has an impossible time")
    return label


def _newer(file: Path, label: wire.BackupLabel) -> Refused:
    return Refused(
        f"{file} was made by a newer release, {quoted(label.release)}.",
        "Restore it with that release.",
    )


def _unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    name = PurePosixPath(member.name)
    is_plain = member.isfile() and name.parts and not name.is_absolute() and ".." not in name.parts
    content = archive.extractfile(member) if is_plain else None
    if content is None:
        raise ValueError(f"{quoted(name)} is not a file of a state folder")
    for parent in reversed(name.parents):
        (folder / parent).mkdir(0o700, exist_ok=True)
    with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as target:
        shutil.copyfileobj(content, target, 1 << 20)
        target.flush()
        os.fsync(target.fileno())


async def _bring_up_to_date(file: Path, folder: Path, label: wire.BackupLabel) -> Restored:
    age = time.time() - label.made_at
    try:
        async with open_database(folder / _DATABASE) as database:
            stored = await reads.everything_live(database)
            plan = plan_restore(stored, age, alone=True)
            await writes.commit(database, plan.commit)
    except NewerDatabase:
        raise _newer(file, label) from None
    except (DamagedDatabase, ValueError):
        raise _damaged(file, "its database cannot be read") from None
    except StoreFailure as error:
        raise OSError(None, str(error)) from None
    return Restored(
        state_dir=str(folder.parent),
        cluster=label.cluster,
        age_seconds=round(age, 3),
        jobs=len(stored.jobs),
        held=list(plan.held),
        nodes=list(plan.nodes),
        next_job=plan.next_job,
        former_heads=list(plan.former_heads),
    )
