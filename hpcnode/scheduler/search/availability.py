"""What is free on a cluster, now or at some later time, without changing the cluster itself."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.search.eligibility import (
    in_preferred_order,
    is_guest,
    is_kept_from,
    is_paused_for,
    is_ready_for,
    own_nodes_first,
    why_barred,
)
from hpcnode.scheduler.search.free_gpus import beside_free_gpus, uses_gpus
from hpcnode.scheduler.search.limit_caps import NodeCap, within_room
from hpcnode.scheduler.search.limit_sums import Ledger, Room
from hpcnode.scheduler.search.placement import licenses_for
from hpcnode.scheduler.search.reserved_resources import ReservedResources
from hpcnode.scheduler.search.sizing import Sizing
from hpcnode.scheduler.types import (
    Allocation,
    ClusterSnapshot,
    Demand,
    NodeInfo,
    Placement,
    Requirement,
    cores_in,
    merged,
    without,
)

_REARRANGEMENTS = 32


class Availability:
    def __init__(
        self,
        cluster: ClusterSnapshot,
        at: float | None = None,
        *,
        idle: bool = False,
        any_state: bool = False,
    ) -> None:
        """`idle`: as if no job ran. `any_state`: as if every node were Ready and had no owner.

        Reservations count only if the moment is given.
        """
        self.reserved: ReservedResources | None = None
        if cluster.timeline and at is not None:
            self.reserved = ReservedResources(
                cluster.timeline, at, {} if idle else cluster.allocations
            )
        # Copies for a later time share it, and so count on no job's end to make room.
        self.ledger = Ledger(cluster, cluster.limits) if cluster.limits and not idle else None
        self.cluster, self.nodes = cluster, cluster.nodes
        self.idle, self.any_state = idle, any_state
        self._is_future = idle  # by when the nodes that are reconnecting will be back
        # Nodes that differ from the cluster's: what is free, the number of jobs, and exclusivity.
        self._changed: dict[str, tuple[Resources, int, bool]] = {}
        self._guests: dict[str, Counter[str]] = {}
        self._licenses: Resources | None = None
        self.cores_per_free_gpu = 0 if idle else cluster.policy.cores_per_free_gpu
        self._fits_beside_gpus: dict[object, bool] = {}
        # Nodes that a new job might use, and their free cores: an upper bound on what fits.
        self.open: dict[str, NodeInfo] = (
            dict(self.nodes)
            if idle
            else {
                name: node
                for name, node in self.nodes.items()
                if not node.exclusive and node.free.cores > 0 and node.available
            }
        )
        self.cores = sum([(m.capacity if idle else m.free).cores for m in self.open.values()])

    def later(self, at: float | None = None) -> "Availability":
        """A copy to which running jobs can give back what they hold."""
        availability = copy(self)
        availability._changed, availability._guests = dict(self._changed), dict(self._guests)
        availability.open = dict(self.nodes)
        availability.reserved = self.reserved and self.reserved.later(at)
        if not self._is_future:
            availability._is_future = True
            for node in self.nodes.values():
                if node.reconnecting and not node.exclusive:
                    availability.cores += max(node.free.cores, 0)
        return availability

    def move_to(self, at: float) -> None:
        """Search at a later moment from now on."""
        self.reserved = self.reserved and self.reserved.later(at)

    def unreserved(self) -> "Availability":
        """A copy for searches that take no heed of reservations."""
        availability = copy(self)
        availability.reserved = None
        return availability

    def _is_ready(self, node: NodeInfo, demand: Demand) -> bool:
        if node.reconnecting and self._is_future:
            return not is_paused_for(node, demand)
        return is_ready_for(node, demand)

    def state(self, node: NodeInfo) -> tuple[Resources, int, bool]:
        changed = self._changed.get(node.name)
        if changed is not None:
            return changed
        if self.idle:
            return node.capacity, 0, False
        return node.free, len(node.jobs), node.exclusive

    @property
    def licenses(self) -> Resources:
        """Those that are free."""
        if self._licenses is None:
            self._licenses = Resources.of_named(self.cluster.licenses)
            if self.cluster.licenses and not self.idle:
                for allocation in self.cluster.allocations.values():
                    if allocation.licenses.named:
                        self._licenses -= allocation.licenses
        return self._licenses

    def _guests_on(self, node: NodeInfo) -> Counter[str]:
        """The number of jobs there of each owner who holds a virtual account."""
        if node.name not in self._guests:
            allocations = self.cluster.allocations
            owners = Counter(
                allocations[job].demand.owner for job in node.jobs if job in allocations
            )
            holders = () if self.idle else node.account_holders
            self._guests[node.name] = Counter({owner: owners[owner] or 1 for owner in holders})
        return self._guests[node.name]

    def lacks_account(self, demand: Demand, node: NodeInfo, others: Iterable[str] = ()) -> bool:
        """`others` are further guests who hold one there."""
        if self.idle or not is_guest(demand, node):
            return False
        guests = {*self._guests_on(node), *others}
        accounts = node.spare_accounts + len(node.account_holders)
        if demand.owner not in guests:
            return len(guests) >= accounts
        # It may have only a claim to one that is still in use, or a loan that began without one.
        return demand.owner not in node.account_holders and len(guests) > accounts

    def free_for(self, demand: Demand, node: NodeInfo, *, resident: bool = False) -> Resources:
        """What the job could take there. A `resident` holds part of the node already."""
        free, jobs, exclusive = self.state(node)
        if jobs > resident and (exclusive or demand.exclusive):
            return NOTHING
        # Most nodes are plainly Ready, and a search asks this of each.
        is_ready = (node.available and not node.paused) or self._is_ready(node, demand)
        if not (is_ready or self.any_state) or why_barred(node, demand):
            return NOTHING
        if node.owner and not self.any_state and is_kept_from(node, demand, borrows=demand.borrows):
            return NOTHING
        if node.accounts and not resident and self.lacks_account(demand, node):
            return NOTHING
        if free.gpus and self.cores_per_free_gpu and (self.idle or self._leaves_gpus_room(demand)):
            free = beside_free_gpus(self.cores_per_free_gpu, demand, node, free)
        return self.reserved.leaves(demand, node, free) if self.reserved else free

    def admits(
        self, demand: Demand, allocation: Allocation | None, more: Placement, licenses: Resources
    ) -> bool:
        """Whether the job may take just this, in addition to any `allocation`."""
        held = allocation.held if allocation else {}
        for name, amount in more.items():
            node = self.nodes.get(name)
            if not (node and self.free_for(demand, node, resident=name in held).contains(amount)):
                return False
        room = self.ledger and self.ledger.room(demand)
        if room and room.passed_by(merged(held, more)):
            return False
        return not licenses or self.licenses.contains(licenses)

    def _leaves_gpus_room(self, demand: Demand) -> bool:
        """Unless it uses them, or could then never run."""
        times = self.reserved and (demand.reservation, demand.runtime, demand.longest_attempt)
        shape = demand.requirements, demand.nodes, demand.exclusive, demand.max_nodes
        key = shape, demand.names, demand.borrows, times
        if key not in self._fits_beside_gpus:
            self._fits_beside_gpus[key] = not uses_gpus(demand) and self._fits_idle(demand)
        return self._fits_beside_gpus[key]

    def _fits_idle(self, demand: Demand) -> bool:
        """Beside the free GPUs: now, or when some reservation has ended."""
        reserved = self.reserved
        moments: list[float | None] = [None]
        if reserved:
            moments = [reserved.at, *reserved.timeline.ends(reserved.at)]
        for at in moments:
            idle = Availability(self.cluster, at, idle=True)
            # GPUs keep their part before limits and reservations hide any, as in a real search.
            idle.cores_per_free_gpu = self.cores_per_free_gpu
            idle.ledger = self.ledger  # Its limits may leave it only the nodes that GPUs close.
            if idle.find(demand) is not None:
                return True
        return False

    def take(
        self,
        demand: Demand,
        placement: Mapping[str, Resources],
        licenses: Resources,
        resident_on: Iterable[str] = (),
    ) -> None:
        if self.reserved:
            self.reserved.take(demand, placement)
        if self.ledger and not self._is_future:
            self.ledger.take(demand, placement)
        for name, amount in placement.items():
            node = self.nodes[name]
            free, jobs, exclusive = self.state(node)
            arrives = name not in resident_on
            left = free - amount
            self._set(node, left, jobs + arrives, exclusive or demand.exclusive)
            if demand.exclusive or left.cores <= 0:
                self.open.pop(name, None)
            if arrives and node.accounts and is_guest(demand, node):
                self._guests[name] = self._guests_on(node) + Counter([demand.owner])
        if licenses.named:
            self._licenses = self.licenses - licenses

    def release(self, allocation: Allocation) -> None:
        demand = allocation.demand
        if self.reserved:
            self.reserved.release(demand.id)
        for name, amount in allocation.held.items():
            if node := self.nodes.get(name):
                free, jobs, exclusive = self.state(node)
                self._set(node, free + amount, jobs - 1, exclusive and jobs > 1)
                if node.accounts and is_guest(demand, node):
                    self._guests[name] = self._guests_on(node) - Counter([demand.owner])
        if allocation.licenses.named:
            self._licenses = self.licenses + allocation.licenses

    def _set(self, node: NodeInfo, free: Resources, jobs: int, exclusive: bool) -> None:
        if node.available or (node.reconnecting and self._is_future):
            before, _, was_exclusive = self.state(node)
            self.cores += 0 if exclusive else max(free.cores, 0)
            self.cores -= 0 if was_exclusive else max(before.cores, 0)
        self._changed[node.name] = free, jobs, exclusive

    def sizing(
        self,
        demand: Demand,
        allocation: Allocation | None = None,
        cap: NodeCap | None = None,
        licenses: Resources | None = None,
        *,
        own_first: bool = True,
    ) -> Sizing:
        """A start on the job's allocation here, inside `cap` and with those free `licenses`."""
        held = allocation.held if allocation else {}
        busy = without(held, allocation.spare) if allocation else held
        # More on a node where an exclusive task may be running would let other tasks in.
        is_shut = bool(busy) and any(each.exclusive for each in demand.requirements)

        def extra(node: NodeInfo) -> Resources:
            free = self.free_for(demand, node, resident=node.name in held)
            if is_shut and node.name in busy:
                return NOTHING
            return cap(node, free) if cap and free else free

        candidates: Iterable[NodeInfo] = self.open.values()
        if demand.nodes.order_by:
            candidates = in_preferred_order(demand.nodes, candidates)
        elif own_first and self.cluster.has_owners:
            candidates = own_nodes_first(demand, candidates)
        sizing = Sizing(demand, self.nodes, candidates, extra, held, busy)
        for name, count in demand.licenses.items():
            if not count:
                most = (self.licenses if licenses is None else licenses).count(name)
                most += allocation.licenses.count(name) if allocation else 0
                if demand.by_node:
                    sizing.max_nodes = min(sizing.max_nodes, most)
                else:
                    sizing.max_cores = min(sizing.max_cores, most)
        return sizing

    def find(
        self,
        demand: Demand,
        allocation: Allocation | None = None,
        *,
        to_maximum: bool = False,
        requirements: tuple[Requirement, ...] | None = None,
        cap: NodeCap | None = None,
        licenses: Resources | None = None,
    ) -> Placement | None:
        """What to add to `allocation`, if any, to cover `requirements`, by default the job's."""
        requirements = demand.requirements if requirements is None else requirements
        room = self.ledger and self.ledger.room(demand)
        if not room:
            return self._search(allocation, to_maximum, requirements, licenses, demand, cap)
        search = partial(self._search, allocation, to_maximum, requirements, licenses)
        found = within_room(room, demand, allocation.held if allocation else {}, cap, search)
        if found is None and to_maximum and allocation is None:
            # With the same cores, its maximum may take more memory than its minimum does.
            return self.find(demand, requirements=requirements, cap=cap, licenses=licenses)
        return found

    def find_within(self, room: Room, demand: Demand) -> Placement | None:
        """Where a new job's minimum would lie, had it this room under its limits."""
        search = partial(self._search, None, False, demand.requirements, None)
        return within_room(room, demand, {}, None, search)

    def _search(
        self,
        allocation: Allocation | None,
        to_maximum: bool,
        requirements: tuple[Requirement, ...],
        licenses: Resources | None,
        demand: Demand,
        cap: NodeCap | None,
    ) -> Placement | None:
        sizing = self.sizing(demand, allocation, cap, licenses)
        if not sizing.complete(requirements, to_maximum=to_maximum):
            return None
        if allocation is None and sizing.is_over:
            tighter = self._tighten(demand, cap, licenses)
            if tighter is None:
                return None
            sizing = tighter
            if to_maximum:
                sizing.serve_wants()
        more = without(sizing.held, allocation.held) if allocation else sizing.held
        if demand.licenses:
            free = self.licenses if licenses is None else licenses
            if not free.contains(more_licenses(demand, allocation, more)):
                return None
        return more

    def _tighten(
        self, demand: Demand, cap: NodeCap | None, licenses: Resources | None
    ) -> Sizing | None:
        """The requirements fell on different nodes and passed the job's maximum: try other nodes.

        Where even an idle cluster has no nodes that suit all the tasks, the requirements win.
        """
        found = self._rearranged(demand, cap, licenses, own_first=True)
        if found and found.is_over and self.cluster.has_owners:
            # It was admitted by a search in the plain order, which tries other sets of nodes.
            plain = self._rearranged(demand, cap, licenses, own_first=False)
            found = plain if plain and not plain.is_over else found
        # An idle search that sees only part of the nodes must answer as a real one would.
        sees_all = self.idle and not (cap or self.reserved or self.cores_per_free_gpu)
        if found is None or not found.is_over or sees_all:
            return found
        idle = Availability(self.cluster, idle=True, any_state=self.any_state)
        best = idle._tighten(demand, None, None)
        return found if best is None or best.is_over else None

    def _rearranged(
        self, demand: Demand, cap: NodeCap | None, licenses: Resources | None, *, own_first: bool
    ) -> Sizing | None:
        """The first arrangement within the job's maximum, or else the first of all."""
        tried: set[str] = set()

        def untried(node: NodeInfo, free: Resources) -> Resources:
            if node.name in tried:
                return NOTHING
            return cap(node, free) if cap else free

        first = None
        for _ in range(_REARRANGEMENTS):
            sizing = self.sizing(demand, None, untried, licenses, own_first=own_first)
            if not sizing.complete(demand.requirements, to_maximum=False):
                break
            if not sizing.is_over:
                return sizing
            first = first or sizing
            tried.add(next(iter(sizing.held)))
        return first


def more_licenses(demand: Demand, allocation: Allocation | None, more: Placement) -> Resources:
    """The licences that must be assigned along with `more`."""
    if allocation is None or not demand.licenses:
        return licenses_for(demand, more)
    return (licenses_for(demand, merged(allocation.held, more)) - allocation.licenses) | NOTHING


def least_cores(demand: Demand) -> int:
    """A lower bound on the cores of any allocation that the job can start with."""
    cores = 0
    for requirement in demand.requirements:
        cores = max(cores, requirement.min_cores, requirement.min_nodes)
    return cores


def is_above_minimum(allocation: Allocation) -> bool:
    demand = allocation.demand
    least_nodes = max([requirement.min_nodes for requirement in demand.requirements], default=1)
    takes_nodes = demand.exclusive or any(
        requirement.unit == "node" for requirement in demand.requirements
    )
    if takes_nodes and len(allocation.held) <= least_nodes:
        return False  # it frees nothing that another job could use until it leaves a node
    return bool(demand.requirements) and cores_in(allocation.held) > least_cores(demand)
