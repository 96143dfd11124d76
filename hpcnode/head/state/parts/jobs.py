"""The jobs in memory, and their indexes."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.entities import AwaitedInstances, JobEntry, LeasePool, TaskEntry
from hpcnode.head.state.table import Table
from hpcnode.head.state.timers import Timers
from hpcnode.model.views import JobEvent


class LostJob(Struct):
    """Made after the backup that was restored, and known only from what the nodes held."""

    job: int  # 0: its node is of a release that does not tell
    owner: str  # empty if the node's daemon has restarted since, as is the next
    name: str
    nodes: list[str]
    found_at: float


@dataclass(slots=True)
class Jobs:
    event_sequence: int
    events: deque[JobEvent] = field(default_factory=lambda: deque(maxlen=20_000))
    # All that are not done, and done ones until they are committed.
    by_id: dict[int, JobEntry] = field(default_factory=dict)
    count_of: dict[str, int] = field(default_factory=dict)  # how many of them each owner has
    dependents: dict[int, set[int]] = field(default_factory=dict)
    followers: dict[int, dict[int, JobEntry]] = field(default_factory=dict)  # by `after_each`
    awaited_instances: dict[int, dict[int, AwaitedInstances]] = field(default_factory=dict)
    immediate: set[int] = field(default_factory=set)
    timers: Timers = field(default_factory=Timers)
    lost_by_restore: Table[LostJob] = field(
        default_factory=lambda: Table("lost_by_restore", LostJob)
    )
    to_fail: dict[int, list[TaskEntry]] = field(default_factory=dict)  # dependents, a few a batch

    # What this batch has done. Dicts keep order, so that a replay is exact.
    touched: dict[int, JobEntry] = field(default_factory=dict)
    changed: dict[int, JobEntry] = field(default_factory=dict)
    changed_allocations: dict[int, JobEntry] = field(default_factory=dict)
    changed_tasks: dict[tuple[int, int], TaskEntry] = field(default_factory=dict)
    changed_pools: dict[int, LeasePool] = field(default_factory=dict)
