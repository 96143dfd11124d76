"""One attempt's container.

The runtime only opens it. The shepherd starts the task and its steps in there itself, so that they
are its own children. Their arguments, variables, signals and exits pass through nothing else.
"""

import fcntl
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from hpcnode.launcher import processes, shells
from hpcnode.launcher.containers import runtimes, variables
from hpcnode.launcher.containers.namespaces import Namespaces
from hpcnode.launcher.containers.request import ContainerRequest, MountRequest
from hpcnode.launcher.containers.srun import SrunRelay
from hpcnode.launcher.containers.variables import Environment
from hpcnode.launcher.inherited import LimitChanges
from hpcnode.launcher.loop import Loop
from hpcnode.launcher.processes import Process
from hpcnode.launcher.protocol import LaunchRequest
from hpcnode.launcher.spawning import CannotStart, FileAction, Spawner, remove_tree, show

_SYSTEM_PATH = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_READY = re.compile(rb"\n%s (\d{1,9})\n" % runtimes.READY)
_REGISTRY_NAME = re.compile(rb"\w[\w./:@-]*(?<!\.sif)(?<!\.tar)(?<!\.gz)")
_KEPT_LOG_BYTES = 600


class ContainerHost(Protocol):
    """The part of `RunAs` that counts here."""

    node: str
    shepherd_dir: bytes
    account_env: dict[bytes, bytes]
    cgroup: str


