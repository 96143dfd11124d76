"""Tasks' private folders. One that stayed untouched serves the next task under a new name.

Making and removing a folder costs a file system about a quarter of what a short task does.
"""

import os
import stat

from hpcnode.launcher.spawning import remove_tree

_UNTOUCHED_SINCE = 1_000_000_007  # a time of modification that no task gives it by chance
_MODE = stat.S_IFDIR | 0o700


def _spare_beside(folder: bytes) -> bytes:
    return folder.rpartition(b"/")[0] + b"/spare"


def make(folder: bytes) -> None:
    try:
        os.rename(_spare_beside(folder), folder)
    except OSError:
        os.mkdir(folder, 0o700)
        os.utime(folder, (_UNTOUCHED_SINCE, _UNTOUCHED_SINCE))


def remove(folder: bytes) -> None:
    try:
        found = os.lstat(folder)
        if (found.st_mode, found.st_mtime) == (_MODE, _UNTOUCHED_SINCE):
            os.rename(folder, _spare_beside(folder))
            return
    except OSError:
        pass
    remove_tree(folder)
