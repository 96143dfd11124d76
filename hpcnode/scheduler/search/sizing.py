"""Build up one job's allocation: first what it must hold, then what its tasks can use."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from msgspec.structs import replace

from hpcnode.model.resources import NOTHING, Resources
from hpcnode.scheduler.search.eligibility import matches, node_limit, resources_of, socket_cores
from hpcnode.scheduler.search.fitting import NodeOffer, fit
from hpcnode.scheduler.types import UNBOUNDED, Demand, NodeInfo, Placement, Requirement, cores_in


def takes_any_cores(requirement: Requirement) -> bool:
    """A job's own count of cores, which any cores anywhere will meet."""
    return (
        requirement.job_level
        and requirement.unit == "core"
        and requirement.min_nodes == 1
        and requirement.max_nodes == UNBOUNDED
    )


def fixed_size(requirement: Requirement) -> Resources | None:
    """The requirement's one size, if it has only one and may lie on any one node."""
    if (
        requirement.min_cores != requirement.max_cores
        or requirement.unit != "core"
        or requirement.min_nodes > 1
        or requirement.cards  # Each instance has cards of its own.
    ):
        return None
    if (
        requirement.required_nodes
        or requirement.exclusive
        or requirement.max_cores_per_node < requirement.min_cores
        or requirement.cores_per_node not in (0, requirement.min_cores)
    ):
        return None
    return resources_of(requirement, requirement.min_cores)


def place_within(
    requirement: Requirement,
    demand: Demand,
    amounts: Mapping[str, Resources],
    placement: Mapping[str, Resources],
    nodes: Mapping[str, NodeInfo],
    max_cores: int,
) -> Placement | None:
    """Fit the requirement into `amounts`, which are part of the job's `placement`."""
    required, excluded = requirement.required_nodes, demand.nodes.excluded
    names: Iterable[str] = required
    if _reaches_past_required(requirement, nodes):
        names = chain(required, (n for n in amounts if n not in excluded and n not in required))
    offers = (
        (node, amounts[name], 0)
        for name in names
        if name in amounts
        and (node := nodes.get(name))
        and (not requirement.exclusive or node.jobs <= {demand.id})
    )
    # Only the job's own nodes count, or a large node that joined later would strand the task.
    own = (nodes[name] for name in placement if name in nodes)
    return fit(requirement, offers, node_limit(requirement, demand, own), max_cores)


def _reaches_past_required(requirement: Requirement, nodes: Mapping[str, NodeInfo]) -> bool:
    """Required nodes are the only ones, unless they are too small even when idle."""
    if requirement.has_further_nodes:
        return True
    required = [nodes[name] for name in requirement.required_nodes if name in nodes]
    cores = sum(min(node.capacity.cores, requirement.max_cores_per_node) for node in required)
    return requirement.unit == "core" and cores < requirement.min_cores


