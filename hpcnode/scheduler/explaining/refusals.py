"""Jobs that the cluster could never run."""

from collections.abc import Mapping
from dataclasses import replace

from hpcnode.model.errors import Refused, suggest
from hpcnode.model.resources import Resources
from hpcnode.model.systems import satisfies
from hpcnode.model.text import plural, quoted
from hpcnode.scheduler.explaining.shortage import Shortage, exact_size, listed, shortage_in
from hpcnode.scheduler.search.availability import Availability, least_cores
from hpcnode.scheduler.search.eligibility import matches, why_barred
from hpcnode.scheduler.search.placement import licenses_at_size, licenses_for
from hpcnode.scheduler.types import UNBOUNDED, ClusterSnapshot, Demand, NodeInfo


def check_fits(demand: Demand, nodes: Mapping[str, NodeInfo], licenses: Mapping[str, int]) -> None:
    """Raise `Refused` unless `nodes`, idle and all Ready, could run the job."""
    if demand.licenses:
        least = least_cores(demand)
        if demand.by_node:
            least = max((each.min_nodes for each in demand.requirements), default=1)
        _check_licenses(demand, licenses_at_size(demand, least), licenses)
    _check_maximum(demand)
    if not nodes:
        return
    _check_names(demand, nodes)
    availability = Availability(
        ClusterSnapshot(nodes, {}, licenses=licenses), idle=True, any_state=True
    )
    if availability.find(demand) is not None:
        _check_whole_units(demand, availability)
        return
    if shortage := shortage_in(availability, demand):
        raise _too_small(demand, shortage, nodes)
    place = availability.find(replace(demand, licenses={}))
    _check_licenses(demand, licenses_for(demand, place or {}), licenses)


def _check_licenses(demand: Demand, asked: Resources, pools: Mapping[str, int]) -> None:
    for name in demand.licenses:
        count = asked.count(name)
        if name not in pools:
            raise Refused(
                f"The cluster has no licence called {quoted(name)}.",
                suggest(name, pools)
                if pools
                else "An administrator lists them under [licenses] in the head's configuration.",
            )
        if count > pools[name]:
            raise Refused(
                f"The job needs {plural(count, 'licence')} of {quoted(name)}, "
                f"but the cluster has {pools[name]:,}.",
                "Ask for fewer with --license.",
            )


def _check_maximum(demand: Demand) -> None:
    for requirement in demand.requirements:
        sockets = requirement.min_cores if requirement.unit == "socket" else 0
        for noun, least, most in (
            ("core", max(requirement.min_cores, requirement.min_nodes), demand.max_cores),
            ("node", requirement.min_nodes, demand.max_nodes),
            ("socket", sockets, demand.max_sockets),
        ):
            if least > most and not requirement.required_nodes:
                raise Refused(
                    f"A task needs {plural(least, noun)}, but its job may hold at most {most:,}.",
                    f"Give the job --{noun}s {least} or more, or make the task smaller.",
                )


def _check_whole_units(demand: Demand, availability: Availability) -> None:
    """How many cores a node or a socket comes to, or how many nodes a task, is known only here."""
    if demand.max_cores == demand.max_nodes == demand.max_sockets == UNBOUNDED:
        return
    for requirement in demand.requirements:
        if (
            requirement.job_level
            or requirement.required_nodes
            or (requirement.max_cores == 1 and requirement.unit == "core")
        ):
            continue
        alone = replace(demand, requirements=(requirement,))
        sizing = availability.sizing(alone)
        sizing.hold(availability.find(alone) or {})
        if sizing.is_over:
            raise Refused(
                f"A task comes to {plural(sizing.cores, 'core')} on "
                f"{plural(sizing.node_count, 'node')}, which is more than its job may hold.",
                "Raise the job's maximum, or make the task smaller.",
            )
    if len(demand.requirements) > 1 and not any(
        requirement.required_nodes for requirement in demand.requirements
    ):
        sizing = availability.sizing(demand)
        sizing.hold(availability.find(demand) or {})
        if sizing.is_over:
            raise Refused(
                f"To have a place for each of its tasks the job must hold "
                f"{plural(sizing.cores, 'core')} on {plural(sizing.node_count, 'node')}, "
                "which is more than its maximum.",
                "Raise the maximum, or put tasks that need different nodes in separate jobs.",
            )


def _check_names(demand: Demand, nodes: Mapping[str, NodeInfo]) -> None:
    required = [name for requirement in demand.requirements for name in requirement.required_nodes]
    for name in (*sorted(demand.nodes.asked), *required):
        if name not in nodes:
            raise Refused(f"No approved node is called {quoted(name)}.", suggest(name, nodes))
    for name in required:
        if words := why_barred(nodes[name], demand):
            raise Refused(f"The required node {name} {words}.", "Choose another node.")
    if demand.nodes.groups:
        groups = {group for node in nodes.values() for group in node.groups}
        for name in sorted(demand.nodes.groups - groups):
            raise Refused(f"No node is in the group {quoted(name)}.", suggest(name, groups))


