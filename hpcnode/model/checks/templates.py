"""Job templates: defaults for what a user leaves out, limits on the rest, and who may use them.

Admission calls `with_fallback`, `allows`, `apply_defaults` and `check_limits`, in that order.
"""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct, field, structs

from hpcnode.model import kinds
from hpcnode.model.checks.term_limits import Limit, bounded, breach, check_limit, describe, show
from hpcnode.model.checks.validation import check_job_terms, check_task
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.gpus import ALL_CARDS
from hpcnode.model.specs import GPU_COUNTS, JobSpec, TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.terms import Trait, find_term, given_terms, terms_of, terms_with
from hpcnode.model.text import printable, quoted
from hpcnode.model.units import Span, format_duration

DEFAULT_NAME = "Default"
EVERYONE = "*"

SIZES = ("cores", "sockets", "nodes")
_MOST_NAMED = 5
_MEMORIES = ("memory", "memory_per_core")
_RIVALS = (SIZES, _MEMORIES, GPU_COUNTS, ("cores_per_node", "max_cores_per_node"))
_NO_DEFAULT = (
    *("template", "command", "script", "sweep", "items", "grid", "rows", "only_indices"),
    *("depend", "depend_each", "kind", "style"),
)
_NOT_ON_NODE_TASKS = (
    *terms_with(TaskSpec, Trait.BASIC_ONLY),
    "max_parallel",
    "max_checkpoints",
    "memory_per_core",
)


class Permission(StrEnum):
    SUBMIT = "submit"
    MODIFY = "modify"
    FULL = "full"  # both of those, and deleting it or changing who may use it


