"""One attempt in its shepherd: from the spawn until no process of it is left."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from math import inf

from hpcnode.launcher import exits, memory, processes, ranks, shells, spawning, task_files
from hpcnode.launcher.containers.container import Container
from hpcnode.launcher.gpus.step_cards import StepCards
from hpcnode.launcher.inherited import LimitChanges
from hpcnode.launcher.loop import Loop
from hpcnode.launcher.processes import Process
from hpcnode.launcher.protocol import (
    COPY_FAILURE,
    LaunchRequest,
    LaunchTemplate,
    Outcome,
    boot_clock,
)
from hpcnode.launcher.run_as import RunAs
from hpcnode.launcher.shells import AddedShell
from hpcnode.launcher.spawning import CannotStart

_DEFAULT_WARNING = 60.0
_MOMENT_TO_NOTICE = 1.0  # for a main process whose child was killed for its memory
_BRIEF_SECONDS = 3.0  # too short for samples to have shown what a task maps
_KILL_INTERVAL = 0.05
_CLIENT_SECONDS = 30.0


class RunningAttempt:
    """Call `advance` when a child may have ended, and at `wake_at`."""

    def __init__(
        self,
        request: LaunchRequest,
        template: LaunchTemplate,
        run_as: RunAs,
        spawner: spawning.Spawner,
        loop: Loop,
    ) -> None:
        self.request, self.template, self.spawner, self.loop = request, template, spawner, loop
        self.env = template.env | request.env
        if run_as.warning:  # for a script that opens its own log, as a batch job does
            self.env[b"HPCNODE_WARNING"] = run_as.warning
        self.run_as = run_as
        self.started = boot_clock()
        self.streams = task_files.MainStreams(spawner, loop)
        self.argv = request.argv
        self.awaits_client = template.is_attached
        self._steps: dict[int, Callable[[int], None]] = {}  # by the pid of each step
        self.is_ending = self.is_cleared = False
        self.kills_sent = 0
        self.message = ""
        self.container: Container | None = None
        self._waiting: list[Callable[[], None]] = []  # for the container to open
        self._main = 0
        self._ranks: ranks.RankMonitor | None = None
        self._mpi_began = self._look_for_ranks_at = inf
        self._status: int | None = None
        self._cause = ""  # set where something other than the exit status decides
        self._cpu_seconds, self._meter = 0.0, memory.MemoryMeter(template.memory)
        self._warned_at: int | None = None  # on the wall clock, to compare with files
        self._signals_sent: set[int] = set()
        self._job_deadline = request.job_deadline
        self._end_at = self._kill_at = self._warn_at = self._limit_at = inf
        self._sample_at = self.started + (0.05 if template.memory else 0.5)
        if template.runtime or request.job_deadline is not None:
            self.move_deadline(request.job_deadline)

    @property
    def wake_at(self) -> float:
        return min(
            self._sample_at,
            self._look_for_ranks_at,
            self._limit_at,
            self._warn_at,
            self._end_at,
            self._kill_at,
        )

    @cached_property
    def step_cards(self) -> StepCards:
        return StepCards(self.env)

    @property
    def is_healthy(self) -> bool:
        return not (self._cause or self.is_ending)

    def start(self) -> CannotStart | None:
        """Returns why it could not. It then ends like any other, through `advance`."""
        try:
            self.argv = task_files.prepare_scratch(self.request, self.template, self.run_as)
            if self.request.container:
                self._open_container()
            else:
                self._start_command()
        except CannotStart as failure:
            self.fail(failure)
            return failure
        return None

    def _start_command(self) -> None:
        if self.awaits_client:
            self._end_at = boot_clock() + _CLIENT_SECONDS
        elif not self.template.is_companion:
            self._spawn_main(self.template.starter or self.argv)

    def _open_container(self) -> None:
        if not self.template.is_companion:
            self.spawner.enter(self.request.workdir)
            task_files.make_checkpoint_folder(self.request, self.spawner)
        self.container = Container(
            self.request, self.env, self.run_as, self.spawner, self.loop, self._on_container_open
        )
        self.container.open()

    def _on_container_open(self, failure: CannotStart | None) -> None:
        assert self.container
        try:
            if failure:
                raise failure
            if self.run_as.kernel_limit and self.template.memory:
                with suppress(OSError):  # The samples hold it to its limit too.
                    allowed = self.template.memory + self.container.runtime_memory()
                    self.run_as.kernel_limit.set(allowed)
            self._start_command()
        except CannotStart as error:
            self.fail(error)
        self._release_waiting()

    def when_open(self, callback: Callable[[], None]) -> None:
        """Call it as soon as steps can start, or the attempt ends."""
        if self.container and self.container.is_opening:
            self._waiting.append(callback)
        else:
            callback()

    def _release_waiting(self) -> None:
        while self._waiting:
            self._waiting.pop(0)()

    def spawn(
        self,
        argv: list[bytes],
        env: dict[bytes, bytes],
        actions: Sequence[spawning.FileAction],
        limits: LimitChanges | None = None,
        *,
        new_session: bool = False,
    ) -> int:
        """Start a program of the task's, in its container if it has one."""
        is_ours = argv is self.template.starter
        spawner = self.spawner if is_ours else self.container or self.spawner
        return spawner.spawn(argv, env, actions, limits, new_session=new_session)

    def fail(self, failure: CannotStart) -> None:
        self._cause, self.message, self.awaits_client = failure.cause, failure.message, False
        self._begin_ending()

    def add_step(self, pid: int, on_exit: Callable[[int], None], *, is_main: bool) -> None:
        self._steps[pid] = on_exit
        if is_main:
            self._main, self._end_at, self.awaits_client = pid, inf, False

    def _spawn_main(self, argv: list[bytes]) -> None:
        self.spawner.enter(self.request.workdir)
        try:
            actions = self.streams.open(self.request, self.template, self.run_as.warning)
            task_files.make_checkpoint_folder(self.request, self.spawner)
            self._main = self.spawn(argv, self.env, actions)
        finally:
            self.streams.close_files()

    def move_deadline(self, job_deadline: float | None) -> None:
        if self.is_ending:
            return
        template = self.template
        self._job_deadline = job_deadline
        own = self.started + template.runtime if template.runtime else inf
        self._limit_at = min(own, inf if job_deadline is None else job_deadline)
        if template.warn_signal and self._warned_at is None:
            allowed, before = self._limit_at - self.started, template.warn_before
            if before is None or before >= allowed:
                before = min(_DEFAULT_WARNING if before is None else before, allowed / 2)
            self._warn_at = self._limit_at - before

    def end(self, cause: str, force: bool = False) -> None:
        self._reap()
        if self._status is None and not self._cause:
            self._cause = cause
        self._begin_ending()
        if force:
            self._kill_at = boot_clock()

    def preempt(self, grace: float) -> None:
        """Warn it, with TERM if it has no warning signal, and kill what is left after `grace`.

        However it then exits, it was pre-empted: a program that saves its work often exits with 0.
        """
        self._reap()
        if self._status is not None or not self.is_healthy:
            return
        self._cause, self._warn_at = "preempted", inf
        is_opening = self.container and self.container.is_opening
        if self.template.warn_signal and not (self.awaits_client or is_opening):
            self._warn()
            self.is_ending = not self._main  # A companion ends with its last step.
        else:
            self._begin_ending()
        self._kill_at = boot_clock() + (0 if is_opening else grace)

    def interrupt(self, message: str) -> None:
        """A shutdown signals the task too, so an exit that is not yet collected is no answer."""
        if not self._cause:
            self._cause, self.message = "system", message
        self._begin_ending()

    def _warn(self) -> None:
        if self.template.starter and (starter := processes.describe(self._main)):
            # It then lets each copy end in its own time.
            processes.send_signal([starter], signal.SIGTERM)
        self.send_signal(self.template.warn_signal, self.template.warn_target)

    def send_signal(self, number: int, to: str) -> None:
        self._signals_sent.add(number)
        tree = self.tree()
        if self.template.starter:  # The copies stand for the main process.
            tree = [process for process in tree if process.pid != self._main]
            to = "all" if to == "all" else "steps"
        if to == "all":
            shells.signal_all(self._started_here(), tree, number)
        else:
            addressed = {self._main} if to == "main" else self._steps.keys()
            shells.signal_each(self._started_here().intersection(addressed), tree, number)

    def _started_here(self) -> set[int]:
        """The main process and the steps, as far as they live."""
        pids = set(self._steps)
        if self._main and self._status is None:
            pids.add(self._main)
        return pids

    def _end_shell(self, pid: int, shell: AddedShell) -> None:
        if program := shell.signal_shells_first():
            if pid == self._main:
                self._main = program
            if pid in self._steps:
                self._steps[program] = self._steps.pop(pid)

    def expect_ranks(self) -> None:
        """Something has read a host file."""
        self._ranks = self._ranks or ranks.RankMonitor(
            self.run_as.node, self.template.hosts, self.loop
        )
        self._mpi_began = self._look_for_ranks_at = boot_clock()

    def tree(self) -> list[Process]:
        tree = processes.own_tree(self.run_as.cgroup)
        return self.container.without_runtime(tree) if self.container else tree

    def _stop_container_if_empty(self, container: Container) -> None:
        if container.is_opening or (container.is_open and not self.tree()):
            container.stop()
            self._kill_at = boot_clock()
            self._release_waiting()

    def advance(self) -> bool:
        """Do what is due. True once the attempt is over."""
        has_children = self._reap()
        if self._status is not None or self.is_ending:
            if not has_children:
                return True
            self._begin_ending()
            if self.container:
                self._stop_container_if_empty(self.container)
        now = boot_clock()
        if now >= self._sample_at:
            self._sample_memory(now)
        if self._ranks and now >= self._look_for_ranks_at:
            self._ranks.note(self.tree())
            age = now - self._mpi_began
            self._look_for_ranks_at = boot_clock() + 0.01 + age / 8 if age < 60 else inf
        if now >= self._limit_at:
            self.end("job_time_limit" if self._limit_at == self._job_deadline else "time_limit")
        if now >= self._end_at and self.awaits_client:
            self.fail(CannotStart("cancelled", "No client came to attach to it."))
        elif now >= self._end_at:
            self._begin_ending()
        if now >= self._warn_at:
            self._warn_at, self._warned_at = inf, time.time_ns()
            self._warn()
        if now >= self._kill_at:
            # The slower search also finds a process that has been moved out of the cgroup.
            tree = processes.own_tree() if self.kills_sent % 4 == 3 else self.tree()
            processes.send_signal(tree, signal.SIGKILL)
            self.kills_sent += 1
            self._kill_at = now + min(_KILL_INTERVAL * self.kills_sent, 2.0)
        return self.is_ending and not self._reap()

    def _reap(self) -> bool:
        """Collect ended children, and say whether any is left. Orphans are children too."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._cpu_seconds += usage.ru_utime + usage.ru_stime
            if self.container and self.container.note_exit(pid, status):
                continue
            if self._meter.note_exit(usage, is_brief=boot_clock() < self.started + _BRIEF_SECONDS):
                self._ran_out_of_memory()
            if pid == self._main:
                self._status = status
            if callback := self._steps.pop(pid, None):
                callback(status)

    def _begin_ending(self) -> None:
        if self.is_ending:
            return
        self.is_ending = True
        if self.container and self.container.is_opening:
            self._stop_container_if_empty(self.container)
        self._limit_at = self._warn_at = self._end_at = inf
        self._kill_at = min(self._kill_at, boot_clock() + self.template.grace_period)
        tree = self.tree()
        for pid in self._started_here():
            self._end_shell(pid, AddedShell(pid, tree, signal.SIGTERM))
        processes.send_signal(tree, signal.SIGTERM)
        processes.send_signal(tree, signal.SIGCONT)

    def _sample_memory(self, now: float) -> None:
        began = time.process_time()
        tree = self.tree() if not self.container or self.container.is_open else []
        largest = self._meter.sample(tree)
        self._sample_at = now + memory.pause_after_sample(
            now - self.started, time.process_time() - began, has_limit=bool(self.template.memory)
        )
        if largest:
            self._ran_out_of_memory()
            processes.send_signal([largest], signal.SIGKILL)

    def _ran_out_of_memory(self) -> None:
        self._cause = self._cause or "out_of_memory"
        if not self.is_ending:
            moment = _MOMENT_TO_NOTICE if self._main else 0
            self._end_at = min(self._end_at, boot_clock() + moment)

    def finish(self) -> Outcome:
        """Clear up after `advance` has returned true."""
        ended, request = boot_clock(), self.request
        stdout = self.streams.stdout.close() if self.streams.stdout else None
        stderr = self.streams.stderr.close() if self.streams.stderr else None
        kernel_limit = self.run_as.kernel_limit
        if self.template.memory and kernel_limit and kernel_limit.has_killed():
            self._meter.peak = max(self._meter.peak, self.template.memory)
            self._ran_out_of_memory()
        ending = exits.judge(self._status, self.template, request.checkpoints, self._warned_at)
        cause, message = self._cause or ending.cause, self.message
        if cause == "signal" and ending.signal and ending.signal in self._signals_sent:
            is_warning = self._warned_at is not None and ending.signal == self.template.warn_signal
            message = exits.explain_signal(ending.signal, self.run_as.node, is_warning=is_warning)
        if self.template.starter and cause == "exit_code":
            said = ranks.output_tail(None, request.scratch, COPY_FAILURE)
            message = said[:1000].decode(errors="replace")
        elif self._ranks and cause == "exit_code":
            failure = self._ranks.failure(
                ranks.output_tail(stdout, request.workdir, request.stdout),
                ranks.output_tail(stderr, request.workdir, request.stderr),
            )
            if failure:
                ending = exits.with_rank_signal(ending, failure.signal)
                cause, message = ending.cause, failure.message
        if self._ranks:
            self._ranks.close()
        if self.container:
            self.container.clear()
        self.is_cleared, result = self.run_as.scratch.clear(request.scratch)
        return Outcome(
            request.lease,
            request.position,
            cause,
            ending.code,
            self.started,
            ended,
            self._cpu_seconds,
            self._meter.peak,
            ending.signal,
            message,
            stdout,
            stderr,
            time.time(),
            result,
        )
