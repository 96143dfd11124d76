"""A template's limit on one term: whether a value keeps to it, and how to say what it allows."""

import math
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Priority
from hpcnode.model.sweep import Sweep
from hpcnode.model.terms import terms_of
from hpcnode.model.text import printable, quoted
from hpcnode.model.units import Span

Number = int | float


class Limit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Bounds are in seconds, bytes or counts; a priority's rank; or a sweep's instances."""

    min: Number | None = None
    max: Number | None = None
    low_max: Number | None = None  # of a range such as 2-8: the most that its 2 may be
    high_min: Number | None = None  # and the least that its 8 may be
    allowed: list[str] = []  # the values, or the names in a list or table; empty allows any
    required: list[str] = []  # names that a list or table must hold
    mandatory: bool = False  # the job must give the term, unless a default does
    forbidden: bool = False  # the job must leave the term out


BOUNDS = ("min", "max", "low_max", "high_min")

# Left out, or zero, these set no limit of their own.
_OPEN_ENDED = ("runtime", "memory", "memory_per_core", "max_parallel")
_MEANT_BY_SILENCE: dict[str, object] = {
    "priority": Priority.NORMAL,
    "site": "local",
    "kind": "basic",
    "style": "native",
    "fail_dependent_tasks": True,
    "rerunnable": True,
    "max_checkpoints": limits.CHECKPOINTS,
}
# Left out, these let a job use any node.
_NODE_LISTS = ("asked_nodes", "node_groups")
_OF_NAMES = (kinds.NAME, kinds.NAMES, kinds.TABLE, kinds.LICENSES)


def _kind(holder: type[Struct], name: str) -> kinds.Kind:
    return terms_of(holder)[name].kind


def _is_pattern(holder: type[Struct], name: str, entry: str) -> bool:
    """Only a name can be one. In a command or a path, `*` is text."""
    return "*" in entry and _kind(holder, name) in _OF_NAMES


def is_allowed(holder: type[Struct], name: str, word: str, limit: Limit) -> bool:
    """Whether `allowed` covers this value, or this name in a list."""
    if not limit.allowed or word in limit.allowed:
        return True
    words = (word, f"{word}:") if _kind(holder, name) is kinds.LICENSES else (word,)
    return any(
        fnmatchcase(each, entry.replace("[", "[[]").replace("?", "[?]"))
        for entry in limit.allowed
        if _is_pattern(holder, name, entry)
        for each in words
    )


def _entry_in_words(holder: type[Struct], name: str, entry: str) -> str:
    if not _is_pattern(holder, name, entry):
        return printable(entry)
    if _kind(holder, name) is kinds.LICENSES and entry.endswith(":*"):
        return _entry_in_words(holder, name, entry.removesuffix(":*"))
    first, *middle, last = entry.split("*")
    rules = [f"begin with {quoted(first)}"] if first else []
    rules += [f"contain {quoted(part)}" for part in middle if part]
    rules += [f"end with {quoted(last)}"] if last else []
    return f"names that {' and '.join(rules)}" if rules else "any name"


def _is_counted(kind: kinds.Kind) -> bool:
    return kind in (kinds.SPAN, kinds.SWEEP, kinds.LICENSES) or kind.metavar == "N"


def _is_measured(holder: type[Struct], name: str) -> bool:
    kind = _kind(holder, name)
    is_amount = kind in (kinds.DURATION, kinds.LIMIT, kinds.SIZE)
    return is_amount or _is_counted(kind) or name == "priority"


def read_bound(holder: type[Struct], name: str, value: object) -> Number | None:
    """A `min` or `max` as a person writes it for this term; `None` for an infinite one."""
    kind = _kind(holder, name)
    if not _is_measured(holder, name):
        raise BadInput(f"{name} has no minimum or maximum.", "Use allowed, or required.")
    bound = kinds.COUNT.read(value) if _is_counted(kind) else kind.read(value)
    if isinstance(bound, Priority):
        return bound.rank
    return None if kind is kinds.LIMIT and not bound else bound


def write_bound(holder: type[Struct], name: str, bound: Number) -> int | str:
    kind = _kind(holder, name)
    if name == "priority":
        return str(list(Priority)[int(bound)])
    return int(bound) if _is_counted(kind) else str(kind.write(bound))


def read_choices(holder: type[Struct], name: str, values: object) -> list[str]:
    """`allowed` or `required` as a person writes it for this term."""
    entries = values if isinstance(values, list) else [values]
    if _kind(holder, name).repeats:
        return list(kinds.NAMES.read(values if isinstance(values, str) else entries))
    return [_word(holder, name, _kind(holder, name).read(entry)) for entry in entries]


def _word(holder: type[Struct], name: str, value: object) -> str:
    written = _kind(holder, name).write(value)
    if isinstance(written, list | dict):
        return ",".join(map(str, written))
    return str(written).lower() if isinstance(written, bool) else str(written)


def show(holder: type[Struct], name: str, value: object) -> str:
    if _kind(holder, name) is kinds.LICENSES and isinstance(value, dict):
        word = quoted(",".join(f"{feature}:{count or '*'}" for feature, count in value.items()))
        return word if all(value.values()) else f"{word}, where * is one for each core or node"
    word = _word(holder, name, value)
    return word if word.replace("-", "").isalnum() and len(word) < 80 else quoted(word)


def check_limit(holder: type[Struct], name: str, limit: Limit) -> None:
    """Raise `BadInput` if the limit cannot apply to this term, or nothing could keep to it."""
    kind = _kind(holder, name)
    bounds = [bound for key in BOUNDS if (bound := getattr(limit, key)) is not None]
    most = len(Priority) - 1 if name == "priority" else 2**62
    if bounds and not _is_measured(holder, name):
        raise BadInput(f"{name} has no minimum or maximum.", "Use allowed, or required.")
    if not all(0 <= bound <= most for bound in bounds):
        raise BadInput(f"A bound of {name} is out of range.")
    if limit.max == 0 and (kind is kinds.SPAN or name in _OPEN_ENDED):
        raise BadInput(f"The max of {name} is 0.", "Give a larger one, or forbidden = true.")
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise BadInput(f"The min of {name} is above its max.", "Swap them.")
    if (limit.low_max is not None or limit.high_min is not None) and kind is not kinds.SPAN:
        raise BadInput(f"{name} is not a range.", "Use min and max.")
    if limit.required and not kind.repeats:
        raise BadInput(f"{name} is not a list.", "Use allowed, or mandatory = true.")
    if limit.forbidden and limit != Limit(forbidden=True):
        raise BadInput(f"{name} is forbidden and has other limits.", "Keep one or the other.")


def _by_silence(holder: type[Struct], name: str) -> object:
    if _kind(holder, name) is kinds.FLAG and name not in _MEANT_BY_SILENCE:
        return name == "exclusive" and holder is JobSpec
    return _MEANT_BY_SILENCE.get(name)


def bounded(holder: type[Struct], name: str, limit: Limit) -> Any:
    """A value for a term that is left out, if leaving it out would break the limit."""
    kind = _kind(holder, name)
    if limit.mandatory or not breach(holder, name, None, limit):
        return None
    if kind is kinds.NAMES:
        return limit.required or [entry for entry in limit.allowed if "*" not in entry] or None
    if name == "priority":
        fitting = [p for p in Priority if not breach(holder, name, p, limit)]
        return min(fitting, key=lambda p: abs(p.rank - Priority.NORMAL.rank), default=None)
    if kind is kinds.SPAN and limit.max is not None:
        return Span(int(limit.min or 0) or None, int(limit.max))
    if name in (*_OPEN_ENDED, "max_checkpoints") and limit.max is not None:
        return kind.read(write_bound(holder, name, limit.max))
    if kind is kinds.FLAG and limit.allowed:
        return kind.read(limit.allowed[0])
    return None


def breach(holder: type[Struct], name: str, value: object, limit: Limit) -> str:
    """What is wrong with a term's value, in words; empty if it keeps to the limit."""
    if value is None or value in ([], {}, ""):
        if limit.forbidden:
            return ""
        if limit.mandatory or not _keeps_to(holder, name, _by_silence(holder, name), limit):
            return f"{name} to be left out"
    elif (limit.forbidden and value is not False) or not _keeps_to(holder, name, value, limit):
        return f"{name} = {show(holder, name, value)}"
    elif limit.mandatory and name in _OPEN_ENDED and not value:
        return f"{name} to be unlimited"
    return ""


