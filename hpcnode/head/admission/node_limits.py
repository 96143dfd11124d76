"""A template's limits that can be judged only with the nodes in view.

A task's required nodes override its job's choice of nodes and its job's maximum size, so the
job's own terms do not show that it keeps to those limits.
"""

from collections.abc import Mapping
from dataclasses import replace

from hpcnode.head.state.callers import Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.templates import Template
from hpcnode.model.checks.term_limits import Limit, describe
from hpcnode.model.errors import Refused, suggest
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.text import plural, quoted
from hpcnode.scheduler.availability import Room
from hpcnode.scheduler.demands import demand_of, need_of_task
from hpcnode.scheduler.eligibility import socket_cores
from hpcnode.scheduler.types import Allocation, Cluster, Machine, Need, cores_in

_OF_A_NODE = ("node_groups", "node_cores", "node_memory", "arch")


def check(state: HeadState, template: Template, spec: JobSpec, owner: Caller) -> None:
    """Raise `Refused` if the job would pass a limit once it is laid on this cluster's nodes."""
    if not (template.limits or template.task_limits):
        return
    needs = list(dict.fromkeys(need_of_task(task) for task in spec.tasks))
    required = list(dict.fromkeys(name for need in needs for name in need.required_nodes))
    if spec.site not in (None, LOCAL, ANY, state.site_name):
        # That site holds the job to its maximum, except on required nodes.
        _check_unknown_nodes(template, spec, [need for need in needs if need.required_nodes])
    elif not state.nodes.machines:
        _check_required(template, required, state.nodes.machines)
        _check_unknown_nodes(template, spec, needs)
    elif required or spec.site == ANY:  # Any other job is held to its maximum as it is queued.
        _check_required(template, required, state.nodes.machines)
        _check_sizes(state, template, spec, owner, needs)


def _check_required(template: Template, names: list[str], machines: Mapping[str, Machine]) -> None:
    limits = {term: template.limits[term] for term in _OF_A_NODE if term in template.limits}
    for name in names if limits else ():
        if name not in machines:
            raise Refused(f"No approved node is called {quoted(name)}.", suggest(name, machines))
        for term, limit in limits.items():
            if not _keeps_to(machines[name], term, limit):
                raise Refused(
                    f"The template {quoted(template.name)} does not allow the required node "
                    f"{name}, which is outside its limit on {term}.",
                    f"For {term} it allows {describe(JobSpec, term, limit)}.",
                )


def _keeps_to(machine: Machine, term: str, limit: Limit) -> bool:
    """Whether some value of the term that the limit allows would let a job use the node."""
    if term == "node_groups":
        if limit.required:
            return machine.groups.issuperset(limit.required)
        return not limit.allowed or not machine.groups.isdisjoint(limit.allowed)
    if term == "arch":
        return not limit.allowed or not {machine.arch, "any"}.isdisjoint(limit.allowed)
    amount = machine.capacity.cores if term == "node_cores" else machine.capacity.memory >> 20
    return (limit.min or 0) <= amount <= (limit.max or amount)


def _check_unknown_nodes(template: Template, spec: JobSpec, needs: list[Need]) -> None:
    """How many cores a whole node or socket has cannot be told."""
    whole = next((need.unit for need in needs if need.unit != "core"), None)
    if whole and "cores" in rules.size_maximums(template, spec):
        raise Refused(
            f"The template {quoted(template.name)} limits cores, so it does not allow a task of "
            f"whole {whole}s on nodes that this head does not know.",
            "Give the task's size in cores.",
        )


def _check_sizes(
    state: HeadState, template: Template, spec: JobSpec, owner: Caller, needs: list[Need]
) -> None:
    machines = state.nodes.machines
    room = Room(Cluster(machines, {}), idle=True, any_state=True)
    demand = demand_of(
        0, spec, needs, owner=owner.name, admin=False, foreign=owner.is_guest, arch=""
    )
    demand.licenses = {}
    if maximums := rules.size_maximums(template, spec):
        sizes = _sizes(room.find(demand) or {}, machines)
        for term, most in maximums.items():
            if sizes[term] > most:
                raise _too_large(template, JobSpec, term, sizes[term])
    limit = template.task_limits.get("nodes")
    if limit is None or limit.max is None:
        return
    for need in needs:
        if need.required_nodes:  # It spreads past them where they are too small.
            nodes = len(room.find(replace(demand, needs=(need,))) or {})
            if nodes > limit.max:
                raise _too_large(template, TaskSpec, "nodes", nodes)


def _sizes(allocation: Allocation, machines: Mapping[str, Machine]) -> dict[str, int]:
    sockets = sum(-(-share.cores // socket_cores(machines[n])) for n, share in allocation.items())
    return {"cores": cores_in(allocation), "nodes": len(allocation), "sockets": sockets}


def _too_large(
    template: Template, holder: type[JobSpec] | type[TaskSpec], term: str, size: int
) -> Refused:
    what, limits = ("job", template.limits) if holder is JobSpec else ("task", template.task_limits)
    return Refused(
        f"The template {quoted(template.name)} does not allow a {what} that comes to "
        f"{plural(size, term.removesuffix('s'))} on the nodes that it needs.",
        f"For {term} it allows {describe(holder, term, limits[term])}.",
    )
