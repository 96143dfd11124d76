"""A period of time that comes once, or every day or week at one local hour."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, islice
from zoneinfo import ZoneInfo

from msgspec import Struct

DAY = 86400.0
DAYS_APART = {"day": 1, "week": 7}
# Two that repeat and do not meet in this long, with its changes of the clocks, never do.
_PERIODS_COMPARED = 400


class Recurrence(Struct, frozen=True):
    """Times are seconds since 1970."""

    first: float
    seconds: float
    every: str = ""  # a key of DAYS_APART, or empty for once
    zone: str = ""  # whose hour it keeps; empty for this machine's

    def starts_after(self, moment: float) -> Iterator[float]:
        """The start of each period that ends after `moment`, in order."""
        if not self.every:
            if self.first + self.seconds > moment:
                yield self.first
            return
        days = DAYS_APART[self.every]
        local = datetime.fromtimestamp(self.first, ZoneInfo(self.zone) if self.zone else None)
        passed = int((moment - self.first - self.seconds) // (days * DAY))
        for number in count(max(passed - 1, 0)):
            start = (local + timedelta(days * number)).timestamp() if number else self.first
            if start + self.seconds > moment:
                yield start

    def first_overlap(self, other: "Recurrence", now: float) -> float | None:
        """When both are next on at one time."""
        ours = self.starts_after(max(now, other.first))
        for start in islice(ours, _PERIODS_COMPARED):
            theirs = next(other.starts_after(max(start, now)), None)
            if theirs is None:
                return None
            if theirs < start + self.seconds:
                return max(start, theirs)
        return None
