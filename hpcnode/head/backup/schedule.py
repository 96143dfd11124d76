"""Backups that the head takes by itself, into `backup_dir`."""

import logging
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import BinaryIO

import trio

from hpcnode.head.backup import copying
from hpcnode.head.events.cluster import BackupsForgotten, BackupTaken
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.cluster import ScheduledBackup
from hpcnode.model.errors import Refused
from hpcnode.protocol.admin import backup as wire
from hpcnode.security.files import sync_folder

log = logging.getLogger(__name__)

_FAULT = "scheduled backup"
_LOOK_SECONDS, _RETRY_SECONDS = 1.0, 600.0
_PIECE_BYTES = 1 << 20


class _Taking:
    def __init__(self) -> None:
        self.is_running = False
        self.not_before = -inf


def follow_configuration(head: Head) -> None:
    """At a start and after a reload, which also tries a failed backup again at once."""
    taking = head.part(_Taking)
    taking.not_before = -inf
    if head.state.config.backup_dir and not taking.is_running:
        taking.is_running = True
        head.spawn(_keep_taking, head, taking)


def _is_due(state: HeadState, fingerprint: bytes) -> bool:
    """Also in a new folder, and after a rotation: nodes would not trust an older backup's head."""
    folder = Path(state.config.backup_dir)
    return not any(
        Path(path).parent == folder
        and backup.fingerprint == fingerprint
        and state.now < backup.made_at + state.config.backup_interval
        for path, backup in state.cluster.scheduled_backups.items()
    )


async def _keep_taking(head: Head, taking: _Taking) -> None:
    while folder := head.state.config.backup_dir:
        is_due = _is_due(head.state, head.authority.fingerprint)
        if is_due and trio.current_time() >= taking.not_before:
            pause = min(head.state.config.backup_interval, _RETRY_SECONDS)
            try:
                await _take(head, Path(folder))
                await _delete_oldest(head, Path(folder))
                head.engine.set_fault(_FAULT, "")
            except Refused as refusal:
                head.engine.set_fault(_FAULT, str(refusal))
                taking.not_before = trio.current_time() + pause
        await trio.sleep(_LOOK_SECONDS)
    head.engine.set_fault(_FAULT, "")
    taking.is_running = False


async def _take(head: Head, folder: Path) -> None:
    label, began, fingerprint = copying.label(head), head.state.now, head.authority.fingerprint
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(label.made_at))
    target = folder / f"hpcnode-{label.cluster}-{stamp}.tar.gz"
    try:
        with suppress(RolledBack):
            await head.engine.settled(hurry=False)
        async with copying.copy_of(head) as files:
            write = partial(_write, target, label, files, head.folder, head.authority.name)
            written = await trio.to_thread.run_sync(write)
    except OSError as error:
        raise Refused(
            f"The scheduled backup failed. {folder} cannot be written: {error.strerror}.",
            "Mend that or backup_dir, and reload.",
        ) from None
    except Refused as refusal:
        raise Refused(f"The scheduled backup failed. {refusal.cause}", refusal.remedy) from None
    log.info(f"Wrote the backup {target}.")
    while head.engine.fault:  # No more are taken until this one is on record.
        await trio.sleep(_LOOK_SECONDS)
    backup = ScheduledBackup(began, fingerprint, written.st_size, written.st_mtime_ns)
    head.engine.apply(BackupTaken((str(target), backup)))


def _write(
    target: Path, label: wire.BackupLabel, files: dict[str, Path], state_dir: Path, cluster_id: str
) -> os.stat_result:
    folder = target.parent
    if Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(state_dir)):
        raise Refused("backup_dir is inside the state folder.", "Name a place on another disk.")
    folder.mkdir(0o700, exist_ok=True)  # Not its parents: a disk may have failed to mount.
    if os.path.lexists(target):
        raise Refused(f"{target} exists already.", "Give each head a backup_dir of its own.")
    # Always the same name, so that what a killed head left is replaced.
    unfinished = folder / f".hpcnode-{cluster_id}.unfinished"
    unfinished.unlink(missing_ok=True)
    try:
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            wire.pack(file, label, _members(files))
            file.flush()
            os.fsync(file.fileno())
        unfinished.rename(target)
    finally:
        unfinished.unlink(missing_ok=True)
    sync_folder(folder)
    return target.lstat()


def _members(files: dict[str, Path]) -> Iterator[tuple[wire.BackupMember, Callable[[], bytes]]]:
    for name, path in files.items():
        with suppress(FileNotFoundError), path.open("rb") as file:
            member = wire.BackupMember(name, os.fstat(file.fileno()).st_size)
            yield member, partial(_next_piece, file, member)


def _next_piece(file: BinaryIO, member: wire.BackupMember) -> bytes:
    trio.from_thread.check_cancelled()
    piece = file.read(min(member.size - file.tell(), _PIECE_BYTES))
    if not piece:
        raise Refused(f"{member.name} changed while it was copied.", "It is tried again.")
    return piece


async def _delete_oldest(head: Head, folder: Path) -> None:
    recorded = head.state.cluster.scheduled_backups
    here = {path: backup for path, backup in recorded.items() if Path(path).parent == folder}
    try:
        gone = await trio.to_thread.run_sync(_delete_beyond, here, head.state.config.backup_keep)
    except OSError as error:
        raise Refused(
            f"The old backup {error.filename} cannot be deleted: {error.strerror}.",
            "Check the folder's rights.",
        ) from None
    if gone and not head.engine.fault:
        head.engine.apply(BackupsForgotten(gone))


def _delete_beyond(backups: dict[str, ScheduledBackup], keep: int) -> list[str]:
    """Gives those that are no longer the head's: deleted now, or moved or changed by someone."""
    newest_first = sorted(backups, key=lambda path: backups[path].made_at, reverse=True)
    own = [path for path in newest_first if _is_as_written(path, backups[path])]
    for path in own[keep:]:
        os.unlink(path)
    return sorted(backups.keys() - set(own[:keep]))


def _is_as_written(path: str, backup: ScheduledBackup) -> bool:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return False
    is_same = (found.st_size, found.st_mtime_ns) == (backup.size, backup.modified_ns)
    return is_same and stat.S_ISREG(found.st_mode)
