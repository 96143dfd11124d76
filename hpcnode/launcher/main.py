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
from math import inf

from hpcnode.launcher import processes
from hpcnode.launcher.loop import Loop, ignore
from hpcnode.launcher.protocol import ShepherdSpec, boot_clock
from hpcnode.launcher.shepherd import Shepherd

_SPARE_AFTER = 0.5  # seconds of quiet, so that forking it delays no task


class Launcher:
    """Gets a `ShepherdSpec` and descriptors. Sends its name once nothing of it is left."""

    def __init__(self, daemon: socket.socket) -> None:
        self._daemon = daemon
        self._loop = Loop()
        self._shepherds: dict[int, str] = {}
        self._unreported: list[str] = []
        self._has_orphans = False
        self._is_wanted = True
        # Forked ahead, so that the first task on an idle node starts sooner.
        self._parked: tuple[int, socket.socket] | None = None
        self._spare_due = inf

    def serve(self) -> None:
        self._loop.watch(self._daemon.fileno(), self._on_request)
        while self._is_wanted or self._has_orphans:
            is_pressed = self._has_orphans or self._unreported
            self._loop.turn(0.02 if is_pressed else self._spare_due - boot_clock())
            self._reap()
            if self._is_wanted and self._spare_due <= boot_clock():
                self._fork_spare()
            try:
                while self._unreported and not self._has_orphans:
                    self._daemon.send(self._unreported[-1].encode(), socket.MSG_DONTWAIT)
                    self._unreported.pop()
            except OSError:
                pass

    def _on_request(self) -> None:
        data, descriptors = _receive(self._daemon)
        if not data:
            self._is_wanted = False
            self._loop.unwatch(self._daemon.fileno())
            return
        name = ShepherdSpec(*marshal.loads(data)).name
        self._spare_due = boot_clock() + _SPARE_AFTER
        try:
            pid = self._use_spare(data, descriptors)
            self._shepherds[pid or self._fork(lambda: _become_shepherd(data, descriptors))] = name
        except OSError:
            self._unreported.append(name)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _use_spare(self, data: bytes, descriptors: list[int]) -> int:
        """Its pid, or 0 if there is none."""
        if self._parked:
            (pid, connection), self._parked = self._parked, None
            with connection, suppress(OSError):
                socket.send_fds(connection, [data], descriptors)
                return pid
        return 0

    def _fork_spare(self) -> None:
        def wait() -> None:
            ours.close()
            os.getgrouplist("root", 0)  # loads the name services
            processes.describe(os.getpid())
            if (request := _receive(theirs))[0]:
                theirs.close()
                _become_shepherd(*request)

        self._spare_due = inf
        with suppress(OSError):
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._parked = self._fork(wait), ours

    def _fork(self, work: Callable[[], None]) -> int:
        if pid := os.fork():
            return pid
        status = 1
        try:
            self._daemon.close()
            self._loop.close()
            work()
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
                elif self._parked and self._parked[0] == pid:
                    self._parked[1].close()
                    self._parked = None
        except ChildProcessError:
            self._has_orphans = False
        if self._has_orphans:
            me, everything = os.getpid(), processes.every_process()
            known = {*self._shepherds, self._parked and self._parked[0]}
            orphans = {p.pid for p in everything if p.parent == me and p.pid not in known}
            processes.send_signal(processes.with_descendants(orphans, everything), signal.SIGKILL)
            self._has_orphans = bool(orphans)


def _receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    """No data means that the other end has gone."""
    try:
        return socket.recv_fds(connection, 1 << 16, 3)[:2]
    except ConnectionError:
        return b"", []


def _become_shepherd(data: bytes, descriptors: list[int]) -> None:
    listener, journal, permits = descriptors
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    Shepherd(
        ShepherdSpec(*marshal.loads(data)), socket.socket(fileno=listener), journal, permits
    ).serve()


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