class Sizing:
    """`held` grows from what the job has to what it should have.

    `extra` says how much more a node can give. New nodes come from `candidates`, in order.
    """

    def __init__(
        self,
        demand: Demand,
        nodes: Mapping[str, NodeInfo],
        candidates: Iterable[NodeInfo],
        extra: Callable[[NodeInfo], Resources],
        held: Mapping[str, Resources],
        busy: Mapping[str, Resources],
    ) -> None:
        self.demand, self.nodes, self.candidates = demand, nodes, candidates
        self.extra, self.at_first = extra, held
        self.held: Placement = dict(held)  # a node with an empty amount is the job's to draw on
        self.used: Placement = dict(busy)
        self.cores = cores_in(held) if held else 0
        self.max_cores, self.max_nodes = demand.max_cores, demand.max_nodes
        self.closed: set[str] = set()  # promised to an exclusive task
        self.is_new = not held

    @property
    def node_count(self) -> int:
        return sum(1 for amount in self.held.values() if amount.cores)

    @property
    def cores_left(self) -> int:
        most = self.max_cores
        if self.demand.max_sockets < UNBOUNDED:
            grains = [socket_cores(self.nodes[n]) for n in self.held if n in self.nodes]
            most = min(most, self.demand.max_sockets * max(grains, default=1))
        return most - self.cores

    @property
    def nodes_left(self) -> int:
        return UNBOUNDED if self.max_nodes == UNBOUNDED else self.max_nodes - self.node_count

    @property
    def is_over(self) -> bool:
        return self.cores_left < 0 or self.nodes_left < 0

    def _ceiling(self, node: NodeInfo) -> Resources:
        had = self.at_first.get(node.name)
        return self.extra(node) if had is None else had + self.extra(node)

    def _nodes_for(self, requirement: Requirement, *, new: bool = True) -> Iterator[NodeInfo]:
        nodes, required, wanted = self.nodes, requirement.required_nodes, self.demand.nodes
        if required:
            yield from (nodes[name] for name in required if name in nodes)
            if not _reaches_past_required(requirement, nodes):
                return
        held = tuple(self.held)
        for name in held:
            if name in nodes and name not in wanted.excluded and name not in required:
                yield nodes[name]
        if new:
            for node in self.candidates:
                name = node.name
                if name not in self.held and name not in required and matches(wanted, node):
                    yield node

    def _node_limit(self, requirement: Requirement) -> int:
        if requirement.required_nodes:
            return requirement.max_nodes or requirement.max_cores
        among = self.nodes.values() if self.candidates else self._nodes_for(requirement)
        return max(
            min(node_limit(requirement, self.demand, among), self.max_nodes), requirement.min_nodes
        )

    def _shares_node(self, node: NodeInfo) -> bool:
        """With other jobs, as happens when an exclusive task is added to a shared job."""
        return node.name in self.at_first and not node.jobs <= {self.demand.id}

    def _raise_to(self, name: str, amount: Resources) -> None:
        had = self.held.get(name)
        if had is not None:
            amount |= had
            self.cores -= had.cores
        self.held[name] = amount
        self.cores += amount.cores

    def _holds(self, requirement: Requirement) -> bool:
        place = place_within(requirement, self.demand, self.held, self.held, self.nodes, 0)
        # Whether a waiting job fits must not depend on where its other requirements fell,
        # or the start that was promised to it could fail to come.
        is_waiting = not self.at_first
        return place is not None and not (is_waiting and len(place) > self._node_limit(requirement))

    def cover(self, requirement: Requirement, *, stretch: bool = False) -> bool:
        """Make the allocation able to hold the requirement once the running tasks have ended."""
        if takes_any_cores(requirement):
            return self._top_up(
                requirement, requirement.max_cores if stretch else requirement.min_cores
            )
        held = self.held
        if held and not stretch and self._holds(requirement):
            return True
        offers: Iterator[NodeOffer] = (
            (node, self._ceiling(node), held.get(node.name, NOTHING).cores)
            for node in self._nodes_for(requirement)
            if not (requirement.exclusive and self._shares_node(node))
        )
        place = fit(
            requirement, offers, self._node_limit(requirement), self.max_cores if stretch else 0
        )
        self.hold(place or {})
        return place is not None

    def hold(self, place: Mapping[str, Resources]) -> None:
        for name, amount in place.items():
            self._raise_to(name, amount)

    def _top_up(self, requirement: Requirement, cores: int) -> bool:
        cores = max(min(cores, self.max_cores), requirement.min_cores)
        if self.cores < cores:
            for node in self._nodes_for(requirement):
                had = self.held.get(node.name, NOTHING).cores
                more = min(self._ceiling(node).cores - had, cores - self.cores)
                if more > 0:
                    self._raise_to(node.name, Resources(had + more))
                    if self.cores >= cores:
                        break
        return self.cores >= requirement.min_cores

    def stretch(self, requirement: Requirement) -> None:
        """Widen the job's own requirement, unless that would pass the job's maximum."""
        if self.demand.until_canceled:
            held, cores, was_over = dict(self.held), self.cores, self.is_over
            self.cover(requirement, stretch=True)
            went_over = self.is_over and not was_over
            if went_over or self._width(requirement, self.held) <= self._width(requirement, held):
                self.held, self.cores = held, cores

    def _width(self, requirement: Requirement, held: Placement) -> int:
        place = place_within(requirement, self.demand, held, held, self.nodes, UNBOUNDED) or {}
        return len(place) if requirement.unit == "node" else cores_in(place)

    def serve_wants(self) -> None:
        for requirement, count in self.demand.wants:
            amount = fixed_size(requirement)
            if amount and (requirement.max_cores == 1 or self._node_limit(requirement) == 1):
                self._serve_alike(requirement, amount, count)
            else:
                for _ in range(count):
                    if not self._serve_one(requirement):
                        break

    def _serve_alike(self, requirement: Requirement, amount: Resources, count: int) -> None:
        nodes_left = self.nodes_left
        # What the job holds goes first, so that it takes no more while some of that lies idle.
        for may_grow in (False, True):
            for node in self._nodes_for(requirement, new=may_grow):
                name = node.name
                had, used = self.held.get(name, NOTHING), self.used.get(name, NOTHING)
                if not count:
                    return
                if not node.available or name in self.closed:
                    continue
                cores_left = max(self.cores_left, 0) if may_grow else 0
                if not had.cores and (nodes_left <= 0 or cores_left < amount.cores):
                    if name in self.held:
                        continue
                    return
                most = min(count, (had.cores - used.cores + cores_left) // amount.cores)
                if most > 0 and (fits := (self._ceiling(node) - used).how_many_fit(amount, most)):
                    self._use(name, amount * fits)
                    nodes_left -= not had.cores
                    count -= fits

    def _serve_one(self, requirement: Requirement) -> bool:
        cores_left, nodes_left = max(self.cores_left, 0), max(self.nodes_left, 0)
        idle = self.cores - cores_in(self.used)

        def offers() -> Iterator[NodeOffer]:
            for node in self._nodes_for(requirement, new=bool(cores_left and nodes_left)):
                used = self.used.get(node.name, NOTHING)
                if not node.available or node.name in self.closed:
                    continue
                if requirement.exclusive and (used or self._shares_node(node)):
                    continue
                free = self._ceiling(node) - used
                has = self.held.get(node.name, NOTHING).cores - used.cores
                if free.cores > has + cores_left:
                    free = replace(free, cores=has + cores_left)
                yield node, free, has

        for max_cores in (idle + cores_left, 0):
            place = fit(requirement, offers(), self._node_limit(requirement), max_cores)
            if place is None:
                return False
            more_cores = more_nodes = 0
            for name, amount in place.items():
                had = self.held.get(name, NOTHING).cores
                more_cores += max(self.used.get(name, NOTHING).cores + amount.cores - had, 0)
                more_nodes += not had
            if more_cores <= cores_left and more_nodes <= nodes_left:
                for name, amount in place.items():
                    self._use(name, amount)
                if requirement.exclusive:
                    self.closed.update(place)
                return True
        return False

    def _use(self, name: str, amount: Resources) -> None:
        self.used[name] = used = self.used.get(name, NOTHING) + amount
        self._raise_to(name, used)

    def complete(self, requirements: Iterable[Requirement], *, to_maximum: bool) -> bool:
        """Cover `requirements`, and go on if `to_maximum`. False if one is not covered."""
        wanted: set[Requirement] = set()
        if to_maximum and self.is_new and self.demand.wants:
            wanted = {requirement for requirement, _ in self.demand.wants}
        last = None
        for requirement in requirements:
            if takes_any_cores(requirement):
                last = requirement  # so that its cores lie where the tasks can use them
            elif not self.cover(requirement, stretch=requirement in wanted):
                return False
            elif to_maximum and requirement.job_level:
                self.stretch(requirement)
        if to_maximum:
            self.serve_wants()
        return last is None or self.cover(last, stretch=to_maximum)
