"""What a user asks for: the terms of a job and of its tasks, each declared once.

`None` means that the term was left out, so that a template may fill it.
"""

from datetime import datetime
from typing import Annotated as A

from msgspec import Meta, Struct, structs

from hpcnode.model import containers, limits
from hpcnode.model import kinds as k
from hpcnode.model.experiments import parameters
from hpcnode.model.gpus import MOST_CARDS
from hpcnode.model.instance_waits import INSTANCE_WAITS, InstanceWait
from hpcnode.model.states import Priority, TaskKind
from hpcnode.model.sweep import Sweep
from hpcnode.model.systems import SYSTEM
from hpcnode.model.terms import Term, Trait
from hpcnode.model.units import Span

# A free term of a task: each of its nodes is filled before the next gets more than one rank.
FILLS_NODES = "hpcnode.fill-nodes"
JOB_DEPENDENCIES = ("after", "after_end", "after_failure", "after_start")
PROGRESS_TERMS = frozenset({"progress", "progress_message"})  # a job reports these itself
# Operators may change these in any job, and an owner cannot undo that.
ORDERING_TERMS = frozenset({"priority", "hold", "hold_until"})

GPU_COUNTS = ("gpus", "gpus_per_rank", "total_gpus")  # a task has one of them at most

# The free term of a task whose client needs tunnels to it. Its value says what for.
USES_TUNNELS = "hpcnode.tunnels"

# fmt: off


