"""What the policy is shown, and what it answers. It changes none of what it is shown."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.model.gpus import WHOLE_CARD, Card, CardChoice
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.settings.sharing import NodeOwner
from hpcnode.model.states import Wait
from hpcnode.model.units import Span
from hpcnode.model.who import ANYONE, JobNames
from hpcnode.scheduler.rules.limit_set import Allowance, Charged, LimitSet
from hpcnode.scheduler.rules.parking import HeldBack, Parking
from hpcnode.scheduler.rules.periods import Timeline
from hpcnode.scheduler.rules.policy import Policy

UNBOUNDED = 1 << 40
_CLASSIC = Policy()

Placement = dict[str, Resources]  # by node, the preferred one first


class Requirement(Struct, frozen=True, kw_only=True, cache_hash=True, gc=False):
    """What one task instance, or a job for itself, must have at one time.

    It starts at its minimum, on the first nodes that will do, and stretches toward its maximum.
    With `unit` "node" it takes all the cores of each of its nodes, and with "socket" whole
    sockets, which the two core counts then count. With "node" they are ignored.
    """

    min_cores: int = 1
    max_cores: int = 1
    min_nodes: int = 1
    max_nodes: int = 0  # 0: one node if any is large enough for `max_cores`, else as many as needed
    unit: str = "core"
    core_step: int = 1  # cores on each node are a multiple of this
    cores_per_node: int = 0  # exactly this many on each node, if set
    max_cores_per_node: int = UNBOUNDED
    fills_nodes: bool = False  # the first nodes take what they can, and not an even share
    per_node: Resources = NOTHING  # on each of its nodes, beside the cores
    cards: CardChoice | None = None  # which GPUs; `per_node` has only their least count
    memory_per_core: int = 0
    required_nodes: tuple[str, ...] = ()  # all of these, whatever the job's filter says
    exclusive: bool = False  # an exclusive task: it takes all that its job holds on its nodes
    in_container: bool = False
    newer_option: str = ""  # see `TaskSpec.newer_option`
    job_level: bool = False  # the job's own: held up to its maximum though no task wants it

    @property
    def has_further_nodes(self) -> bool:
        """Whether it always lies on more nodes than the required ones."""
        return self.min_nodes > len(self.required_nodes)


class NodeFilter(Struct, frozen=True, kw_only=True, cache_hash=True, gc=False):
    """Which nodes a job may use, and which it prefers."""

    asked: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    any_group: bool = False
    cores: Span | None = None
    memory_mib: Span | None = None
    arch: str = ""
    os: str = ""
    app: str = ""
    named: frozenset[str] = frozenset()  # by the job itself, as asked or required nodes
    order_by: tuple[str, ...] = ()  # memory, cores, -memory, -cores


@dataclass(slots=True)
class NodeInfo:
    """An approved node."""

    name: str
    capacity: Resources
    free: Resources
    speed: int = 0
    sockets: int = 1
    arch: str = ""
    os: str = ""
    groups: frozenset[str] = frozenset()
    available: bool = True  # reachable and without a fault
    reconnecting: bool = False  # not available, yet expected back: promised starts count on it
    is_asleep: bool = False  # and so `reconnecting`
    paused: bool = False  # takes only administrators' jobs that name it
    jobs: set[int] = field(default_factory=set)  # that hold part of it
    exclusive: bool = False  # one of those shares it with nobody
    dedicated_to: frozenset[str] = frozenset()  # if any: takes only these applications' jobs
    only_user: str = ""
    cards: tuple[Card, ...] = ()  # the GPUs that may be chosen by id
    owner: NodeOwner | None = None
    has_container_runtime: bool = False
    can_preempt: bool = True  # release 0.1.0 cannot
    knows_newer_options: bool = True  # nor this
    # Virtual accounts. A guest is an owner from another site, or one listed in `unknown_users`.
    # A guest needs an account: one that it holds here already, or one of the spare ones.
    accounts: int = 0
    spare_accounts: int = 0
    account_holders: set[str] = field(default_factory=set)
    unknown_users: set[str] = field(default_factory=set)

    def occupy(self, demand: "Demand", amount: Resources) -> None:
        self.free -= amount
        self.jobs.add(demand.id)
        self.exclusive |= demand.exclusive


@dataclass(slots=True)
class Demand:
    """A job, as far as allocation cares."""

    id: int
    # The allocation must at all times be able to hold each of these, one at a time.
    requirements: tuple[Requirement, ...]
    # Instances that could run now and have no slot: held at the same time, as far as may be.
    wants: tuple[tuple[Requirement, int], ...] = ()
    max_cores: int = UNBOUNDED
    max_nodes: int = UNBOUNDED
    owner: str = ""
    names: JobNames = ANYONE  # what a `Who` is matched against
    foreign: bool = False
    admin: bool = False
    rank: int = 2  # of its priority
    runtime: float | None = None
    exclusive: bool = False
    licenses: Mapping[str, int] = field(default_factory=dict)  # 0: one a core (or whole node)
    nodes: NodeFilter = field(default_factory=NodeFilter)
    max_sockets: int = UNBOUNDED
    until_canceled: bool = False
    reservation: str = ""  # the one that it runs in
    longest_attempt: float | None = None  # if each of its tasks has a time limit
    sharer: str = ""  # whose fair share it counts toward: its owner's, alone or in a project
    queued_at: float = 0.0
    sequence: int = 0  # its place among jobs of its priority
    by_node: bool = False  # it is sized in whole nodes, so a licence count of 0 follows those
    newer_option: str = ""  # of one of its tasks
    uses_containers: bool = False  # any task may get any of its nodes, so all need a runtime
    preemptible: bool = False
    was_preempted: bool = False
    borrows: bool = False  # set only on a copy, for the search for a loan


class Loan(Struct, frozen=True, omit_defaults=True):
    """A job has borrowed all that it holds beyond `own`. It is stored."""

    since: float
    own: Placement = {}  # what it held in the ordinary way when it last borrowed
    due: float | None = None  # once it is being pre-empted: when the grace ends


@dataclass(slots=True)
class Allocation:
    """What a running job holds."""

    demand: Demand
    held: Placement
    ends_at: float | None  # by its time limit
    spare: Placement = field(default_factory=dict)  # no task uses it; nodes with none left out
    licenses: Resources = NOTHING  # they belong to no node
    # The newest job when a task was last added. If that task needs more than the job holds, it
    # queues behind the jobs of its priority up to this one, whose promised starts it must keep.
    behind: int = 0
    loan: Loan | None = None


class Standing(Struct, frozen=True, gc=False):
    """Of one sharer, under fair share."""

    weight: float = 1.0
    usage: float = 0.0  # recent core seconds, divided by the weight


@dataclass(slots=True)
class Holding:
    """One job's part in an allowance."""

    demand: Demand
    placement: Mapping[str, Resources]
    amount: Resources
    ends_at: float | None


