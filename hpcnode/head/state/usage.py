"""What users have used of the head's disk."""

from dataclasses import dataclass, field

from hpcnode.head.state.records import StoredBytes
from hpcnode.model import limits


@dataclass(slots=True)
class StorageUse:
    free_bytes: int = limits.LARGEST_SIZE  # on the head's disk, as last measured
    disk_is_full: bool = False
    over_quota: dict[str, set[int]] = field(default_factory=dict)  # jobs that wait, by owner
    changed: dict[str, StoredBytes] = field(default_factory=dict)  # in this batch
