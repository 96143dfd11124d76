"""Sending an administrator a consistent copy of the database, and the files that it names."""

import logging
import os
from functools import partial
from pathlib import Path

import trio

from hpcnode.head.backup import copying
from hpcnode.head.events.cluster import BackupTaken
from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.model.errors import NotPermitted, Refused
from hpcnode.protocol.admin import backup as wire
from hpcnode.protocol.connections.link import LINK_ERRORS, Link
from hpcnode.protocol.framing import Reply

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
    return Then(copying.label(head), use=partial(_send_backup, head, request))


async def _send_backup(head: Head, request: wire.MakeBackup, link: Link) -> None:
    try:
        async with copying.copy_of(head) as files:
            for name, path in files.items():
                await _send_file(link, name, path)
        await _send(link, None)
        if request.confirms:  # A small backup fits in the socket, so sending it proves nothing.
            await _await_confirmation(link)
        head.engine.set_fault("backup", "")
        if not head.engine.fault:
            head.engine.apply(BackupTaken())
    except Refused as refusal:
        if not head.engine.fault:  # That names the cause already, and clears with it.
            head.engine.set_fault("backup", f"The last backup failed. {refusal}")
        raise
    except LINK_ERRORS:
        fault = "The last backup was broken off, or its file could not be written. Take another."
        head.engine.set_fault("backup", fault)
        raise


async def _await_confirmation(link: Link) -> None:
    with trio.move_on_after(_SEND_SECONDS):
        if await link.receive_bytes() == wire.WRITTEN:
            return
    raise trio.BrokenResourceError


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
