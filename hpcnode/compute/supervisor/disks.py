"""Telling the head when the node's disks can take no more, and when they can again."""

import os
from collections.abc import Callable

import trio

from hpcnode.compute.supervisor.spool import Spool

_LEAST_BYTES, _LEAST_FILES = 64 << 10, 8


class DiskWatch:
    def __init__(
        self, nursery: trio.Nursery, spool: Spool, set_fault: Callable[[str], None]
    ) -> None:
        self._nursery, self._spool, self._set_fault = nursery, spool, set_fault
        self._is_probing = False

    def check_after_failure(self, scratch: str, known_fault: str = "") -> None:
        """A write has failed. The head hears of a full disk before the result that it caused."""
        if not self._is_probing:
            self._is_probing = True
            self._set_fault(self._spool.find_fault() or known_fault)
            self._nursery.start_soon(self._probe_until_healthy, scratch)

    async def _probe_until_healthy(self, scratch: str) -> None:
        while fault := await trio.to_thread.run_sync(
            self._find_fault, scratch, abandon_on_cancel=True
        ):
            self._set_fault(fault)
            await trio.sleep(1)
        self._set_fault("")
        self._is_probing = False

    def _find_fault(self, scratch: str) -> str:
        try:
            room = os.statvfs(scratch if os.path.isdir(scratch) else os.path.dirname(scratch))
            if (
                room.f_bavail * room.f_frsize < _LEAST_BYTES
                or room.f_favail < _LEAST_FILES <= room.f_files
            ):
                return f"The scratch folder {scratch} is full."
        except OSError:
            pass
        return self._spool.find_fault()
