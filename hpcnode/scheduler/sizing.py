"""Build up one job's allocation: first what it must hold, then what its tasks can use."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from hpcnode.model.resources import NOTHING, Share
from hpcnode.scheduler.eligibility import matches, node_limit, share_of, socket_cores
from hpcnode.scheduler.fitting import Offer, fit
from hpcnode.scheduler.types import UNBOUNDED, Allocation, Demand, Machine, Need, cores_in


def is_loose(need: Need) -> bool:
    """A job's own count of cores, which any cores anywhere will meet."""
    return (
        need.reserve and need.unit == "core" and need.min_nodes == 1 and need.max_nodes == UNBOUNDED
    )


def fixed_share(need: Need) -> Share | None:
    """The need's one size, if it has only one and may lie on any one node."""
    if need.min_cores != need.max_cores or need.unit != "core" or need.min_nodes > 1:
        return None
    if need.required_nodes or need.alone or need.cores_per_node not in (0, need.min_cores):
        return None
    return share_of(need, need.min_cores)


def place_within(
    need: Need,
    demand: Demand,
    shares: Mapping[str, Share],
    allocation: Mapping[str, Share],
    machines: Mapping[str, Machine],
    max_cores: int,
) -> Allocation | None:
    """Fit the need into `shares`, which are part of the job's `allocation`."""
    required, excluded = need.required_nodes, demand.nodes.excluded
    names: Iterable[str] = required
    if _reaches_past_required(need, machines):
        names = chain(required, (n for n in shares if n not in excluded and n not in required))
    offers = (
        (machine, shares[name], 0)
        for name in names
        if name in shares
        and (machine := machines.get(name))
        and (not need.alone or machine.jobs <= {demand.id})
    )
    # Only the job's own nodes count, or a large node that joined later would strand the task.
    own = (machines[name] for name in allocation if name in machines)
    return fit(need, offers, node_limit(need, demand, own), max_cores)


def _reaches_past_required(need: Need, machines: Mapping[str, Machine]) -> bool:
    """Required nodes are the only ones, unless they are too small even when idle."""
    if not need.required_nodes:
        return True
    required = [machines[name] for name in need.required_nodes if name in machines]
    return need.unit == "core" and sum(m.capacity.cores for m in required) < need.min_cores


