"""What the head remembers of its callers."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class AccessState:
    # When each request was answered, and how, for a caller who repeats it.
    replies: dict[str, tuple[float, bytes]] = field(default_factory=dict)
