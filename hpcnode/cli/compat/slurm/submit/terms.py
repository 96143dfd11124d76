"""From the options that sbatch and srun share to a job of one task."""

import os
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.site_names import SiteNames
from hpcnode.cli.compat.slurm.submit import constraints, dependencies, images
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.cli.compat.slurm.submit.screening import GPU_MEMORY
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.gpus import ALL_CARDS
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Priority
from hpcnode.model.text import portable, quoted
from hpcnode.model.units import parse_count, parse_size
from hpcnode.model.views import NodeView
from hpcnode.protocol.requests import ListNodes

_LABELS = ("wckey", "qos", "mail-type", "mail-user", "extra")
_RECORDED = (
    *_LABELS,
    "partition",
    "time",
    "dependency",
    "constraint",
    "licenses",
    "nodelist",
    "exclude",
)
# One entry of a list. Commas between a pair of quotes do not end it.
_ENTRY = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")


def job_for(
    given: Given, shape: TaskLayout, head: HeadConnection, *, is_batch: bool = False
) -> JobSpec:
    """The job, with a task that has all but its script."""
    if given.selection("partition") == []:
        raise BadInput("--partition names no partition.", "`sinfo` lists them.")
    site = SiteNames.of(head) if given.last_of("partition", "qos") else SiteNames([])
    nodes = cache(lambda: head.call(ListNodes()))
    any_of, all_of = _settle_partitions(given, shape, site, nodes)
    shares_gpus = given.last_of("gpus", "gpus-per-task")
    shape.settle(given, _nodes_with_gpus(given, shape, site, nodes()) if shares_gpus else [])
    task = TaskSpec(style="literal", workdir=portable(given.get("chdir", "")) or None)
    shape.size(task)
    if given.get("exclusive") == "":
        task.extended = {ALL_CARDS: "true"}
        shape.cores_of = {} if shape.is_whole else {node.name: node.cores for node in nodes()}
    task.gpu_memory = given.read(GPU_MEMORY, parse_size) if task.most_gpus else None
    task.container, task.mount = images.image_of(given), images.mounts_of(given)
    job = JobSpec(
        name=portable(given["job-name"]),
        project=portable(given.get("account", "")) or None,
        reservation=portable(given.get("reservation", "")) or None,
        comment=portable(given.get("comment", "")) or None,
        exclusive="exclusive" in given,
        asked_nodes=shape.listed if len(shape.listed) >= shape.least else None,
        excluded_nodes=given.read("exclude", values.parse_hosts) or None,
        runtime=given.read("time", values.parse_time),
        hold="hold" in given or None,
        hold_until=given.read("begin", lambda text: values.parse_moment(text, ahead=True)),
        license=given.read("licenses", kinds.LICENSES.read),
        priority=given.read("nice", priority_of),
        site="local",  # A template may default to another, where the output file would be lost.
        tasks=[task],
    )
    as_groups = given.overlaid_with(Given({"partition": ",".join(any_of)}))
    all_of = [*all_of, *_ask_for_model(task, shape.model, head)]
    constraints.choose_nodes(job, as_groups, all_of, shape.least, head)
    _set_priority(job, given, head)
    _set_memory(job, given, shape)
    given.read("signal", lambda text: _set_warning(task, text))
    given.read("dependency", lambda text: dependencies.add(job, text, job.name, head))
    # What a queued job's view does not tell, kept for squeue and scontrol.
    asked = {name: given[name] for name in _RECORDED if name in given}
    asked["nodes"] = str(shape.least)
    asked["cpus"] = str((shape.tasks or shape.least * (shape.per_node or 1)) * (shape.cpus or 1))
    asked["tasks"] = str(shape.tasks or shape.least * (shape.per_node or 1))
    asked["cpus-per-task"] = str(shape.cpus or 1)
    asked["workdir"] = os.path.abspath(given.get("chdir", "."))
    job.extended = {f"slurm.{name}": portable(value) for name, value in asked.items()}
    if "preemptible" not in site.qos and given.get("qos") == "preemptible" and is_batch:
        job.preemptible = True
    return site.apply(job, given)


def _settle_partitions(
    given: Given, shape: TaskLayout, site: SiteNames, nodes: Callable[[], list[NodeView]]
) -> tuple[list[str], list[str]]:
    """Gives the node groups of which a node needs one, and those of which it needs all."""
    if "partition" not in given:
        return [], []
    names = site.choose_partitions(given)
    given["partition"] = ",".join(names)
    if names[0] in site.partitions:
        groups, needs_all = site.groups_of(names[0], nodes())
        return ([], groups) if needs_all else (groups, [])
    if len(names) > 1:
        for node in nodes():
            shape.partition_of[node.name] = next((n for n in names if n in node.groups), names[0])
    return names, []


def _nodes_with_gpus(
    given: Given, shape: TaskLayout, site: SiteNames, nodes: list[NodeView]
) -> list[NodeView]:
    """Those over which GPUs may have to be shared out."""
    partitions = given.names("partition") or [values.ALL_NODES]
    usable = {node.name: node for name in partitions for node in site.nodes_of(name, nodes)}
    excluded = given.read("exclude", values.parse_hosts) or ()
    return [
        node
        for node in usable.values()
        if node.gpus
        and node.name not in excluded
        and (node.name in shape.listed or len(shape.listed) < shape.least)
    ]


