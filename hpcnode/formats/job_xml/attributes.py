"""Which of the vendor's attributes stands for which term, in each generation."""

import math
import re
import shlex
from collections.abc import Callable
from datetime import UTC
from enum import StrEnum
from typing import Any, NamedTuple

from hpcnode.formats import ccs_values
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.states import TaskKind
from hpcnode.model.text import quoted
from hpcnode.model.units import parse_count


class Generation(StrEnum):
    CCS_2003 = "2003"
    HPC_2008 = "2008"
    R2 = "R2"  # 2008 R2 and all later


NAMESPACES = {
    Generation.CCS_2003: "http://www.microsoft.com/ComputeCluster/",
    Generation.HPC_2008: "http://schemas.microsoft.com/HPCS2008/scheduler/",
    Generation.R2: "http://schemas.microsoft.com/HPCS2008R2/scheduler/",
}
OWN_NAMESPACE = "urn:hpcnode:job"
OWN_VERSION = "1"

UNITS = {"cores": "Core", "nodes": "Node", "sockets": "Socket"}
BOUNDS = {"node_cores": "CoresPerNode", "node_memory": "Memory"}
TASK_TYPES = {
    TaskKind.BASIC: "Basic",
    TaskKind.NODE_PREP: "NodePrep",
    TaskKind.NODE_RELEASE: "NodeRelease",
}
PROCESSORS = {"MinCores": "MinimumNumberOfProcessors", "MaxCores": "MaximumNumberOfProcessors"}

_EVERY = tuple(Generation)
_2003, _FROM_2008, _FROM_R2 = _EVERY[:1], _EVERY[1:], _EVERY[2:]


class Attribute(NamedTuple):
    """An attribute that is one term by itself. It is read in any file."""

    name: str
    term: str
    written_in: tuple[Generation, ...] = _EVERY
    read: Callable[[str], Any] | None = None  # by default, as the term is read anywhere
    write: Callable[[Any], str] | None = None


def plain_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def xml_safe(text: str) -> str:
    """Text without the characters that XML cannot carry, or that its parsers change."""
    return text if text.isprintable() else re.sub("[\0-\x08\x0b-\x1f\ufffe\uffff]", "\ufffd", text)


def read_seconds(text: str) -> float | None:
    if text.strip().lower() == "infinite":
        return None
    seconds = parse_count(text, most=int(limits.LONGEST_DURATION))
    return None if seconds in (0, ccs_values.UNBOUNDED) else float(seconds)


def _write_licenses(licenses: dict[str, int]) -> str:
    return ",".join(f"{name}:{count or '*'}" for name, count in licenses.items())


def _write_command(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def _read_group_rule(text: str) -> bool | None:
    return kinds.choice(("Intersect", "Uniform", "Union")).read(text) == "Union" or None


def read_task_type(text: str) -> str:
    word: str = kinds.choice((*TASK_TYPES.values(), "ParametricSweep", "Service")).read(text)
    if word == "Service":
        raise BadInput(
            f"hpcnode has no tasks of type {quoted(word)}.",
            "Use a sweep in a job that runs until canceled.",
        )
    return word


_SHARED = (
    Attribute("Name", "name"),
    Attribute("IsExclusive", "exclusive"),
    Attribute("RuntimeSeconds", "runtime", _FROM_2008, read_seconds, lambda s: str(math.ceil(s))),
    Attribute("Runtime", "runtime", _2003, ccs_values.parse_runtime, ccs_values.format_runtime),
)
JOB_ATTRIBUTES = (
    *_SHARED,
    Attribute("Project", "project"),
    Attribute("JobTemplate", "template", _FROM_2008),
    Attribute("Priority", "priority", read=ccs_values.parse_priority),
    Attribute("ExpandedPriority", "priority", (), ccs_values.parse_priority),
    Attribute("RunUntilCanceled", "run_until_canceled"),
    Attribute("SoftwareLicense", "license", write=_write_licenses),
    Attribute("AskedNodes", "asked_nodes", _2003),
    Attribute("RequestedNodes", "asked_nodes", _FROM_2008),
    Attribute("ExcludedNodes", "excluded_nodes", ()),
    Attribute("NodeGroups", "node_groups", _FROM_2008),
    Attribute(
        "NodeGroupOp",
        "any_node_group",
        _FROM_R2,
        _read_group_rule,
        lambda is_any: "Union" if is_any else "Intersect",
    ),
    Attribute("OrderBy", "order_by", _FROM_2008),
    Attribute("FailOnTaskFailure", "fail_on_task_failure", _FROM_2008),
    Attribute("FailDependentTasks", "fail_dependent_tasks", _FROM_R2),
    Attribute("ParentJobIds", "after", _FROM_R2, lambda t: kinds.JOB_IDS.read(t.replace(";", ","))),
    Attribute(
        "HoldUntil",
        "hold_until",
        _FROM_R2,
        lambda text: ccs_values.parse_date(text, UTC),
        lambda moment: str(moment.isoformat()),
    ),
)
TASK_ATTRIBUTES = (
    *_SHARED,
    Attribute("CommandLine", "command", write=_write_command),
    Attribute("WorkDirectory", "workdir"),
    Attribute("Stdin", "stdin", _2003),
    Attribute("Stdout", "stdout", _2003),
    Attribute("Stderr", "stderr", _2003),
    Attribute("StdInFilePath", "stdin", _FROM_2008),
    Attribute("StdOutFilePath", "stdout", _FROM_2008),
    Attribute("StdErrFilePath", "stderr", _FROM_2008),
    Attribute("RequiredNodes", "required_nodes"),
    Attribute("Depend", "depend", _2003),
    Attribute("DependsOn", "depend", _FROM_2008),
    Attribute("IsRerunnable", "rerunnable"),
    Attribute("IsCheckpointable", "checkpointable", _2003),
    Attribute("TaskValidExitCodes", "valid_exit_codes", _FROM_R2),
)

_SIZES = (
    *(f"{side}{unit}s" for unit in UNITS.values() for side in ("Min", "Max")),
    *PROCESSORS.values(),
    "UnitType",
)
# Read together, by code of their own.
JOB_COMPOUNDS = (
    *_SIZES,
    *(f"{side}{name}" for name in BOUNDS.values() for side in ("Min", "Max")),
    *("AutoCalculateMin", "AutoCalculateMax", "SingleNode"),
    *("JobValidExitCodes", "TaskExecutionFailureRetryLimit"),
)
TASK_COMPOUNDS = (
    *_SIZES,
    *("Type", "IsParametric", "StartValue", "EndValue", "IncrementValue", "GroupId"),
    *("FailJobOnFailure", "FailJobOnFailureCount", "RequestedNodeGroup"),
)
# What an export says about a past run. It means nothing in a new job.
RUN_STATE = frozenset(
    """version id state status owner username user submittedby jobtype progress progressmessage
    niceid parentjobid exitcode submittime createtime starttime endtime changetime allocatednodes
    isbackfill errormessage errorcode errorparams requestcancel requeuecount autorequeuecount
    failurereason pendingreason output cangrow canshrink preemptable pool hasruntime
    emailaddress""".split()  # noqa: SIM905
)
# Settings that hpcnode has no match for, and what to do instead. Only their default is taken.
NOT_HONOURED = {
    **dict.fromkeys(
        ("NotifyOnStart", "NotifyOnCompletion"),
        "Remove that, and submit the file with --notify start,end.",
    ),
    "EstimatedProcessMemory": "Remove it, and give --memory, which is reserved and enforced.",
}


def asks_for_something(text: str) -> bool:
    return text.strip().lower() not in ("", "0", "false")
