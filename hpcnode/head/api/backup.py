"""Sending an administrator a consistent copy of the state folder."""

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
            # Files come and go meanwhile. Any that a database's copy names is seen by one pass.
            databases = await trio.to_thread.run_sync(_link_files, head, copy)
            for name in sorted(databases, key=lambda name: name != Path(head.database.path.name)):
                await head.database.copy(head.folder / name, copy / name)
            await trio.to_thread.run_sync(_link_files, head, copy)
            paths = await trio.to_thread.run_sync(_files_in, copy)
        except (OSError, StoreFailure) as error:
            cause = str(getattr(error, "strerror", error))
            raise Refused(
                f"The head cannot make a copy in {head.folder}: {cause}.",
                "A database there is damaged: keep the older backups, and restore one."
                if isinstance(error, StoreFailure) and error.is_damage
                else "It needs as much free room there as its database takes.",
            ) from None
        for path in sorted(paths):
            await _send_file(link, str(path.relative_to(copy)), path)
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


def _files_in(folder: Path) -> list[Path]:
    return [Path(at, name) for at, _, names in os.walk(folder) for name in names]


def _link_files(head: Head, copy: Path) -> list[Path]:
    """Give the state's files second names in `copy`. Returns the databases, which need more."""
    of_this_machine = ("lock", "lost+found", "options.json")
    left_out = (*of_this_machine, "compute", "filters", head.database.copies.name)
    # Of the head's own node only the identity: its spool is of this machine and this moment.
    sources = [head.folder / "compute" / "membership.json"]
    for entry in head.folder.iterdir():
        if entry.name not in left_out:
            sources += [entry, *_files_in(entry)]
    databases = []
    for source in sources:
        if not source.is_file() or source.name[0] == "." or source.suffix in (".db-wal", ".db-shm"):
            continue
        name = source.relative_to(head.folder)
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if source.suffix == ".db":
            databases.append(name)
        elif not os.path.lexists(copy / name):
            try:
                os.link(source.resolve(), copy / name)
            except OSError:
                (copy / name).symlink_to(source)  # It lies on another file system, or has gone.
    return databases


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