class Container:
    """`on_open` is called once, with any failure, unless the container is stopped first."""

    def __init__(
        self,
        request: LaunchRequest,
        env: Environment,
        run_as: ContainerHost,
        spawner: Spawner,
        loop: Loop,
        on_open: Callable[[CannotStart | None], None],
    ) -> None:
        assert request.container
        self._task, self._env, self._run_as = request, env, run_as
        self._spawner, self._loop, self._on_open = spawner, loop, on_open
        self._request = ContainerRequest(*request.container)
        self._state = run_as.shepherd_dir + b"/container"
        kind = runtimes.Podman if self._request.runtime == "podman" else runtimes.Apptainer
        self._runtime = kind(self._request, self._state)
        self._runtime_env: Environment = {}
        self._mounts: list[MountRequest] = []
        self._image_env: Environment = {}
        self._descriptors: list[int] = []
        self._fetcher = self._starter = 0  # the child that is awaited
        self._srun: SrunRelay | None = None
        self._namespaces: Namespaces | None = None
        self._runtime_processes: dict[int, int] = {}  # the start time of each
        self.is_opening = True

    @property
    def is_open(self) -> bool:
        return self._namespaces is not None

    def open(self) -> None:
        self._advance(self._begin)

    def _advance(self, stage: Callable[[], None]) -> None:
        if not self.is_opening:
            return
        try:
            try:
                stage()
            except OSError as error:
                raise self._spawner.failure("image", self._request.image, error) from None
        except CannotStart as failure:
            self.is_opening = False
            self._on_open(failure)

    def _begin(self) -> None:
        request = self._request
        if request.runtime == "podman" and not os.geteuid():
            message = (
                f"Podman on {self._run_as.node} does not run root's tasks, since it would take "
                "them out of their cgroup. Submit the job as an ordinary user."
            )
            raise CannotStart("start_failed", message)
        source = self._source()
        self._mounts = self._find_mounts()
        remove_tree(self._state)
        os.mkdir(self._state, 0o700)
        self._runtime_env = self._runtime.prepare() | {
            **self._run_as.account_env,
            b"PATH": os.path.dirname(os.path.realpath(request.program)) + b":" + _SYSTEM_PATH,
            b"TMPDIR": self._state,
            b"HPCNODE_SHEPHERD": self._state,  # by which a dead shepherd's processes are found
        }
        if not source:
            self._run(os.path.join(self._task.workdir, request.image))
            return
        # The lock tells the daemon that the job's images are in use.
        self._descriptors.append(os.open(os.path.dirname(request.cached), os.O_RDONLY))
        fcntl.flock(self._descriptors[-1], fcntl.LOCK_SH)
        if os.path.isdir(request.cached):
            self._run_fetched()
        else:
            env = variables.for_fetching(self._env) | self._runtime_env
            self._fetcher = self._spawn_outside(self._runtime.fetch_command(source), env, [])

    def _source(self) -> bytes:
        """What must be fetched and unpacked first, if anything."""
        if self._request.is_in_registry:
            return self._request.image
        path = os.path.join(self._task.workdir, self._request.image)
        if _REGISTRY_NAME.fullmatch(self._request.image) and not os.path.lexists(path):
            raise CannotStart(
                "start_failed",
                f"The image {show(self._request.image)} does not exist on {self._run_as.node}. "
                "If it is in a registry, put docker:// before its name.",
            )
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            return self._runtime.source_for_folder(path)
        if not stat.S_ISREG(mode):
            raise OSError(0, "it is neither a file nor a folder")
        with open(path, "rb") as file:
            return self._runtime.source_for_file(path, file.read(512))

    def _find_mounts(self) -> list[MountRequest]:
        """Outer ones first."""
        task, run_as = self._task, self._run_as
        usual = (b"/tmp", b"/var/tmp", run_as.account_env[b"HOME"], self._env.get(b"TMPDIR", b""))
        mounts = {}
        for path in map(os.path.normpath, (*usual, run_as.shepherd_dir, task.workdir)):
            if path.startswith(b"/") and path.strip(b"/") and os.path.isdir(path):
                mounts[path] = (path, path, False)
        if task.checkpoints:
            mounts[task.checkpoints] = (task.checkpoints, task.checkpoints, False)
        for given, target, is_read_only in self._request.mounts:
            source = os.path.join(task.workdir, given)
            try:
                os.stat(source)
            except OSError as error:
                raise self._spawner.failure("mount", given, error) from None
            target = os.path.normpath(target or source)
            mounts[target] = (os.path.realpath(source), target, is_read_only)
        return [mounts[target] for target in sorted(mounts)]

    def _spawn_outside(self, argv: list[bytes], env: Environment, streams: list[FileAction]) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        log = (os.POSIX_SPAWN_OPEN, 2, self._state + b"/log", flags, 0o600)
        umask = os.umask(0o022)
        try:
            return self._spawner.spawn(argv, env, [log, (os.POSIX_SPAWN_DUP2, 2, 1), *streams], [])
        finally:
            os.umask(umask)

    def _run_fetched(self) -> None:
        cached = self._request.cached
        self._image_env = variables.of_image(processes.read_file(os.fsdecode(cached + b"/env")))
        self._run(cached + b"/root")

    def _run(self, image: bytes) -> None:
        self._start_holder(self._runtime.run_command(image, self._mounts), self._on_holder)

    def _start_holder(self, argv: list[bytes], then: Callable[[int], None]) -> None:
        said = b""

        def on_output() -> None:
            nonlocal said
            data = os.read(output, 4096)
            said = said[-100:] + data
            found = _READY.search(said)
            if found or not data:
                self._loop.unwatch(output)
            if found:
                self._advance(lambda: then(int(found[1])))

        their_input, held = os.pipe()
        output, their_output = os.pipe()
        self._descriptors += (held, output)
        streams = [(os.POSIX_SPAWN_DUP2, their_input, 0), (os.POSIX_SPAWN_DUP2, their_output, 1)]
        try:
            self._starter = self._spawn_outside(argv, self._runtime_env, streams)
        finally:
            os.close(their_input)
            os.close(their_output)
        self._loop.watch(output, on_output)

    def _on_holder(self, holder: int) -> None:
        entries = processes.read_file(f"/proc/{holder}/environ")
        self._image_env = variables.of_image(entries) | self._image_env
        if self._runtime.is_root_inside:
            argv = runtimes.own_ids_command(holder)
            self._start_holder(argv, lambda second: self._on_ready(holder, second))
        else:
            self._on_ready(holder, holder)

    def _on_ready(self, files_of: int, ids_of: int) -> None:
        self._namespaces = Namespaces(files_of, ids_of)
        self._srun = SrunRelay(self._state, self._request.hpcnode, self._spawner, self._loop)
        path = self._image_env.get(b"PATH", _SYSTEM_PATH)
        self._image_env[b"PATH"] = self._srun.bin + b":" + path  # ahead of any of Slurm's
        self._image_env[b"HPCNODE_CONTAINER"] = self._request.image
        tree = processes.own_tree(self._run_as.cgroup)
        self._runtime_processes = {process.pid: process.start_time for process in tree}
        self.is_opening = False
        self._on_open(None)

    def note_exit(self, pid: int, status: int) -> bool:
        """Whether that child of the shepherd was the runtime's, and not the task's."""
        was_runtimes = not self._namespaces or self._runtime_processes.pop(pid, None) is not None
        if pid == self._fetcher:
            self._advance(self._run_fetched if status == 0 else lambda: self._fail("fetched"))
        elif pid == self._starter:
            self._advance(lambda: self._fail("started"))
        elif self._srun:
            self._srun.note_exit(pid, status)
        return was_runtimes

    def _fail(self, verb: str) -> None:
        log = processes.read_file(os.fsdecode(self._state + b"/log"))
        words = b" ".join(re.sub(rb"\x1b\[[\d;]*m", b"", log).split())[-_KEPT_LOG_BYTES:]
        said = "".join(filter(str.isprintable, words.decode(errors="replace")))
        raise CannotStart(
            "start_failed",
            f"The image {show(self._request.image)} cannot be {verb} on {self._run_as.node}. "
            f"{self._request.runtime.capitalize()} said: {said or 'nothing'}",
        )

    def spawn(
        self,
        argv: list[bytes],
        env: Environment,
        actions: Sequence[FileAction],
        limits: LimitChanges | None,
        *,
        new_session: bool,
    ) -> int:
        """As `Spawner.spawn` does outside. It starts in the folder that `PWD` names."""
        assert self._namespaces
        spawner = self._spawner

        def start() -> int:
            spawner.place += f" in the image {show(self._request.image)}"
            spawner.enter(env.get(b"PWD", self._task.workdir))
            inside = variables.inside(env, self._env, self._image_env, self._request.explicit)
            return spawner.spawn(
                _with_shell_at_hand(argv), inside, actions, limits, new_session=new_session
            )

        try:
            return self._namespaces.spawn(start)
        except OSError as error:
            raise spawner.failure("image", self._request.image, error) from None

    def runtime_memory(self) -> int:
        found = map(processes.describe, self._runtime_processes)
        return sum(process.resident for process in found if process)

    def without_runtime(self, tree: list[Process]) -> list[Process]:
        """The task's processes. The runtime's must outlive them, since they serve its files."""
        known = self._runtime_processes
        roots = {process.pid for process in tree if known.get(process.pid) == process.start_time}
        runtimes_own = set(processes.with_descendants(roots, tree))
        return [process for process in tree if process not in runtimes_own]

    def stop(self) -> None:
        """From now on, the runtime's processes are to be ended like any others."""
        self.is_opening, self._runtime_processes = False, {}
        if self._namespaces:
            self._namespaces.close()
            self._namespaces = None

    def clear(self) -> None:
        """Call it when no process is left."""
        self.stop()
        if self._srun:
            self._srun.close()
        with suppress(OSError):
            os.utime(os.path.dirname(self._request.cached))  # when the job's images were last used
        for descriptor in self._descriptors:
            self._loop.unwatch(descriptor)
            os.close(descriptor)
        remove_tree(self._state)


def _with_shell_at_hand(argv: list[bytes]) -> list[bytes]:
    """The bash that we chose for a command string or a batch script may not be in the image."""
    for bash, sh in ((shells.BASH, shells.SH), (shells.BASH[:2], shells.SH[:1])):
        if tuple(argv[: len(bash)]) == bash and not os.access(bash[0], os.X_OK):
            return [*sh, *argv[len(bash) :]]
    return argv
