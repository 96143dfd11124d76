"""What users have used: the head's disk, and the nodes' cores."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.records import StoredBytes
from hpcnode.head.state.table import Table
from hpcnode.model import limits
from hpcnode.scheduler.rules.limit_set import Allowance, LimitSet


class RecentUsage(Struct, frozen=True, array_like=True):
    """For fair share. It decays from the moment at which it was last added to."""

    core_seconds: float
    at: float


class PeriodUse(Struct, frozen=True, array_like=True):
    """What an allowance has been charged in the period that began then, on the wall clock."""

    began: float
    core_seconds: float = 0.0
    gpu_seconds: float = 0.0


@dataclass(slots=True)
class UserUsage:
    stored: Table[StoredBytes] = field(default_factory=lambda: Table("storage", StoredBytes))
    file_bytes: Table[int] = field(default_factory=lambda: Table("file_bytes", int))  # staged
    recent: Table[RecentUsage] = field(default_factory=lambda: Table("recent_usage", RecentUsage))
    hours: Table[PeriodUse] = field(default_factory=lambda: Table("hours", PeriodUse))
    limit_set: LimitSet = field(default_factory=LimitSet)
    queued: Counter[Allowance] = field(default_factory=Counter)
    queued_under: dict[int, tuple[Allowance, ...]] = field(default_factory=dict)  # by job
    settled_at: float = 0.0  # when all running jobs were last charged
    today: float = 0.0  # when it began, as every period does with a day
    free_bytes: int = limits.LARGEST_SIZE  # on the head's disk, as last measured
    disk_is_full: bool = False
    over_quota: dict[str, set[int]] = field(default_factory=dict)  # jobs that wait, by owner
