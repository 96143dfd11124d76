"""Simulated time, chance and network. Everything follows from one seed."""

import heapq
import random
from itertools import count


class Violation(AssertionError):
    def __init__(self, invariant, text, job=None):
        super().__init__(f"invariant {invariant}: {text}")
        self.invariant, self.job = invariant, job


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.is_faulty = True
        self.is_brisk = seed % 4 == 2  # Its sweeps are of tasks short enough to run in trains.
        self.history = []  # (time, job or None, text)
        self.after_step = []
        self._events = []
        self._order = count()

    def chance(self, probability):
        return self.random.random() < probability

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def note(self, text, job=None):
        self.history.append((self.now, job, text))

    def run_until(self, moment, is_done=lambda: False):
        while self._events and self._events[0][0] <= moment:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
            for check in self.after_step:
                check()
            if is_done():
                return True
        self.now = moment
        return False

    def story(self, job=None):
        lines = (f"{t:9.3f} {text}" for t, j, text in self.history if None in (j, job) or j == job)
        return "\n".join(lines)

    def delay(self):
        if self.is_faulty and self.chance(0.03):
            return self.random.uniform(0.5, 12)
        return self.random.uniform(0.001, 0.02)


class Wire:
    """One direction of a connection: in order, late at times, and silent under a partition."""

    def __init__(self, world, is_cut):
        self.world, self.is_cut = world, is_cut
        self.deliver = None
        self.is_open = True
        self._last = 0.0

    def send(self, data):
        """`None` is the close. What was sent before it may still arrive."""
        if not self.is_open:
            return
        world = self.world
        self._last = max(self._last, world.now + world.delay(), self.is_cut())
        world.later(self._last - world.now + 1e-9, self._arrive, data)
        self._last += 1e-6
        self.is_open = data is not None

    def _arrive(self, data):
        if self.deliver:
            self.deliver(data)