def _too_small(demand: Demand, shortage: Shortage, nodes: Mapping[str, NodeInfo]) -> Refused:
    if not shortage.candidates:
        return _no_candidates(demand, nodes)
    limited = len(shortage.candidates) < len(nodes)
    any_node = "any node that it may use" if limited else "any node"
    count = plural(len(shortage.candidates), "node")
    cause = f"The job needs {shortage.asked}, but "
    remedy = "Ask for less"
    if shortage.resource == "nodes":
        cause += f"it may use only {count}" if limited else f"the cluster has {count}"
    elif (
        shortage.resource == "GPUs"
        and (choice := shortage.requirement.cards)
        and choice.is_selective
    ):
        kinds = {(c.model, c.memory) for node in shortage.candidates for c in node.cards}
        named = [
            f"{model or 'unnamed'} ({exact_size(memory)})" if memory else model
            for model, memory in sorted(kinds)
            if memory or model
        ]
        if shortage.best == "0" and not shortage.needs_more:
            cause += f"no node{' that it may use' if limited else ''} has such a card"
        else:
            cause += f"the most that {any_node} has of those is {shortage.best}"
        remedy = f"Choose among {listed(named)}" if named else "Ask by count alone, with --gpus"
    elif shortage.resource in ("memory", "GPUs"):
        if shortage.total:
            cause += f"the {plural(shortage.total, 'node')} with that much cannot give it all"
        else:
            cause += f"the most that {any_node} has is {shortage.best}"
            cause += " where the rest fits" if shortage.needs_more else ""
        option = "memory-per-core" if shortage.requirement.memory_per_core else "memory"
        remedy += f" with --{option if shortage.resource == 'memory' else 'gpus'}"
        remedy += ", or for fewer cores or nodes" if shortage.total else ""
    elif shortage.on_one_node:
        cause += f"the most that {any_node} has is {shortage.best}"
        remedy = f"Ask for {shortage.best} or fewer, or spread the job over more nodes with --nodes"
    else:
        whole = "it may use" if limited else "the cluster has"
        cause += (
            f"{whole} {shortage.total:,} on {count}, and the most on one node is {shortage.best}"
        )
    left_out = (node for node in nodes.values() if matches(demand.nodes, node))
    barred = [f"{node.name} {words}" for node in left_out if (words := why_barred(node, demand))]
    cause += f"; {listed(barred, 3)}" if barred else ""
    return Refused(f"{cause}.", f"{remedy}{', or allow more nodes' if limited else ''}.")


def _no_candidates(demand: Demand, nodes: Mapping[str, NodeInfo]) -> Refused:
    wanted = demand.nodes
    if allowed := [node for node in nodes.values() if matches(wanted, node)]:
        barred = listed((f"{m.name} {why_barred(m, demand)}" for m in allowed), 3)
        return Refused(f"No node takes this job: {barred}.", "Ask an administrator.")
    arches = sorted({node.arch for node in nodes.values()})
    if wanted.arch and "" not in arches and wanted.arch not in arches:
        return Refused(
            f"The job is for {quoted(wanted.arch)}, but the nodes are {listed(arches)}.",
            "Add --arch any if its programs run there too.",
        )
    systems = sorted({node.os for node in nodes.values()})
    if not any(satisfies(system, wanted.os) for system in systems):
        known = listed(system or "one that they do not tell" for system in systems)
        return Refused(
            f"The job is for the system {wanted.os}, but the nodes have {known}.",
            "Name another with --os, or give --os any.",
        )
    terms = [
        f"--{option} {','.join(sorted(value)) if isinstance(value, frozenset) else value}"
        for option, value in (
            ("asked-nodes", wanted.asked),
            ("excluded-nodes", wanted.excluded),
            ("node-groups", wanted.groups),
            ("node-cores", wanted.cores),
            ("node-memory", wanted.memory_mib),
            ("arch", wanted.arch if len(arches) > 1 else ""),
            ("os", wanted.os),
        )
        if value
    ]
    cores = max(node.capacity.cores for node in nodes.values())
    memory = max(node.capacity.memory for node in nodes.values()) >> 20
    most = f" The most that any node has is {plural(cores, 'core')} and {memory:,} MiB."
    return Refused(
        f"No node meets {listed(terms)}.{most if wanted.cores or wanted.memory_mib else ''}",
        "Loosen those terms; `hpcnode node list` shows the nodes.",
    )
