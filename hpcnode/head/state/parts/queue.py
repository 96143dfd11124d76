"""Who waits and who holds what. It is rebuilt from the jobs, so none of it is stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hpcnode.scheduler.queue import JobQueue, PositionOf
from hpcnode.scheduler.rules.periods import Timeline
from hpcnode.scheduler.types import Allocation, Claim, KeptSums, Reason


class ReasonCache:
    """Why and where each job waits: worked out when someone asks, and kept until the next plan."""

    def __init__(self) -> None:
        self._reasons: Mapping[int, Reason] | None = None
        self._positions: PositionOf | None = None

    def get(self, work_out: Callable[[], Mapping[int, Reason]]) -> Mapping[int, Reason]:
        if self._reasons is None:
            self._reasons = work_out()
        return self._reasons

    def positions(self, work_out: Callable[[], PositionOf]) -> PositionOf:
        if self._positions is None:
            self._positions = work_out()
        return self._positions

    def forget(self) -> None:
        self._reasons = self._positions = None


@dataclass(slots=True)
class Queue:
    waiting: JobQueue = field(default_factory=JobQueue)
    allocations: dict[int, Allocation] = field(default_factory=dict)
    sums: KeptSums = field(init=False)
    head_job: int | None = None  # the last that a plan found; no smaller job takes its place
    wants_more: set[int] = field(default_factory=set)
    borrowers: set[int] = field(default_factory=set)  # running jobs that have a loan
    claims: list[Claim] = field(default_factory=list)  # as of the last plan
    yielding: set[int] = field(default_factory=set)
    vacate: dict[int, frozenset[str]] = field(default_factory=dict)  # nodes wanted from those
    leaving: set[int] = field(default_factory=set)  # of those, the ones that give up everything
    idle: set[int] = field(default_factory=set)  # running, with work to do and nothing started
    blockers: set[int] = field(default_factory=set)  # the activation filter holds all behind these
    in_reservations: set[int] = field(default_factory=set)  # those of `waiting` that name one
    timeline: Timeline | None = None  # if there is any reservation
    timeline_due: float = 0.0  # when it must be looked at again
    questions: int = 0  # asked of the activation filter
    replan: bool = True
    plan_from: float = 0.0
    reasons: ReasonCache = field(default_factory=ReasonCache)

    def __post_init__(self) -> None:
        self.sums = KeptSums(self.allocations)

    def note_holding(self, job_id: int, owner: str) -> None:
        """What a running job counts for under the limits has changed."""
        self.sums.note_change(job_id)
        self.waiting.parking.wake(owner)
