"""What is free on a cluster, now or at some later time, without changing the cluster itself."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import copy

from hpcnode.model.resources import NOTHING, Share
from hpcnode.scheduler.eligibility import (
    in_preferred_order,
    is_guest,
    is_paused_for,
    is_ready_for,
    objection,
)
from hpcnode.scheduler.placement import licenses_for
from hpcnode.scheduler.sizing import Sizing
from hpcnode.scheduler.types import (
    Allocation,
    Cluster,
    Demand,
    Holding,
    Machine,
    Need,
    cores_in,
    without,
)

# Given a node and what is free there, the part of it that a job may take.
Fence = Callable[[Machine, Share], Share]

_REARRANGEMENTS = 32


class Room:
    def __init__(self, cluster: Cluster, *, idle: bool = False, any_state: bool = False) -> None:
        """`idle`: as if no job ran. `any_state`: as if every node were Ready."""
        self.cluster, self.machines = cluster, cluster.machines
        self.idle, self.any_state = idle, any_state
        self._is_future = idle  # by when the nodes that are reconnecting will be back
        # Nodes that differ from the cluster's: what is free, the number of jobs, and exclusivity.
        self._changed: dict[str, tuple[Share, int, bool]] = {}
        self._guests: dict[str, Counter[str]] = {}
        self._licenses: dict[str, int] | None = None
        # Nodes that a new job might use, and their free cores: an upper bound on what fits.
        self.open: dict[str, Machine] = (
            dict(self.machines)
            if idle
            else {
                name: machine
                for name, machine in self.machines.items()
                if not machine.exclusive and machine.free.cores > 0 and machine.available
            }
        )
        self.cores = sum([(m.capacity if idle else m.free).cores for m in self.open.values()])

    def later(self) -> "Room":
        """A copy to which running jobs can give back what they hold."""
        room = copy(self)
        room._changed, room._guests = dict(self._changed), dict(self._guests)
        room._licenses = self._licenses and dict(self._licenses)
        room.open = dict(self.machines)
        if not self._is_future:
            room._is_future = True
            for machine in self.machines.values():
                if machine.reconnecting and not machine.exclusive:
                    room.cores += max(machine.free.cores, 0)
        return room

    def _is_ready(self, machine: Machine, demand: Demand) -> bool:
        if machine.reconnecting and self._is_future:
            return not is_paused_for(machine, demand)
        return is_ready_for(machine, demand)

    def state(self, machine: Machine) -> tuple[Share, int, bool]:
        changed = self._changed.get(machine.name)
        if changed is not None:
            return changed
        if self.idle:
            return machine.capacity, 0, False
        return machine.free, len(machine.jobs), machine.exclusive

    @property
    def licenses(self) -> dict[str, int]:
        """How many of each are free."""
        if self._licenses is None:
            self._licenses = free = dict(self.cluster.licenses)
            if free and not self.idle:
                for holding in self.cluster.holdings.values():
                    for name, count in holding.licenses.items():
                        free[name] = free.get(name, 0) - count
        return self._licenses

    def _guests_on(self, machine: Machine) -> Counter[str]:
        """The number of jobs there of each owner who holds a virtual account."""
        if machine.name not in self._guests:
            holdings = self.cluster.holdings
            owners = Counter(holdings[job].demand.owner for job in machine.jobs if job in holdings)
            holders = () if self.idle else machine.account_holders
            self._guests[machine.name] = Counter({owner: owners[owner] or 1 for owner in holders})
        return self._guests[machine.name]

    def lacks_account(self, demand: Demand, machine: Machine) -> bool:
        if self.idle or not is_guest(demand, machine):
            return False
        guests = self._guests_on(machine)
        accounts = machine.spare_accounts + len(machine.account_holders)
        return demand.owner not in guests and len(guests) >= accounts

    def free_for(self, demand: Demand, machine: Machine, *, resident: bool = False) -> Share:
        """What the job could take there. A `resident` holds part of the node already."""
        free, jobs, exclusive = self.state(machine)
        if jobs > resident and (exclusive or demand.exclusive):
            return NOTHING
        if not (self.any_state or self._is_ready(machine, demand)) or objection(machine, demand):
            return NOTHING
        if machine.accounts and not resident and self.lacks_account(demand, machine):
            return NOTHING
        return free

    def take(
        self,
        demand: Demand,
        allocation: Mapping[str, Share],
        licenses: Mapping[str, int],
        resident_on: Iterable[str] = (),
    ) -> None:
        for name, share in allocation.items():
            machine = self.machines[name]
            free, jobs, exclusive = self.state(machine)
            arrives = name not in resident_on
            left = free - share
            self._set(machine, left, jobs + arrives, exclusive or demand.exclusive)
            if demand.exclusive or left.cores <= 0:
                self.open.pop(name, None)
            if arrives and machine.accounts and is_guest(demand, machine):
                self._guests[name] = self._guests_on(machine) + Counter([demand.owner])
        for name, count in licenses.items():
            self.licenses[name] = self.licenses.get(name, 0) - count

    def release(self, holding: Holding) -> None:
        demand = holding.demand
        for name, share in holding.allocation.items():
            if machine := self.machines.get(name):
                free, jobs, exclusive = self.state(machine)
                self._set(machine, free + share, jobs - 1, exclusive and jobs > 1)
                if machine.accounts and is_guest(demand, machine):
                    self._guests[name] = self._guests_on(machine) - Counter([demand.owner])
        for name, count in holding.licenses.items():
            self.licenses[name] = self.licenses.get(name, 0) + count

    def _set(self, machine: Machine, free: Share, jobs: int, exclusive: bool) -> None:
        if machine.available or (machine.reconnecting and self._is_future):
            before, _, was_exclusive = self.state(machine)
            self.cores += 0 if exclusive else max(free.cores, 0)
            self.cores -= 0 if was_exclusive else max(before.cores, 0)
        self._changed[machine.name] = free, jobs, exclusive

    def sizing(
        self,
        demand: Demand,
        holding: Holding | None = None,
        fence: Fence | None = None,
        licenses: Mapping[str, int] | None = None,
    ) -> Sizing:
        """A start on the job's allocation here, inside `fence` and with those free `licenses`."""
        held = holding.allocation if holding else {}
        busy = without(held, holding.spare) if holding else held
        # More on a node where an exclusive task may be running would let other tasks in.
        shut = busy if busy and any(need.alone for need in demand.needs) else ()

        def extra(machine: Machine) -> Share:
            free = self.free_for(demand, machine, resident=machine.name in held)
            if machine.name in shut:
                return NOTHING
            return fence(machine, free) if fence and free else free

        candidates: Iterable[Machine] = self.open.values()
        if demand.nodes.order_by:
            candidates = in_preferred_order(demand.nodes, candidates)
        sizing = Sizing(demand, self.machines, candidates, extra, held, busy)
        for name, count in demand.licenses.items():
            if not count:
                most = (self.licenses if licenses is None else licenses).get(name, 0)
                most += holding.licenses.get(name, 0) if holding else 0
                if demand.by_node:
                    sizing.max_nodes = min(sizing.max_nodes, most)
                else:
                    sizing.max_cores = min(sizing.max_cores, most)
        return sizing

    def find(
        self,
        demand: Demand,
        holding: Holding | None = None,
        *,
        generous: bool = False,
        needs: tuple[Need, ...] | None = None,
        fence: Fence | None = None,
        licenses: Mapping[str, int] | None = None,
    ) -> Allocation | None:
        """What to add to `holding`, if any, so that it covers `needs`, by default the job's."""
        needs = demand.needs if needs is None else needs
        sizing = self.sizing(demand, holding, fence, licenses)
        if not sizing.complete(needs, generous=generous):
            return None
        if holding is None and sizing.is_over:
            tighter = self._tighten(demand, fence, licenses)
            if tighter is None:
                return None
            sizing = tighter
            if generous:
                sizing.serve_wants()
        more = without(sizing.held, holding.allocation) if holding else sizing.held
        if demand.licenses:
            free = self.licenses if licenses is None else licenses
            if any(
                n > free.get(name, 0) for name, n in more_licenses(demand, holding, more).items()
            ):
                return None
        return more

    def _tighten(
        self, demand: Demand, fence: Fence | None, licenses: Mapping[str, int] | None
    ) -> Sizing | None:
        """The needs fell on different nodes and passed the job's maximum: try other nodes.

        Where even an idle cluster has no nodes that suit all the tasks, the needs win.
        """
        tried: set[str] = set()

        def untried(machine: Machine, free: Share) -> Share:
            return NOTHING if machine.name in tried else fence(machine, free) if fence else free

        first = None
        for _ in range(_REARRANGEMENTS):
            sizing = self.sizing(demand, None, untried, licenses)
            if not sizing.complete(demand.needs, generous=False):
                break
            if not sizing.is_over:
                return sizing
            first = first or sizing
            tried.add(next(iter(sizing.held)))
        if first is None or self.idle:
            return first
        best = Room(self.cluster, idle=True)._tighten(demand, None, None)
        return first if best is None or best.is_over else None


def more_licenses(demand: Demand, holding: Holding | None, more: Allocation) -> dict[str, int]:
    """The licences that must be granted along with `more`."""
    if holding is None or not demand.licenses:
        return licenses_for(demand, more)
    return {
        name: count - holding.licenses.get(name, 0)
        for name, count in licenses_for(demand, merged(holding.allocation, more)).items()
        if count > holding.licenses.get(name, 0)
    }


def merged(allocation: Mapping[str, Share], more: Mapping[str, Share]) -> Allocation:
    return {**allocation, **{n: allocation.get(n, NOTHING) + share for n, share in more.items()}}


def least_cores(demand: Demand) -> int:
    """A lower bound on the cores of any allocation that the job can start with."""
    return max([max(need.min_cores, need.min_nodes) for need in demand.needs], default=0)


def is_above_minimum(holding: Holding) -> bool:
    demand = holding.demand
    least_nodes = max([need.min_nodes for need in demand.needs], default=1)
    takes_nodes = demand.exclusive or any(need.unit == "node" for need in demand.needs)
    if takes_nodes and len(holding.allocation) <= least_nodes:
        return False  # it frees nothing that another job could use until it leaves a node
    return bool(demand.needs) and cores_in(holding.allocation) > least_cores(demand)
