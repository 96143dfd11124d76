"""Jobs that the cluster could never run."""

from collections.abc import Mapping
from dataclasses import replace

from hpcnode.model.errors import Refused, suggest
from hpcnode.model.text import plural, quoted
from hpcnode.scheduler.availability import Room, least_cores
from hpcnode.scheduler.eligibility import matches, objection
from hpcnode.scheduler.placement import licenses_for
from hpcnode.scheduler.shortage import Shortage, listed, shortage_in
from hpcnode.scheduler.types import UNBOUNDED, Cluster, Demand, Machine


def check_fits(
    demand: Demand, machines: Mapping[str, Machine], licenses: Mapping[str, int]
) -> None:
    """Raise `Refused` unless `machines`, idle and all Ready, could run the job."""
    if demand.licenses:
        least = max((n.min_nodes for n in demand.needs), default=1)
        least = least if demand.by_node else least_cores(demand)
        _check_licenses({name: n or least for name, n in demand.licenses.items()}, licenses)
    _check_maximum(demand)
    if not machines:
        return
    _check_names(demand, machines)
    room = Room(Cluster(machines, {}, licenses=licenses), idle=True, any_state=True)
    if room.find(demand) is not None:
        _check_whole_units(demand, room)
        return
    if shortage := shortage_in(room, demand):
        raise _too_small(demand, shortage, machines)
    place = room.find(replace(demand, licenses={}))
    _check_licenses(licenses_for(demand, place or {}), licenses)


def _check_licenses(asked: Mapping[str, int], pools: Mapping[str, int]) -> None:
    for name, count in asked.items():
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
    for need in demand.needs:
        sockets = need.min_cores if need.unit == "socket" else 0
        for noun, least, most in (
            ("core", max(need.min_cores, need.min_nodes), demand.max_cores),
            ("node", need.min_nodes, demand.max_nodes),
            ("socket", sockets, demand.max_sockets),
        ):
            if least > most and not need.required_nodes:
                raise Refused(
                    f"A task needs {plural(least, noun)}, but its job may hold at most {most:,}.",
                    f"Give the job --{noun}s {least} or more, or make the task smaller.",
                )


def _check_whole_units(demand: Demand, room: Room) -> None:
    """How many cores a node or a socket comes to, or how many nodes a task, is known only here."""
    if demand.max_cores == demand.max_nodes == demand.max_sockets == UNBOUNDED:
        return
    for need in demand.needs:
        if need.reserve or need.required_nodes or (need.max_cores == 1 and need.unit == "core"):
            continue
        alone = replace(demand, needs=(need,))
        sizing = room.sizing(alone)
        sizing.hold(room.find(alone) or {})
        if sizing.is_over:
            raise Refused(
                f"A task comes to {plural(sizing.cores, 'core')} on "
                f"{plural(sizing.nodes, 'node')}, which is more than its job may hold.",
                "Raise the job's maximum, or make the task smaller.",
            )
    if len(demand.needs) > 1 and not any(need.required_nodes for need in demand.needs):
        sizing = room.sizing(demand)
        sizing.hold(room.find(demand) or {})
        if sizing.is_over:
            raise Refused(
                f"To have a place for each of its tasks the job must hold "
                f"{plural(sizing.cores, 'core')} on {plural(sizing.nodes, 'node')}, "
                "which is more than its maximum.",
                "Raise the maximum, or put tasks that need different nodes in separate jobs.",
            )


def _check_names(demand: Demand, machines: Mapping[str, Machine]) -> None:
    required = [name for need in demand.needs for name in need.required_nodes]
    for name in (*sorted(demand.nodes.asked), *required):
        if name not in machines:
            raise Refused(f"No approved node is called {quoted(name)}.", suggest(name, machines))
    for name in required:
        if words := objection(machines[name], demand):
            raise Refused(f"The required node {name} {words}.", "Choose another node.")
    if demand.nodes.groups:
        groups = {group for machine in machines.values() for group in machine.groups}
        for name in sorted(demand.nodes.groups - groups):
            raise Refused(f"No node is in the group {quoted(name)}.", suggest(name, groups))


def _too_small(demand: Demand, short: Shortage, machines: Mapping[str, Machine]) -> Refused:
    if not short.candidates:
        return _no_candidates(demand, machines)
    limited = len(short.candidates) < len(machines)
    any_node = "any node that it may use" if limited else "any node"
    nodes = plural(len(short.candidates), "node")
    cause = f"The job needs {short.asked}, but "
    remedy = "Ask for less"
    if short.resource == "nodes":
        cause += f"it may use only {nodes}" if limited else f"the cluster has {nodes}"
    elif short.resource in ("memory", "GPUs"):
        if short.total:
            cause += f"the {plural(short.total, 'node')} with that much cannot give it all"
        else:
            cause += f"the most that {any_node} has is {short.best}"
            cause += " where the rest fits" if " and " in short.asked else ""
        option = "memory-per-core" if short.need.memory_per_core else "memory"
        remedy += f" with --{option if short.resource == 'memory' else 'gpus'}"
        remedy += ", or for fewer cores or nodes" if short.total else ""
    elif short.on_one_node:
        cause += f"the most that {any_node} has is {short.best}"
        remedy = f"Ask for {short.best} or fewer, or spread the job over more nodes with --nodes"
    else:
        whole = "it may use" if limited else "the cluster has"
        cause += f"{whole} {short.total:,} on {nodes}, and the most on one node is {short.best}"
    return Refused(f"{cause}.", f"{remedy}{', or allow more nodes' if limited else ''}.")


def _no_candidates(demand: Demand, machines: Mapping[str, Machine]) -> Refused:
    wanted = demand.nodes
    if allowed := [machine for machine in machines.values() if matches(wanted, machine)]:
        objections = listed((f"{m.name} {objection(m, demand)}" for m in allowed), 3)
        return Refused(f"No node takes this job: {objections}.", "Ask an administrator.")
    arches = sorted({machine.arch for machine in machines.values()})
    if wanted.arch and "" not in arches and wanted.arch not in arches:
        return Refused(
            f"The job is for {quoted(wanted.arch)}, but the nodes are {listed(arches)}.",
            "Add --arch any if its programs run there too.",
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
        )
        if value
    ]
    cores = max(machine.capacity.cores for machine in machines.values())
    memory = max(machine.capacity.memory for machine in machines.values()) >> 20
    most = f" The most that any node has is {plural(cores, 'core')} and {memory:,} MiB."
    return Refused(
        f"No node meets {listed(terms)}.{most if wanted.cores or wanted.memory_mib else ''}",
        "Loosen those terms; `hpcnode node list` shows the nodes.",
    )
