"""What a partition's or a QOS's name means here.

An administrator says so with a job template called `partition-NAME` or `qos-NAME`.
"""

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.templates import Template
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import quoted
from hpcnode.model.views import NodeView
from hpcnode.protocol.admission import ListTemplates


class SiteNames:
    def __init__(self, templates: list[Template]) -> None:
        self.partitions, self.qos = (
            {t.name.removeprefix(prefix): t for t in templates if t.name.startswith(prefix)}
            for prefix in ("partition-", "qos-")
        )

    @classmethod
    def of(cls, head: HeadConnection) -> "SiteNames":
        return cls(head.call(ListTemplates()))

    def time_limit(self, partition: str) -> float | None:
        return _longest_time(self.partitions.get(partition))

    def choose_partitions(self, given: Given) -> list[str]:
        """A job has one template. So the first of a list that allows its time decides, and only
        partitions that have no template are used together."""
        names, seconds = given.names("partition"), given.read("time", values.parse_time) or 0
        first = next((n for n in names if seconds <= (self.time_limit(n) or seconds)), names[0])
        return (
            [first] if first in self.partitions else [n for n in names if n not in self.partitions]
        )

    def nodes_of(self, partition: str, nodes: list[NodeView]) -> list[NodeView]:
        groups, needs_all = self.groups_of(partition, nodes)
        test = all if needs_all or not groups else any
        return [node for node in nodes if test(group in node.groups for group in groups)]

    def groups_of(self, partition: str, nodes: list[NodeView]) -> tuple[list[str], bool]:
        """Its node groups, and whether a node must be in them all."""
        template = self.partitions.get(partition)
        if template and template.defaults.node_groups:
            return template.defaults.node_groups, not template.defaults.any_node_group
        is_group = not template or any(partition in node.groups for node in nodes)
        return [partition] if is_group and partition != values.ALL_NODES else [], False

    def apply(self, job: JobSpec, given: Given) -> JobSpec:
        """The head holds the job to its QOS's template, or else to its partition's."""
        partition = self.partitions.get(given.get("partition", ""))
        qos = self.qos.get(given.get("qos", ""))
        job.exclusive = job.exclusive or any(t and t.defaults.exclusive for t in (partition, qos))
        _limit_time(job, [template for template in (qos, partition) if template])
        if partition and qos:
            job = rules.apply_defaults(partition, job)
            rules.check_limits(partition, job)
        if binding := qos or partition:
            job.template = binding.name
        return job


def _longest_time(template: Template | None) -> float | None:
    tables = (template.limits, template.task_limits) if template else ()
    return min(filter(None, (t["runtime"].max for t in tables if "runtime" in t)), default=None)


def _limit_time(job: JobSpec, templates: list[Template]) -> None:
    """A limit on each attempt suits arrays too, but alone it would cut a longer job short."""
    maximums = {limit: t.name for t in templates if (limit := _longest_time(t))}
    if maximums and (job.runtime or 0) > (most := min(maximums)):
        raise Refused(
            f"Requested time limit is invalid: the template {quoted(maximums[most])} allows "
            f"{values.format_time(most)}.",
            "Give less --time, or choose another partition or QOS.",
        )
    if templates and not job.runtime:
        defaults = [spec.runtime for t in templates for spec in (t.defaults, t.task_defaults)]
        job.runtime = min(filter(None, (*defaults, *maximums)), default=job.runtime)
