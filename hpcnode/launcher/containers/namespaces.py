"""Starting a program in the namespaces of a container that runs already."""

import ctypes
import fcntl
import marshal
import os
from collections.abc import Callable

from hpcnode.launcher.spawning import CannotStart

_NS_GET_USERNS, _PR_SET_NO_NEW_PRIVS = 0xB701, 38
_libc = ctypes.CDLL(None, use_errno=True)


class Namespaces:
    """The files that one process sees, and the user ids that another does. Raises `OSError`."""

    def __init__(self, files_of: int, ids_of: int) -> None:
        self._opened: list[int] = []
        try:
            self._root = self._open(f"/proc/{files_of}/root")
            self._mounts = self._open(f"/proc/{files_of}/ns/mnt")
            self._ids = self._open(f"/proc/{ids_of}/ns/user")
            self._own_ids = self._open("/proc/self/ns/user")
            self._mounts_owner = fcntl.ioctl(self._mounts, _NS_GET_USERNS)
            self._opened.append(self._mounts_owner)
        except OSError:
            self.close()
            raise

    def _open(self, path: str) -> int:
        self._opened.append(os.open(path, os.O_RDONLY))
        return self._opened[-1]

    def close(self) -> None:
        while self._opened:
            os.close(self._opened.pop())

    def spawn(self, start: Callable[[], int]) -> int:
        """Call `start` in there, and return the pid that it gives.

        There is no way back, so a child does it. When that exits, the program is left to this
        process, which is a subreaper.
        """
        reader, writer = os.pipe()
        with open(reader, "rb") as answers:
            try:
                if not (child := os.fork()):
                    try:
                        os.write(writer, marshal.dumps(self._join_and_call(start)))
                    finally:
                        os._exit(0)
            finally:
                os.close(writer)
            data = answers.read()
        os.waitpid(child, 0)
        answer = marshal.loads(data) if data else ("start_failed", "It was killed as it started.")
        if isinstance(answer, int):
            return answer
        raise CannotStart(*answer)

    def _join_and_call(self, start: Callable[[], int]) -> int | tuple[str, str]:
        try:
            if not os.path.sameopenfile(self._mounts_owner, self._own_ids):
                _join(self._mounts_owner)
            _join(self._mounts)
            os.fchdir(self._root)
            os.chroot(".")
            if not os.path.sameopenfile(self._ids, self._mounts_owner):
                _join(self._ids)
            _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            return start()
        except CannotStart as failure:
            return failure.cause, failure.message
        except OSError as error:
            return "start_failed", f"Its container cannot be entered: {error.strerror}."


def _join(namespace: int) -> None:
    if _libc.setns(namespace, 0):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
