"""From a job's terms to what allocation cares about."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from hpcnode.model.gpus import ALL_CARDS, CardChoice
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.specs import FILLS_NODES, JobSpec, TaskSpec
from hpcnode.model.states import Priority
from hpcnode.model.systems import ANY_SYSTEM
from hpcnode.model.units import Span
from hpcnode.scheduler.search.cards import least_gpus
from hpcnode.scheduler.types import UNBOUNDED, Demand, NodeFilter, Requirement

_Value = TypeVar("_Value")
_NO_LICENSES: Mapping[str, int] = {}
_ONE_CORE = Span(1, 1)
_FEW_REQUIREMENTS = 16


def requirement_of(task: TaskSpec, memory_share: int = 0) -> Requirement:
    """What one instance must have. If it asks for no memory, `memory_share` for each core."""
    has_cards = task.gpus or task.gpu_share or task.gpus_per_rank or task.total_gpus
    cards = _card_choice(task) if has_cards or task.extended else None
    requirement = _requirement(
        task.cores,
        task.nodes,
        task.sockets,
        task.cores_per_rank or 1,
        task.cores_per_node or 0,
        Resources(memory=task.memory or 0, gpus=cards.count if cards else 0),
        task.memory_per_core or (0 if task.memory else memory_share),
        tuple(dict.fromkeys(task.required_nodes)) if task.required_nodes else (),
        bool(task.exclusive),
        cards,
        task.max_cores_per_node or UNBOUNDED,
    )
    if task.container or task.launch or task.grid or task.rows or task.extended:
        needs = replace(
            requirement,
            in_container=bool(task.container),
            newer_option=task.newer_option,
            fills_nodes=FILLS_NODES in (task.extended or ()),
        )
        return interned(needs)
    return requirement


def memory_classes(requirements: Iterable[Requirement]) -> dict[Requirement, Requirement]:
    """Among many, the largest stands for those that differ only by up to an eighth in memory.

    Each requirement costs its job some work at every event, and has slots of its own.
    """
    distinct = dict.fromkeys(requirements)
    if len(distinct) <= _FEW_REQUIREMENTS:
        return {each: each for each in distinct}
    class_of = {each: _rounded_down(each) for each in distinct}
    rising = sorted(distinct, key=lambda each: (each.per_node.memory, each.memory_per_core))
    largest = {class_of[each]: each for each in rising}
    return {each: largest[class_of[each]] for each in distinct}


def _rounded_down(requirement: Requirement) -> Requirement:
    def first_four_bits(size: int) -> int:
        rest = max(size.bit_length() - 4, 0)
        return size >> rest << rest

    per_node = replace(requirement.per_node, memory=first_four_bits(requirement.per_node.memory))
    per_core = first_four_bits(requirement.memory_per_core)
    return replace(requirement, per_node=per_node, memory_per_core=per_core)


def _card_choice(task: TaskSpec) -> CardChoice | None:
    takes_all = ALL_CARDS in (task.extended or ()) and not task.gpu_share
    count = task.gpus or task.gpus_per_rank or int(bool(task.total_gpus))
    if not (count or task.gpu_share or takes_all):
        return None
    return CardChoice(
        count=0 if task.gpu_share else count,
        models=tuple(task.gpu_model or ()),
        memory=task.gpu_memory or 0,
        share=task.gpu_share or 0,
        takes_all=takes_all,
        per_rank=task.gpus_per_rank or 0,
        total=task.total_gpus or 0,
    )


def _bounds(span: Span) -> tuple[int, int]:
    return span.low or 1, span.high or UNBOUNDED


@lru_cache(maxsize=4096)
def _requirement(
    cores: Span | None,
    nodes: Span | None,
    sockets: Span | None,
    step: int = 1,
    cores_per_node: int = 0,
    per_node: Resources = NOTHING,
    memory_per_core: int = 0,
    required: tuple[str, ...] = (),
    exclusive: bool = False,
    cards: CardChoice | None = None,
    max_cores_per_node: int = UNBOUNDED,
) -> Requirement:
    min_nodes, max_nodes = _bounds(nodes) if nodes else (1, 0)
    low, high = _bounds(sockets or cores or _ONE_CORE)
    unit = "core"
    if sockets:
        unit = "socket"
    elif nodes and not cores and not cores_per_node:
        unit = "node"
    has_further_nodes = unit == "core" and min_nodes > len(required)
    if required and not has_further_nodes:
        min_nodes = len(required)
        max_nodes = min_nodes if unit == "node" else 0
    if cards and cards.total:
        max_nodes = min_nodes
    if unit == "core":
        grain = cores_per_node or step
        if cores_per_node and nodes and not cores and has_further_nodes:
            high = min(max_nodes * cores_per_node, UNBOUNDED)
        low = max(-(-low // grain), min_nodes) * grain
        high = high if high == UNBOUNDED else max(high // grain * grain, low)
    else:
        step, cores_per_node = 1, 0
        if unit == "socket":
            low, high = max(low, min_nodes), max(high, min_nodes)
    return Requirement(
        min_cores=low,
        max_cores=high,
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        unit=unit,
        core_step=step,
        cores_per_node=cores_per_node,
        max_cores_per_node=max_cores_per_node,
        per_node=per_node,
        cards=cards,
        memory_per_core=memory_per_core,
        required_nodes=required,
        exclusive=exclusive,
    )


def demand_of(
    job_id: int,
    job: JobSpec,
    task_requirements: Iterable[Requirement],
    *,
    owner: str,
    admin: bool,
    foreign: bool,
    arch: str,
    avoid: frozenset[str] = frozenset(),
) -> Demand:
    """The job's demand, with no wants. `task_requirements` are those of its unended tasks."""
    requirements = _hardest_first(tuple(task_requirements))
    max_cores, max_nodes, max_sockets = (
        span.high or UNBOUNDED if span else UNBOUNDED
        for span in (job.cores, job.nodes, job.sockets)
    )
    for requirement in requirements:
        if requirement.required_nodes:
            max_nodes = max(max_nodes, requirement.min_nodes)
            max_cores = max(max_cores, requirement.min_cores)
    own = _job_requirement(job.cores, job.nodes, job.sockets, bool(job.run_until_canceled))
    nodes = NodeFilter(
        asked=frozenset(job.asked_nodes or ()),
        excluded=avoid.union(job.excluded_nodes or ()),
        groups=frozenset(job.node_groups or ()),
        any_group=bool(job.any_node_group),
        cores=job.node_cores,
        memory_mib=job.node_memory,
        arch="" if arch == "any" else arch,
        os="" if job.os == ANY_SYSTEM else job.os or "",
        app=job.app or "",
        named=_named_nodes(job, requirements),
        order_by=tuple(key.lower() for key in job.order_by or ()),
    )
    return Demand(
        id=job_id,
        requirements=interned((*requirements, own)) if own else requirements,
        max_cores=max_cores,
        max_nodes=max_nodes,
        max_sockets=max_sockets,
        owner=owner,
        foreign=foreign,
        admin=admin,
        rank=(job.priority or Priority.NORMAL).rank,
        runtime=job.runtime or None,
        # An exclusive task shares its nodes with no other job's tasks either.
        exclusive=job.is_exclusive or any(requirement.exclusive for requirement in requirements),
        licenses=job.license or _NO_LICENSES,
        nodes=interned(nodes),
        until_canceled=bool(job.run_until_canceled),
        preemptible=bool(job.preemptible),
        newer_option=max((requirement.newer_option for requirement in requirements), default=""),
        uses_containers=any(requirement.in_container for requirement in requirements),
        by_node=bool(job.nodes and not job.cores),
    )


