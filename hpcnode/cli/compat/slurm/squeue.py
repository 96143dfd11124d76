"""Usage: squeue [OPTION...]"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from math import inf

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.accounts import account_of
from hpcnode.cli.compat.slurm.filters import check_nodes, check_users, select
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.rows import CODES, Row, read_states
from hpcnode.cli.compat.slurm.step_rows import BatchStep, recorded_steps, srun_rows
from hpcnode.cli.compat.slurm.tables import Field, FormatTable
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.client import watching
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.states import State
from hpcnode.protocol.requests import ListJobs, WhyJob

OPTIONS = Options(
    """j,jobs= u,user= me n,name= A,account= p,partition= w,nodelist= t,states= M,clusters= a,all
    h,noheader o,format= O,Format= l,long r,array q,qos= only-job-state S,sort= L,licenses=
    R,reservation= s,steps P,priority start noconvert hide local""",
    lists="jobs states user name",
)
SHOWN_AFTER_END = 600  # seconds

_VARIABLES = """
    SQUEUE_ACCOUNT:account SQUEUE_NAMES:name SQUEUE_PARTITION:partition SQUEUE_QOS:qos
    SQUEUE_STATES:states SQUEUE_USERS:user SQUEUE_ARRAY:array SQUEUE_FORMAT2:Format
    SQUEUE_FORMAT:format SQUEUE_SORT:sort SQUEUE_LICENSES:licenses SLURM_CLUSTERS:clusters
    SQUEUE_PRIORITY:priority
