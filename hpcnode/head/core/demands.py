"""Keeping what the policy is shown in step with jobs and nodes."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec import structs

from hpcnode.head.core import accounts
from hpcnode.head.state.entities import Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views.nodes import cards
from hpcnode.model.states import NodeState
from hpcnode.scheduler.demands import demand_of
from hpcnode.scheduler.types import Demand, NodeInfo, Requirement


def build(record: JobRecord, requirements: Iterable[Requirement]) -> Demand:
    arch = record.spec.arch or ("" if record.spec.app else record.arch)
    demand = demand_of(
        record.id,
        record.spec,
        requirements,
        owner=record.owner,
        admin=record.admin,
        foreign=record.is_guest,
        arch="" if arch == "any" else arch,
        avoid=frozenset(record.avoid or ()),
    )
    demand.names = record.names
    demand.sequence = record.sequence
    demand.was_preempted = bool(record.preempted)
    demand.sharer, demand.queued_at = record.owner, record.submitted_at or 0.0
    if record.spec.series:
        demand.max_nodes = 1
        if record.series_node:
            pinned, nodes = frozenset({record.series_node}), demand.nodes
            # A series must not take a job off the list of nodes that its template holds it to.
            unasked = pinned - nodes.asked if nodes.asked else frozenset()
            demand.nodes = structs.replace(nodes, asked=pinned, excluded=nodes.excluded | unasked)
    return demand


def _matching(name: str, tables: Iterable[tuple[str, object]]) -> list[str]:
    return [
        key
        for key, patterns in tables
        if isinstance(patterns, list) and any(fnmatchcase(name, str(p)) for p in patterns)
    ]


def show_node(state: HeadState, node: Node) -> None:
    info, record, facts, config = node.info, node.record, node.record.facts, state.config
    is_listed = record.approval is not NodeState.PENDING
    capacity, info.cards, withheld = cards.supply_of(node)
    if (info.capacity, info.speed) != (capacity, facts.speed_mhz) or is_listed != (
        node.name in state.nodes.approved
    ):
        state.nodes.order_stale = True
        if is_listed:
            state.nodes.approved[node.name] = info
    info.free += (capacity - withheld) - (info.capacity - node.withheld)
    info.capacity, node.withheld, info.speed = capacity, withheld, facts.speed_mhz
    info.sockets, info.arch, info.only_user = facts.sockets, facts.arch, facts.only_user
    info.os = facts.os
    groups = {"ComputeNodes": ["*"], **config.node_groups}
    info.groups = frozenset((*facts.groups, *_matching(node.name, groups.items())))
    dedicated = ((app, table.get("dedicated_nodes")) for app, table in config.apps.items())
    info.dedicated_to = frozenset(_matching(node.name, dedicated))
    owner = next((each for each in config.owners if each.has(node.name, info.groups)), None)
    if owner != info.owner:
        info.owner = owner
        for job_id in sorted(info.jobs):
            state.jobs.by_id[job_id].stale_demand = True
            state.touch(state.jobs.by_id[job_id])
    info.has_container_runtime = bool(facts.container_runtime)
    info.can_preempt = info.knows_newer_options = facts.protocol >= 2
    info.paused = record.approval is NodeState.PAUSED or node.is_draining
    info.available = is_listed and node.connected and not node.is_unfit
    info.is_asleep = record.power is not None
    info.reconnecting = is_listed and (info.is_asleep or not (node.connected or node.is_unfit))
    accounts.show_accounts(node)
    # What fits under a limit depends on the nodes too.
    state.usage.limit_set.fitting.clear()
    state.queue.sums.forget()
    state.queue.waiting.parking.wake_all()
    state.queue.waiting.parking.wake_unplaceable()
    state.queue.replan = True


def node_changed(state: HeadState, node: Node) -> None:
    """Store the node, and look again at every job that it matters to."""
    show_node(state, node)
    state.nodes.changed[node.name] = node
    for job_id in sorted(node.info.jobs | state.jobs.immediate):
        state.touch(state.jobs.by_id[job_id])


def sort_nodes(state: HeadState) -> None:
    """Into the order in which the scheduler tries them."""
    if state.nodes.order_stale:
        state.nodes.order_stale = False
        order = _smallest_first if state.params.smallest_node_first else _largest_first
        infos = sorted(state.nodes.approved.values(), key=order)
        state.nodes.approved = {info.name: info for info in infos}
        state.nodes.memory_per_core = min(
            [info.capacity.memory // max(info.capacity.cores, 1) for info in infos], default=0
        )


def _largest_first(node: NodeInfo) -> tuple[float | str, ...]:
    return -node.capacity.memory, -node.speed, node.name


def _smallest_first(node: NodeInfo) -> tuple[float | str, ...]:
    # In whole GiB, since machines with the same modules report slightly different sizes.
    capacity = node.capacity
    gib = round(capacity.memory / (1 << 30))
    return capacity.gpus, gib, capacity.cores, capacity.memory, -node.speed, node.name


def memory_share(state: HeadState) -> int:
    """What each core of a job submitted now reserves, in tasks that ask for no memory.

    It is the least that any node has, so that it alone never leaves a core unusable.
    """
    return state.nodes.memory_per_core if state.params.reserve_memory else 0
