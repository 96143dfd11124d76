"""Reading and writing below a folder, such that no name or link can lead out of it.

Every step of a path is opened from the one before, and none may be a link. Paths are `portable`.
"""

import errno
import fcntl
import hashlib
import os
import pwd
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpcnode.model.errors import Refused
from hpcnode.model.text import native_bytes, portable, quoted

INTO_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_BLOCK_BYTES = 1 << 20
_MOST_DEPTH = 100


def check_path(path: str) -> None:
    parts = path.split("/")
    if "\0" in path or len(parts) > _MOST_DEPTH + 1 or {"", ".", ".."}.intersection(parts):
        raise Refused(f"{quoted(path)} is not the name of a file inside a folder.")


@contextmanager
def opened(path: str | bytes, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def hash_file(descriptor: int, on_read: Callable[[int], None] | None = None) -> "hashlib._Hash":
    hasher, offset = hashlib.sha256(), 0
    while block := os.pread(descriptor, _BLOCK_BYTES, offset):
        hasher.update(block)
        offset += len(block)
        if on_read:
            on_read(len(block))
    return hasher


def write_all(descriptor: int, data: bytes, offset: int = 0) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


class Folder:
    """`path` is trusted, but its last part must not be a link unless `is_chosen` by the user."""

    def __init__(self, path: str | bytes | os.PathLike[str], *, is_chosen: bool = False) -> None:
        self._path = os.fspath(path)
        self._flags = INTO_FOLDER & ~os.O_NOFOLLOW if is_chosen else INTO_FOLDER

    def open_parent(self, path: str, *, make: bool = False) -> tuple[int, bytes]:
        """A descriptor, for the caller to close, of the folder that holds `path`; and its name."""
        check_path(path)
        *folders, name = native_bytes(path).split(b"/")
        parent = os.open(self._path, self._flags)
        for folder in folders:
            try:
                if make:
                    make_folder(parent, folder)
                child = os.open(folder, INTO_FOLDER, dir_fd=parent)
            except NotADirectoryError:
                shown = quoted(portable(os.fsdecode(folder)))
                raise OSError(errno.ENOTDIR, f"{shown} is a link or a file, not a folder") from None
            finally:
                os.close(parent)
            parent = child
        return parent, name

    @contextmanager
    def parent(self, path: str, *, make: bool = False) -> Iterator[tuple[int, bytes]]:
        parent, name = self.open_parent(path, make=make)
        try:
            yield parent, name
        finally:
            os.close(parent)

    @contextmanager
    def reading(self, path: str) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        with self.parent(path) as (parent, name), opened(name, flags, parent) as descriptor:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise OSError(errno.EINVAL, "It is not a plain file")
            yield descriptor

    def walk(
        self, is_of_interest: Callable[[str], object]
    ) -> Iterator[tuple[str, os.stat_result | OSError]]:
        """What is not a folder, folders that are empty, and those that cannot be read."""

        def below(folder: int, prefix: str) -> Iterator[tuple[str, os.stat_result | OSError]]:
            names = sorted(os.listdir(folder))
            if prefix and not names:
                yield prefix[:-1], os.fstat(folder)
            for name in names:
                if not is_of_interest(path := prefix + portable(name)):
                    continue
                try:
                    found = os.lstat(name, dir_fd=folder)
                    if not stat.S_ISDIR(found.st_mode):
                        yield path, found
                    elif path.count("/") >= _MOST_DEPTH:
                        raise OSError(errno.ENAMETOOLONG, "It is nested too deeply")
                    else:
                        with opened(name, INTO_FOLDER, folder) as child:
                            yield from below(child, f"{path}/")
                except OSError as error:
                    yield path, error

        with opened(self._path, self._flags) as top:
            yield from below(top, "")


def make_folder(parent: int, name: bytes) -> None:
    try:
        os.mkdir(name, 0o777, dir_fd=parent)
    except FileExistsError:
        pass


class Arriving:
    """A file that is written under a passing name, and gets its own once it is whole and right.

    What an earlier try left is taken over. `mode` is narrowed by the umask, as usual.
    """

    def __init__(self, folder: Folder, path: str, digest: str, size: int, mode: int) -> None:
        self._digest, self._size = digest, size
        self._parent, self._name = folder.open_parent(path, make=True)
        self._passing, self._file = _passing_name(digest, mode), -1
        try:
            try:
                self._open(mode, 0)
            except OSError:  # Another process is writing it, or something else has that name.
                self._passing = _passing_name(os.urandom(16).hex(), mode)
                self._open(mode, os.O_EXCL)
            self.held = os.fstat(self._file).st_size
            if self.held > (most := max(size - 1, 0)):
                os.ftruncate(self._file, most)
                self.held = most
            self._hasher, self._was_resumed = hash_file(self._file), self.held > 0
        except BaseException:
            self.close()
            raise

    def _open(self, mode: int, more_flags: int) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | more_flags
        descriptor = os.open(self._passing, flags, mode, dir_fd=self._parent)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:
            pass  # Some network file systems have no locks.
        try:
            found, named = os.fstat(descriptor), os.lstat(self._passing, dir_fd=self._parent)
            is_ours = more_flags or not found.st_size or found.st_uid == os.geteuid()
            if not (is_ours and os.path.samestat(found, named) and found.st_nlink == 1):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        except OSError:
            os.close(descriptor)
            raise
        self._file = descriptor

    @staticmethod
    def already_held(folder: Folder, path: str, digest: str, size: int, mode: int) -> int:
        """What `held` would be, without reading anything."""
        try:
            with folder.parent(path) as (parent, _):
                return min(os.lstat(_passing_name(digest, mode), dir_fd=parent).st_size, size - 1)
        except OSError:
            return 0

    def add(self, offset: int, data: bytes, *, durable: bool) -> bool:
        """True once the file is in place. Data for another offset than `held` is ignored."""
        if offset != self.held or offset + len(data) > self._size:
            return False
        try:
            write_all(self._file, data, offset)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self.held = 0  # so that `close` frees the disk of a file that nobody sees
            raise
        self._hasher.update(data)
        self.held += len(data)
        if self.held < self._size:
            return False
        if self._hasher.hexdigest() != self._digest:
            os.ftruncate(self._file, 0)
            self.held, self._hasher = 0, hashlib.sha256()
            if self._was_resumed:  # The part from before may have been torn by a crash.
                self._was_resumed = False
                return False
            raise Refused("A file changed while it was being sent, or is damaged.", "Try again.")
        if durable:
            os.fsync(self._file)
        try:
            os.rename(self._passing, self._name, src_dir_fd=self._parent, dst_dir_fd=self._parent)
        except OSError:
            self.held = 0
            raise
        if durable:
            os.fsync(self._parent)
        return True

    def close(self) -> None:
        """What has come so far stays, for the next try."""
        if self._file >= 0:
            if not getattr(self, "held", 0):
                try:
                    os.unlink(self._passing, dir_fd=self._parent)
                except OSError:
                    pass
            os.close(self._file)
        os.close(self._parent)


def _passing_name(digest: str, mode: int) -> str:
    return f".hpcnode-{digest[:24]}{'x' * bool(mode & 0o100)}.part"


@contextmanager
def rights_of(account: tuple[int, int] | None) -> Iterator[None]:
    """Have this thread of a root process use files as that user and group, with the user's
    further groups and none of the daemon's. No other thread is changed."""
    if account is None or os.geteuid() != 0:
        yield
        return
    import ctypes

    from hpcnode.launcher.syscalls import set_thread_groups

    libc, own_groups = ctypes.CDLL(None), os.getgroups()
    set_thread_groups(_groups_of(account[0]))
    try:
        for change, number in ((libc.setfsgid, account[1]), (libc.setfsuid, account[0])):
            change(ctypes.c_uint(number))
            if change(ctypes.c_uint(number)) & 0xFFFFFFFF != number:  # It returns the last value.
                raise PermissionError(errno.EPERM, "The owner's rights cannot be taken on")
        yield
    finally:
        libc.setfsuid(0)
        libc.setfsgid(ctypes.c_uint(os.getegid()))
        set_thread_groups(own_groups)


def _groups_of(uid: int) -> list[int]:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:  # removed since its task began
        return []
    return os.getgrouplist(entry.pw_name, entry.pw_gid)
