"""Values as Compute Cluster Server and HPC Server write them, on command lines and in XML."""

import math
import re
from datetime import UTC, datetime, tzinfo

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.states import Priority
from hpcnode.model.text import quoted
from hpcnode.model.units import Span, parse_count

UNBOUNDED = 2**31 - 1  # what the vendor's tools write for "no limit"
PRIORITY_STEP = 1000
_PRIORITIES = list(Priority)


def parse_runtime(text: str) -> float:
    """Seconds in `[[days:]hours:]minutes`; 0 for `Infinite`. There is no field for seconds."""
    plain = text.strip().lower()
    if plain == "infinite":
        return 0.0
    if not re.fullmatch(r"[0-9]{1,10}(:[0-9]{1,10}){0,2}", plain):
        raise BadInput(
            f"{quoted(text)} is not a run time.", "Write [[days:]hours:]minutes, or Infinite."
        )
    fields = map(int, reversed(plain.split(":")))
    seconds = sum(n * unit for n, unit in zip(fields, (60, 3600, 86400), strict=False))
    if seconds > limits.LONGEST_DURATION:
        raise BadInput(f"{quoted(text)} is longer than 100 years.", "Write Infinite.")
    return float(seconds)


def format_runtime(seconds: float) -> str:
    """`dd:hh:mm`, rounded up to a minute."""
    minutes = math.ceil(seconds / 60)
    return (
        f"{minutes // 1440:02}:{minutes // 60 % 24:02}:{minutes % 60:02}" if minutes else "Infinite"
    )


def priority_number(text: str) -> int:
    """From 0 to 4000, for a name, a number, or a name with an offset such as `Normal+500`."""
    match = re.fullmatch(r"([a-z]*)([+-]?[0-9]{1,9})?", re.sub(r"[\s_]", "", text.lower()))
    steps = {priority.lower(): priority.rank * PRIORITY_STEP for priority in Priority}
    if match and (match[1] in steps or (match[2] and not match[1])):
        number = steps.get(match[1], 0) + int(match[2] or 0)
        if 0 <= number <= 4 * PRIORITY_STEP:
            return number
    raise BadInput(
        f"{quoted(text)} is not a priority.",
        f"Use {', '.join(Priority)}, or a number from 0 to 4000.",
    )


def parse_priority(text: str) -> Priority:
    """The nearest of the five; half way between two, the lower."""
    return _PRIORITIES[(priority_number(text) + PRIORITY_STEP // 2 - 1) // PRIORITY_STEP]


def parse_bounds(low: str | None, high: str | None) -> Span | None:
    """Bounds on a node's cores or memory, where 0 and the largest number mean none."""
    sides = [parse_count(side or "0", most=UNBOUNDED) for side in (low, high)]
    least, most = (None if side in (0, UNBOUNDED) else side for side in sides)
    if least and most and least > most:
        raise BadInput(f"The minimum, {least}, is above the maximum, {most}.", "Swap them.")
    return Span(least, most) if least or most else None


def keep_to_one_node(terms: dict[str, Span]) -> None:
    """Change a job's size so that all of it lies on one node."""
    if "sockets" in terms or ("nodes" in terms and (terms["nodes"].low or 1) > 1):
        raise BadInput(
            "A single node does not go with sockets or with several nodes.", "Count cores instead."
        )
    if "nodes" not in terms:
        terms.setdefault("cores", Span(None, None))
    terms["nodes"] = Span(1, 1)


def parse_date(text: str, zone: tzinfo | None) -> datetime:
    """A time in ISO form or as Windows writes it. `zone` is `None` for local time."""
    plain = " ".join(text.split())
    readings = set()
    try:
        readings.add(datetime.fromisoformat(plain))
    except ValueError:
        for day in ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y/%m/%d"):
            for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"):
                try:
                    readings.add(datetime.strptime(plain, day + clock))
                except ValueError:
                    continue
    try:
        moments = sorted(m.replace(tzinfo=m.tzinfo or zone).astimezone(UTC) for m in readings)
    except (ValueError, OverflowError, OSError):
        moments = []
    if not moments:
        raise BadInput(f"{quoted(text)} is not a time.", "Write it like 2030-01-31T18:00.")
    # Which reading is meant no longer matters once both have passed.
    if len(moments) > 1 and moments[-1] > datetime.now(UTC):
        first, second = (m.isoformat(timespec="minutes") for m in sorted(readings))
        raise BadInput(f"{quoted(text)} could mean {first} or {second}.", "Write one of those.")
    return moments[0]
