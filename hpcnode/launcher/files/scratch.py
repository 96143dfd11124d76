"""Tasks' private folders. One that stayed untouched serves the shepherd's next task.

Making and removing a folder costs a file system about a quarter of what a short task does.
"""

import os
import stat

from hpcnode.launcher.files import result_file
from hpcnode.launcher.spawning import remove_tree

_UNTOUCHED_SINCE = 1_000_000_007  # a time of modification that no task gives it by chance
_MODE = stat.S_IFDIR | 0o700


class Scratch:
    def __init__(self, shepherd_dir: bytes) -> None:
        self._parked = shepherd_dir + b"/unused"
        self._untouched = b""  # where such a folder now lies

    def make(self, folder: bytes) -> None:
        untouched, self._untouched = self._untouched, b""
        if untouched != folder and not (untouched and _move(untouched, folder)):
            os.mkdir(folder, 0o700)
            os.chmod(folder, 0o700)  # whatever the task's umask
            os.utime(folder, (_UNTOUCHED_SINCE, _UNTOUCHED_SINCE))

    def clear(self, folder: bytes) -> tuple[bool, result_file.Contents | None]:
        """Remove it, unless it is as new. False if something of it stays in the way.

        The result is taken out here, so that a task which wrote nothing costs no further call.
        """
        try:
            found = os.lstat(folder)
        except OSError:
            return True, None
        if found.st_mode == _MODE and found.st_mtime == _UNTOUCHED_SINCE:
            self._untouched = folder
            return True, None
        result = result_file.read(folder)
        remove_tree(folder)
        return not os.path.lexists(folder), result

    def park(self) -> None:
        """No task follows at once, so the last one's path must go."""
        if self._untouched and _move(self._untouched, self._parked):
            self._untouched = self._parked


def _move(source: bytes, target: bytes) -> bool:
    try:
        os.rename(source, target)
    except OSError:
        return False
    return True
