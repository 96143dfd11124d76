"""Reading the file that a task may leave at $HPCNODE_RESULT."""

import errno
import os
import stat

NAME = b"/hpcnode-result.json"  # in the scratch folder
MOST_BYTES = 64 << 10

Contents = tuple[bytes, str]  # what it holds; or else why that cannot be had


def read(folder: bytes) -> Contents | None:
    """None if the task wrote none. No link is followed, and no pipe is waited for."""
    try:
        descriptor = os.open(folder + NAME, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                return b"", "The result is not a plain file."
            data = os.read(descriptor, MOST_BYTES + 1)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if error.errno == errno.ELOOP:
            return b"", "The result is a link. Copy the file to $HPCNODE_RESULT instead."
        return b"", f"The result cannot be read: {error.strerror}."
    if len(data) > MOST_BYTES:
        return b"", f"The result is too large: the limit is {MOST_BYTES >> 10} KiB."
    return data, ""
