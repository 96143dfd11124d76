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
from hpcnode.model.checks.term_limits import Limit, describe, is_allowed
from hpcnode.model.errors import Refused, suggest
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.systems import satisfies
from hpcnode.model.text import plural, quoted
from hpcnode.scheduler.demands import demand_of, memory_classes, requirement_of
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.eligibility import socket_cores
from hpcnode.scheduler.types import ClusterSnapshot, NodeInfo, Placement, Requirement, cores_in

_OF_A_NODE = ("node_groups", "node_cores", "node_memory", "arch", "os")


def requirements_in(spec: JobSpec) -> list[Requirement]:
    return list(dict.fromkeys(memory_classes(map(requirement_of, spec.tasks)).values()))


def check(
    state: HeadState,
    template: Template,
    spec: JobSpec,
    requirements: list[Requirement],
    owner: Caller,
) -> None:
    """Raise `Refused` if the job would pass a limit once it is laid on this cluster's nodes."""
    if not (template.limits or template.task_limits):
        return
    required = list(
        dict.fromkeys(name for requirement in requirements for name in requirement.required_nodes)
    )
    if spec.site not in (None, LOCAL, ANY, state.site_name):
        # That site holds the job to its maximum, except on required nodes.
        _check_unknown_nodes(
            template,
            spec,
            [requirement for requirement in requirements if requirement.required_nodes],
        )
    elif not state.nodes.approved:
        _check_required(template, required, state.nodes.approved)
        _check_unknown_nodes(template, spec, requirements)
    elif required or spec.site == ANY:  # Any other job is held to its maximum as it is queued.
        _check_required(template, required, state.nodes.approved)
        _check_sizes(state, template, spec, owner, requirements)


def _check_required(template: Template, names: list[str], infos: Mapping[str, NodeInfo]) -> None:
    limits = {term: template.limits[term] for term in _OF_A_NODE if term in template.limits}
    if not limits:
        return
    for name in names:
        if name not in infos:
            raise Refused(f"No approved node is called {quoted(name)}.", suggest(name, infos))
        for term, limit in limits.items():
            if not _keeps_to(infos[name], term, limit):
                raise Refused(
                    f"The template {quoted(template.name)} does not allow the required node "
                    f"{name}, which is outside its limit on {term}.",
                    f"For {term} it allows {describe(JobSpec, term, limit)}.",
                )


def _keeps_to(info: NodeInfo, term: str, limit: Limit) -> bool:
    """Whether some value of the term that the limit allows would let a job use the node."""
    if term == "node_groups":
        if limit.required:
            return info.groups.issuperset(limit.required)
        return any(is_allowed(JobSpec, term, group, limit) for group in info.groups)
    if term == "arch":
        return any(is_allowed(JobSpec, term, arch, limit) for arch in (info.arch, "any"))
    if term == "os":
        return not limit.allowed or any(satisfies(info.os, each) for each in limit.allowed)
    amount = info.capacity.cores if term == "node_cores" else info.capacity.memory >> 20
    return (limit.min or 0) <= amount <= (limit.max or amount)


def _check_unknown_nodes(
    template: Template, spec: JobSpec, requirements: list[Requirement]
) -> None:
    """How many cores a whole node or socket has cannot be told."""
    whole = next(
        (requirement.unit for requirement in requirements if requirement.unit != "core"), None
    )
    if whole and "cores" in rules.size_maximums(template, spec):
        raise Refused(
            f"The template {quoted(template.name)} limits cores, so it does not allow a task of "
            f"whole {whole}s on nodes that this head does not know.",
            "Give the task's size in cores.",
        )


def _check_sizes(
    state: HeadState,
    template: Template,
    spec: JobSpec,
    owner: Caller,
    requirements: list[Requirement],
) -> None:
    infos = state.nodes.approved
    availability = Availability(ClusterSnapshot(infos, {}), idle=True, any_state=True)
    demand = demand_of(
        0, spec, requirements, owner=owner.name, admin=False, foreign=owner.is_guest, arch=""
    )
    demand = replace(demand, licenses={})
    if maximums := rules.size_maximums(template, spec):
        sizes = _sizes(availability.find(demand) or {}, infos)
        for term, most in maximums.items():
            if sizes[term] > most:
                raise _too_large(template, JobSpec, term, sizes[term])
    limit = template.task_limits.get("nodes")
    if limit is None or limit.max is None:
        return
    for requirement in requirements:
        if requirement.required_nodes:  # It spreads past them where they are too small.
            nodes = len(availability.find(replace(demand, requirements=(requirement,))) or {})
            if nodes > limit.max:
                raise _too_large(template, TaskSpec, "nodes", nodes)


def _sizes(placement: Placement, infos: Mapping[str, NodeInfo]) -> dict[str, int]:
    sockets = sum(-(-share.cores // socket_cores(infos[n])) for n, share in placement.items())
    return {"cores": cores_in(placement), "nodes": len(placement), "sockets": sockets}


def _too_large(
    template: Template, holder: type[JobSpec] | type[TaskSpec], term: str, size: int
) -> Refused:
    what, limits = ("job", template.limits) if holder is JobSpec else ("task", template.task_limits)
    return Refused(
        f"The template {quoted(template.name)} does not allow a {what} that comes to "
        f"{plural(size, term.removesuffix('s'))} on the nodes that it needs.",
        f"For {term} it allows {describe(holder, term, limits[term])}.",
    )