def _keeps_to(holder: type[Struct], name: str, value: Any, limit: Limit) -> bool:
    if _kind(holder, name).repeats:
        names = set(map(str, value or ()))
        if not names.issuperset(limit.required):
            return False
        if not all(is_allowed(holder, name, n, limit) for n in names.difference(limit.required)):
            return False
        if limit.allowed and not names and name in _NODE_LISTS:
            return False
    elif limit.allowed and (
        value is None or not is_allowed(holder, name, _word(holder, name, value), limit)
    ):
        return False
    if not _is_measured(holder, name):
        return True
    low, high = _extent(holder, name, value)
    return (
        (limit.min is None or low >= limit.min)
        and (limit.max is None or high <= limit.max)
        and (limit.low_max is None or low <= limit.low_max)
        and (limit.high_min is None or high >= limit.high_min)
    )


def _extent(holder: type[Struct], name: str, value: Any) -> tuple[Number, Number]:
    """The least and the most that a value can come to."""
    kind = _kind(holder, name)
    if kind is kinds.SPAN:
        return (value.low or 1, value.high or math.inf) if value else (1, math.inf)
    if kind is kinds.LICENSES:
        counts = [count or math.inf for count in (value or {}).values()]
        return min(counts, default=math.inf), max(counts, default=0)
    size: Number
    if kind is kinds.SWEEP:
        size = len(value) if isinstance(value, Sweep) else 1
    elif name == "priority":
        size = Priority(value).rank
    else:
        size = value or (math.inf if name in _OPEN_ENDED else 0)
    return size, size


def describe(holder: type[Struct], name: str, limit: Limit) -> str:
    """What a limit allows, to follow "It allows"."""
    if limit.forbidden:
        return "no value"
    wording = ("at least {}", "at most {}", "a minimum of at most {}", "a maximum of at least {}")
    parts = [
        words.format(write_bound(holder, name, bound))
        for key, words in zip(BOUNDS, wording, strict=True)
        if (bound := getattr(limit, key)) is not None
    ]
    if limit.allowed:
        entries = (_entry_in_words(holder, name, entry) for entry in limit.allowed)
        parts.append(f"only {', '.join(entries)}")
    if limit.required:
        parts.append(f"only a list with {', '.join(map(printable, limit.required))}")
    if limit.mandatory:
        return f"{' and '.join(parts) or 'any value'}, which must be given"
    return " and ".join(parts) or "any value"
