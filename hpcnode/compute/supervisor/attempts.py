"""The daemon's record of one attempt, from its start or adoption until its result is reported."""

import signal
from dataclasses import dataclass
from math import inf

import trio

from hpcnode.compute.state.effects import Key
from hpcnode.compute.supervisor.hooks import AttemptSetup
from hpcnode.compute.supervisor.shepherd_link import ShepherdLink
from hpcnode.compute.supervisor.spool import Journal, JournalEntry
from hpcnode.model.states import Cause

_MARGIN_SECONDS = 2.0  # past the grace period


@dataclass(slots=True)
class SupervisedAttempt:
    entry: JournalEntry
    setup: AttemptSetup | None = None  # None for one that was adopted
    shepherd: ShepherdLink | None = None
    waiting: trio.CancelScope | None = None  # around whatever comes before its dispatch
    stop_cause: Cause | None = None
    stopped_at: float = inf
    woken_at: float = inf
    tries: int = 0

    @property
    def key(self) -> Key:
        return self.entry.grant.lease, self.entry.grant.position

    def update_from(self, journal: Journal) -> None:
        """Learn how far its dead shepherd had come. In doubt it has started, so it runs once."""
        try:
            found = journal.read().entries.get(self.key)
        except OSError:
            self.entry.started_at = self.entry.dispatched_at
            return
        if found:
            self.entry.started_at, self.entry.outcome = found.started_at, found.outcome

    def limit(self) -> tuple[float, Cause]:
        """When it should have begun to end, and why."""
        entry, deadline = self.entry, self.entry.grant.job_deadline
        return min(
            (self.stopped_at, self.stop_cause or Cause.SYSTEM),
            (entry.dispatched_at + (entry.runtime or inf), Cause.TIME_LIMIT),
            (inf if deadline is None else deadline, Cause.JOB_TIME_LIMIT),
        )

    def enforce(self, now: float) -> None:
        """A shepherd that is overdue may have been stopped, so it is woken. Or it may hang on a
        user's path, so next it is killed."""
        allowed = self.entry.grace_period + _MARGIN_SECONDS
        if not self.shepherd or now < self.limit()[0] + allowed:
            self.woken_at = inf
        elif self.woken_at == inf:
            self.woken_at = now
            self.shepherd.signal(signal.SIGCONT)
        elif now > self.woken_at + allowed:
            self.shepherd.kill()