"""
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_STARTS = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_OF_STEPS = "%.15i %.8j %.9P %.8u %.9M %N"


def _limit(row: Row, used: float = 0.0) -> str:
    return values.format_time(row.time_limit - used) if row.time_limit else "UNLIMITED"


def _place(row: Row) -> str:
    has_reason = row.reason != "None" or not row.nodes
    return f"({row.reason})" if has_reason else format_hosts(row.nodes)


def _dependency(row: Row) -> str:
    return (row.state == "PENDING" and row.terms.get("dependency")) or "(null)"


def _gpus_on_node(row: Row) -> str:
    return f"gres:gpu:{row.own.gpus}" if row.own.gpus else "N/A"


def _start(row: Row) -> str:
    return values.format_moment(row.started_at or row.expected_start, "N/A")


def _excluded(row: Row) -> str:
    return format_hosts((row.terms.spec and row.terms.spec.excluded_nodes) or ())


def _has_terms(row: Row, given: Given) -> bool:
    if "reservation" in given and row.terms.reservation not in given.names("reservation"):
        return False
    if "licenses" not in given:
        return True
    asked = (row.terms.spec and row.terms.spec.license) or ()
    return any(name in asked for name in given.names("licenses"))


FIELDS: list[Field[Row]] = [
    Field("i", "JobArrayID", "JOBID", lambda row: row.id),
    Field("A", "JobID", "JOBID", lambda row: row.number),
    Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda row: row.job.id),
    Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda r: "N/A" if r.index is None else r.index),
    Field("j", "Name", "NAME", lambda row: row.job.name),
    Field("u", "UserName", "USER", lambda row: row.job.owner),
    Field("a", "Account", "ACCOUNT", lambda row: row.job.project or "(null)"),
    Field("k", "Comment", "COMMENT", lambda row: row.job.comment or "(null)"),
    Field("q", "QOS", "QOS", lambda row: row.terms.get("qos") or "(null)"),
    Field("w", "WCKey", "WCKEY", lambda row: row.terms.get("wckey") or "(null)"),
    Field("P", "Partition", "PARTITION", lambda row: row.partition),
    Field("t", "StateCompact", "ST", lambda row: CODES[row.state]),
    Field("T", "State", "STATE", lambda row: row.state),
    Field("r", "Reason", "REASON", lambda row: row.reason),
    Field("R", "ReasonList", "NODELIST(REASON)", _place),
    Field("N", "NodeList", "NODELIST", lambda row: format_hosts(row.nodes)),
    Field("B", "BatchHost", "EXEC_HOST", lambda row: [*row.nodes, "n/a"][0]),
    Field("D", "NumNodes", "NODES", lambda row: row.node_count),
    Field("C", "NumCPUs", "CPUS", lambda row: row.cpus),
    Field("m", "MinMemory", "MIN_MEMORY", lambda row: f"{(row.own.memory_bytes or 0) >> 20}M"),
    Field("b", "tres-per-node", "TRES_PER_NODE", _gpus_on_node),
    Field("M", "TimeUsed", "TIME", lambda row: values.format_time(row.elapsed)),
    Field("l", "TimeLimit", "TIME_LIMIT", _limit),
    Field("L", "TimeLeft", "TIME_LEFT", lambda row: _limit(row, row.elapsed)),
    Field(
        "V", "SubmitTime", "SUBMIT_TIME", lambda r: values.format_moment(r.job.submitted_at, "N/A")
    ),
    Field("S", "StartTime", "START_TIME", _start),
    Field("e", "EndTime", "END_TIME", lambda row: values.format_moment(row.ends_at, "N/A")),
    Field("Q", "PriorityLong", "PRIORITY", lambda row: row.job.priority.rank),
    Field("Z", "WorkDir", "WORK_DIR", lambda row: row.terms.get("workdir") or "N/A"),
    Field("o", "Command", "COMMAND", lambda row: row.terms.get("command") or "(null)"),
    Field("E", "Dependency", "DEPENDENCY", _dependency),
    Field("f", "Feature", "FEATURES", lambda row: row.terms.get("constraint") or "(null)"),
    Field("W", "Licenses", "LICENSES", lambda row: row.terms.get("licenses") or "(null)"),
    Field("v", "Reservation", "RESERVATION", lambda row: row.terms.reservation or "(null)"),
    Field("p", "Priority", "PRIORITY", lambda row: f"{row.job.priority.rank / 4:.14f}"),
    Field("c", "MinCPUs", "MIN_CPUS", lambda row: row.terms.get("cpus-per-task") or "N/A"),
    Field("n", "ReqNodes", "REQ_NODES", lambda row: row.terms.get("nodelist")),
    Field("x", "ExcNodes", "EXC_NODES", _excluded),
    Field("Y", "SchedNodes", "SCHEDNODES", lambda _: "(null)"),
    Field("d", "MinTmpDisk", "MIN_TMP_DISK", lambda _: 0),
    Field("U", "UserID", "UID", lambda row: account_of(row.job.owner).uid or "N/A"),
    Field("G", "GroupID", "GROUP", lambda row: account_of(row.job.owner).gid or "N/A"),
    Field("g", "GroupName", "GROUP", lambda row: account_of(row.job.owner).group or "N/A"),
    Field("", "Gres", "TRES_PER_NODE", _gpus_on_node),
    *(Field[Row]("", n, "TRES_ALLOC", lambda row: row.resources()) for n in ("tres-alloc", "tres")),
    Field("", "PendingTime", "PENDING_TIME", lambda row: int(row.waited)),
    Field("", "RestartCnt", "RESTART_COUNT", lambda row: row.restarts),
    Field("", "Requeue", "REQUEUE", lambda row: row.terms.get("requeue") or "N/A"),
    Field("", "Cluster", "CLUSTER", lambda row: row.job.site or row.terms.cluster),
    Field("", "NumTasks", "TASKS", lambda row: row.terms.get("tasks") or "N/A"),
    Field("", "cpus-per-task", "CPUS_PER_TASK", lambda r: r.terms.get("cpus-per-task") or "N/A"),
    Field("", "StdIn", "STDIN", lambda row: row.path("input") or "N/A"),
    Field("", "StdOut", "STDOUT", lambda row: row.path("output") or "N/A"),
    Field("", "StdErr", "STDERR", lambda row: row.path("error") or "N/A"),
]
_STEP_ID: Field[Row] = Field("i", "StepID", "STEPID", lambda row: row.id)


def run(words: list[str]) -> int:
    typed = OPTIONS.parse_alone(words)
    from_env = read_variables("squeue", OPTIONS, _VARIABLES, unsupported="SLURM_BITSTR_LEN")
    if "long" in typed:
        from_env.pop("format", None)
        from_env.pop("Format", None)
    given = from_env.overlaid_with(typed)
    if "start" in given:
        given = Given({"states": "PENDING", "sort": "S"}).overlaid_with(given)
        table = FormatTable(FIELDS, given, _STARTS)
    elif "steps" in given:
        table = FormatTable([_STEP_ID, *FIELDS[1:]], given, _OF_STEPS)
    else:
        table = FormatTable(FIELDS, given, _LONG if "long" in given else _DEFAULT)
    ids, names = given.read("jobs", values.parse_ids), given.selection("name")
    states = given.read("states", read_states) if "states" in given else {"PENDING", "RUNNING"}
    recently = datetime.now(UTC) - timedelta(seconds=SHOWN_AFTER_END)
    since = None if ids or names else recently
    # A format on the line means a program, and Nextflow does not expand ranges.
    folded = "array" not in given and typed.keys().isdisjoint(("format", "Format"))
    with HeadConnection() as head:
        _check_filters(head, given)
        rows = list(select(head, given, ids, states or set(), since, names=names, folded=folded))
        # As in Slurm, only an id that stands alone has to be known. Tools match these words.
        if ids and len(ids) == 1 and not rows and _is_forgotten(head, ids[0].job, recently):
            print("slurm_load_jobs error: Invalid job id specified", file=sys.stderr)
            return 1
        if "long" in given and "noheader" not in given:
            print(datetime.now().ctime())
        if "priority" in given:  # the order in which the waiting ones are tried
            rows.sort(key=lambda row: (row.state != "PENDING", row.job.queue_position or inf))
        rows = [row for row in rows if _has_terms(row, given)]
        if "start" in given:
            _forecast(head, rows)
        table.print(_running_steps(head, rows) if "steps" in given else rows)
    return 0


def _forecast(head: HeadConnection, rows: list[Row]) -> None:
    """The head foresees only a job's start, which in an array is that of its first element."""
    firsts = {row.job.id: row for row in reversed(rows) if row.job.state is State.QUEUED}
    for job, row in firsts.items():
        with suppress(Refused):  # It has gone meanwhile.
            row.expected_start = head.call(WhyJob(job)).expected_start


def _running_steps(head: HeadConnection, rows: list[Row]) -> Iterator[Row]:
    running = [row for row in rows if row.state == "RUNNING"]
    recorded = recorded_steps(head, running)
    for row in running:
        yield from (step for step in srun_rows(row, recorded) if step.state == "RUNNING")
        if row.path("output"):
            yield BatchStep(row)


def _check_filters(head: HeadConnection, given: Given) -> None:
    check_nodes(head, given)
    try:
        check_users(head, given)
    except BadInput as error:
        complain("squeue", error)  # Slurm goes on, and exits with 0.


def _is_forgotten(head: HeadConnection, job: int, recently: datetime) -> bool:
    found = watching.list_jobs(head, ListJobs(ids=[job]), 1)
    return not found or (found[0].ended_at or recently) < recently
