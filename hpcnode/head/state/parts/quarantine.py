"""The jobs and nodes that are set aside. Jobs go by id, and nodes by name."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Quarantine:
    """It is not stored, and outlives the states that a roll-back throws away."""

    aside: dict[int | str, str] = field(default_factory=dict)  # with what to tell of each
    suspected_at: dict[int | str, float] = field(default_factory=dict)
    written_off: set[int] = field(default_factory=set)  # cancelled while set aside
