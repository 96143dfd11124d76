"""Simulated time and chance. Everything follows from one seed.

The heads are trio programs. Trio runs as a guest of this loop and reads this clock, so it takes
a step only when something is due, and no real time passes.
"""

import heapq
import logging
import random
from contextlib import ExitStack, contextmanager
from inspect import iscoroutine
from itertools import count
from math import inf
from unittest import mock

import trio

from hpcnode.model.faults import Fault

# A deadline is met a moment late, as it is in life. Rounding could else keep it from arriving.
_LATENESS = 1e-4


class World(trio.abc.Clock):
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.is_faulty = True
        self.has_short_tasks = seed % 4 == 2  # short enough to run in batches
        self.has_reservations = seed % 5 == 3
        self.clock_has_stepped = False
        self.has_loans = seed % 7 == 1  # owned nodes, and pre-emptible jobs
        self.has_limits = seed % 3 == 1
        self.history = []  # (time, job or None, text)
        self._events = []
        self._order = count()
        self._failure = None
        self._nursery = self._trio_step = None
        self._trio_is_idle, self._trio_deadline = False, inf

    def chance(self, probability):
        return self.random.random() < probability

    def delay(self):
        """Of a message."""
        if self.is_faulty and self.chance(0.03):
            return self.random.uniform(0.5, 12)
        return self.random.uniform(0.001, 0.02)

    def note(self, text, job=None):
        self.history.append((self.now, job, text))

    def story(self, job=None):
        lines = (f"{t:9.3f} {text}" for t, j, text in self.history if None in (j, job) or j == job)
        return "\n".join(lines)

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def fail(self, error):
        """End the run with an error that a head would otherwise catch and survive."""
        while isinstance(error, ExceptionGroup | Fault):
            error = error.__cause__ if isinstance(error, Fault) else error.exceptions[0]
        self._failure = self._failure or error

    def run_until(self, moment, is_done=lambda: False):
        """Whether it stopped early, because it `is_done`."""
        while True:
            self._run_trio()
            if is_done():
                return True
            next_event = self._events[0][0] if self._events else inf
            if min(next_event, self._trio_deadline) > moment:
                self.now = moment
                return False
            if self._trio_deadline <= next_event:
                self.now = self._trio_deadline
                self.wake_trio()
            else:
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)

    def wind_down(self):
        """Let tasks that were cancelled end, whatever they wait for and whatever then fails."""
        failure, told = self._failure, len(self.history)
        for _ in range(3):
            self.now += 100
            self.wake_trio()
            while self._trio_step and not self._trio_is_idle:
                self._trio_step()
        self._failure = failure
        del self.history[told:]

    def start_task(self, function, *arguments):
        async def guarded():
            try:
                await function(*arguments)
            except Exception as error:
                self.fail(error)

        self._nursery.start_soon(guarded)
        self.wake_trio()

    def wake_trio(self):
        """For whoever, outside any task, has made one runnable."""
        self._trio_is_idle = False

    def _run_trio(self):
        while not (self._trio_is_idle or self._failure):
            self._trio_step()
        if self._failure:
            raise self._failure

    def start_clock(self):
        pass

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        """Trio asks only when no task can run."""
        self._trio_is_idle, self._trio_deadline = True, max(self.now, deadline) + _LATENESS
        return 0

    @contextmanager
    def hosting_trio(self):
        async def main():
            async with trio.open_nursery() as self._nursery:
                await trio.sleep_forever()

        def schedule(step):
            self._trio_step = step

        def ended(outcome):
            """Early only if something, such as a test's time limit, has struck inside trio."""
            self._trio_step = None
            try:
                outcome.unwrap()
            except BaseException as error:
                self.fail(error)

        trio.lowlevel.start_guest_run(
            main,
            run_sync_soon_threadsafe=schedule,
            done_callback=ended,
            host_uses_signal_set_wakeup_fd=True,
            clock=self,
        )
        try:
            self._run_trio()
            yield
        finally:
            self._nursery.cancel_scope.cancel()
            while self._trio_step:
                self._trio_step()


class _LogReader(logging.Handler):
    """The heads' log is part of the history. A traceback in it is a bug, though a head lives on."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        self._world.note(record.getMessage())
        if record.exc_info:
            self._world.fail(record.exc_info[1])


@contextmanager
def _reading_the_log(world):
    log = logging.getLogger("hpcnode")
    level = log.level
    log.setLevel(logging.INFO)
    try:
        with mock.patch.multiple(log, handlers=[_LogReader(world)], propagate=False):
            yield
    finally:
        log.setLevel(level)


async def _without_a_thread(function, *arguments, **_):
    await trio.lowlevel.checkpoint()
    result = function(*arguments)
    return await result if iscoroutine(result) else result  # What is simulated may take time.


def _no_account(name):
    raise KeyError(name)


@contextmanager
def simulate(seed):
    """A world that depends on no thread, nor on trio's own dice or this machine's users."""
    world = World(seed)
    with ExitStack() as stack:
        for patch in (
            # Trio keeps these two for Hypothesis, which has the same need.
            mock.patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True),
            mock.patch("trio._core._run._r", random.Random(seed)),
            mock.patch("trio.to_thread.run_sync", _without_a_thread),
            mock.patch("pwd.getpwnam", _no_account),
            _reading_the_log(world),
            world.hosting_trio(),
        ):
            stack.enter_context(patch)
        try:
            yield world
        except Exception as error:
            error.add_note(world.story(getattr(error, "job", None)))
            raise
