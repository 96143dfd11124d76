"""What only a head can say of `[[owner]]`, since it knows the nodes."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

from hpcnode.head.state.head_state import HeadState
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.text import quoted
from hpcnode.scheduler.explaining.limit_waits import allows
from hpcnode.scheduler.explaining.loan_waits import owner_reason
from hpcnode.scheduler.limit_gate import LimitGate
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.limit_sums import Ledger
from hpcnode.scheduler.types import ClusterSnapshot, Demand, LimitsInForce


def warnings_for(state: HeadState, demand: Demand) -> list[str]:
    """A job that fits only on others' nodes is let in, since owners and nodes may change."""
    if demand.preemptible:
        demand = replace(demand, borrows=True)
    nodes = state.nodes.approved
    cluster = ClusterSnapshot(nodes, {}, licenses=state.config.licenses, has_owners=True)
    idle = Availability(cluster, idle=True)
    if reason := owner_reason(idle, demand):
        return [f"Job {demand.id} will wait. {reason.sentence} {reason.advice}"]
    if not state.config.limits:
        return []
    ledger = Ledger(cluster, LimitsInForce(state.usage.limit_set, 0.0))
    bound = LimitGate(ledger, lambda: idle).bound_passed(demand)
    if bound is None or bound.is_of_time:
        return []
    return [
        f"Job {demand.id} will wait. {allows(bound.allowance, bound.amount)}, and it needs more "
        "on the nodes that are Ready and open to it. Ask for less, or ask an administrator."
    ]


def faults(state: HeadState) -> list[str]:
    """A start is not refused for these, since nodes can only join a head that runs."""
    found = islice(mistakes(state, state.config), 5)
    return [f"{mistake.cause} {mistake.remedy}" for mistake in found]


def mistakes(state: HeadState, config: HeadConfig) -> Iterator[BadInput]:
    if not config.owners:
        return
    groups_of = {
        name: {"ComputeNodes", *node.record.facts.groups, *_groups_in(config, name)}
        for name, node in state.nodes.by_name.items()
    }
    groups = {"ComputeNodes", *config.node_groups}.union(*groups_of.values())
    for owner in config.owners:
        for what, named, known in (
            ("node", owner.nodes, groups_of.keys()),
            ("node group", owner.node_groups, groups),
        ):
            for name in named:
                if name not in known:
                    yield BadInput(
                        f"{owner.where}: There is no {what} {quoted(name)}.",
                        suggest(name, known) if known else "Let the nodes join first.",
                    )
    for name, its_groups in groups_of.items():
        owners = [owner for owner in config.owners if owner.has(name, its_groups)]
        if len(owners) > 1:
            yield BadInput(
                f"{owners[1].where}: {name} has two owners: {owners[0].who} and {owners[1].who}.",
                "Name both in the who of one [[owner]].",
            )


def _groups_in(config: HeadConfig, node: str) -> list[str]:
    return [
        group
        for group, patterns in config.node_groups.items()
        if any(fnmatchcase(node, pattern) for pattern in patterns)
    ]