class TaskSpec(Struct, kw_only=True, omit_defaults=True, gc=False):
    name: A[str | None, Term(k.NAME, "The task's name, which need not be unique.",
        option="task-name", ccs="name")] = None
    command: A[str | list[str] | None, Term(k.COMMAND,
        "A list is a program and its arguments. A string with shell syntax goes to /bin/sh.",
        option="")] = None
    script: A[str | None, Term(k.TEXT,
        "The text of a script to run; the command, if any, gives its arguments.", option="",
        traits=Trait.NOT_FOR_APPS)] = None
    workdir: A[str | None, Term(k.PATH, "The folder to start in.",
        default="the submitter's", ccs="workdir", traits=Trait.LOCAL | Trait.NOT_FOR_APPS)] = None
    env: A[dict[str, str] | None, Term(k.TABLE, "Set a variable.", ccs="env",
        traits=Trait.NOT_FOR_APPS)] = None
    unset_env: A[list[str] | None, Term(k.NAMES, "Remove variables.",
        traits=Trait.NOT_FOR_APPS)] = None
    clean_env: A[bool | None, Term(k.FLAG, "Do not pass on the submitter's environment.")] = None
    stdin: A[str | None, Term(k.PATH, "Read standard input from this file.", ccs="stdin")] = None
    stdout: A[str | None, Term(k.PATH, "Write standard output to this file.",
        default="kept by the head", ccs="stdout")] = None
    stderr: A[str | None, Term(k.PATH, "Write standard error to this file.",
        default="kept by the head", ccs="stderr")] = None
    append: A[bool | None, Term(k.FLAG, "Add to the output files instead of emptying them.")] = None
    cores: A[Span | None, Term(k.SPAN, "Cores for each instance.",
        default="1", option="task-cores", ccs="numcores numprocessors",
        traits=Trait.BASIC_ONLY)] = None
    nodes: A[Span | None, Term(k.SPAN,
        "Nodes for each instance; whole nodes, unless cores are given too.",
        default="one, if a node is large enough", option="task-nodes", ccs="numnodes",
        traits=Trait.BASIC_ONLY)] = None
    sockets: A[Span | None, Term(k.SPAN, "Processor sockets for each instance, in place of cores.",
        option="task-sockets", ccs="numsockets", traits=Trait.BASIC_ONLY)] = None
    cores_per_rank: A[int | None, Term(k.count(1),
        "Take cores on each node in multiples of this.", default="1")] = None
    launch: A[str | None, Term(k.choice(("once", "per-node", "per-rank")),
        "How often the command starts. Each copy gets RANK, WORLD_SIZE, MASTER_ADDR and the like.",
        default="once", since=2, traits=Trait.BASIC_ONLY | Trait.NOT_FOR_APPS)] = None
    cores_per_node: A[int | None, Term(k.count(1), "Take just this many cores a node.")] = None
    max_cores_per_node: A[int | None, Term(k.count(1), "Take at most this many cores on a node.",
        traits=Trait.BASIC_ONLY, since=2)] = None
    memory: A[int | None, Term(k.SIZE, "Memory that an instance may use on each of its nodes.",
        default="no limit")] = None
    memory_per_core: A[int | None, Term(k.SIZE, "Memory for each core, in place of memory.")] = None
    gpus: A[int | None, Term(k.COUNT, "GPUs for an instance on each of its nodes.",
        default="0", traits=Trait.BASIC_ONLY)] = None
    gpus_per_rank: A[int | None, Term(k.count(1), "GPUs for each rank, in place of gpus.",
        traits=Trait.BASIC_ONLY, since=2)] = None
    total_gpus: A[int | None, Term(k.count(1),
        "GPUs over all of an instance's nodes, at least one on each, in place of gpus.",
        traits=Trait.BASIC_ONLY, since=2)] = None
    gpu_model: A[list[str] | None, Term(k.NAMES,
        "Only GPUs of one of these models; part of the name is enough.",
        traits=Trait.BASIC_ONLY, since=2)] = None
    gpu_memory: A[int | None, Term(k.SIZE, "Only GPUs with at least this much memory.",
        traits=Trait.BASIC_ONLY, since=2)] = None
    gpu_share: A[int | None, Term(k.SIZE,
        "This much of one GPU, shared with others. A share's memory is not enforced.",
        traits=Trait.BASIC_ONLY, since=2)] = None
    runtime: A[float | None, Term(k.LIMIT, "The time limit of each attempt.",
        default="none", option="task-runtime", ccs="runtime")] = None
    required_nodes: A[list[str] | None, Term(k.NAMES, "Run on all of these nodes.",
        ccs="requirednodes", traits=Trait.BASIC_ONLY | Trait.LOCAL)] = None
    exclusive: A[bool | None, Term(k.FLAG, "Share no node with another task.",
        default="false", option="task-exclusive", opposite="task-shared", ccs="exclusive")] = None
    depend: A[list[str] | None, Term(k.NAMES, "Start after all tasks with these names.",
        ccs="depend", traits=Trait.BASIC_ONLY)] = None
    depend_each: A[list[str] | None, Term(k.NAMES,
        "Start each instance after the one of the same index in the sweeps with these names.",
        since=2, traits=Trait.BASIC_ONLY)] = None
    rerunnable: A[bool | None, Term(k.FLAG, "Run again after a system failure.",
        default="true", opposite="no-rerunnable", ccs="rerunnable")] = None
    retries: A[int | None, Term(k.count(0, 1000), "Run again this often after a bad exit code.",
        default="0", traits=Trait.BASIC_ONLY)] = None
    valid_exit_codes: A[list[int] | None, Term(k.EXIT_CODES, "The exit codes that mean success.",
        default="0", ccs="validexitcodes")] = None
    checkpointable: A[bool | None, Term(k.FLAG,
        "Warn before the time limit, keep a checkpoint folder, and queue again if it then stops.",
        ccs="checkpointable", traits=Trait.BASIC_ONLY)] = None
    max_checkpoints: A[int | None, Term(k.count(0, 10_000),
        "Queue a checkpointable task again at most this often; then it fails.",
        default=str(limits.CHECKPOINTS), since=2)] = None
    warn_signal: A[str | None, Term(k.SIGNAL,
        "The signal sent before the time limit, or a pre-emption.",
        default="USR1 if checkpointable")] = None
    warn_before: A[float | None, Term(k.DURATION, "How long before the limit that signal comes.",
        default="1m, or half of a shorter limit")] = None
    warn_target: A[str | None, Term(k.choice(("all", "main", "steps")),
        "Who gets that signal: every process, the first one, or the task's steps.",
        default="all")] = None
    sweep: A[Sweep | None, Term(k.SWEEP, "Run once for each index, which {index} stands for.",
        ccs="parametric", traits=Trait.BASIC_ONLY)] = None
    items: A[list[str] | None, Term(k.LINES, "Run once for each item, which {item} stands for.",
        option="", traits=Trait.BASIC_ONLY)] = None
    grid: A[parameters.Grid | None, Term(parameters.GRID,
        "Run once for each combination of these values, which {NAME} stands for.",
        since=2, traits=Trait.BASIC_ONLY)] = None
    rows: A[parameters.Columns | None, Term(parameters.ROWS,
        "Run once for each row; {COLUMN} stands for its value. each_row reads them from a file.",
        option="", since=2, traits=Trait.BASIC_ONLY)] = None
    only_indices: A[Sweep | None, Term(k.SWEEP,
        "Run only these of the items, rows or grid points, counted from 1.",
        option="", since=2, traits=Trait.BASIC_ONLY)] = None
    max_parallel: A[int | None, Term(k.count(1), "Run at most this many instances at once.")] = None
    stage_in: A[list[str] | None, Term(k.PATHS,
        "Send a file, folder or pattern to the task's private folder.")] = None
    stage_out: A[list[str] | None, Term(k.PATHS,
        "Bring a file, folder or pattern back from there.")] = None
    container: A[str | None, Term(containers.IMAGE,
        "Run in this image: a file, an unpacked folder or docker://NAME.",
        since=2, traits=Trait.BASIC_ONLY | Trait.NOT_FOR_APPS)] = None
    mount: A[list[str] | None, Term(containers.MOUNTS, "Show a file or folder in the container.",
        since=2, traits=Trait.BASIC_ONLY | Trait.LOCAL | Trait.NOT_FOR_APPS)] = None
    kind: A[TaskKind | None, Term(k.choice(TaskKind),
        "node_prep runs first on each of the job's nodes, and node_release last.",
        default="basic", option="task-kind", ccs="type")] = None
    style: A[str | None, Term(k.choice(("native", "ccs", "literal")),
        "ccs: a shell runs the command, * is the index and %NAME% a variable. "
        "literal: nothing in the command is replaced.", default="native")] = None
    extended: A[dict[str, str] | None, Term(k.TABLE, "A free term, which filters see.",
        option="task-term", traits=Trait.LOCAL)] = None
    added_at_home: dict[str, list[str]] | None = None  # as for a job

    @property
    def starts_copies(self) -> bool:
        return self.launch not in (None, "once")

    @property
    def without_command(self) -> "TaskSpec":
        """What the tasks of a long list usually have in common."""
        return structs.replace(
            self, name=None, depend=None, command=None, stdin=None, stdout=None, stderr=None
        )

    @property
    def memory_limit(self) -> int | None:
        """On each node, at the task's least size."""
        cores = self.cores_per_node or (self.cores and self.cores.low) or 1
        return self.memory or (self.memory_per_core or 0) * cores or None

    @property
    def most_gpus(self) -> int:
        """The whole cards that an instance may come to have on one node."""
        others = ((self.nodes and self.nodes.low) or 1) - 1
        if self.total_gpus:
            return min(self.total_gpus - others, MOST_CARDS)
        if not self.gpus_per_rank:
            return self.gpus or 0
        grain = self.cores_per_rank or 1
        if self.cores:
            in_all = self.cores.high and self.cores.high - others * grain
        else:
            in_all = None if self.nodes or self.sockets else grain
        bounds = filter(None, (self.cores_per_node or in_all, self.max_cores_per_node))
        ranks = max(-(-min(bounds, default=MOST_CARDS * grain) // grain), 1)
        return min(ranks * self.gpus_per_rank, MOST_CARDS)

    @property
    def instances(self) -> Sweep | None:
        """The sweep's indices; items and parameters count from 1. `None` for an ordinary task."""
        if self.only_indices:
            return self.only_indices
        if self.grid or self.rows:
            return Sweep(((0, 1, 1, parameters.count_instances(self.rows, self.grid)),))
        if self.items is not None and self.sweep is None:
            return Sweep(((0, 1, 1, len(self.items)),))
        return self.sweep

    @property
    def parameter_names(self) -> list[str]:
        return [*(self.rows or ()), *(self.grid or ())]

    def parameters_at(self, position: int) -> dict[str, str]:
        return parameters.values_at(self.rows, self.grid, self._place_of(position))

    def item_at(self, position: int) -> str | None:
        return self.items[self._place_of(position)] if self.items else None

    def _place_of(self, position: int) -> int:
        return self.only_indices.index_at(position) - 1 if self.only_indices else position

    @property
    def fillable_texts(self) -> list[str]:
        """Those in which a placeholder stands for something of the instance."""
        words = [self.command] if isinstance(self.command, str) else self.command or ()
        paths = self.workdir, self.stdin, self.stdout, self.stderr, self.container
        lists = self.stage_in, self.stage_out, self.mount
        return [*words, *filter(None, paths), *(text for texts in lists for text in texts or ())]

    @property
    def newer_option(self) -> str:
        """An option of the task that a node of release 0.1.0 would silently ignore, if any."""
        if self.grid or self.rows:
            return "--grid" if self.grid else "--each-row"
        if option := (self.extended or {}).get(USES_TUNNELS):
            return option if option in ("--x11", "workers", "desktop") else "notebook"
        return "--launch" if self.starts_copies else ""


# Checked as a frame is read, before any of its tasks is built.
TaskList = A[list[TaskSpec], Meta(max_length=limits.TASKS_IN_JOB)]


class JobSpec(Struct, kw_only=True, omit_defaults=True, gc=False):
    name: A[str | None, Term(k.NAME, "The job's name.", ccs="jobname",
        traits=Trait.CHANGES_WHILE_RUNNING | Trait.CHANGES_WHILE_AWAY)] = None
    project: A[str | None, Term(k.NAME, "The project that its usage is charged to.",
        ccs="projectname", traits=Trait.CHANGES_WHILE_RUNNING | Trait.LOCAL)] = None
    comment: A[str | None, Term(k.REMARK, "A note kept with the job.",
        traits=Trait.CHANGES_WHILE_RUNNING | Trait.CHANGES_WHILE_AWAY)] = None
    cores: A[Span | None, Term(k.SPAN, "Cores to reserve.",
        default="what its tasks can use", ccs="numcores numprocessors",
        traits=Trait.CHANGES_WHILE_RUNNING)] = None
    nodes: A[Span | None, Term(k.SPAN, "Nodes to reserve; whole nodes, unless cores are given too.",
        ccs="numnodes", traits=Trait.CHANGES_WHILE_RUNNING)] = None
    sockets: A[Span | None, Term(k.SPAN, "Processor sockets to reserve, in place of cores.",
        ccs="numsockets", traits=Trait.CHANGES_WHILE_RUNNING)] = None
    asked_nodes: A[list[str] | None, Term(k.NAMES, "Use only nodes from this list.",
        ccs="askednodes requestednodes", traits=Trait.LOCAL)] = None
    excluded_nodes: A[list[str] | None, Term(k.NAMES, "Do not use these nodes.",
        traits=Trait.CHANGES_WHILE_RUNNING | Trait.LOCAL)] = None
    node_groups: A[list[str] | None, Term(k.NAMES, "Use only nodes that are in all these groups.",
        ccs="nodegroup", traits=Trait.LOCAL)] = None
    any_node_group: A[bool | None, Term(k.FLAG, "One of those groups is enough.",
        traits=Trait.LOCAL)] = None
    node_cores: A[Span | None, Term(k.SPAN, "Use only nodes that have this many cores.",
        ccs="corespernode", traits=Trait.LOCAL)] = None
    node_memory: A[Span | None, Term(k.SPAN, "Use only nodes that have this many MiB of memory.",
        ccs="memorypernode", traits=Trait.LOCAL)] = None
    order_by: A[list[str] | None, Term(k.NAMES,
        "Prefer nodes with most memory or cores; -memory and -cores prefer the least.",
        default="memory, then speed", ccs="orderby", traits=Trait.LOCAL)] = None
    priority: A[Priority | None, Term(k.choice(Priority), "The top two are for administrators.",
        default="Normal", ccs="priority", traits=Trait.CHANGES_WHILE_RUNNING)] = None
    runtime: A[float | None, Term(k.LIMIT, "The job's time limit.",
        default="none", ccs="runtime", traits=Trait.CHANGES_WHILE_RUNNING)] = None
    run_until_canceled: A[bool | None, Term(k.FLAG, "Keep the allocation when no task is left.",
        ccs="rununtilcanceled", traits=Trait.CHANGES_WHILE_RUNNING)] = None
    exclusive: A[bool | None, Term(k.FLAG, "Share no node with another job.",
        default="true; false under lab", opposite="shared", ccs="exclusive")] = None
    preemptible: A[bool | None, Term(k.FLAG,
        "Borrow idle resources, and go back to the queue when they are needed.", since=2)] = None
    immediate: A[bool | None, Term(k.FLAG,
        "Set by `clusrun`: each task runs at once on its required node, beside other work.",
        option="")] = None
    license: A[dict[str, int] | None, Term(k.LICENSES, "Hold licences from a counted pool.",
        ccs="license", traits=Trait.LOCAL)] = None
    reservation: A[str | None, Term(k.NAME, "Run inside this reservation, and end with it.",
        since=2)] = None
    template: A[str | None, Term(k.NAME, "The job template.",
        default="Default", ccs="jobtemplate")] = None
    after: A[list[int] | None, Term(k.JOB_IDS, "Start after these jobs have Finished.",
        ccs="parentjobids")] = None
    after_end: A[list[int] | None, Term(k.JOB_IDS, "Start after these end in any way.")] = None
    after_failure: A[list[int] | None, Term(k.JOB_IDS, "Start only if these end badly.")] = None
    after_start: A[list[int] | None, Term(k.JOB_IDS, "Start after these have started.")] = None
    after_each: A[list[int] | None, Term(k.JOB_IDS,
        "Start each instance after the one of the same index in these jobs has Finished.",
        since=2)] = None
    after_instances: A[list[str] | None, Term(INSTANCE_WAITS,
        "Start after these instances have Finished; or, as in 7.1.3:end, their end, failure or "
        "start.", since=2)] = None
    any_dependency: A[bool | None, Term(k.FLAG,
        "One of those jobs or instances is enough.", since=2)] = None
    hold: A[bool | None, Term(k.FLAG, "Wait until the hold is lifted.", opposite="release")] = None
    hold_until: A[datetime | None, Term(k.MOMENT, "Do not start before this time.",
        ccs="holduntil")] = None
    fail_dependent_tasks: A[bool | None, Term(k.FLAG, "A task whose dependency failed never runs.",
        default="true", opposite="no-fail-dependent-tasks", ccs="faildependenttasks")] = None
    fail_on_task_failure: A[bool | None, Term(k.FLAG, "Stop the job at its first failed task.",
        ccs="failontaskfailure", traits=Trait.CHANGES_WHILE_RUNNING)] = None
    notify: A[list[str] | None, Term(k.EVENTS,
        "Tell the owner, by the cluster's mail or webhook, at these of start, end and fail.",
        since=2, traits=Trait.CHANGES_WHILE_RUNNING | Trait.CHANGES_WHILE_AWAY)] = None
    job_env: A[dict[str, str] | None, Term(k.TABLE, "Set a variable for every task.",
        ccs="jobenv", traits=Trait.NOT_FOR_APPS)] = None
    secret: A[list[str] | None, Term(k.NAMES,
        "Pass this variable of yours sealed, and erase it when the job ends.",
        traits=Trait.NOT_FOR_APPS)] = None
    site: A[str | None, Term(k.NAME, "Where to run: local, any, or a site's name.",
        default="local")] = None
    arch: A[str | None, Term(k.NAME, "The processor architecture to run on, or any.",
        default="the submitting host's")] = None
    os: A[str | None, Term(SYSTEM,
        "The operating system to run on, such as ubuntu:24.04; with + also a later version.",
        default="any", since=2)] = None
    app: A[str | None, Term(k.NAME, "Run this application; the command is its arguments.")] = None
    series: A[str | None, Term(k.NAME,
        "Run on the same machine as your other jobs of this series.")] = None
    progress: A[int | None, Term(k.count(0, 100), "Per cent done, as the job reports it.",
        ccs="progress", traits=Trait.CHANGES_WHILE_RUNNING | Trait.CHANGES_WHILE_AWAY)] = None
    progress_message: A[str | None, Term(k.REMARK, "What the job says it is doing.",
        ccs="progressmsg", traits=Trait.CHANGES_WHILE_RUNNING | Trait.CHANGES_WHILE_AWAY)] = None
    extended: A[dict[str, str] | None, Term(k.TABLE, "A free term, which filters see.",
        option="term", ccs="customproperties",
        traits=Trait.CHANGES_WHILE_RUNNING | Trait.LOCAL)] = None
    defaults: A[str | None, Term(k.choice(("native", "ccs2003", "ccs2008")),
        "Whose defaults fill what the template leaves open. Under both CCS ones a dependency "
        "only orders, and under ccs2008 the job is shared.", default="native", option="")] = None
    tasks: TaskList = []
    # By term, the names that a template or filter put in. The head keeps them from other sites.
    added_at_home: dict[str, list[str]] | None = None

    def with_its_defaults(self) -> "JobSpec":
        """Spell out the defaults that differ from the native ones."""
        if self.defaults in (None, "native"):
            return self
        is_shared = self.exclusive is None and self.defaults == "ccs2008"
        return structs.replace(
            self,
            exclusive=False if is_shared else self.exclusive,
            fail_dependent_tasks=bool(self.fail_dependent_tasks),
        )

    @property
    def terms(self) -> "JobSpec":
        """Without its tasks, as a job's record holds it."""
        return structs.replace(self, tasks=[])

    @property
    def parent_ids(self) -> list[int]:
        """The jobs that it waits for."""
        terms = (*JOB_DEPENDENCIES, "after_each")
        whole = [other for term in terms for other in getattr(self, term) or ()]
        return whole + [wait.job for wait in self.instance_waits] if self.after_instances else whole

    @property
    def instance_waits(self) -> list[InstanceWait]:
        return list(map(InstanceWait.parse, self.after_instances or ()))

    @property
    def is_exclusive(self) -> bool:
        return self.exclusive is not False and not self.immediate


# fmt: on


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Where tasks were submitted from, and so what they start with. Text is `portable`."""

    cwd: str = ""
    env: tuple[str, ...] = ()  # NAME=VALUE, without the job's secrets
    umask: int = 0o022
    host: str = ""
    arch: str = ""
    files: str = ""  # names the stored inputs, where the tasks stage any
    limits: dict[str, int] = {}  # soft resource limits: see `launcher.inherited`
    group: str = ""  # the submitter's, where that is not the account's primary one
