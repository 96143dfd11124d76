"""The reservations, and when each is on.

Every search of the nodes is made for a moment: now, or a start that may be promised. So the
promise to the head job lies on the same timeline, and falls into none of these periods.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from hpcnode.model.resources import Resources
from hpcnode.scheduler.rules.recurrence import Recurrence

_MOST_ENDS = 32
_LAST_MOMENT = 2e11  # about the year 8300, so that the calendar can still count on from it


@dataclass(frozen=True, slots=True, eq=False)
class Reservation:
    name: str
    when: Recurrence
    whole: frozenset[str]  # nodes
    parts: Mapping[str, Resources]  # of further nodes
    is_maintenance: bool = False
    coincides_with: frozenset[str] = frozenset()  # others that hold parts of those at one time

    @property
    def title(self) -> str:
        return f"{'maintenance' if self.is_maintenance else 'reservation'} {self.name}"

    @property
    def nodes(self) -> frozenset[str]:
        return self.whole.union(self.parts)

    def covers(self, node: str) -> bool:
        return node in self.whole or node in self.parts


class Period(NamedTuple):
    """One occurrence of a reservation, on the scheduler's clock."""

    start: float
    end: float
    reservation: Reservation


class Timeline:
    def __init__(
        self, reservations: Iterable[Reservation], now: float, skew: float = 0.0, grace: float = 0.0
    ) -> None:
        """`skew` is the wall clock less the scheduler's; `grace` is that of pre-emption."""
        self.reservations = {reservation.name: reservation for reservation in reservations}
        self.grace, self._skew = grace, skew
        # The periods from each of the moments until the next, worked out once.
        self._moments, self._periods = [now], list[list[Period]]()
        while len(self._periods) < _MOST_ENDS and (at := self._moments[-1]) != inf:
            self._periods.append(self._work_out(at))
            self._moments.append(min((period.end for period in self._periods[-1]), default=inf))

    def periods(self, at: float) -> list[Period]:
        """Each reservation's period that is on at that moment or comes next, soonest first."""
        place = bisect_right(self._moments, at) - 1
        return self._periods[place] if 0 <= place < len(self._periods) else self._work_out(at)

    def _work_out(self, at: float) -> list[Period]:
        found = (next(self._of(each, at), None) for each in self.reservations.values())
        return sorted(filter(None, found), key=lambda period: period.start)

    def _of(self, reservation: Reservation, at: float) -> Iterator[Period]:
        when = reservation.when
        if at + self._skew > _LAST_MOMENT:
            return
        # From a second earlier: only this clock's own sums may say whether a period has ended.
        for start in when.starts_after(at + self._skew - 1):
            period = Period(start - self._skew, start - self._skew + when.seconds, reservation)
            if period.end > at:
                yield period

    def period_of(self, name: str, at: float) -> Period | None:
        return next((each for each in self.periods(at) if each.reservation.name == name), None)

    def next_end(self, at: float) -> float:
        return min((period.end for period in self.periods(at)), default=inf)

    def ends(self, at: float) -> list[float]:
        """Of the next periods, in order. A search for a gap looks no further."""
        return [end for end in self._moments[1:] if at < end < inf]

    def next_change(self, at: float) -> float:
        moments = (each.start if each.start > at else each.end for each in self.periods(at))
        return min(moments, default=inf)

    def set_aside(self, reservation: Reservation, node: str) -> tuple[Resources, set[str]]:
        """The part of the node that is reserved while this one is on, and for which names."""
        amount, names = reservation.parts[node], {reservation.name}
        for name in reservation.coincides_with:
            other = self.reservations.get(name)
            if other and node in other.parts:
                amount += other.parts[node]
                names.add(name)
        return amount, names
