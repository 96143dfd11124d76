"""A consistent copy of the database, and of the files that it names, while the head works."""

import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from hpcnode.head.runtime.service import Head
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.store.files import FOLDER, WHOLE
from hpcnode.model.errors import Refused
from hpcnode.protocol.admin import backup as wire
from hpcnode.version import VERSION


def label(head: Head) -> wire.BackupLabel:
    return wire.BackupLabel(wire.VERSION, VERSION, head.state.site_name, time.time())


@asynccontextmanager
async def copy_of(head: Head) -> AsyncIterator[dict[str, Path]]:
    """Each file by its name in a backup. One that is not found there is no longer needed."""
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
        yield {name: copy / name for name in sorted({head.database.path.name, *names})}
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
