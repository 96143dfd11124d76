"""Times, host lists and job ids, as Slurm writes them."""

import os
import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from itertools import groupby
from typing import NamedTuple

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.execution.batch_logs import ELEMENT_FACTOR, element_of
from hpcnode.model.sweep import Sweep
from hpcnode.model.text import quoted
from hpcnode.protocol.requests import Instances

ARRAY_SIZE = 4_000_001
ALL_NODES = "ComputeNodes"

_MOST_HOSTS = 100_000
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_DAY = r"today|tomorrow|\d\d[/.]\d\d(?:[/.]\d\d)?|\d\d\d\d(?:\d\d)?"
_CLOCK = rf"{'|'.join(_HOURS)}|(\d\d?):(\d\d)(?::(\d\d))? *([ap]m)?"


def parse_time(text: str) -> float:
    """Seconds in M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Zero is no limit."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0.0
    found = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text.strip())
    if not found:
        raise BadInput(f"{quoted(text)} is not a time.", "Write MINUTES, H:M:S or D-H:M:S.")
    fields = [int(field) for field in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(fields) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(n * u for n, u in zip(fields, units, strict=False))
    if seconds > limits.LONGEST_DURATION:
        raise BadInput(f"{quoted(text)} is longer than 100 years.", "Give a shorter time.")
    return float(seconds)


def format_time(seconds: float, *, padded: bool = False) -> str:
    """squeue leaves out hours that are zero, and sacct pads them."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    days, hour, minute = minutes // 1440, minutes // 60 % 24, minutes % 60
    if days:
        return f"{days}-{hour:02}:{minute:02}:{second:02}"
    if padded:
        return f"{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def parse_moment(text: str, *, ahead: bool = False) -> datetime:
    """With `ahead`, a time of day that has passed is tomorrow's."""
    word, now = text.strip().lower(), datetime.now()
    try:
        if found := re.fullmatch(r"now(?:([+-][0-9]{1,9})\s*([a-z]*))?", word):
            unit = next(n for name, n in _UNITS.items() if name.startswith(found[2] or ""))
            return (now + timedelta(seconds=int(found[1] or 0) * unit)).astimezone()
        if word and (found := re.fullmatch(rf"({_DAY})?[- t]?({_CLOCK})?", word)):
            day, clock, hour, minute, second, half = found.groups()
            hours = _HOURS.get(clock) or int(hour or 0)
            hours = hours % 12 + 12 * (half == "pm") if half else hours
            at = time(hours, int(minute or 0), int(second or 0))
            moment = datetime.combine(_day(day or "today", now, ahead), at)
            return (moment + timedelta(ahead and moment < now and not day)).astimezone()
        return datetime.fromisoformat(word.upper()).astimezone()
    except (ValueError, OverflowError, OSError, StopIteration):
        raise BadInput(
            f"{quoted(text)} is not a date or a time.",
            "Write it like 2030-01-31T18:00, 18:00 or now+1hour.",
        ) from None


def _day(text: str, now: datetime, ahead: bool) -> date:
    """Also MM/DD[/YY], MM.DD[.YY] and MMDD[YY]."""
    if text in ("today", "tomorrow"):
        return now.date() + timedelta(text == "tomorrow")
    month, day, *year = map(int, re.findall(r"\d\d", text))
    is_next_year = ahead and (month, day) < (now.month, now.day)
    return date(2000 + year[0] if year else now.year + is_next_year, month, day)


def format_moment(moment: datetime | None, missing: str) -> str:
    if not moment:
        return missing
    local, style = moment.astimezone(), os.environ.get("SLURM_TIME_FORMAT", "")
    if style == "relative":
        return local.strftime(relative_format(local, datetime.now()))
    return local.strftime(style if "%" in style else "%Y-%m-%dT%H:%M:%S")


def relative_format(moment: datetime, now: datetime) -> str:
    days = (moment.date() - now.date()).days
    if abs(days) <= 1:
        return {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}[days]
    if 1 < days < 7:
        return "%a %H:%M"
    return "%-d %b %H:%M" if moment.year == now.year else "%-d %b %Y"


def parse_hosts(text: str) -> list[str]:
    """The names in `a,n[01-03,7]`."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text):
        stems = [""]
        for at, part in enumerate(re.split(r"\[([^\[\]]*)\]", entry)):
            if "[" in part or "]" in part:
                raise BadInput(f"{quoted(entry)} has an unmatched bracket.")
            room = (_MOST_HOSTS - len(names)) // len(stems)
            ends = _numbers(part, room) if at % 2 else [part]
            stems = [stem + end for stem in stems for end in ends]
        names += stems
    return names


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        found = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
        if not found or not span:
            raise BadInput(f"{quoted(part)} is not a range of hosts.", "Write it like n[01-08].")
        if len(numbers) + len(span) > room:
            raise BadInput(f"The list names more than {_MOST_HOSTS:,} hosts.")
        numbers += [str(number).zfill(len(found[1])) for number in span]
    return numbers


def format_counts(counts: Iterable[int]) -> str:
    """As in `2(x3),1`."""
    runs = ((count, len(list(same))) for count, same in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def parse_counts(text: str) -> list[int]:
    runs = re.findall(r"([0-9]{1,5})(?:\(x([0-9]{1,5})\))?(?:,|$)", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]


class JobId(NamedTuple):
    job: int
    indices: Sweep | None = None
    step: str = ""

    @classmethod
    def parse(cls, text: str) -> "JobId":
        """`7`, `7_3`, `7_[1-4]`, an element's own number, and any of them with `.STEP`."""
        found = re.fullmatch(
            r"(0*[1-9][0-9]{0,17})(?:_(?:([0-9]+)|\[([^%]+)(?:%[0-9]+)?\]))?(?:\.(\w+))?", text
        )
        if not found:
            raise BadInput(f"Invalid job id {quoted(text)}.", "Write it like 7, 7_3 or 7_[1-4].")
        job, indices = int(found[1]), found[2] or found[3]
        if job >= ELEMENT_FACTOR and not indices:
            job, index = element_of(job)
            indices = str(index)
        return cls(job, parse_indices(indices) if indices else None, found[4] or "")

    @property
    def target(self) -> Instances:
        return Instances(self.job, 1, self.indices) if self.indices else Instances(self.job)

    def covers(self, index: int | None) -> bool:
        return not self.indices or any(index in part for part in self.indices.ranges())


def parse_ids(text: str) -> list[JobId]:
    return [JobId.parse(word) for word in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text)]


def parse_operands(words: list[str]) -> list[JobId]:
    """An empty word is no id, or a command would go on to act as if none was meant."""
    return [named for word in words for named in parse_ids(word) or [JobId.parse(word)]]


def parse_indices(text: str) -> Sweep:
    from hpcnode.model.sweep import parse_sweep

    sweep = parse_sweep(text.strip("[]").removesuffix(","))
    if sweep.index_at(len(sweep) - 1) >= ARRAY_SIZE:
        raise BadInput(f"An array's indices must be below {ARRAY_SIZE:,}.")
    return sweep
