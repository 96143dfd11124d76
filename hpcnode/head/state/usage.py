"""What users have used: the head's disk, and the nodes' cores."""

from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.records import StoredBytes
from hpcnode.head.state.table import Table
from hpcnode.model import limits


class RecentUsage(Struct, frozen=True, array_like=True):
    """For fair share. It decays from the moment at which it was last added to."""

    core_seconds: float
    at: float


@dataclass(slots=True)
class UserUsage:
    stored: Table[StoredBytes] = field(default_factory=lambda: Table("storage", StoredBytes))
    file_bytes: Table[int] = field(default_factory=lambda: Table("file_bytes", int))  # staged
    recent: Table[RecentUsage] = field(default_factory=lambda: Table("recent_usage", RecentUsage))
    free_bytes: int = limits.LARGEST_SIZE  # on the head's disk, as last measured
    disk_is_full: bool = False
    over_quota: dict[str, set[int]] = field(default_factory=dict)  # jobs that wait, by owner
