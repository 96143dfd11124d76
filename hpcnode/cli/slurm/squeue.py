"""Usage: squeue [OPTION...]"""

from datetime import UTC, datetime, timedelta

from hpcnode.cli.slurm import values
from hpcnode.cli.slurm.head import Head
from hpcnode.cli.slurm.options import Options
from hpcnode.cli.slurm.rows import CODES, Row, read_states, select
from hpcnode.cli.slurm.tables import Field, Table

OPTIONS = Options(
    """j,jobs= u,user= me n,name= A,account= p,partition= w,nodelist= t,states= M,clusters= a,all
    h,noheader o,format= O,Format= l,long r,array only-job-state"""
)
SHOWN_AFTER_END = 600  # seconds

_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"


def _limit(row: Row, used: float = 0.0) -> str:
    return values.format_time(row.time_limit - used) if row.time_limit else "UNLIMITED"


def _end(row: Row) -> str:
    limit = timedelta(seconds=row.time_limit)
    expected = row.started_at + limit if row.started_at and limit else None
    return values.format_moment(row.own.ended_at or expected, "N/A")


def _place(row: Row) -> str:
    has_reason = row.reason != "None" or not row.nodes
    return f"({row.reason})" if has_reason else ",".join(row.nodes)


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
    Field("N", "NodeList", "NODELIST", lambda row: ",".join(row.nodes)),
    Field("B", "BatchHost", "EXEC_HOST", lambda row: [*row.nodes, "n/a"][0]),
    Field("D", "NumNodes", "NODES", lambda row: row.node_count),
    Field("C", "NumCPUs", "CPUS", lambda row: row.cpus),
    Field("m", "MinMemory", "MIN_MEMORY", lambda row: f"{(row.own.memory_bytes or 0) >> 20}M"),
    Field(
        "b",
        "tres-per-node",
        "TRES_PER_NODE",
        lambda r: f"gres:gpu:{r.own.gpus}" if r.own.gpus else "N/A",
    ),
    Field("M", "TimeUsed", "TIME", lambda row: values.format_time(row.elapsed)),
    Field("l", "TimeLimit", "TIME_LIMIT", _limit),
    Field("L", "TimeLeft", "TIME_LEFT", lambda row: _limit(row, row.elapsed)),
    Field(
        "V", "SubmitTime", "SUBMIT_TIME", lambda r: values.format_moment(r.job.submitted_at, "N/A")
    ),
    Field("S", "StartTime", "START_TIME", lambda row: values.format_moment(row.started_at, "N/A")),
    Field("e", "EndTime", "END_TIME", _end),
    Field("Q", "PriorityLong", "PRIORITY", lambda row: row.job.priority.rank),
    Field("Z", "WorkDir", "WORK_DIR", lambda row: row.terms.get("workdir") or "N/A"),
]


def run(words: list[str]) -> None:
    given = OPTIONS.parse_alone(words)
    table = Table(FIELDS, given, _LONG if "long" in given else _DEFAULT)
    ids = values.parse_ids(given.get("jobs", ""))
    states = read_states(given.names("states") or ["PENDING", "RUNNING"])
    since = None if ids or "name" in given else datetime.now(UTC) - timedelta(0, SHOWN_AFTER_END)
    # A format means a program, and Nextflow does not expand ranges.
    folded = given.keys().isdisjoint(("array", "format", "Format"))
    with Head() as head:
        table.print(list(select(head, given, ids, states, since, folded=folded)))
