"""The activation filter's answer. Its exit codes are those of Compute Cluster Server."""

from dataclasses import dataclass

from hpcnode.head.events import Event

START, BLOCK_QUEUE, KEEP_RESOURCES, HOLD, FAIL = range(5)


@dataclass(frozen=True, slots=True)
class ActivationAnswered(Event[None]):
    job: int
    question: int
    code: int | None  # `None` if it crashed or timed out
    said: str
