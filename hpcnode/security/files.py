"""A role's private files: written whole or not at all, in a folder that one daemon holds."""

import fcntl
import os
from pathlib import Path

from hpcnode.model.errors import Refused


def write_private(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def claim_folder(folder: Path) -> int:
    """Make the state folder and lock it until the returned descriptor closes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise Refused(
            f"The state folder {folder} cannot be used: {error.strerror}.",
            "Name one that you may write to with --state-dir.",
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.read(lock, 20).decode(errors="replace").strip()
        os.close(lock)
        raise Refused(
            f"The state folder {folder} is in use by another hpcnode (process {holder}).",
            "Stop that one, or give this one its own folder with --state-dir.",
        ) from None
    try:
        os.pwrite(lock, f"{os.getpid():<19}\n".encode(), 0)
    except OSError:
        pass  # The number is a courtesy, and a full disk must not stop a start.
    return lock
