"""The hours that limits count: periods of the calendar, and what each allowance has used."""

from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.usage import PeriodUse
from hpcnode.head.state.records import JobRecord
from hpcnode.scheduler.rules.limit_set import Allowance, Charged

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class CalendarPeriod(NamedTuple):
    began: float  # on the wall clock
    ends: float


def period_of(state: HeadState, period: str) -> CalendarPeriod:
    """By the head's time zone. A week begins on Monday."""
    return _period_at(period, (state.now + state.skew) // 900 * 900)


@lru_cache(maxsize=64)
def _period_at(period: str, moment: float) -> CalendarPeriod:
    day = datetime.fromtimestamp(moment).replace(hour=0, minute=0, second=0, fold=0)
    if period == "day":
        began, ends = day, day + timedelta(days=1)
    elif period == "week":
        began = day - timedelta(days=day.weekday())
        ends = began + timedelta(days=7)
    else:
        first = (day.month - 1) // _MONTHS[period] * _MONTHS[period]
        years, last = divmod(first + _MONTHS[period], 12)
        began, ends = datetime(day.year, first + 1, 1), datetime(day.year + years, last + 1, 1)
    return CalendarPeriod(began.timestamp(), ends.timestamp())


def stored(state: HeadState, allowance: Allowance) -> PeriodUse:
    began = period_of(state, allowance.limit.period).began
    use = state.usage.hours.get(allowance.key)
    return use if use and use.began >= began else PeriodUse(began)


def stored_for(state: HeadState, record: JobRecord) -> dict[str, PeriodUse]:
    allowances = state.usage.limit_set.allowances(record.owner, record.names)
    return {each.key: stored(state, each) for each in allowances if each.limit.counts_hours}


def is_counted(state: HeadState, key: str) -> bool:
    limits = state.config.limits
    return any(key.startswith(Allowance(each, "").key) for each in limits if each.counts_hours)


class HoursUsed:
    """With what running jobs have held since they were last charged."""

    def __init__(self, state: HeadState) -> None:
        self._state = state

    @cached_property
    def _unsettled(self) -> dict[Allowance, Charged]:
        state, sums = self._state, dict[Allowance, Charged]()
        for job_id in state.queue.allocations:
            job = state.jobs.by_id[job_id]
            cores, gpus = job.unsettled(state.now)
            for allowance in state.usage.limit_set.allowances(job.record.owner, job.demand.names):
                before = sums.get(allowance, (0.0, 0.0))
                sums[allowance] = Charged(before[0] + cores, before[1] + gpus)
        return sums

    def __call__(self, allowance: Allowance) -> Charged:
        use = stored(self._state, allowance)
        cores, gpus = self._unsettled.get(allowance, (0.0, 0.0))
        return Charged(use.core_seconds + cores, use.gpu_seconds + gpus)
