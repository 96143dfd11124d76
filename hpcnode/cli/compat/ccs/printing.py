"""Output in the shapes that CCS scripts parse."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from hpcnode.cli.framework import output
from hpcnode.model import kinds
from hpcnode.model.kinds import Kind
from hpcnode.model.states import State
from hpcnode.model.text import printable

Record = Mapping[str, object]

_LABEL_WIDTH = 33
_LATER_STATES = {State.NOT_SUBMITTED: "Configuring", State.CANCELLED: "Canceled"}
# A job is never seen in these states, so they match nothing.
_PASSING = "Submitted Validating ExternalValidation Dispatching Finishing Canceling"


def state_word(state: State) -> str:
    return _LATER_STATES.get(state, state)


def status_word(state: State) -> str:
    """The state as 2003 spelt it."""
    return state.replace("_", "")


def _read_states(text: str) -> list[State]:
    meanings: dict[str, list[State]] = {
        **{word(state): [state] for state in State for word in (state_word, status_word)},
        **{word: [] for word in _PASSING.split()},
        "All": list(State),
    }
    read = kinds.choice(meanings).read
    words = kinds.NAMES.read(text.replace("*", "All"))
    return [state for word in words for state in meanings[read(word)]]


STATES = Kind("STATE,...|All", _read_states)


def duration(seconds: float) -> str:
    """`d:h:m:s`."""
    whole = max(round(seconds), 0)
    return f"{whole // 86400:02}:{whole // 3600 % 24:02}:{whole // 60 % 60:02}:{whole % 60:02}"


def between(start: datetime | None, end: datetime | None) -> str:
    return duration(((end or datetime.now(UTC)) - start).total_seconds() if start else 0)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value)
    return "" if value in (None, "", []) else output.cell(value)


def print_record(record: Record) -> None:
    for label, value in record.items():
        # Some scripts split at every colon and space, so a line may hold only the first.
        text = _text(value) if output.is_terminal() else re.sub(": +", ":", _text(value))
        output.say(f"{printable(label):<{_LABEL_WIDTH}}: {text}")


def print_long_value(label: str, text: str) -> None:
    """A value of several lines. Those after the first are indented."""
    first, *others = text.rstrip("\n").expandtabs().split("\n")
    print_record({label: first})
    for line in others:
        output.say(f"    {line}")


def print_records(records: Iterable[Record], form: str, columns: Sequence[str]) -> None:
    """As `/format:list`, or as `/format:table` with two heading lines."""
    if form == "list":
        for number, record in enumerate(records):
            if number:
                output.say()
            print_record(record)
        return
    rows = [[_text(record[column]) for column in columns] for record in records]
    widths = [max(map(len, column)) for column in zip(columns, *rows, strict=True)]
    for row in (columns, ["-" * width for width in widths], *rows):
        output.say(" ".join(map(str.ljust, row, widths)).rstrip())
