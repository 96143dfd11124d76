"""Which nodes a job may use at all, whatever they hold just now."""

from collections.abc import Iterable

from hpcnode.model.resources import Share
from hpcnode.model.units import Span
from hpcnode.scheduler.types import Demand, Machine, Need, NodeFilter


def matches(wanted: NodeFilter, machine: Machine) -> bool:
    """Whether the job's own terms allow the node."""
    if machine.name in wanted.excluded or (wanted.asked and machine.name not in wanted.asked):
        return False
    if wanted.arch and machine.arch and wanted.arch != machine.arch:
        return False
    if wanted.groups and not (
        wanted.groups & machine.groups if wanted.any_group else wanted.groups <= machine.groups
    ):
        return False
    if wanted.cores and not _within(machine.capacity.cores, wanted.cores):
        return False
    return not wanted.memory_mib or _within(machine.capacity.memory >> 20, wanted.memory_mib)


def _within(amount: int, span: Span) -> bool:
    return (span.low or 0) <= amount <= (span.high or amount)


def is_guest(demand: Demand, machine: Machine) -> bool:
    """Whether the owner needs a virtual account there."""
    return demand.foreign or demand.owner in machine.strangers


def objection(machine: Machine, demand: Demand) -> str:
    """Why the node never takes this job, in words that follow its name; empty if it does."""
    if machine.dedicated_to and demand.nodes.app not in machine.dedicated_to:
        return f"runs only {', '.join(sorted(machine.dedicated_to))}"
    if machine.only_user and (demand.foreign or machine.only_user != demand.owner):
        return f"serves only {machine.only_user}"
    if not machine.accounts and is_guest(demand, machine):
        return f"has no account for {demand.owner}"
    return ""


def is_paused_for(machine: Machine, demand: Demand) -> bool:
    """A Paused node takes only an administrator's job that names it, as to try a repair."""
    return machine.paused and not (demand.admin and machine.name in demand.nodes.named)


def is_ready_for(machine: Machine, demand: Demand) -> bool:
    return machine.available and not is_paused_for(machine, demand)


def in_preferred_order(wanted: NodeFilter, machines: Iterable[Machine]) -> list[Machine]:
    def key(machine: Machine) -> list[int]:
        return [
            getattr(machine.capacity, name.lstrip("-")) * (1 if name.startswith("-") else -1)
            for name in wanted.order_by
        ]

    return sorted(machines, key=key)


def share_of(need: Need, cores: int) -> Share:
    """What the need takes on a node where it has that many cores."""
    return Share(cores, need.memory + need.memory_per_core * cores, need.gpus)


def socket_cores(machine: Machine) -> int:
    return max(machine.capacity.cores // max(machine.sockets, 1), 1)


def is_large_enough(machine: Machine, need: Need) -> bool:
    """Whether the node, idle, has the cores for all of the need, so that it should not span."""
    cores = need.max_cores * (socket_cores(machine) if need.unit == "socket" else 1)
    capacity = machine.capacity
    return capacity.cores >= cores and capacity.memory >= need.memory_per_core * cores


def node_limit(need: Need, demand: Demand, machines: Iterable[Machine]) -> int:
    """The most nodes that the need may lie on, if `machines` are those to choose from."""
    if need.max_nodes:
        return need.max_nodes
    if need.min_nodes == 1 and not need.cores_per_node and not need.required_nodes:
        if need.max_cores == 1:
            return 1
        for machine in machines:
            if (
                is_large_enough(machine, need)
                and matches(demand.nodes, machine)
                and not objection(machine, demand)
            ):
                return 1
    return need.max_cores
