"""Opening a user's paths and starting a user's program, with messages for when that fails."""

import errno
import os
import resource
import shutil
import signal
import stat
import time
from collections.abc import Sequence
from typing import Any

from hpcnode.launcher.inherited import LimitChanges

_TRANSIENT = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE)
_PAUSES = (0.02, 0.1, 0.4, 1.0)
# Named, they spare the C library a system call each to ask how they are handled.
_SIGNALS = tuple(map(int, signal.valid_signals()))

FileAction = tuple[Any, ...]


class CannotStart(Exception):
    def __init__(self, cause: str, message: str, error: OSError | None = None) -> None:
        super().__init__(cause, message)
        self.cause, self.message = cause, message
        self.is_disk_full = error is not None and error.errno == errno.ENOSPC


def show(path: bytes) -> str:
    return f"'{path[:500].decode(errors='backslashreplace')}'"


class Spawner:
    def __init__(self, node: str) -> None:
        self.place = node  # for messages
        self.task_limits: LimitChanges = []  # worked out once for all the instances of a lease
        self.shares_group = False  # whether programs stay in this process's group
        self._search_path: bytes | None = None
        # Taken early, so that their numbers lie below any limit on open files.
        self._low_descriptors = [os.dup(0) for _ in range(3)]

    def failure(self, what: str, path: bytes, error: OSError) -> CannotStart:
        cause = "node_fault" if error.errno in _TRANSIENT else "start_failed"
        if error.errno == errno.ENOENT:
            return CannotStart(cause, f"The {what} {show(path)} does not exist on {self.place}.")
        return CannotStart(
            cause, f"The {what} {show(path)} cannot be used on {self.place}: {error.strerror}."
        )

    def enter(self, folder: bytes) -> None:
        try:
            os.chdir(folder)
        except OSError as error:
            raise self.failure("working directory", folder, error) from None

    def open_input(self, path: bytes) -> int:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY)
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        except OSError as error:
            raise self.failure("input file", path, error) from None
        return descriptor

    def open_output(self, path: bytes, append: bool, beside: int | None = None) -> int:
        """If it is the file that `beside` has open, the two share one position in it."""
        # Even an emptied file is appended to, or the task would overwrite what others add to it.
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOCTTY | os.O_APPEND | (0 if append else os.O_TRUNC)
        try:
            try:
                descriptor = os.open(path, flags, 0o666)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                descriptor = os.open(path, flags, 0o666)
        except OSError as error:
            raise self.failure("output file", path, error) from None
        if beside is not None and os.path.sameopenfile(descriptor, beside):
            os.dup2(beside, descriptor, inheritable=False)
        return descriptor

    def spawn(
        self,
        argv: list[bytes],
        env: dict[bytes, bytes],
        actions: Sequence[FileAction],
        limits: LimitChanges | None = None,
        *,
        new_session: bool = False,
    ) -> int:
        """Start a program in a process group of its own."""
        if not argv:
            raise CannotStart("start_failed", "The task has no command.")
        search_path = env.get(b"PATH", b"/usr/bin:/bin")
        if search_path != self._search_path:
            # The C library searches this process's PATH, not the one that is passed.
            os.putenv(b"PATH", search_path)
            self._search_path = search_path
        limits = self.task_limits if limits is None else limits
        tries = 0
        while True:
            try:
                return self._start(argv, env, actions, limits, new_session)
            except OSError as error:
                if error.errno in _TRANSIENT and tries < len(_PAUSES):
                    time.sleep(_PAUSES[tries])
                    tries += 1
                    continue
                found = shutil.which(argv[0], path=os.fsdecode(search_path))
                if error.errno != errno.ENOEXEC or not found or b"\0" in _first_line(found):
                    raise self._explain(argv[0], found, error) from None
                argv = [b"/bin/sh", found, *argv[1:]]  # as a shell does with a script without #!
            except ValueError as error:
                message = f"The command {show(argv[0])} cannot be run on {self.place}: {error}."
                raise CannotStart("start_failed", message) from None

    def _start(
        self,
        argv: list[bytes],
        env: dict[bytes, bytes],
        actions: Sequence[FileAction],
        limits: LimitChanges,
        new_session: bool,
    ) -> int:
        """`posix_spawn` sets no limits, so this process takes the child's for the moment."""
        borrowed: list[int] = []
        try:
            for number, _, wanted in limits:
                if number == resource.RLIMIT_NOFILE:
                    actions = [self._below(wanted[0], action, borrowed) for action in actions]
                resource.setrlimit(number, wanted)
            if new_session:
                return os.posix_spawnp(
                    argv[0], argv, env, file_actions=actions, setsid=True, setsigdef=_SIGNALS
                )
            group = os.getpgrp() if self.shares_group else 0
            return os.posix_spawnp(
                argv[0], argv, env, file_actions=actions, setpgroup=group, setsigdef=_SIGNALS
            )
        finally:
            for number, own, _ in limits:
                resource.setrlimit(number, own)
            for descriptor in borrowed:
                os.dup2(0, descriptor, inheritable=False)

    def _below(self, limit: int, action: FileAction, borrowed: list[int]) -> FileAction:
        """The C library refuses to hand on a descriptor whose number is past the limit."""
        if action[0] != os.POSIX_SPAWN_DUP2 or action[1] < limit:
            return action
        borrowed.append(self._low_descriptors[len(borrowed)])
        return action[0], os.dup2(action[1], borrowed[-1], inheritable=False), action[2]

    def _explain(self, program: bytes, found: bytes | None, error: OSError) -> CannotStart:
        if error.errno == errno.ENOENT and found and (line := _first_line(found)).startswith(b"#!"):
            hint = " Save it with Unix line endings." if line.endswith(b"\r") else ""
            return CannotStart(
                "start_failed",
                f"The interpreter {show(line[2:].strip(b' '))} that {show(program)} names "
                f"does not exist on {self.place}.{hint}",
            )
        if error.errno in (errno.ENOENT, errno.EACCES) and not found and b"/" not in program:
            hint = " Write ./ before its name." if os.path.isfile(program) else ""
            return CannotStart(
                "start_failed",
                f"The program {show(program)} was not found on the PATH on {self.place}.{hint}",
            )
        if error.errno == errno.E2BIG:
            return CannotStart(
                "start_failed",
                f"The arguments and variables of {show(program)} are more than Linux on "
                f"{self.place} passes to a program: 128 KiB each, and a quarter of the stack "
                "limit in all. Put the data in a file that the task reads.",
            )
        return self.failure("program", program, error)


def _first_line(path: bytes) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(512).removesuffix(b"\n")
    except OSError:
        return b"\0"


def script_command(path: bytes, text: bytes) -> list[bytes]:
    """Its #! line is read here, so that scratch space may be mounted without execute rights."""
    line = text.partition(b"\n")[0]
    interpreter = line[2:].strip().split(None, 1) if line.startswith(b"#!") else []
    return [*(interpreter or [b"/bin/sh"]), path]


def write_file(path: bytes, content: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        os.fchmod(file.fileno(), 0o700)  # whatever the task's umask
        file.write(content)


def remove_tree(folder: bytes) -> None:
    """Remove what a task left, even where it took its own rights away."""
    try:
        os.rmdir(folder)
        return
    except FileNotFoundError:
        return
    except OSError:
        pass
    try:
        shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
        if os.path.isdir(folder) and not os.path.islink(folder) and os.geteuid():
            os.chmod(folder, 0o700)
            for parent, folders, _ in os.walk(folder):
                for path in (os.path.join(parent, name) for name in folders):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
            shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
    except (OSError, RecursionError):
        pass
