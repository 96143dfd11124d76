"""How many tasks, CPUs and GPUs a job or step has, and on how many nodes."""

import re
from collections import Counter
from math import ceil

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import distribution
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import FILLS_NODES, TaskSpec
from hpcnode.model.text import quoted
from hpcnode.model.units import Span, parse_count, parse_span
from hpcnode.model.views import NodeView

_TIED_TO_EVEN_SHARES = ("exclusive", "gpus", "cpus-per-gpu", "ntasks-per-gpu")


def _node_count(text: str) -> Span:
    """Of a list of sizes, as in 2,4,8 or 2-8:2, the first is taken."""
    sizes = re.fullmatch(r"([0-9]+)(?:-[0-9]+)?[,:][0-9,:-]+", text)
    return parse_span(sizes[1] if sizes else text)


class TaskLayout:
    """The tasks, CPUs, nodes and GPUs that were asked for. `None` is left open."""

    def __init__(self, given: Given) -> None:
        self.tasks = given.count("ntasks")
        self.cpus = given.count("cpus-per-task")
        self.per_node = given.count("ntasks-per-node")
        self.nodes = given.read("nodes", _node_count)
        self.distribution = given.read("distribution", distribution.parse) or distribution.BLOCK
        hosts = given.read("nodelist", values.parse_hosts) or []
        self.listed = list(dict.fromkeys(hosts))
        self.hosts = tuple(hosts) if self.distribution.is_arbitrary else ()  # of each task
        if self.hosts:
            if (self.tasks or 0) > len(hosts):
                raise BadInput(f"The node list has fewer than {self.tasks} entries.", "Add some.")
            self.tasks, self.nodes = self.tasks or len(hosts), None
            self.listed = list(dict.fromkeys(hosts[: self.tasks]))
        self.least_cpus = given.count("mincpus")  # on each node
        self.overcommits = "overcommit" in given
        self.is_whole = self.fills_nodes = False
        self.gpus = 0  # on each node; the largest share, if one of the next two is set
        self.gpus_per_task = self.total_gpus = 0  # where the nodes get different counts
        # By node, for the variables that depend on where the job runs.
        self.partition_of: dict[str, str] = {}
        self.cores_of: dict[str, int] = {}
        self.model = ""  # of the GPUs
        if self.listed and not self.nodes:
            count = min(len(self.listed), self.tasks or len(self.listed))
            self.nodes = Span(count, count)
        if self.tasks and self.nodes:
            low, high = (min(n or self.tasks, self.tasks) for n in (self.least, self.nodes.high))
            self.nodes = Span(low, high)

    @property
    def least(self) -> int:
        """Nodes."""
        return (self.nodes and self.nodes.low) or 1

    def settle(self, given: Given, nodes: list[NodeView]) -> None:
        """Decide what a new job takes. `nodes` are those that it may use, if it asks for GPUs."""
        if self.hosts:
            self.least_cpus = max(Counter(self.hosts).values()) * (self.cpus or 1)
        gpu_option, gpus = self._combine_gpu_counts(given)
        if self.tasks and self.per_node:
            needed = ceil(self.tasks / self.per_node)
            if self.nodes and (self.nodes.high or needed) < needed:
                raise BadInput(
                    f"{self.tasks} tasks do not fit on {self.nodes} nodes at {self.per_node} each.",
                    "Change --ntasks, --nodes or --ntasks-per-node.",
                )
            self.nodes = Span(max(needed, self.least), max(needed, self.least))
        self._settle_gpus(given, gpu_option, gpus, nodes)
        self.fills_nodes = not (self.per_node or given.last_of(*_TIED_TO_EVEN_SHARES))
        if self.least_cpus or self.overcommits:
            self.nodes = Span(self.least, self.least)
        if not self.tasks:
            self.nodes = self.nodes or Span(1, 1)
            self.is_whole = given.get("exclusive") == "" and not self.per_node

    def asked_gpus(self, given: Given) -> tuple[str, int]:
        """The option that asks for a step's GPUs, if any, and its count."""
        name = given.last_of("gpus-per-task") or given.last_of("gres", "gpus", "gpus-per-node")
        return name or "", self._count_of(given, name or "")

    def _count_of(self, given: Given, name: str) -> int:
        return given.read(name, self._read_gres if name == "gres" else self._read) or 0

    def _combine_gpu_counts(self, given: Given) -> tuple[str, int]:
        """Two counts of GPUs imply one of tasks or nodes. Gives the one that sizes the job."""
        by_node = given.last_of("gres", "gpus-per-node") or ""
        on_node, in_all, for_task = (
            self._count_of(given, name) for name in (by_node, "gpus", "gpus-per-task")
        )
        if in_all and for_task and not (self.tasks or self.per_node):
            self.tasks = max(in_all // for_task, self.least)
        if on_node and not self.nodes:
            tasks_for_gpu = given.count("ntasks-per-gpu")
            wanted = in_all or (tasks_for_gpu and ceil((self.tasks or 0) / tasks_for_gpu)) or 0
            if (count := min(ceil(wanted / on_node), self.tasks or wanted)) > 1:
                self.nodes = Span(count, count)
        if on_node >= for_task > 0 and not self.per_node:
            room = on_node // for_task
            tasks = self.tasks or room
            if room <= tasks <= room * ((self.nodes and self.nodes.high) or tasks):
                self.per_node = room
        for_tasks = for_task * (self.tasks or self.least * (self.per_node or 1))
        least = max(self.least, ceil((self.tasks or 0) / self.per_node) if self.per_node else 0)
        if on_node and on_node * least >= max(in_all, for_tasks):
            return by_node, on_node
        return ("gpus", in_all) if in_all > for_tasks else ("gpus-per-task", for_task)

    def _fewest_nodes(self, total: int, grain: int, nodes: list[NodeView]) -> int:
        """That hold `total` GPUs, taken `grain` at a time, and the tasks too."""
        most = min((self.nodes and self.nodes.high) or total, self.tasks or total, total // grain)
        gpus = tasks = 0
        for count, node in enumerate(sorted(nodes, key=lambda node: -node.gpus)[:most], 1):
            gpus += node.gpus // grain * grain
            tasks += node.cores // (self.cpus or 1)
            if count >= self.least and gpus >= total and tasks >= (self.tasks or 1):
                return count
        return self.least

    def _share_out(self, total: int, grain: int, nodes: list[NodeView]) -> bool:
        """Settle the number of nodes, and say whether each can have the same part of the GPUs."""
        count = self._fewest_nodes(total, grain, nodes)
        total = max(total, count * grain)  # No node goes without.
        self.nodes, self.gpus = Span(count, count), ceil(total / grain / count) * grain
        has_room = count == 1 or sum(node.gpus >= self.gpus for node in nodes) >= count
        return self.gpus * count == total and has_room

    def _settle_gpus(self, given: Given, name: str, count: int, nodes: list[NodeView]) -> None:
        if not count:
            if "ntasks-per-gpu" in given:
                raise BadInput("--ntasks-per-gpu needs GPUs.", "Give --gpus or --ntasks.")
            return
        is_even, self.gpus = True, count
        if name == "gpus":
            is_even = self._share_out(count, 1, nodes)
        elif name == "gpus-per-task":
            tasks = self.tasks or self.least * (self.per_node or 1)
            is_even = self._share_out(count * tasks, count, nodes)
            has_slack = any(node.gpus >= self.gpus + count for node in nodes)
            if has_slack and 1 < self.least < tasks and not self.per_node:
                is_even = is_even and bool(given.last_of(*_TIED_TO_EVEN_SHARES))
        elif "cpus-per-gpu" in given:
            self.nodes = Span(self.least, self.least)
        on_node = ceil(self.tasks / self.least) if self.tasks else self.per_node or 1
        if name == "gpus-per-task" and is_even:
            self.per_node = on_node
        elif name == "gpus-per-task":
            self.gpus_per_task = count
        elif not is_even and (each := given.count("ntasks-per-gpu")) == 1:
            self.tasks, self.gpus_per_task = self.tasks or count, 1
            on_node = ceil(self.tasks / self.least)
        elif not is_even and each is None:
            self.total_gpus = count
        if (each := given.count("ntasks-per-gpu")) and not self.tasks:
            self.per_node = on_node = each * self.gpus
        elif each and on_node != each * self.gpus:
            raise BadInput("--ntasks-per-gpu does not agree with --ntasks.", "Keep one of them.")
        if each := given.count("cpus-per-gpu"):
            if self.cpus:
                raise BadInput("--cpus-per-gpu and --cpus-per-task are both given.", "Keep one.")
            self.cpus = ceil(each * self.gpus / on_node)

    def _read(self, text: str) -> int:
        model, _, count = text.rpartition(":")
        if count[:1].isalpha() and not model:
            model, count = count, "1"
        self.model = model or self.model
        return parse_count(count)

    def _read_gres(self, text: str) -> int:
        kind, _, rest = text.partition(":")
        if text.lower() == "none":
            return 0
        if kind != "gpu" or "," in rest:
            raise BadInput(f"{quoted(text)} is not supported.", "Only gpu[:MODEL][:N] is.")
        return self._read(rest or "1")

    def size(self, task: TaskSpec) -> None:
        cpus = task.cores_per_rank = self.cpus or 1
        task.nodes = self.nodes
        task.gpus_per_rank, task.total_gpus = self.gpus_per_task or None, self.total_gpus or None
        if not (task.gpus_per_rank or task.total_gpus):
            task.gpus = self.gpus or None
        is_uniform = self.least_cpus or self.overcommits or not self.tasks
        if self.is_whole and not task.gpus_per_rank:
            task.cores = Span(self.least * cpus, None)
        elif self.tasks and not is_uniform and self.tasks != self.least * (self.per_node or 0):
            task.cores = Span(self.tasks * cpus, self.tasks * cpus)
            task.max_cores_per_node = self.per_node and self.per_node * cpus
            if self.fills_nodes and self.least > 1:
                task.extended = {FILLS_NODES: "true"}
        else:
            on_node = ceil(self.tasks / self.least) if self.tasks else self.per_node or 1
            for_the_least = ceil((self.least_cpus or 1) / cpus)
            task.cores_per_node = max(1 if self.overcommits else on_node, for_the_least) * cpus
            if task.gpus_per_rank:  # Its cores are not those of its ranks.
                task.gpus, task.gpus_per_rank = self.gpus, None
        if len(self.listed) <= self.least:
            task.required_nodes = self.listed or None
