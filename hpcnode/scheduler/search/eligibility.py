"""Which nodes a job may use at all, whatever they hold just now."""

from collections.abc import Iterable
from functools import lru_cache

from hpcnode.model.resources import Resources
from hpcnode.model.systems import satisfies
from hpcnode.model.units import Span
from hpcnode.scheduler.search.cards import count_suitable
from hpcnode.scheduler.types import Demand, NodeFilter, NodeInfo, Requirement


def matches(wanted: NodeFilter, node: NodeInfo) -> bool:
    """Whether the job's own terms allow the node."""
    if node.name in wanted.excluded or (wanted.asked and node.name not in wanted.asked):
        return False
    if wanted.arch and node.arch and wanted.arch != node.arch:
        return False
    if wanted.os and not satisfies(node.os, wanted.os):
        return False
    if wanted.groups and not (
        wanted.groups & node.groups if wanted.any_group else wanted.groups <= node.groups
    ):
        return False
    if wanted.cores and not _within(node.capacity.cores, wanted.cores):
        return False
    return not wanted.memory_mib or _within(node.capacity.memory >> 20, wanted.memory_mib)


def _within(amount: int, span: Span) -> bool:
    return (span.low or 0) <= amount <= (span.high or amount)


def is_guest(demand: Demand, node: NodeInfo) -> bool:
    """Whether the owner needs a virtual account there."""
    return demand.foreign or demand.owner in node.unknown_users


def why_barred(node: NodeInfo, demand: Demand) -> str:
    """Why the node never takes this job, in words that follow its name; empty if it does."""
    if node.dedicated_to and demand.nodes.app not in node.dedicated_to:
        return f"runs only {', '.join(sorted(node.dedicated_to))}"
    if node.only_user and (demand.foreign or node.only_user != demand.owner):
        return f"serves only {node.only_user}"
    if demand.preemptible and not node.can_preempt:
        return "has a release that is too old for pre-emptible jobs"
    if demand.newer_option and not node.knows_newer_options:
        return f"has a release that is too old for {demand.newer_option}"
    if demand.uses_containers and not node.has_container_runtime:
        return "has neither Apptainer nor Podman"
    if not node.accounts and is_guest(demand, node):
        return f"has no account for {demand.owner}"
    return ""


def is_anothers(node: NodeInfo, demand: Demand) -> bool:
    """Whether the node has an owner, and the job is none of theirs. A reservation goes first."""
    return not (node.owner is None or demand.reservation or node.owner.who.matches(demand.names))


def is_kept_from(node: NodeInfo, demand: Demand, *, borrows: bool) -> bool:
    """Whether the node's owner keeps the job out."""
    return is_anothers(node, demand) and not (borrows and node.owner and node.owner.borrow)


def own_nodes_first(demand: Demand, nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
    """Then those of nobody, and last those that it would have to borrow."""
    return sorted(nodes, key=lambda node: (is_anothers(node, demand), node.owner is None))


def is_paused_for(node: NodeInfo, demand: Demand) -> bool:
    """A Paused node takes only an administrator's job that names it, as to try a repair."""
    return node.paused and not (demand.admin and node.name in demand.nodes.named)


def is_ready_for(node: NodeInfo, demand: Demand) -> bool:
    return node.available and not is_paused_for(node, demand)


def in_preferred_order(wanted: NodeFilter, nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
    def key(node: NodeInfo) -> list[int]:
        return [
            getattr(node.capacity, name.lstrip("-")) * (1 if name.startswith("-") else -1)
            for name in wanted.order_by
        ]

    return sorted(nodes, key=key)


@lru_cache(maxsize=4096)
def resources_of(requirement: Requirement, cores: int) -> Resources:
    """What the requirement takes on a node where it has that many cores."""
    return Resources(cores, requirement.memory_per_core * cores) + requirement.per_node


def socket_cores(node: NodeInfo) -> int:
    return max(node.capacity.cores // max(node.sockets, 1), 1)


def is_large_enough(node: NodeInfo, requirement: Requirement) -> bool:
    """Whether the node, idle, has the cores for all of the requirement, and it need not span."""
    cores = requirement.max_cores * (socket_cores(node) if requirement.unit == "socket" else 1)
    capacity, choice = node.capacity, requirement.cards
    if cores > requirement.max_cores_per_node:
        return False
    if choice and choice.per_rank:
        gpus = cores // requirement.core_step * choice.per_rank
        if count_suitable(choice, node, capacity) < gpus:
            return False
    return capacity.cores >= cores and capacity.memory >= requirement.memory_per_core * cores


def node_limit(requirement: Requirement, demand: Demand, nodes: Iterable[NodeInfo]) -> int:
    """The most nodes that the requirement may lie on, if `nodes` are those to choose from."""
    if requirement.max_nodes:
        return requirement.max_nodes
    if (
        requirement.min_nodes == 1
        and not requirement.cores_per_node
        and not requirement.required_nodes
    ):
        if requirement.max_cores == 1:
            return 1
        for node in nodes:
            if (
                is_large_enough(node, requirement)
                and matches(demand.nodes, node)
                and not why_barred(node, demand)
                and not (node.owner and is_kept_from(node, demand, borrows=demand.preemptible))
            ):
                return 1
    return requirement.max_cores
