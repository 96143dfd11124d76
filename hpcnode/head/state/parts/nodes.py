"""The nodes, and what the scheduler is shown of them."""

from dataclasses import dataclass, field

from hpcnode.head.state.entities import Node
from hpcnode.scheduler.types import NodeInfo


@dataclass(slots=True)
class Nodes:
    ticked_at: float  # when their heartbeats were last looked at
    watched_since: float  # when this state was built
    by_name: dict[str, Node] = field(default_factory=dict)
    approved: dict[str, NodeInfo] = field(default_factory=dict)
    order_stale: bool = False
    memory_per_core: int = 0  # the least among the approved
    checking_accounts: dict[str, int] = field(default_factory=dict)  # open questions, by node
    sessions: int = 0
    dialled_at: dict[str, float] = field(default_factory=dict)  # since a greeting may come late
    changed: dict[str, Node] = field(default_factory=dict)  # in this batch
