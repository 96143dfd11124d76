"""The live screens' snapshot as JSON objects, of a size that hardly grows with the cluster."""

import math
from typing import Any

from msgspec import Struct, structs

from hpcnode.model.resources import Load, Resources
from hpcnode.model.states import NodeState
from hpcnode.protocol import overview as wire
from hpcnode.protocol.sites import SiteView

_MOST_NODES = 64
_LETTERS = {NodeState.PENDING: "N", NodeState.PAUSED: "P", NodeState.UNREACHABLE: "U"}


class Amounts(Struct):
    """Memory is in bytes."""

    cores: float
    memory: int
    gpus: float


class NodeGlance(Struct):
    name: str
    state: NodeState
    capacity: Amounts
    allocated: Amounts
    used: Amounts
    jobs: int
    message: str


class ClusterOverview(Struct, kw_only=True):
    """Times are seconds since 1970. Each list is cut short, and its count is not.

    `node_map` has a character for each node, in order of name: the tenths of its cores that are
    allocated, or F (full), P (Paused), U (Unreachable) or N (Pending). `gpu_map` says
    the same of its GPUs, or - if it has none. `node_names` has their names, with commas.
    """

    taken_at: float
    name: str
    capacity: Amounts
    allocated: Amounts
    used: Amounts
    free: Amounts  # on the nodes that are Ready
    node_counts: dict[NodeState, int]
    nodes: list[NodeGlance]
    node_map: str
    gpu_map: str
    node_names: str
    running_count: int
    running: list[wire.JobSummary]
    waiting_count: int
    waiting: list[wire.JobSummary]
    failures: list[wire.JobSummary]
    user_count: int
    users: list[wire.UserSummary]
    reservation_count: int
    reservations: list[wire.ReservationSummary]
    sites: list[SiteView]
    faults: list[str]
    notice: str
    rate: float
    history: list[int]
    history_step: float


def _amounts(of: wire.Overview | wire.NodeSummary) -> dict[str, Amounts]:
    parts: dict[str, Resources | Load] = {
        "capacity": of.capacity,
        "allocated": of.allocated,
        "used": of.used,
    }
    return {name: Amounts(part.cores, part.memory, part.gpus) for name, part in parts.items()}


def _glance_at(node: wire.NodeSummary) -> NodeGlance:
    fields: dict[str, Any] = structs.asdict(node) | _amounts(node)
    return NodeGlance(**fields)


def _letter(state: NodeState, allocated: float, capacity: float) -> str:
    if state in _LETTERS:
        return _LETTERS[state]
    share = allocated / max(capacity, 1)
    return "F" if share >= 1 else str(min(math.ceil(10 * share), 9))


def overview_of(snapshot: wire.Snapshot) -> ClusterOverview:
    given = snapshot.overview
    known = {name: getattr(given, name, None) for name in ClusterOverview.__struct_fields__}
    ready = [node for node in given.nodes if node.state is NodeState.READY]
    own = {
        "free": Amounts(
            sum(node.capacity.cores - node.allocated.cores for node in ready),
            sum(node.capacity.memory - node.allocated.memory for node in ready),
            sum(node.capacity.gpus - node.allocated.gpus for node in ready),
        ),
        "taken_at": snapshot.taken_at,
        "nodes": list(map(_glance_at, given.nodes[:_MOST_NODES])),
        "node_map": "".join(
            _letter(node.state, node.allocated.cores, node.capacity.cores) for node in given.nodes
        ),
        "gpu_map": "".join(
            _letter(node.state, node.allocated.gpus, gpus) if (gpus := node.capacity.gpus) else "-"
            for node in given.nodes
        ),
        "node_names": ",".join(node.name for node in given.nodes),
    }
    fields: dict[str, Any] = {**known, **_amounts(given), **own}
    return ClusterOverview(**fields)