@dataclass(slots=True)
class InUse:
    """An allowance's running jobs, and their sums."""

    now: float
    holdings: dict[int, Holding] = field(default_factory=dict)
    amount: Resources = NOTHING
    # Hours that jobs with a time limit may still use. They are kept for them.
    core_seconds: float = 0.0
    gpu_seconds: float = 0.0
    _nodes: Counter[str] | None = None

    def put(self, holding: Holding) -> None:
        self.pop(holding.demand.id)
        self.holdings[holding.demand.id] = holding
        self.amount += holding.amount
        self._count(holding, 1)

    def pop(self, job: int) -> Holding | None:
        holding = self.holdings.pop(job, None)
        if holding:
            self.amount -= holding.amount
            self._count(holding, -1)
        return holding

    def _count(self, holding: Holding, sign: int) -> None:
        if holding.ends_at is not None and holding.ends_at > self.now:
            seconds = sign * (holding.ends_at - self.now)
            self.core_seconds += holding.amount.cores * seconds
            self.gpu_seconds += holding.amount.gpus * seconds / WHOLE_CARD
        if self._nodes is not None:
            self._nodes.update(dict.fromkeys(holding.placement, sign))

    def copy_at(self, now: float, *, with_hours: bool) -> "InUse":
        other = InUse(now, dict(self.holdings), self.amount)
        if with_hours:
            for holding in self.holdings.values():
                other._count(holding, 1)
        return other

    def nodes(self) -> set[str]:
        if self._nodes is None:
            self._nodes = Counter(n for each in self.holdings.values() for n in each.placement)
        return {name for name, jobs in self._nodes.items() if jobs}


