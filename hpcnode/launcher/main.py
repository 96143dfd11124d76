"""The launcher: a small process that forks shepherds, and kills what a dead one leaves.

It never sees a job's environment, so no shepherd inherits another user's secrets.
"""

import gc
import marshal
import os
import resource
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress

from hpcnode.launcher import processes
from hpcnode.launcher.loop import Loop, ignore
from hpcnode.launcher.protocol import ShepherdSpec, encode
from hpcnode.launcher.run_as import enter_cgroup
from hpcnode.launcher.shepherd import Shepherd

_RETRY_SECONDS = 0.02


class Launcher:
    """Gets a `ShepherdSpec` and descriptors. Sends its name once nothing of it is left.

    A spec with no account asks for a spare: a process that waits to be the shepherd of that name.
    """

    def __init__(self, daemon: socket.socket) -> None:
        self._daemon = daemon
        self._loop = Loop()
        self._shepherds: dict[int, str] = {}
        self._unreported: list[str] = []
        self._has_orphans = False
        self._is_wanted = True
        self._spare: tuple[ShepherdSpec, socket.socket] | None = None

    def serve(self) -> None:
        self._loop.watch(self._daemon.fileno(), self._on_request)
        while self._is_wanted or self._has_orphans:
            is_busy = self._has_orphans or self._unreported
            self._loop.turn(_RETRY_SECONDS if is_busy else None)
            self._reap()
            try:
                while self._unreported and not self._has_orphans:
                    self._daemon.send(self._unreported[-1].encode(), socket.MSG_DONTWAIT)
                    self._unreported.pop()
            except OSError:
                pass

    def _on_request(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._daemon, 1 << 16, 3)
        except ConnectionError:
            data, descriptors = b"", []
        if not data:
            self._is_wanted = False
            self._drop_spare()
            self._loop.unwatch(self._daemon.fileno())
            return
        spec = ShepherdSpec(*marshal.loads(data))
        try:
            if not spec.account:
                self._fork_spare(spec)
            elif not self._give_to_spare(spec, descriptors):
                self._fork(spec, lambda: _be_shepherd(spec, descriptors))
        except OSError:
            self._unreported.append(spec.name)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _fork_spare(self, spec: ShepherdSpec) -> None:
        self._drop_spare()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._spare = spec, ours
        with theirs:
            self._fork(spec, lambda: _be_spare(spec.cgroup, theirs))

    def _give_to_spare(self, spec: ShepherdSpec, descriptors: list[int]) -> bool:
        if not self._spare or self._spare[0].name != spec.name:
            return False
        (_, connection), self._spare = self._spare, None
        with connection, suppress(OSError):  # It may have died.
            return socket.send_fds(connection, [encode(tuple(spec))], descriptors) > 0
        return False

    def _drop_spare(self) -> None:
        if self._spare:
            (spec, connection), self._spare = self._spare, None
            connection.close()
            for pid in [pid for pid, name in self._shepherds.items() if name == spec.name]:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                del self._shepherds[pid]
            with suppress(OSError):
                os.rmdir(spec.cgroup)

    def _fork(self, spec: ShepherdSpec, run: Callable[[], None]) -> None:
        if pid := os.fork():
            self._shepherds[pid] = spec.name
            return
        status = 1
        try:
            self._daemon.close()
            self._loop.close()
            if self._spare:
                self._spare[1].close()
            run()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if name := self._shepherds.pop(pid, None):
                    self._unreported.append(name)
                    self._has_orphans |= status != 0
        except ChildProcessError:
            self._has_orphans = False
        if self._has_orphans:
            me, everything = os.getpid(), processes.every_process()
            orphans = {p.pid for p in everything if p.parent == me} - self._shepherds.keys()
            processes.send_signal(processes.with_descendants(orphans, everything), signal.SIGKILL)
            self._has_orphans = bool(orphans)


def _be_spare(cgroup: str, launcher: socket.socket) -> None:
    """Do what is slow and needs no user. On a quiet machine, entering a cgroup takes longest."""
    enter_cgroup(cgroup)
    os.getgrouplist("root", 0)  # This loads the modules that look users up.
    with launcher:
        data, descriptors, _, _ = socket.recv_fds(launcher, 1 << 16, 3)
    if data:
        _be_shepherd(ShepherdSpec(*marshal.loads(data)), descriptors)


def _be_shepherd(spec: ShepherdSpec, descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    listener, journal, permits = descriptors
    Shepherd(spec, socket.socket(fileno=listener), journal, permits).serve()


def main(descriptor: int, open_files: int) -> None:
    """`open_files` is the limit that the daemon was started with, and has since raised."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, hard))
    # Whatever the daemon's parent ignored or blocked, tasks start with every signal at its default.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, ignore)
    signal.signal(signal.SIGINT, ignore)
    processes.become_subreaper(b"hpcn-launcher")
    os.set_inheritable(descriptor, False)
    os.chdir("/")
    os.umask(0o022)  # A shepherd must read its cgroup once it has given up root.
    gc.freeze()  # so that collections in shepherds do not copy the pages which they share
    Launcher(socket.socket(fileno=descriptor)).serve()
