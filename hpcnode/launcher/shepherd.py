"""A shepherd: runs attempts one after another as one account, and journals how they end.

It needs its daemon only to be given work. When that goes away it finishes the attempt that it
has, and exits once the outcome is safe.
"""

import fcntl
import os
import signal
import socket
import time
from collections import deque
from math import inf

from hpcnode.launcher import inherited, processes, spawning
from hpcnode.launcher import protocol as p
from hpcnode.launcher.attempt import RunningAttempt
from hpcnode.launcher.loop import Loop, ignore
from hpcnode.launcher.remote_shell import RemoteShell
from hpcnode.launcher.run_as import RunAs
from hpcnode.launcher.spawning import CannotStart
from hpcnode.launcher.steps import StepTable

_WORTH_A_SYNC = 3.0  # A shorter attempt is cheaper to run again after a power cut.
_KILLS_BEFORE_STUCK = 6


class Shepherd:
    def __init__(
        self, spec: p.ShepherdSpec, listener: socket.socket, journal: int, permits: int
    ) -> None:
        os.setsid()
        processes.become_subreaper(b"hpcn-shepherd")
        self._spec, self._listener, self._journal = spec, listener, journal
        self._loop = Loop()
        self._spawner = spawning.Spawner(spec.node)
        self._daemon: socket.socket | None = None
        self._frames = p.FrameReader()
        self._template: p.LaunchTemplate | None = None
        self._attempt: RunningAttempt | None = None
        self._unsaved: p.Outcome | None = None  # while the disk has no room for it
        self._permits = permits
        self._batch: deque[p.Message] = deque()  # for each permit, any new template and a request
        self._batch_until = 0.0
        self._files: dict[bytes, bytes] = {}
        self._cpus: tuple[int, ...] = ()
        self._steps = StepTable()
        self._remote_shell: RemoteShell | None = None
        self._is_terminated = self._has_seen_mpi = self._cannot_detect_mpi = False
        for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT):
            signal.signal(number, ignore)
        signal.signal(signal.SIGTERM, self._on_terminate)
        me = processes.describe(os.getpid())
        assert me
        self._hello = (p.HELLO, me.pid, me.start_time)
        self._record(self._hello)
        self._attach(listener.accept()[0], p.FrameReader())
        self._run_as: RunAs | CannotStart
        try:
            self._run_as = RunAs(spec)
        except CannotStart as failure:
            self._run_as = failure
            self._send((p.NOT_REUSABLE,))  # A new one may find the account or the folder.
        else:
            self._listen_for_mpi(self._run_as.shepherd_dir)
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._on_connection)

    def serve(self) -> None:
        # The daemon's log is not the user's to write to, nor this process's to keep open.
        os.dup2(1, 2)
        loop = self._loop
        while (
            self._attempt
            or self._unsaved
            or ((self._daemon or self._steps.open_steps) and not self._is_terminated)
        ):
            wake_at = self._attempt.wake_at if self._attempt else inf
            if self._steps.open_steps:
                wake_at = min(wake_at, self._steps.wake_at)
            loop.turn(1.0 if self._unsaved else wake_at - p.boot_clock())
            attempt = self._attempt
            if attempt and (
                loop.was_signalled or attempt.is_ending or attempt.wake_at <= p.boot_clock()
            ):
                loop.was_signalled = False
                self._advance(attempt)
            elif self._unsaved and self._record((p.OUTCOME, *self._unsaved)):
                self._unsaved = None
            if self._steps.open_steps:
                self._steps.close_finished(self._attempt)
        if isinstance(self._run_as, RunAs):
            spawning.remove_tree(self._run_as.shepherd_dir)

    def _listen_for_mpi(self, shepherd_dir: bytes) -> None:
        """The kernel sends SIGIO when a host file there is read. Other tasks pay nothing."""

        def on_read(*_: object) -> None:
            self._has_seen_mpi = True

        signal.signal(signal.SIGIO, on_read)
        try:
            folder = os.open(shepherd_dir, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_ACCESS | fcntl.DN_MULTISHOT)
        except OSError:
            self._cannot_detect_mpi = True

    def _on_terminate(self, *_: object) -> None:
        """The machine is going down, which is no fault of the task."""
        self._is_terminated = True

    def _advance(self, attempt: RunningAttempt) -> None:
        if self._is_terminated and not attempt.is_ending:
            attempt.interrupt(f"Its shepherd on {self._spec.node} was told to stop.")
        if self._has_seen_mpi:
            self._has_seen_mpi = False
            attempt.expect_ranks()
        kills = attempt.kills_sent
        if attempt.advance():
            self._attempt = None
            if self._remote_shell:
                self._remote_shell.close()
                self._remote_shell = None
            outcome = attempt.finish()
            if not attempt.is_cleared:
                self._batch.clear()  # Its instances share the path of their scratch folder.
            self._report(outcome)
        elif attempt.kills_sent > max(kills, _KILLS_BEFORE_STUCK):
            self._send((p.STUCK,))  # A process with other rights, which the daemon can kill.

    def _report(self, outcome: p.Outcome) -> None:
        is_long = outcome.ended - outcome.started > _WORTH_A_SYNC
        is_saved = self._record((p.OUTCOME, *outcome), sync=is_long)
        self._unsaved = None if is_saved else outcome
        if is_saved and self._batch and self._take_permit(outcome):
            template, request = self._batch.popleft()
            if template:
                self._set_template(p.LaunchTemplate(*template))
            self._run(p.LaunchRequest(*request))
            if self._attempt and self._attempt.is_ending:
                self._advance(self._attempt)  # It could not start, so no signal will come.
        else:
            self._batch.clear()
            os.chdir("/")
            if isinstance(self._run_as, RunAs):
                self._run_as.scratch.park()
            self._send((p.OUTCOME, is_saved, *outcome))

    def _take_permit(self, outcome: p.Outcome) -> bool:
        """For the batch's next request: see `compute.supervisor.instance_batches`."""
        if outcome.cause not in ("success", "exit_code") or outcome.ended > self._batch_until:
            return False
        # If the daemon still lives now, its successor will find this outcome in the journal, and
        # so expect the next attempt.
        self._read_pending()
        try:
            return bool(self._daemon and not self._is_terminated and os.read(self._permits, 1))
        except BlockingIOError:
            return False

    def _record(self, record: p.Message, sync: bool = False) -> bool:
        try:
            p.append_record(self._journal, self._spec.mark, record)
            if sync:
                os.fsync(self._journal)
        except OSError:
            return False
        return True

    def _send(self, message: p.Message) -> None:
        if self._daemon:
            try:
                self._daemon.sendall(p.frame(message))
            except OSError:
                pass  # Reading will find that it has gone.

    def _attach(self, daemon: socket.socket, frames: p.FrameReader) -> None:
        self._daemon, self._frames = daemon, frames
        self._loop.watch(daemon.fileno(), self._on_daemon)
        self._send(self._hello)

    def _detach(self) -> None:
        if self._daemon:
            self._loop.unwatch(self._daemon.fileno())
            self._daemon.close()
            self._daemon = None
            self._batch.clear()

    def _on_daemon(self) -> bool:
        """False if there was nothing to read."""
        assert self._daemon
        try:
            data = self._daemon.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._detach()
        self._frames.buffer += data
        self._handle_all()
        return True

    def _read_pending(self) -> None:
        """A step must not overtake the request for its attempt."""
        while not self._attempt and self._daemon and self._on_daemon():
            pass

    def _handle_all(self) -> None:
        while self._frames.buffer and (message := self._frames.next()):
            self._handle(message)

    def _on_connection(self) -> None:
        """Only the daemon's user can reach the listener, which lies in the spool."""
        try:
            peer = self._listener.accept()[0]
        except OSError:
            return
        frames = p.FrameReader()

        def read_opening() -> None:
            try:
                data = peer.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            frames.buffer += data
            opening = frames.next()
            if opening or not data:
                self._loop.unwatch(peer.fileno())
                if opening and opening[0] == p.ADOPT:
                    self._on_adoption(peer, frames)
                elif opening and opening[0] == p.STEP:
                    self._read_pending()
                    self._open_step(p.StepLaunchRequest(*opening[1:]), peer, frames.buffer)
                else:
                    peer.close()

        self._loop.watch(peer.fileno(), read_opening)

    def _open_step(
        self, request: p.StepLaunchRequest, peer: socket.socket, received: bytearray
    ) -> None:
        if attempt := self._attempt:
            attempt.when_open(lambda: self._steps.open(request, attempt, peer, received))
        else:
            self._steps.open(request, None, peer, received)

    def _on_adoption(self, daemon: socket.socket, frames: p.FrameReader) -> None:
        while self._daemon:  # The old daemon is dead, but its last request may be unread.
            self._on_daemon()
        if not self._attempt and not self._unsaved:
            daemon.close()
            return
        self._attach(daemon, frames)
        if self._unsaved:
            self._send((p.OUTCOME, False, *self._unsaved))
        if self._remote_shell:
            self._remote_shell.repeat_calls()
        self._handle_all()

    def _handle(self, message: p.Message) -> None:
        kind, attempt = message[0], self._attempt
        if kind == p.RUN:
            self._run(p.LaunchRequest(*message[1:]))
        elif kind == p.BATCH:
            self._batch_until, self._batch = message[1], deque(message[2])
        elif kind == p.TEMPLATE:
            self._set_template(p.LaunchTemplate(*message[1:]))
        elif kind == p.RELEASE:
            self._unsaved = None
        elif kind == p.PEEK:
            self._send((p.ANSWER, message[1], attempt.streams.peek(message[2]) if attempt else []))
        elif kind == p.IS_HEALTHY:
            self._send((p.ANSWER, message[1], bool(attempt and attempt.is_healthy)))
        elif not attempt:
            pass  # It crossed with the outcome.
        elif kind == p.END:
            attempt.end(message[1], message[2])
        elif kind == p.PREEMPT:
            attempt.preempt(message[1])
        elif kind == p.SIGNAL:
            attempt.send_signal(message[1], message[2])
        elif kind == p.DEADLINE:
            attempt.move_deadline(message[1])
        elif kind == p.REMOTE_SHELL_ENDED and self._remote_shell:
            self._remote_shell.answer(*message[1:5])

    def _set_template(self, template: p.LaunchTemplate) -> None:
        self._template = template
        if isinstance(self._run_as, RunAs):
            for name, value in self._run_as.account_env.items():
                if name not in template.unset:
                    template.env.setdefault(name, value)
        os.umask(template.umask & 0o777)
        self._spawner.task_limits = inherited.changes_for(template.limits or {})

    def _run(self, request: p.LaunchRequest) -> None:
        template, run_as = self._template, self._run_as
        assert template and not self._attempt
        try:
            if isinstance(run_as, CannotStart):
                raise run_as
            self._prepare(request, template, run_as)
        except CannotStart as failure:
            self._report_full_disk(failure)
            now = p.boot_clock()
            ending = (failure.cause, None, now, now, 0.0, 0, None, failure.message, None, None)
            self._report(p.Outcome(request.lease, request.position, *ending, time.time()))
            return
        self._attempt = RunningAttempt(request, template, run_as, self._spawner, self._loop)
        self._report_full_disk(self._attempt.start())
        self._has_seen_mpi |= self._cannot_detect_mpi

    def _report_full_disk(self, failure: CannotStart | None) -> None:
        if failure and failure.is_disk_full:
            self._send((p.DISK_FULL, failure.message))

    def _prepare(self, request: p.LaunchRequest, template: p.LaunchTemplate, run_as: RunAs) -> None:
        for name in inherited.unusable_folders(template.folders, template.env, request.workdir):
            request.env[name] = request.scratch
        doing = "write in its scratch folder"
        try:
            if not template.files.items() <= self._files.items():
                for name, content in template.files.items():
                    spawning.write_file(run_as.shepherd_dir + b"/" + name, content)
                self._files = template.files
            if len(template.hosts) > 1 and not self._remote_shell:
                self._remote_shell = RemoteShell(
                    run_as.shepherd_dir, template.env | request.env, self._loop, self._send
                )
            if request.cpus != self._cpus:
                doing = "use the task's cores"
                os.sched_setaffinity(0, request.cpus)
                self._cpus = request.cpus
            doing = "write to its spool"
            started = (p.STARTED, request.lease, request.position, p.boot_clock())
            p.append_record(self._journal, self._spec.mark, started)
        except OSError as error:
            message = f"The node {self._spec.node} cannot {doing}: {error.strerror}."
            raise CannotStart("node_fault", message, error) from None
