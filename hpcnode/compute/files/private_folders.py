"""Users' folders in an area of the scratch folder that only the daemon controls."""

import os
import stat

from hpcnode.staging.folders import opened


def is_own(area: str) -> bool:
    """The default scratch folder lies in /var/tmp, where anyone could have come first."""
    root = os.path.dirname(area)
    link, found, inner = os.lstat(root), os.stat(root), os.lstat(area)
    is_open = found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX
    owners = {link.st_uid, found.st_uid, inner.st_uid}
    return stat.S_ISDIR(inner.st_mode) and not is_open and owners <= {0, os.geteuid()}


def list_own(area: str) -> list[str] | None:
    try:
        return os.listdir(area) if is_own(area) else None
    except OSError:
        return None


def make_private(area: str, folder: str, account: tuple[int, int]) -> None:
    try:
        if not os.path.lexists(area):
            for path, mode in ((os.path.dirname(area), 0o755), (area, 0o711)):
                if not os.path.lexists(path):
                    os.makedirs(path, mode, exist_ok=True)
                    with opened(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as made:
                        os.fchmod(made, mode)  # whatever the daemon's umask
        if not is_own(area):
            raise PermissionError(1, "another user controls the scratch folder")
        os.mkdir(folder, 0o700)
        os.chown(folder, *account, follow_symlinks=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None