def _named_nodes(job: JobSpec, requirements: tuple[Requirement, ...]) -> frozenset[str]:
    """Asked nodes that a template or filter filled in are not the job's own word."""
    filled_in = (job.added_at_home or {}).get("asked_nodes", ())
    asked = frozenset(job.asked_nodes or ()).difference(filled_in)
    return asked.union(*(requirement.required_nodes for requirement in requirements))


def interned(value: _Value) -> _Value:
    """One copy for all the queued jobs that are alike."""
    return _first_seen(value)  # type: ignore[return-value]


@lru_cache(maxsize=4096)
def _first_seen(value: object) -> object:
    return value


def _hardest_first(requirements: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
    """Easier ones then fall inside what the harder ones took."""
    if len(requirements) > 1:
        # Tasks that differ only in memory are common, and the largest stands for them all.
        largest = {}
        for each in sorted(requirements, key=lambda each: each.per_node.memory):
            largest[replace(each, per_node=replace(each.per_node, memory=0))] = each
        requirements = tuple(sorted(largest.values(), key=_hardness, reverse=True))
    return interned(requirements)


def _hardness(requirement: Requirement) -> tuple[object, ...]:
    memory = requirement.per_node.memory + requirement.memory_per_core * requirement.min_cores
    whole = requirement.unit != "core"
    return (
        requirement.required_nodes,
        least_gpus(requirement),
        bool(requirement.cards and requirement.cards.is_selective),
        requirement.min_nodes,
        whole,
        requirement.min_cores,
        memory,
        repr(requirement),
    )


@lru_cache(maxsize=4096)
def _job_requirement(
    cores: Span | None, nodes: Span | None, sockets: Span | None, until_canceled: bool
) -> Requirement | None:
    if not until_canceled and not any(span and span.low for span in (cores, nodes, sockets)):
        return None
    requirement = _requirement(cores, nodes, sockets)
    max_cores, max_nodes = requirement.max_cores, requirement.max_nodes or UNBOUNDED
    # An open maximum follows the tasks, or one idle job would take the whole cluster.
    if not until_canceled or max_cores == UNBOUNDED:
        max_cores = requirement.min_cores
    if requirement.unit == "node" and (not until_canceled or max_nodes == UNBOUNDED):
        max_nodes = requirement.min_nodes
    return replace(requirement, max_cores=max_cores, max_nodes=max_nodes, job_level=True)