class Template(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`grants` and `denials` list user names, `@group`, or `*` for everyone."""

    name: str
    description: str = ""
    defaults: JobSpec = field(default_factory=JobSpec)
    task_defaults: TaskSpec = field(default_factory=TaskSpec)
    limits: dict[str, Limit] = {}
    task_limits: dict[str, Limit] = {}
    # As in HPC Server: a job whose own unit has a maximum is free of the other units' maximums.
    limits_by_unit: bool = False
    grants: dict[Permission, list[str]] = {}
    denials: dict[Permission, list[str]] = {}
    created_at: datetime | None = None
    changed_at: datetime | None = None


DEFAULT = Template(name=DEFAULT_NAME, description="For jobs that name no template.")


def allows(template: Template, user: str, groups: Iterable[str], permission: str) -> bool:
    """A denial outranks a grant. Everyone may submit until `submit` is granted to someone."""
    wanted = Permission(permission)
    names = {EVERYONE, user, *(f"@{group}" for group in groups)}

    def listed(entries: dict[Permission, list[str]], permissions: Iterable[Permission]) -> bool:
        return any(names.intersection(entries.get(one, ())) for one in permissions)

    covering = (wanted, Permission.FULL)
    if listed(template.denials, Permission if wanted is Permission.FULL else covering):
        return False
    is_open = wanted is Permission.SUBMIT and wanted not in template.grants
    return is_open or listed(template.grants, covering)


def rule_against(template: Template, user: str, groups: Iterable[str]) -> str:
    """Why the user may not submit with it, in words that follow "which"."""

    def named(entries: dict[Permission, list[str]]) -> list[str]:
        return [*entries.get(Permission.SUBMIT, ()), *entries.get(Permission.FULL, ())]

    names = {EVERYONE, user, *(f"@{group}" for group in groups)}
    if denied := next((who for who in named(template.denials) if who in names), None):
        return f"is denied to {_who_in_words(denied)}"
    granted = [_who_in_words(who) for who in dict.fromkeys(named(template.grants))]
    if not granted:
        return "is granted to nobody"
    rest = f" and {len(granted) - _MOST_NAMED} more" if len(granted) > _MOST_NAMED else ""
    return f"is only for {', '.join(granted[:_MOST_NAMED])}{rest}"


def _who_in_words(who: str) -> str:
    if who == EVERYONE:
        return "everyone"
    return printable(f"the group {who[1:]}" if who.startswith("@") else f"the user {who}")


def with_access(
    template: Template, who: str, permission: str, *, deny: bool = False, replace: bool = False
) -> Template:
    """Grant or deny, undoing the opposite entry. `replace` first drops all entries of `who`."""
    wanted = Permission(permission)
    template = without_access(template, who, None if replace else wanted)
    side = "denials" if deny else "grants"
    entries = getattr(template, side)
    return structs.replace(template, **{side: entries | {wanted: [*entries.get(wanted, ()), who]}})


def without_access(template: Template, who: str, permission: Permission | None = None) -> Template:
    """Drop the entries of `who`. An emptied list stays, so that this never opens a template."""
    grants, denials = (
        {
            one: [name for name in names if name != who or permission not in (None, one)]
            for one, names in entries.items()
        }
        for entries in (template.grants, template.denials)
    )
    return structs.replace(template, grants=grants, denials=denials)


def with_fallback(template: Template, default: Template) -> Template:
    """`template`, with what it says nothing about taken from the cluster's `Default`."""
    changes: dict[str, Any] = {}
    for defaults, limits in (("defaults", "limits"), ("task_defaults", "task_limits")):
        own, own_limits = getattr(template, defaults), getattr(template, limits)
        spoken = _with_rivals([*given_terms(own), *own_limits])
        inherited = given_terms(getattr(default, defaults))
        changes[defaults] = structs.replace(
            own, **{name: value for name, value in inherited.items() if name not in spoken}
        )
        changes[limits] = getattr(default, limits) | own_limits
    if not template.limits.keys() & SIZES:
        changes["limits_by_unit"] = default.limits_by_unit
    return structs.replace(template, **changes)


def _with_rivals(names: Iterable[str]) -> set[str]:
    """The terms, and those that would say the same thing in another unit."""
    found = set(names)
    return found.union(*(group for group in _RIVALS if found.intersection(group)))


def apply_defaults(template: Template, job: JobSpec) -> JobSpec:
    """Fill what the job leaves out: from the defaults, else as far as the limits let it go.

    What the job gives is never changed; `check_limits` judges that.
    """
    tasks = [_fill_task(template, task) for task in job.tasks]
    job = structs.replace(job, tasks=tasks, template=job.template or template.name)
    # A default in cores would turn a job of whole-node tasks into something else.
    skipped = () if _unit_of(job) in ("cores", _unit_of(template.defaults)) else SIZES
    job = structs.replace(job, **_missing(job, template.defaults, skipped))
    unit, changes = _unit_of(job), {}
    for name, limit in template.limits.items():
        if name not in SIZES and getattr(job, name) is None:
            changes[name] = bounded(JobSpec, name, limit)
    if changes.get("node_groups") and not template.limits["node_groups"].required:
        changes["any_node_group"] = True
    for name in _binding_sizes(template, unit):
        limit, size = template.limits[name], getattr(job, name)
        if size or not (limit.mandatory or limit.forbidden):
            changes[name] = _bounded_size(limit, size or Span(None, None), _task_need(job, name))
    if unit == "cores" and changes.get("nodes") and not changes.get("cores", job.cores):
        changes["cores"] = Span(None, None)  # or else the bound on nodes would mean whole nodes
    return structs.replace(job, **{name: v for name, v in changes.items() if v is not None})


def _missing(spec: Struct, defaults: Struct, skipped: Iterable[str] = ()) -> dict[str, Any]:
    given = given_terms(spec)
    spoken = _with_rivals(given).union(skipped)
    found = {}
    for name, value in given_terms(defaults).items():
        if name in given and terms_of(type(spec))[name].kind is kinds.TABLE:
            found[name] = value | given[name]
        elif name not in spoken:
            found[name] = value
    return found


def _is_basic(task: TaskSpec) -> bool:
    return task.kind in (None, TaskKind.BASIC)


def _fill_task(template: Template, task: TaskSpec) -> TaskSpec:
    skipped: tuple[str, ...] = () if _is_basic(task) else _NOT_ON_NODE_TASKS
    if not (task.container or template.task_defaults.container):
        skipped = (*skipped, "mount")
    task = structs.replace(task, **_missing(task, template.task_defaults, skipped))
    changes: dict[str, Any] = {}
    for name, limit in template.task_limits.items():
        value = getattr(task, name)
        if name == "max_checkpoints" and not task.checkpointable:
            continue
        if name in SIZES and value:
            changes[name] = _bounded_size(limit, value, 1)
        elif name not in (*SIZES, *skipped):
            is_said = any(changes.get(one) or getattr(task, one) for one in _with_rivals([name]))
            if value is None and not is_said:
                changes[name] = bounded(TaskSpec, name, limit)
    if not changes.get("gpu_model") and (models := _unnamed_models(template, task)):
        changes["gpu_model"] = [model for model in models if "*" not in model] or None
    if task.extended and _bounds_cards(template):  # `sbatch --exclusive` gets those it asks for
        changes["extended"] = {n: v for n, v in task.extended.items() if n != ALL_CARDS}
    return structs.replace(task, **{name: v for name, v in changes.items() if v is not None})


def _unnamed_models(template: Template, task: TaskSpec) -> list[str]:
    """The models that are allowed, if the task would take a card of any model."""
    limit = template.task_limits.get("gpu_model")
    takes_any = (task.most_gpus or task.gpu_share) and not task.gpu_model
    return limit.allowed if limit and takes_any and not limit.mandatory else []


def _bounds_cards(template: Template) -> bool:
    """Whether all the cards of a node could be more, or others, than it allows."""
    count, models = (template.task_limits.get(name, Limit()) for name in ("gpus", "gpu_model"))
    return count.max is not None or count.forbidden or bool(count.allowed or models.allowed)


def _own_unit(spec: JobSpec | TaskSpec) -> str | None:
    return next((name for name in SIZES if getattr(spec, name)), None)


def _unit_of(job: JobSpec) -> str:
    """What the job's size is counted in: its own unit, or the largest of its tasks'."""
    units = {_own_unit(task) for task in job.tasks}
    return _own_unit(job) or next((name for name in ("nodes", "sockets") if name in units), "cores")


def _task_need(job: JobSpec, unit: str) -> int:
    """The least that the job must hold for its largest task."""
    needs = [_least(task, unit) for task in job.tasks]
    if unit != "sockets":  # It holds the required nodes of all its tasks at once.
        needs.append(len({name for task in job.tasks for name in task.required_nodes or ()}))
    return max([1, *needs])


def _least(task: TaskSpec, unit: str) -> int:
    """The task's least size, which its required nodes and its cores a node or rank may raise."""
    size = getattr(task, unit)
    least = max((size and size.low) or 1, len(set(task.required_nodes or ())))
    if unit == "cores":
        grain = task.cores_per_node or task.cores_per_rank or 1
        return max(-(-least // grain), _least(task, "nodes")) * grain
    return least


def _has_max(limits: dict[str, Limit], name: str) -> bool:
    return name in limits and limits[name].max is not None


def _binding_sizes(template: Template, unit: str) -> list[str]:
    """The size limits that a job in `unit` can be held to."""
    is_free = template.limits_by_unit and _has_max(template.limits, unit)
    names = [unit, "nodes"] if unit == "cores" and not is_free else [unit]
    return [name for name in names if name in template.limits]


def size_maximums(template: Template, job: JobSpec) -> dict[str, int]:
    """The most that the job may hold, in each unit that binds it."""
    return {
        name: int(most)
        for name in _binding_sizes(template, _unit_of(job))
        if (most := template.limits[name].max) is not None
    }


def _bounded_size(limit: Limit, size: Span, need: int) -> Span | None:
    low, high = size.low, size.high
    if high is None and limit.max is not None and (low or 1) <= limit.max:
        high = int(limit.max)
    if low is None and limit.min is not None and need < limit.min <= (high or limit.min):
        low = int(limit.min)
    return Span(low, high) if low or high else None


def check_limits(template: Template, job: JobSpec) -> None:
    """Raise `Refused` unless every term of the job and its tasks lies within the limits."""
    unit = _unit_of(job)
    binding = _binding_sizes(template, unit)
    for name, limit in template.limits.items():
        value = getattr(job, name)
        if name in binding and (value or not limit.mandatory):
            size, need = value or Span(None, None), _task_need(job, name)
            if limit.forbidden and not value and name != unit:
                continue
            if limit.max is not None and need > limit.max:
                raise _refusal(template, JobSpec, name, f"a task's {name} = {need}", limit)
            value = Span(size.low or min(need, size.high or need), size.high)
        elif name in SIZES and not value and not limit.mandatory:
            _check_other_unit(template, JobSpec, name, unit)
            continue
        _check_term(template, JobSpec, name, value, limit)
    _check_node_groups(template, job)
    if template.limits or template.task_limits:
        for task in job.tasks:
            _check_task(template, task)


def check_release_time(template: Template, job: JobSpec, usual: float) -> None:
    """A node release task runs after the job's time limit. All may take the `usual` seconds."""
    limit = template.limits.get("runtime")
    if limit is None or limit.max is None or _has_max(template.task_limits, "runtime"):
        return
    left = limit.max - (job.runtime or limit.max)
    allowed = max(left, usual, template.task_defaults.runtime or 0)
    for task in job.tasks:
        if task.kind is TaskKind.NODE_RELEASE and (task.runtime or 0) > allowed:
            raise Refused(
                f"The template {quoted(template.name)} allows a runtime of "
                f"{describe(JobSpec, 'runtime', limit)}, which includes node release.",
                f"Give that task at most {format_duration(allowed)}, or the job less.",
            )


def _check_other_unit(template: Template, holder: type[Struct], name: str, unit: str) -> None:
    """How many cores a node or a socket has is unknown here, so such a size cannot be judged."""
    limits = template.limits if holder is JobSpec else template.task_limits
    is_excused = _has_max(limits, unit) and (template.limits_by_unit or name == "sockets")
    if _has_max(limits, name) and not is_excused:
        raise Refused(
            f"The template {quoted(template.name)} limits {name}, "
            f"so it does not allow a size that is only given in {unit}.",
            f"Give the size in {name}. It allows {describe(holder, name, limits[name])}.",
        )


def _check_node_groups(template: Template, job: JobSpec) -> None:
    limit = template.limits.get("node_groups")
    if limit and limit.required and job.any_node_group and len(set(job.node_groups or ())) > 1:
        raise _refusal(template, JobSpec, "node_groups", "any_node_group = true", limit)


def _check_task(template: Template, task: TaskSpec) -> None:
    skipped = () if _is_basic(task) else _NOT_ON_NODE_TASKS
    for name, limit in template.task_limits.items():
        if name in skipped or (name == "max_checkpoints" and not task.checkpointable):
            continue
        if name in SIZES and limit.max is not None and (least := _least(task, name)) > limit.max:
            what = f"a task that comes to {name} = {least}"
            raise _refusal(template, TaskSpec, name, what, limit)
        value = _task_value(task, name, limit)
        if name in SIZES and not value:
            unit = _own_unit(task) or "cores"
            if unit != "cores" and not limit.mandatory:
                _check_other_unit(template, TaskSpec, name, unit)
                continue
            if not (limit.mandatory or limit.forbidden):
                # A task in cores may come to span as many nodes as it has cores.
                most = (task.cores or Span(1, 1)).high if name == "nodes" else 1
                value = Span(1, most)
        _check_term(template, TaskSpec, name, value, limit)
    _check_cards(template, task)
    _check_script(template, task)
    _check_against_job_limits(template, task)
    if task.required_nodes:
        _check_required_nodes(template, task.required_nodes)


def _check_cards(template: Template, task: TaskSpec) -> None:
    limits = template.task_limits
    if _unnamed_models(template, task):
        raise _refusal(template, TaskSpec, "gpu_model", "GPUs of any model", limits["gpu_model"])
    if ALL_CARDS in (task.extended or ()) and _bounds_cards(template):
        name = "gpus" if "gpus" in limits else "gpu_model"
        raise _refusal(template, TaskSpec, name, "all the GPUs of a node", limits[name])


def _check_script(template: Template, task: TaskSpec) -> None:
    """A script takes the place of the command, unless the template has its own word on scripts."""
    limit = template.task_limits.get("command")
    if task.script is not None and limit and limit.allowed and "script" not in template.task_limits:
        raise _refusal(template, TaskSpec, "command", "a task with a script", limit)


def check_step(template: Template, argv: list[str]) -> None:
    """A process that is started in a running task is held to the limit on commands."""
    limit = template.task_limits.get("command")
    if limit and limit.allowed and breach(TaskSpec, "command", argv, limit):
        raise _refusal(template, TaskSpec, "command", f"the step {quoted(argv[0])}", limit)


def check_step_container(template: Template, wanted: TaskSpec) -> None:
    """In an image of the user's choice, an allowed command could be any program."""
    limits = template.task_limits
    if "command" in limits and limits["command"].allowed and "container" not in limits:
        raise _refusal(template, TaskSpec, "command", "a step in a container", limits["command"])
    for name in limits.keys() & {"container", "mount"}:
        _check_term(template, TaskSpec, name, getattr(wanted, name), limits[name])


def _check_required_nodes(template: Template, names: list[str]) -> None:
    if asked := template.limits.get("asked_nodes"):
        among = [*asked.allowed, *asked.required] if asked.allowed else []
        limit = Limit(allowed=among, forbidden=asked.forbidden)
        _check_term(template, TaskSpec, "required_nodes", names, limit)
    excluded = template.limits.get("excluded_nodes")
    if excluded and (barred := [name for name in names if name in excluded.required]):
        what = f"the required node {quoted(barred[0])}"
        raise _refusal(template, JobSpec, "excluded_nodes", what, excluded)


def _check_against_job_limits(template: Template, task: TaskSpec) -> None:
    """The job's limits that a task's own term could get round."""
    limits = template.limits
    if task.exclusive and (shared := limits.get("exclusive")):
        _check_term(template, TaskSpec, "exclusive", True, shared)
    if task.runtime and _has_max(limits, "runtime"):
        _check_term(template, TaskSpec, "runtime", task.runtime, Limit(max=limits["runtime"].max))
    for name in SIZES:
        if getattr(task, name) and name in limits and limits[name].forbidden and name != "cores":
            _check_term(template, TaskSpec, name, getattr(task, name), limits[name])


def _task_value(task: TaskSpec, name: str, limit: Limit) -> Any:
    """A term's value, whichever of its forms the task uses."""
    if name == "sweep":
        return task.instances
    if name == "gpus" and (task.gpus_per_rank or task.total_gpus):
        return task.most_gpus
    if name == "gpus" and task.gpu_share:
        return 1
    if getattr(task, name) is not None or limit.forbidden:
        return getattr(task, name)
    cores = task.cores or (Span(None, None) if _own_unit(task) else Span(1, 1))
    if name == "memory" and task.memory_per_core:
        most = max(cores.high, _least(task, "cores")) if cores.high else 0
        return task.memory_per_core * (task.cores_per_node or most)
    if name == "memory_per_core" and task.memory:  # which it has on each of its nodes
        on_one_node = task.cores_per_node or _least(task, "cores") // _least(task, "nodes")
        return -(-task.memory // on_one_node)
    return None


def _check_term(
    template: Template, holder: type[Struct], name: str, value: object, limit: Limit
) -> None:
    if found := breach(holder, name, value, limit):
        whose = "a task with " if holder is TaskSpec else ""
        raise _refusal(template, holder, name, whose + found, limit)


def _refusal(
    template: Template, holder: type[Struct], name: str, what: str, limit: Limit
) -> Refused:
    return Refused(
        f"The template {quoted(template.name)} does not allow {what}.",
        f"For {name} it allows {describe(holder, name, limit)}.",
    )


def check_template(template: Template) -> None:
    """Raise `BadInput` unless the template makes sense, with each default inside its limit."""
    name = kinds.NAME.read(template.name)
    if not name.strip() or name != name.strip() or not name.isprintable():
        raise BadInput(f"{quoted(name)} cannot be a template's name.", "Give it a plain name.")
    check_job_terms(template.defaults)
    check_task(template.task_defaults, needs_command=False)
    if template.defaults.tasks:
        raise BadInput("A template holds no tasks.", "Put them in a job file.")
    for defaults, limits in (
        (template.defaults, template.limits),
        (template.task_defaults, template.task_limits),
    ):
        holder = type(defaults)
        for term, limit in limits.items():
            if find_term(holder, term).name != term:
                raise BadInput(f"{quoted(term)} is not the own name of a term.")
            check_limit(holder, term, limit)
        for term, value in given_terms(defaults).items():
            if term in _NO_DEFAULT:
                raise BadInput(f"A template cannot give a default for {term}.", "Remove it.")
            if term in limits and _default_breaks(holder, term, value, limits[term]):
                raise BadInput(
                    f"The default {term} = {show(holder, term, value)} is outside its own limit.",
                    f"The limit allows {describe(holder, term, limits[term])}.",
                )


def _default_breaks(holder: type[Struct], name: str, value: object, limit: Limit) -> bool:
    if isinstance(value, Span):
        value = _bounded_size(limit, value, 1) or value
    return bool(breach(holder, name, value, limit))
