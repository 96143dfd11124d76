"""A step: one more process in an attempt's tree, with its streams relayed to a client."""

import fcntl
import os
import signal
import socket
import struct
import termios
from collections import deque
from functools import partial
from math import inf

from hpcnode.launcher import inherited, processes, shells
from hpcnode.launcher import stepframes as frames
from hpcnode.launcher.attempt import RunningAttempt
from hpcnode.launcher.loop import WRITE
from hpcnode.launcher.protocol import StepLaunchRequest, boot_clock
from hpcnode.launcher.spawning import CannotStart, FileAction
from hpcnode.launcher.steplink import StepLink
from hpcnode.launcher.tunnels.displays import Display
from hpcnode.launcher.tunnels.tunnel import Tunnel
from hpcnode.launcher.world.listeners import StepWorlds

_LAST_READS = 64  # after the exit; bounded, since what it left behind may write for ever


class Step:
    def __init__(
        self, request: StepLaunchRequest, attempt: RunningAttempt, worlds: StepWorlds
    ) -> None:
        if request.is_copy and attempt.template.starter:
            request = request._replace(argv=attempt.argv)
        self._worlds, self._is_server = worlds, bool(request.world and request.world[2] is None)
        self._request, self.attempt, self._loop = request, attempt, attempt.loop
        self.link = StepLink(attempt.loop, self._handle, self._on_change)
        self.give_up_at = inf
        self._pid = 0
        self.display: Display | None = None
        self._card_group: str | None = None
        self._outputs: dict[int, int] = {}  # a descriptor, and the kind of its frames
        self._input: int | None = None
        self._inputs: deque[bytes] = deque()
        self._terminal: int | None = None

    def start(self) -> None:
        request, attempt, theirs = self._request, self.attempt, list[int]()
        try:
            if attempt.is_ending:
                raise CannotStart("start_failed", "The task is ending.")
            if request.world and self._is_server:
                self._fork_server(request.world[0], theirs)
                return
            if not request.argv and not attempt.awaits_client:
                raise CannotStart("start_failed", "The step has no command.")
            self._spawn(theirs)
            self.link.takes_input = True
            if attempt.run_as.warning and not request.argv:
                self.link.send(frames.STDERR, attempt.run_as.warning)
        except ValueError:
            self._close_streams()
            self.link.send(frames.FAILED, b"A path of the step holds a NUL character.")
        except (CannotStart, OSError) as error:
            failure = error
            if not isinstance(failure, CannotStart):
                failure = attempt.spawner.failure("step", b" ".join(request.argv[:1]), failure)
            if not request.argv and attempt.awaits_client:
                attempt.fail(failure)
            self._close_streams()
            self.link.send(frames.FAILED, failure.message.encode())
        finally:
            for descriptor in theirs:
                os.close(descriptor)
            if not self._pid:
                self._leave()

    def _leave(self) -> None:
        self._worlds.leave(self._request)
        if self.display:
            self.display.close()
            self.display = None
        if self._card_group is not None:
            self.attempt.step_cards.give_back(self._card_group)
            self._card_group = None

    def _fork_server(self, world: str, theirs: list[int]) -> None:
        for _ in range(3):
            theirs.append(self._open_pipe(len(theirs)))
        self._pid = self._worlds.fork_server(world, theirs)
        self.attempt.add_step(self._pid, self._on_exit, is_main=False)
        self.link.takes_input = True

    def _spawn(self, theirs: list[int]) -> None:
        request, attempt, spawner = self._request, self.attempt, self.attempt.spawner
        folder = (
            os.path.join(attempt.request.workdir, request.cwd)
            if request.cwd
            else attempt.request.workdir
        )
        if request.anywhere and not os.access(folder, os.X_OK):
            folder = attempt.request.scratch
        spawner.enter(folder)
        wanted = {**attempt.env, b"PWD": folder, **request.env}
        if request.gpus:
            wanted |= attempt.step_cards.take(*request.gpus)
            self._card_group = request.gpus[0]
        wanted |= self._worlds.join(request, attempt, lambda: self.link.send(frames.WANTS_SERVER))
        if request.x11_cookie:
            announce = partial(self.link.send, frames.DISPLAY_CALLED)
            self.display = Display(
                request.x11_cookie, attempt.request.scratch, self._loop, announce
            )
            wanted |= self.display.variables
        env = {name: value for name, value in wanted.items() if value is not None}
        # The task's own folders have been judged, or were set on purpose.
        changed = tuple(name for name in request.folders if env.get(name) != attempt.env.get(name))
        for name in inherited.unusable_folders(changed, env, folder):
            env[name] = attempt.request.scratch
        limits = inherited.changes_for((attempt.template.limits or {}) | (request.limits or {}))
        cpus = attempt.request.cpus
        umask = os.umask(
            (attempt.template.umask if request.umask is None else request.umask) & 0o777
        )
        try:
            actions = self._open_terminal(theirs) if request.terminal else []
            actions += self._open_streams(theirs)
            if request.cores and attempt.request.is_pinned:
                os.sched_setaffinity(0, cpus[request.cores[0] :][: request.cores[1]] or cpus)
            argv = request.argv or attempt.template.starter or attempt.argv
            # Linux shares a busy machine among sessions, so all ranks in one would get one share.
            new_session = bool(request.terminal or request.world)
            self._pid = attempt.spawn(argv, env, actions, limits, new_session=new_session)
        finally:
            os.umask(umask)
            os.sched_setaffinity(0, cpus)
        attempt.add_step(self._pid, self._on_exit, is_main=not request.argv)

    def _open_terminal(self, theirs: list[int]) -> list[FileAction]:
        assert self._request.terminal
        self._terminal, slave = os.openpty()
        theirs.append(slave)
        self._outputs[self._terminal] = frames.STDOUT
        self._input = os.dup(self._terminal)
        os.set_blocking(self._terminal, False)
        self._resize(*self._request.terminal)
        # Opened by the new session's leader, it becomes the controlling terminal.
        opening = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(slave), os.O_RDWR, 0)
        return [opening, (os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]

    def _open_streams(self, theirs: list[int]) -> list[FileAction]:
        request, task, spawner = self._request, self.attempt.request, self.attempt.spawner
        paths, append = (request.stdin, request.stdout, request.stderr), request.append
        if not request.argv:
            paths, append = (task.stdin, task.stdout, task.stderr), self.attempt.template.append
        actions: list[FileAction] = []
        for number, path in enumerate(paths):
            if path and number == 0:
                theirs.append(spawner.open_input(path))
            elif path:
                theirs.append(
                    spawner.open_output(path, append, theirs[-1] if number == 2 else None)
                )
            elif request.terminal:
                continue
            else:
                theirs.append(self._open_pipe(number))
            actions.append((os.POSIX_SPAWN_DUP2, theirs[-1], number))
        return actions

    def _open_pipe(self, number: int) -> int:
        """For the standard stream of this number. Gives the step's end."""
        reader, writer = os.pipe()
        if number == 0:
            os.set_blocking(writer, False)
            self._input = writer
            return reader
        os.set_blocking(reader, False)
        self._outputs[reader] = frames.STDOUT if number == 1 else frames.STDERR
        return writer

    def _on_change(self) -> None:
        """Watch what can make progress. A client that is slow or away holds the step back."""
        for descriptor in self._outputs:
            if self.link.is_full:
                self._loop.unwatch(descriptor)
            else:
                self._loop.watch(descriptor, self._on_output)
        if self._input is not None and self._inputs:
            self._loop.watch(self._input, self._on_input_room, WRITE)
        elif self._input is not None:
            self._loop.unwatch(self._input)
        if self.link.is_connected:
            self.give_up_at = inf
        elif self.give_up_at == inf and (patience := self._request.patience) is not None:
            self.give_up_at = boot_clock() + patience

    def _handle(self, kind: int, data: bytes) -> None:
        if kind == frames.INPUT and len(self._inputs) > frames.INPUTS_IN_FLIGHT:
            raise ValueError("too much input")
        if kind == frames.INPUT and self._input is not None:
            self._inputs.append(data)
        elif kind == frames.SIGNAL and data:
            self._signal(data[0])
        elif kind == frames.RESIZE:
            self._resize(*frames.PAIR.unpack(data))

    def _signal(self, number: int) -> None:
        try:
            if self._pid:
                shells.signal_group(self._pid, self.attempt.tree(), number)
        except OSError:
            pass

    def _resize(self, rows: int, columns: int) -> None:
        if self._terminal is not None:
            size = struct.pack("HHHH", rows & 0xFFFF, columns & 0xFFFF, 0, 0)
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, size)

    def _on_input_room(self) -> None:
        assert self._input is not None
        data = self._inputs.popleft()
        try:
            if not data and not self._request.terminal:
                raise BrokenPipeError
            data = data or b"\x04"
            if rest := data[os.write(self._input, data) :]:
                self._inputs.appendleft(rest)
            else:
                self.link.send(frames.TAKEN)
        except BlockingIOError:
            self._inputs.appendleft(data)
        except OSError:
            self._close_input()
        self._on_change()

    def _on_output(self) -> None:
        self._read_outputs(1)
        self._on_change()

    def _read_outputs(self, rounds: int) -> None:
        for descriptor, kind in list(self._outputs.items()):
            for _ in range(rounds):
                try:
                    data = os.read(descriptor, frames.CHUNK_BYTES)
                except BlockingIOError:
                    break
                except OSError:  # a terminal that nothing has open any more
                    data = b""
                if not data:
                    self._close_output(descriptor)
                    break
                self.link.send(kind, data)

    def _on_exit(self, status: int) -> None:
        self._pid, code = 0, os.waitstatus_to_exitcode(status)
        self._leave()
        self._read_outputs(_LAST_READS)
        self._close_streams()
        ending = (code, 0) if code >= 0 else (128 - code, -code)
        self.link.send(frames.EXIT, frames.PAIR.pack(*ending))

    def _close_streams(self) -> None:
        self._close_input()
        for descriptor in list(self._outputs):
            self._close_output(descriptor)

    def _close_input(self) -> None:
        if self._input is not None:
            self._loop.unwatch(self._input)
            os.close(self._input)
            self._input = None

    def _close_output(self, descriptor: int) -> None:
        self._loop.unwatch(descriptor)
        os.close(descriptor)
        del self._outputs[descriptor]
        if descriptor == self._terminal:
            self._terminal = None

    def give_up(self) -> None:
        if self._pid and self._request.argv:
            tree = processes.with_descendants([self._pid], self.attempt.tree())
            self._signal(signal.SIGKILL)
            processes.send_signal(tree, signal.SIGKILL)
        elif self._pid and not self._is_server:  # That ends with its ranks.
            self.attempt.message = "Its client went away."
            self.attempt.end("cancelled")
        self._close_streams()

    @property
    def is_finished(self) -> bool:
        return not self._pid and self.link.is_delivered and not self.link.is_connected