@dataclass(slots=True)
class KeptSums:
    """What each allowance has in use, from pass to pass, since few jobs change between two."""

    allocations: Mapping[int, Allocation]  # the head's own; a copy of them is summed anew
    in_use: dict[Allowance, InUse] = field(default_factory=dict)
    counted: dict[int, tuple[Allowance, ...]] = field(default_factory=dict)  # by job
    changed: set[int] | None = None  # jobs to count again; None for all

    def note_change(self, job: int) -> None:
        if self.changed is not None:
            self.changed.add(job)
            if len(self.changed) > len(self.counted) + 1000:
                self.forget()

    def forget(self) -> None:
        self.in_use, self.counted, self.changed = {}, {}, None


@dataclass(slots=True)
class LimitsInForce:
    """What the head shows a pass of the limits."""

    limits: LimitSet
    now: float
    parking: Parking = field(default_factory=Parking)
    charged: Callable[[Allowance], Charged] = lambda allowance: Charged()
    period_ends: Mapping[str, float] = field(default_factory=dict)
    # Loans count too, though the ordinary pass is not shown them.
    loans: Mapping[int, Allocation] = field(default_factory=dict)
    kept: KeptSums | None = None


@dataclass(slots=True)
class ClusterSnapshot:
    """The nodes and the running jobs, as one pass sees them."""

    nodes: Mapping[str, NodeInfo]  # in the order in which they are tried
    allocations: Mapping[int, Allocation]
    wants_more: Sequence[int] = ()  # running jobs that may grow, in queue order
    licenses: Mapping[str, int] = field(default_factory=dict)  # the size of each pool
    lookahead: int = -1
    limits: LimitsInForce | None = None  # if there is any
    timeline: Timeline | None = None  # if there is any reservation
    in_reservations: Callable[[], Sequence[Demand]] = tuple  # waiting jobs that name one, in order
    policy: Policy = _CLASSIC
    has_owners: bool = False  # some node may have one
    borrowers: Collection[int] = ()  # the running jobs that have a loan
    claims: Sequence["Claim"] = ()  # of the last plan, as far as their jobs still want them
    standings: Callable[[], Mapping[str, Standing]] = dict  # of all whose jobs run or wait


@dataclass(slots=True)
class Assignment:
    """Start a waiting job, or add to what a running one holds."""

    job: int
    placement: Placement
    licenses: Resources = NOTHING
    backfilled: bool = False


@dataclass(slots=True)
class Claim:
    """An assignment that must wait until the processes of pre-empted jobs are gone."""

    demand: Demand
    assignment: Assignment
    awaits: list[int]


@dataclass(slots=True)
class Reason:
    """Why a job waits, from the decision that left it waiting."""

    kind: Wait
    short: str  # a few words, for a list
    sentence: str  # what is short and who holds it
    advice: str = ""  # what change would start it sooner
    expected_start: float | None = None


@dataclass(slots=True)
class Plan:
    assignments: list[Assignment] = field(default_factory=list)
    yielding: set[int] = field(default_factory=set)  # shrink toward the minimum as instances end
    reasons: dict[int, Reason] = field(default_factory=dict)
    vacate: dict[int, frozenset[str]] = field(default_factory=dict)  # nodes wanted from each
    leaving: set[int] = field(default_factory=set)  # of those, shrink to nothing and queue again
    gives_way_to: dict[int, list[int]] = field(default_factory=dict)  # a job, and those sweeps
    outranked: set[int] = field(default_factory=set)  # waiting jobs to which no sweep need give way
    is_partial: bool = False  # shares were held back, which another pass may hand out
    held_back: Sequence[HeldBack] = ()  # by limits, until a running job holds less
    unplaceable: Sequence[int] = ()  # even on idle nodes; listed only if there are reservations
    head_job: int | None = None  # if the pass went far enough to find one
    loans: list[Assignment] = field(default_factory=list)
    converted: list[int] = field(default_factory=list)  # loans that become ordinary allocations
    claims: list[Claim] = field(default_factory=list)
    preempted: dict[int, int] = field(default_factory=dict)  # and the job for which each is


def total(placement: Mapping[str, Resources]) -> Resources:
    return sum(placement.values(), NOTHING)


def cores_in(placement: Mapping[str, Resources]) -> int:
    return sum([amount.cores for amount in placement.values()])


def without(placement: Mapping[str, Resources], part: Mapping[str, Resources]) -> Placement:
    """What is left of `placement`. Nodes with nothing left are left out."""
    return {
        name: rest
        for name, amount in placement.items()
        if (rest := amount - part[name] if name in part else amount)
    }


def merged(placement: Mapping[str, Resources], more: Mapping[str, Resources]) -> Placement:
    result = dict(placement)
    for name, amount in more.items():
        result[name] = result[name] + amount if name in result else amount
    return result