class Sizing:
    """`held` grows from what the job has to what it should have.

    `extra` says how much more a node can give. New nodes come from `candidates`, in order.
    """

    def __init__(
        self,
        demand: Demand,
        machines: Mapping[str, Machine],
        candidates: Iterable[Machine],
        extra: Callable[[Machine], Share],
        held: Mapping[str, Share],
        busy: Mapping[str, Share],
    ) -> None:
        self.demand, self.machines, self.candidates = demand, machines, candidates
        self.extra, self.at_first = extra, held
        self.held: Allocation = dict(held)  # a node with an empty share is the job's to draw on
        self.used: Allocation = dict(busy)
        self.cores = cores_in(held) if held else 0
        self.max_cores, self.max_nodes = demand.max_cores, demand.max_nodes
        self.closed: set[str] = set()  # promised to an exclusive task
        self.is_new = not held

    @property
    def nodes(self) -> int:
        return sum(1 for share in self.held.values() if share.cores)

    @property
    def cores_left(self) -> int:
        most = self.max_cores
        if self.demand.max_sockets < UNBOUNDED:
            grains = [socket_cores(self.machines[n]) for n in self.held if n in self.machines]
            most = min(most, self.demand.max_sockets * max(grains, default=1))
        return most - self.cores

    @property
    def nodes_left(self) -> int:
        return UNBOUNDED if self.max_nodes == UNBOUNDED else self.max_nodes - self.nodes

    @property
    def is_over(self) -> bool:
        return self.cores_left < 0 or self.nodes_left < 0

    def _ceiling(self, machine: Machine) -> Share:
        had = self.at_first.get(machine.name)
        return self.extra(machine) if had is None else had + self.extra(machine)

    def _nodes_for(self, need: Need, *, new: bool = True) -> Iterator[Machine]:
        machines, required, wanted = self.machines, need.required_nodes, self.demand.nodes
        if required:
            yield from (machines[name] for name in required if name in machines)
            if not _reaches_past_required(need, machines):
                return
        held = tuple(self.held)
        for name in held:
            if name in machines and name not in wanted.excluded and name not in required:
                yield machines[name]
        if new:
            for machine in self.candidates:
                name = machine.name
                if name not in self.held and name not in required and matches(wanted, machine):
                    yield machine

    def _node_limit(self, need: Need) -> int:
        if need.required_nodes:
            return need.max_nodes or need.max_cores
        among = self.machines.values() if self.candidates else self._nodes_for(need)
        return max(min(node_limit(need, self.demand, among), self.max_nodes), need.min_nodes)

    def _shares_node(self, machine: Machine) -> bool:
        """With other jobs, as happens when an exclusive task is added to a shared job."""
        return machine.name in self.at_first and not machine.jobs <= {self.demand.id}

    def _raise_to(self, name: str, share: Share) -> None:
        had = self.held.get(name)
        if had is not None:
            share = Share(
                max(had.cores, share.cores),
                max(had.memory, share.memory),
                max(had.gpus, share.gpus),
            )
            self.cores -= had.cores
        self.held[name] = share
        self.cores += share.cores

    def _holds(self, need: Need) -> bool:
        place = place_within(need, self.demand, self.held, self.held, self.machines, 0)
        # Whether a waiting job fits must not depend on where its other needs happened to fall,
        # or the start that was promised to it could fail to come.
        is_waiting = not self.at_first
        return place is not None and not (is_waiting and len(place) > self._node_limit(need))

    def cover(self, need: Need, *, stretch: bool = False) -> bool:
        """Make the allocation able to hold the need once the running tasks have ended."""
        if is_loose(need):
            return self._top_up(need, need.max_cores if stretch else need.min_cores)
        held = self.held
        if held and not stretch and self._holds(need):
            return True
        offers: Iterator[Offer] = (
            (machine, self._ceiling(machine), held.get(machine.name, NOTHING).cores)
            for machine in self._nodes_for(need)
            if not (need.alone and self._shares_node(machine))
        )
        place = fit(need, offers, self._node_limit(need), self.max_cores if stretch else 0)
        self.hold(place or {})
        return place is not None

    def hold(self, place: Mapping[str, Share]) -> None:
        for name, share in place.items():
            self._raise_to(name, share)

    def _top_up(self, need: Need, cores: int) -> bool:
        cores = max(min(cores, self.max_cores), need.min_cores)
        if self.cores < cores:
            for machine in self._nodes_for(need):
                had = self.held.get(machine.name, NOTHING).cores
                more = min(self._ceiling(machine).cores - had, cores - self.cores)
                if more > 0:
                    self._raise_to(machine.name, Share(had + more))
                    if self.cores >= cores:
                        break
        return self.cores >= need.min_cores

    def stretch(self, need: Need) -> None:
        """Widen the job's own reservation, unless that would pass the job's maximum."""
        if self.demand.until_canceled:
            held, cores, was_over = dict(self.held), self.cores, self.is_over
            self.cover(need, stretch=True)
            if (self.is_over and not was_over) or self._width(need, self.held) <= self._width(
                need, held
            ):
                self.held, self.cores = held, cores

    def _width(self, need: Need, held: Allocation) -> int:
        place = place_within(need, self.demand, held, held, self.machines, UNBOUNDED) or {}
        return len(place) if need.unit == "node" else cores_in(place)

    def serve_wants(self) -> None:
        for need, count in self.demand.wants:
            share = fixed_share(need)
            if share and (need.max_cores == 1 or self._node_limit(need) == 1):
                self._serve_alike(need, share, count)
            else:
                for _ in range(count):
                    if not self._serve_one(need):
                        break

    def _serve_alike(self, need: Need, share: Share, count: int) -> None:
        nodes_left = self.nodes_left
        # What the job holds goes first, so that it takes no more while some of that lies idle.
        for may_grow in (False, True):
            for machine in self._nodes_for(need, new=may_grow):
                name = machine.name
                had, used = self.held.get(name, NOTHING), self.used.get(name, NOTHING)
                if not count:
                    return
                if not machine.available or name in self.closed:
                    continue
                cores_left = max(self.cores_left, 0) if may_grow else 0
                if not had.cores and (nodes_left <= 0 or cores_left < share.cores):
                    if name in self.held:
                        continue
                    return
                most = min(count, (had.cores - used.cores + cores_left) // share.cores)
                if most > 0 and (fits := (self._ceiling(machine) - used).times(share, most)):
                    self._use(name, share * fits)
                    nodes_left -= not had.cores
                    count -= fits

    def _serve_one(self, need: Need) -> bool:
        cores_left, nodes_left = max(self.cores_left, 0), max(self.nodes_left, 0)
        idle = self.cores - cores_in(self.used)

        def offers() -> Iterator[Offer]:
            for machine in self._nodes_for(need, new=bool(cores_left and nodes_left)):
                used = self.used.get(machine.name, NOTHING)
                if not machine.available or machine.name in self.closed:
                    continue
                if need.alone and (used or self._shares_node(machine)):
                    continue
                room = self._ceiling(machine) - used
                has = self.held.get(machine.name, NOTHING).cores - used.cores
                yield machine, Share(min(room.cores, has + cores_left), room.memory, room.gpus), has

        for max_cores in (idle + cores_left, 0):
            place = fit(need, offers(), self._node_limit(need), max_cores)
            if place is None:
                return False
            more_cores = more_nodes = 0
            for name, share in place.items():
                had = self.held.get(name, NOTHING).cores
                more_cores += max(self.used.get(name, NOTHING).cores + share.cores - had, 0)
                more_nodes += not had
            if more_cores <= cores_left and more_nodes <= nodes_left:
                for name, share in place.items():
                    self._use(name, share)
                if need.alone:
                    self.closed.update(place)
                return True
        return False

    def _use(self, name: str, share: Share) -> None:
        self.used[name] = used = self.used.get(name, NOTHING) + share
        self._raise_to(name, used)

    def complete(self, needs: Iterable[Need], *, generous: bool) -> bool:
        """Cover `needs`; if `generous`, go on toward the maximum. False if one is not covered."""
        wanted = {need for need, _ in self.demand.wants} if generous and self.is_new else ()
        last = None
        for need in needs:
            if is_loose(need):
                last = need  # so that its cores lie where the tasks can use them
            elif not self.cover(need, stretch=need in wanted):
                return False
            elif generous and need.reserve:
                self.stretch(need)
        if generous:
            self.serve_wants()
        return last is None or self.cover(last, stretch=generous)
