"""Sending an administrator a consistent copy of the database, and the files that it names."""

import logging
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import trio

from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.store.files import FOLDER, WHOLE
from hpcnode.model.errors import NotPermitted, Refused
from hpcnode.protocol import backup as wire
from hpcnode.protocol.framing import Reply
from hpcnode.protocol.link import LINK_ERRORS, Link
from hpcnode.version import VERSION

log = logging.getLogger(__name__)

_PIECE_BYTES = 1 << 20
_SEND_SECONDS = 120.0


@handles(wire.MakeBackup, Access.ADMIN)
async def make_backup(head: Head, caller: Caller, request: wire.MakeBackup) -> Then:
    if caller.certificate:
        raise NotPermitted(
            "A backup holds the cluster's keys, so it is not sent to a task on a node.",
            "Run it on the head's machine, or after `hpcnode login`.",
        )
    log.info(f"{caller.name} is taking a backup.")
    label = wire.BackupLabel(wire.VERSION, VERSION, head.state.site_name, time.time())
    return Then(label, use=partial(_send_backup, head))


async def _send_backup(head: Head, link: Link) -> None:
    copy = None
    try:
        try:
            head.database.copies.mkdir(0o700, exist_ok=True)
            copy = Path(tempfile.mkdtemp(dir=head.database.copies))
            # Files come and go meanwhile. Any that the database's copy names is seen by one pass.
            names = await trio.to_thread.run_sync(_link_files, head.folder, copy)
            await head.database.copy(copy / head.database.path.name)
            names |= await trio.to_thread.run_sync(_link_files, head.folder, copy)
        except (OSError, StoreFailure) as error:
            raise _no_copy(head.folder, error) from None
        for name in sorted({head.database.path.name, *names}):
            await _send_file(link, name, copy / name)
        await _send(link, None)
        head.engine.set_fault("backup", "")
    except Refused as refusal:
        if not head.engine.fault:  # That names the cause already, and clears with it.
            head.engine.set_fault("backup", f"The last backup failed. {refusal}")
        raise
    except LINK_ERRORS:
        fault = "The last backup was broken off, or its file could not be written. Take another."
        head.engine.set_fault("backup", fault)
        raise
    finally:
        if copy:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(shutil.rmtree, copy, True)


def _no_copy(folder: Path, error: OSError | StoreFailure) -> Refused:
    cause = error.strerror if isinstance(error, OSError) else error
    remedy = "It needs as much free room there as its database takes."
    if isinstance(error, StoreFailure) and error.is_damage:
        remedy = "Its database is damaged: keep the older backups, and restore one."
    return Refused(f"The head cannot make a copy in {folder}: {cause}.", remedy)


def _link_files(folder: Path, copy: Path) -> set[str]:
    """Give the files that a backup holds second names in `copy`. Returns those names."""
    # Of the head's own node only the identity: its spool is of this machine and this moment.
    sources = [*folder.glob("compute/membership.json"), *folder.glob(f"{FOLDER}/*/{WHOLE}")]
    for source in sources:
        target = copy / source.relative_to(folder)
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source.resolve(), target)
            except OSError:
                target.symlink_to(source)  # It lies on another file system, or has gone.
    return {str(source.relative_to(folder)) for source in sources}


async def _send_file(link: Link, name: str, path: Path) -> None:
    try:
        opened = await trio.open_file(path, "rb")
    except FileNotFoundError:
        return
    async with opened as file:
        left = os.fstat(file.fileno()).st_size
        await _send(link, wire.BackupMember(name, left))
        while left:
            piece = await file.read(min(left, _PIECE_BYTES))
            if not piece:
                raise Refused(f"{name} changed while it was copied.", "Take the backup again.")
            left -= len(piece)
            await _send(link, piece)


async def _send(link: Link, value: object) -> None:
    with trio.move_on_after(_SEND_SECONDS):
        await link.send(Reply.of(value))
        return
    raise trio.BrokenResourceError
