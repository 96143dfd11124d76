"""What the audit trail says of a request. Each request declares that in its method `act`."""

from collections.abc import Mapping
from typing import NamedTuple


class Act(NamedTuple):
    """Only what a request puts here is recorded, so it must leave out every secret."""

    action: str  # the command's words, such as "node pause"
    target: str = ""
    detail: str = ""
    job: int | None = None  # if set, it is recorded only when that job is another's,
    uses_rights: bool = False  # or if this is set and the caller is an operator or administrator
    claimed_user: str = ""  # whom a caller who is not yet known says they are


def pairs(values: Mapping[str, object]) -> str:
    """`name=value` for those that are set, and the name alone for a flag."""
    return " ".join(
        name if value is True else f"{name}={value}" for name, value in values.items() if value
    )
