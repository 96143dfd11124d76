"""What the node's core keeps about the jobs, pools and leases that it holds."""

from bisect import bisect_right
from itertools import accumulate
from math import inf

from hpcnode.compute.state.effects import Grant, Key
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import Resources
from hpcnode.model.specs import Origin
from hpcnode.protocol import node as wire


class Batch:
    """One arrival of a lease, and which of its positions still wait."""

    __slots__ = ("_index_ranks", "_run_ranks", "_run_starts", "job", "lease", "origin", "waiting")

    def __init__(self, lease: wire.Lease, work: wire.Work, waiting: RangeSet) -> None:
        self.lease, self.job, self.waiting = lease, work.job, waiting
        self.origin = work.origins.get(lease.origin) or Origin()
        if lease.indices or lease.items:
            self._run_starts = lease.positions.edges[::2]
            self._run_ranks = [0, *accumulate(b - a for a, b in lease.positions.runs())]
            self._index_ranks = [0, *accumulate(len(range(*part)) for part in lease.indices)]

    def __lt__(self, other: "Batch") -> bool:
        mine, theirs = self.lease, other.lease
        return (mine.id, mine.positions.edges) < (theirs.id, theirs.positions.edges)

    def index_and_item(self, position: int) -> tuple[int | None, str | None]:
        lease = self.lease
        if not lease.indices and not lease.items:
            return None, None
        run = bisect_right(self._run_starts, position) - 1
        rank = self._run_ranks[run] + position - self._run_starts[run]
        item = lease.items[rank] if lease.items else None
        if not lease.indices:
            return position + 1, item
        part = bisect_right(self._index_ranks, rank) - 1
        first, _, step = lease.indices[part]
        return first + (rank - self._index_ranks[part]) * step, item


class Pool:
    __slots__ = ("id", "job", "pace", "queue", "running", "share", "slots", "stocked", "waiting")

    def __init__(self, pool: int, job: "Job", share: Resources) -> None:
        self.id, self.job, self.share = pool, job, share
        self.slots = self.waiting = 0
        self.stocked = 0  # how many waited after the last `Work`
        self.queue: list[Batch] = []  # a heap, from which emptied batches are dropped lazily
        self.running: dict[Key, Grant] = {}
        self.pace = inf  # the seconds that an instance has lately taken

    def take_next(self, batch: Batch) -> int:
        position = batch.waiting.first()
        batch.waiting.discard(position)
        self.waiting -= 1
        return position

    def note_pace(self, result: wire.Result) -> None:
        seconds = result.ended - result.started
        if result.exit_code is None or self.pace == inf:
            self.pace = inf if result.exit_code is None else seconds
        else:
            self.pace += (seconds - self.pace) / 8


class Job:
    __slots__ = ("deadline", "id", "pools")

    def __init__(self, job: int, deadline: float | None) -> None:
        self.id, self.deadline = job, deadline
        self.pools: dict[int, Pool] = {}


class Holding:
    """All of one lease that the node answers for: waiting, running or unacknowledged."""

    __slots__ = ("batches", "job", "pool", "positions", "running", "share")

    def __init__(self, job: int, pool: int, share: Resources) -> None:
        self.job, self.pool, self.share = job, pool, share
        self.positions = RangeSet()
        self.running: dict[int, Grant] = {}
        self.batches: list[Batch] = []

    def on_the_wire(self, lease: int) -> wire.Held:
        held = wire.Held(lease, self.positions.copy(), len(self.running), self.share, self.job)
        if self.batches:
            held.owner, held.name = self.batches[0].job.owner, self.batches[0].job.name
        return held
