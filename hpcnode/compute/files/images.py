"""The folders in which jobs keep the images that they fetch: making them, and removing them."""

import fcntl
import os
import pwd
import time
from contextlib import suppress

import trio

from hpcnode.compute.accounts.cleanup import remove_folder
from hpcnode.compute.files.private_folders import list_own, make_private
from hpcnode.compute.launch.containers import ContainerSupport
from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor.hooks import AttemptSetup, SetupFailed
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Result
from hpcnode.staging.folders import opened

IDLE_SECONDS = 3600.0
_PRUNE_SECONDS = 300.0


class ImageFolders:
    name = "images"

    def __init__(self, node: str, support: ContainerSupport) -> None:
        self._node, self._support = node, support
        self._lock = trio.Lock()

    def concerns(self, start: Start) -> bool:
        return bool(start.lease.spec.container)

    async def before(self, setup: AttemptSetup) -> str:
        if not self._support.runtime:
            message = f"The node {self._node} has neither Apptainer nor Podman any more."
            raise SetupFailed(Cause.START_FAILED, message)
        folder = self._support.folder_of(setup.start)
        try:
            async with self._lock:
                await trio.to_thread.run_sync(_make, folder, setup.account)
        except OSError as error:
            message = f"The folder {folder} cannot be made on {self._node}: {error.strerror}."
            raise SetupFailed(Cause.NODE_FAULT, message) from None
        return ""

    async def after(self, note: str, result: Result) -> Result:
        return result

    async def prune_forever(self) -> None:
        while True:
            await trio.to_thread.run_sync(prune, self._support.images_dir, abandon_on_cancel=True)
            await trio.sleep(_PRUNE_SECONDS)


def _make(folder: str, account: str) -> None:
    try:
        entry = pwd.getpwnam(account)
        ids = entry.pw_uid, entry.pw_gid
    except KeyError:
        ids = os.geteuid(), os.getegid()  # Its shepherd says if the account is missing.
    try:
        make_private(os.path.dirname(folder), folder, ids)
    except FileExistsError:
        os.utime(folder)


def prune(area: str) -> None:
    """A shepherd holds a lock on a folder that it uses, and touches it afterwards."""
    for name in list_own(area) or ():
        folder = f"{area}/{name}"
        with suppress(OSError), opened(folder, os.O_RDONLY | os.O_DIRECTORY) as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if abs(time.time() - os.fstat(held).st_mtime) > IDLE_SECONDS:
                remove_folder(folder)