class StepTable:
    """A shepherd's steps. One whose last output is still on its way outlasts its attempt."""

    def __init__(self) -> None:
        self.open_steps: dict[str, Step | Tunnel] = {}
        self._finished: set[str] = set()
        self._worlds = StepWorlds()

    @property
    def wake_at(self) -> float:
        return min(step.give_up_at for step in self.open_steps.values())

    def open(
        self,
        request: StepLaunchRequest,
        attempt: RunningAttempt | None,
        client: socket.socket,
        received: bytearray,
    ) -> None:
        step = self.open_steps.get(request.name)
        if (
            not step
            and attempt
            and request[:2] == attempt.request[:2]
            and request.name not in self._finished
        ):
            if request.tunnel:
                step = Tunnel(request, attempt, self._take_display_caller)
            else:
                step = Step(request, attempt, self._worlds)
            self.open_steps[request.name] = step
            step.start()
        if step and step.attempt.request[:2] == request[:2]:
            step.link.attach(client, received)
            return
        with client:
            try:
                client.send(frames.pack(frames.FAILED, b"The step or its task has ended."))
            except OSError:
                pass

    def _take_display_caller(self, name: str) -> socket.socket:
        step = self.open_steps.get(name)
        if isinstance(step, Step) and step.display and step.display.waiting:
            return step.display.waiting.pop(0)
        raise CannotStart("start_failed", "No program waits for the display.")

    def close_finished(self, attempt: RunningAttempt | None) -> None:
        now = boot_clock()
        for name, step in list(self.open_steps.items()):
            if isinstance(step, Tunnel) and step.attempt is not attempt:
                step.end_with_last_output()
            is_orphan = step.attempt is not attempt and not step.link.is_connected
            if step.is_finished or is_orphan or now >= step.give_up_at:
                step.give_up()
                del self.open_steps[name]
                self._finished.add(name)
        if not attempt:
            self._finished.clear()