def _set_priority(job: JobSpec, given: Given, head: HeadConnection) -> None:
    """As in Slurm, 0 holds the job, and TOP counts only from an administrator."""
    if given.get("priority") == "0":
        job.hold = True
    elif "priority" in given and head.cluster.is_admin:
        job.priority = Priority.HIGHEST


def priority_of(nice: str) -> Priority | None:
    number = parse_count(nice or "100", least=-(2**31), most=2**31)
    return Priority.BELOW_NORMAL if number > 0 else Priority.ABOVE_NORMAL if number else None


def _ask_for_model(task: TaskSpec, model: str, head: HeadConnection) -> list[str]:
    """Gives the node group that stands for the model, if there is one, as in release 0.1.0."""
    if not (model and task.most_gpus):
        return []
    if any(model in node.groups for node in head.call(ListNodes())):
        return [model]
    task.gpu_model = [portable(model)]
    return []


def _set_memory(job: JobSpec, given: Given, shape: TaskLayout) -> None:
    task, name = job.tasks[0], given.last_of("mem", "mem-per-cpu", "mem-per-gpu")
    size = given.read(name, parse_size) if name else None
    if size == 0:  # all that the node has
        job.exclusive = True
    elif name == "mem-per-cpu":
        task.memory_per_core = size
    elif size and name == "mem-per-gpu" and task.gpus_per_rank:
        task.memory_per_core = size * task.gpus_per_rank // (shape.cpus or 1)
    elif size:
        task.memory = size * (shape.gpus if name == "mem-per-gpu" else 1) or None


def _set_warning(task: TaskSpec, text: str) -> None:
    # R asks to overlap a reservation's start, which no job does here.
    flags, _, rest = text.upper().rpartition(":")
    if not set(flags) <= set("BR"):
        raise BadInput(f"{quoted(flags)} is not B or R.", "Write it like B:USR1@60.")
    name, _, seconds = rest.partition("@")
    task.warn_signal = kinds.SIGNAL.read(name)
    task.warn_before = float(parse_count(seconds or "60", most=65535))
    task.warn_target = "main" if "B" in flags else "steps"


def _export_entries(given: Given) -> list[str]:
    """As in Slurm, quotes round a whole entry go, and those in a value are part of it."""
    entries = []
    for entry in map(str.lstrip, _ENTRY.findall(given.get("export", ""))):
        if whole := re.fullmatch(r"""'([^']*)'|"([^"]*)["]""", entry):
            entry = whole[1] or whole[2] or ""
        entries.append(entry if "=" in entry else entry.rstrip())
    return [entry for entry in entries if entry]


def exported(given: Given) -> tuple[bool, dict[str, str]]:
    """Whether --export passes everything on, and the variables that it names."""
    entries = _export_entries(given) or ["ALL"]
    named = {}
    for entry in entries:
        name, has_value, value = entry.partition("=")
        if has_value or name in os.environ:
            named[name] = value if has_value else os.environ[name]
    return any(entry.upper() == "ALL" for entry in entries), named


def set_environment(task: TaskSpec, given: Given) -> None:
    is_all, named = exported(given)
    if (listed := given.read("export-file", _variables_in)) is not None:
        is_all, named = is_all and "export" in given, listed | named
    named |= {name: os.environ[name] for name in given.names("container-env") if name in os.environ}
    task.clean_env = not is_all or None
    task.env = (task.env or {}) | {portable(n): portable(v) for n, v in named.items()} or None
    # hpcnode would give every rank of srun as many threads as the job has cores on the node.
    is_inherited = is_all and "OMP_NUM_THREADS" in os.environ
    if not is_inherited and "OMP_NUM_THREADS" not in named:
        task.unset_env = ["OMP_NUM_THREADS"]


def _variables_in(source: str) -> dict[str, str]:
    from hpcnode.formats import files

    data = files.read_bytes(f"/dev/fd/{source}" if source.isdigit() else source)
    pairs = (os.fsdecode(entry).partition("=") for entry in data.split(b"\0"))
    return {name: value for name, has_value, value in pairs if name and has_value}


def patience(given: Given) -> int | None:
    """The seconds of --immediate."""
    return given.read("immediate", lambda text: max(parse_count(text or "1"), 1))


def appends(given: Given, default: bool = False) -> bool:
    # A job's own SLURM_OPEN_MODE holds only the first letter.
    mode = given.read("open-mode", kinds.choice(("append", "truncate", "a", "t")).read)
    return default if mode is None else mode in ("append", "a")


def export_warnings(given: Given) -> list[str]:
    """A shell or an #SBATCH line takes one pair of quotes away, and so may have split a value."""
    for before, entry in pairwise(_export_entries(given)):
        is_name = "=" in entry or entry in os.environ or entry.upper() in ("ALL", "NONE")
        if "=" in before and not is_name:
            return [
                f"{given.label('export')} takes {quoted(entry)} for a variable, which is not set. "
                """To keep commas in a value, write --export="NAME='a,b'"."""
            ]
    return []
