"""Which protocol a message needs, so that an older peer refuses what it would otherwise ignore."""

from enum import Enum
from functools import cache
from typing import Any, get_args

from msgspec import Struct, structs

from hpcnode.model.states import Cause

# A peer skips a field that it does not know, but cannot read such a value.
# So each value that a released enum has gained is here, with its protocol and its stand-in.
NEWER_VALUES: dict[Enum, tuple[int, Enum]] = {Cause.PREEMPTED: (2, Cause.REQUEUED)}


class Since:
    """Stands in the `Annotated` of a field that peers know only from this protocol on.

    The field's default is empty, false or `None`: a message that leaves it so needs nothing new.
    """

    def __init__(self, protocol: int) -> None:
        self.since = protocol


def protocol_needed(value: object) -> int:
    """The oldest protocol that has every field which is set in `value`, at any depth."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return max(map(protocol_needed, value), default=1)
    if not isinstance(value, Struct):
        return 1
    needed = 1
    for name, since in _fields_to_check(type(value)):
        inner = getattr(value, name)
        if inner is not None and inner is not False and inner not in ("", (), [], {}):
            needed = max(needed, since, protocol_needed(inner))
    return needed


def readable_in(protocol: int, value: Any) -> Any:
    """`value` with a stand-in for all that a peer of that protocol could not read, at any depth."""
    if isinstance(value, Enum):
        since, stand_in = NEWER_VALUES.get(value, (1, value))
        return stand_in if since > protocol else value
    if isinstance(value, dict):
        return {key: readable_in(protocol, inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [readable_in(protocol, inner) for inner in value]
    if not isinstance(value, Struct):
        return value
    changed = {}
    for name in value.__struct_fields__:
        inner = getattr(value, name)
        if isinstance(inner, Enum | Struct | dict | list | tuple) and inner:
            changed[name] = readable_in(protocol, inner)
    return structs.replace(value, **changed)


@cache
def _fields_to_check(holder: type[Struct]) -> list[tuple[str, int]]:
    """The newer fields of `holder` and those that may hold one. A job may have many tasks."""
    found = []
    for base in holder.__mro__:
        for name, annotation in getattr(base, "__annotations__", {}).items():
            marks = getattr(annotation, "__metadata__", ())
            since = max((getattr(mark, "since", 1) for mark in marks), default=1)
            if since > 1 or _may_hold_newer(annotation):
                found.append((name, since))
    return found


def _may_hold_newer(annotation: Any) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return bool(_fields_to_check(annotation))
    return any(map(_may_hold_newer, get_args(annotation)))
