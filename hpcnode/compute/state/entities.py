"""What the node's core keeps about the jobs, pools and leases that it holds."""

from bisect import bisect_right
from itertools import accumulate
from math import inf

from hpcnode.compute.state.effects import AttemptGrant, Key
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import Resources
from hpcnode.model.specs import Origin
from hpcnode.model.sweep import Item
from hpcnode.protocol import node as wire


class LeasePart:
    """One arrival of a lease, and which of its positions still wait."""

    __slots__ = ("_index_ranks", "_run_ranks", "_run_starts", "job", "lease", "origin", "waiting")

    def __init__(self, lease: wire.Lease, work: wire.Work, waiting: RangeSet) -> None:
        self.lease, self.job, self.waiting = lease, work.job, waiting
        self.origin = work.origins.get(lease.origin) or Origin()
        if lease.indices or lease.items:
            self._run_starts = lease.positions.edges[::2]
            self._run_ranks = [0, *accumulate(b - a for a, b in lease.positions.runs())]
            self._index_ranks = [0, *accumulate(len(range(*piece)) for piece in lease.indices)]

    def __lt__(self, other: "LeasePart") -> bool:
        mine, theirs = self.lease, other.lease
        return (mine.id, mine.positions.edges) < (theirs.id, theirs.positions.edges)

    def index_and_item(self, position: int) -> tuple[int | None, Item | None]:
        lease = self.lease
        if not lease.indices and not lease.items:
            return None, None
        run = bisect_right(self._run_starts, position) - 1
        rank = self._run_ranks[run] + position - self._run_starts[run]
        item = lease.items[rank] if lease.items else None
        if not lease.indices:
            return position + 1, item
        piece = bisect_right(self._index_ranks, rank) - 1
        first, _, step = lease.indices[piece]
        return first + (rank - self._index_ranks[piece]) * step, item


class SlotPool:
    __slots__ = (
        "id",
        "job",
        "mean_seconds",
        "queue",
        "running",
        "share",
        "slots",
        "waiting",
        "waiting_after_work",
    )

    def __init__(self, pool: int, job: "LocalJob", share: Resources) -> None:
        self.id, self.job, self.share = pool, job, share
        self.slots = self.waiting = 0
        self.waiting_after_work = 0  # how many waited after the last `Work`
        self.queue: list[LeasePart] = []  # a heap, from which emptied parts are dropped lazily
        self.running: dict[Key, AttemptGrant] = {}
        self.mean_seconds = inf  # the seconds that an instance has lately taken

    def take_next(self, part: LeasePart) -> int:
        position = part.waiting.first()
        part.waiting.discard(position)
        self.waiting -= 1
        return position

    def note_duration(self, result: wire.Result) -> None:
        seconds = result.ended - result.started
        if result.exit_code is None:
            self.mean_seconds = inf
        elif self.mean_seconds == inf:
            self.mean_seconds = seconds
        else:
            self.mean_seconds += (seconds - self.mean_seconds) / 8


class LocalJob:
    __slots__ = ("deadline", "id", "pools")

    def __init__(self, job: int, deadline: float | None) -> None:
        self.id, self.deadline = job, deadline
        self.pools: dict[int, SlotPool] = {}


class HeldLease:
    """All of one lease that the node answers for: waiting, running or unacknowledged."""

    __slots__ = ("job", "parts", "pool", "positions", "running", "share")

    def __init__(self, job: int, pool: int, share: Resources) -> None:
        self.job, self.pool, self.share = job, pool, share
        self.positions = RangeSet()
        self.running: dict[int, AttemptGrant] = {}
        self.parts: list[LeasePart] = []

    def to_wire(self, lease: int) -> wire.Held:
        held = wire.Held(lease, self.positions.copy(), len(self.running), self.share, self.job)
        if self.parts:
            held.owner, held.name = self.parts[0].job.owner, self.parts[0].job.name
        return held
