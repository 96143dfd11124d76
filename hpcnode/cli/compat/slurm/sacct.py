"""Usage: sacct [OPTION...]

It lists jobs and the elements of arrays. Where the format has JobID, the steps of a job that has
run srun follow it. Any other job's batch step has a row if it is named, as in -j 7.batch, or if the
format also has a measured field such as MaxRSS."""

from collections.abc import Callable, Iterator
from datetime import datetime

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.filters import check_users, select
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.reports.columns import Columns, ColumnTable
from hpcnode.cli.compat.slurm.rows import CODES, Row, read_states
from hpcnode.cli.compat.slurm.step_rows import BatchStep, recorded_steps, srun_rows
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.protocol.requests import ViewCluster

OPTIONS = Options(
    """j,jobs= u,user= a,allusers name= A,account= r,partition= N,nodelist= s,state= M,clusters=
    S,starttime= E,endtime= X,allocations n,noheader p,parsable P,parsable2 delimiter= o,format=
    b,brief e,helpformat D,duplicates l,long q,qos= noconvert""",
    lists="jobs state user name format",
)

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = "JobID,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AllocTRES"
_OF_STEPS = {"MaxRSS", "TotalCPU"}


def _clock(seconds: float) -> str:
    return values.format_time(seconds, padded=True)


def _measured(value: Callable[[Row], object]) -> Callable[[Row], object]:
    """Usage is known once a run has ended."""
    return lambda row: value(row) if row.usage.attempts else ""


def _of_jobs(value: Callable[[Row], object]) -> Callable[[Row], object]:
    return lambda row: "" if isinstance(row, BatchStep) else value(row)


def _time_limit(row: Row) -> str:
    return _clock(row.time_limit) if row.time_limit else "UNLIMITED"


def _resources(row: Row) -> str:
    nodes = len(row.nodes) or int(row.terms.get("nodes") or 1)
    text = f"cpu={row.cpus}"
    if row.own.gpus:
        text += f",gres/gpu={row.own.gpus * nodes}"
    if row.own.memory_bytes:
        text += f",mem={row.own.memory_bytes * nodes >> 20}M"
    return f"{text},node={nodes}"


_FIELDS: Columns[Row] = {
    # Snakemake looks for 7_3 in the raw column too.
    **dict.fromkeys(("JobID", "JobIDRaw"), (-12, lambda row: row.id)),
    "JobName": (10, lambda row: row.job.name),
    "User": (9, _of_jobs(lambda row: row.job.owner)),
    "Account": (10, lambda row: row.job.project),
    "Comment": (14, lambda row: row.job.comment),
    "Partition": (10, _of_jobs(lambda row: row.partition)),
    "QOS": (10, lambda row: row.terms.get("qos")),
    "WCKey": (10, lambda row: row.terms.get("wckey")),
    "WorkDir": (20, lambda row: row.terms.get("workdir")),
    "State": (10, lambda row: row.state),
    "Reason": (22, lambda row: row.reason),
    "ExitCode": (8, lambda row: "{}:{}".format(*row.exit_code)),
    **dict.fromkeys(("AllocCPUS", "NCPUS", "ReqCPUS"), (10, lambda row: row.cpus)),
    **dict.fromkeys(("NNodes", "AllocNodes"), (8, lambda row: row.node_count)),
    "NodeList": (15, lambda row: format_hosts(row.nodes) or "None assigned"),
    "ReqMem": (10, lambda row: f"{(row.own.memory_bytes or 0) >> 20}M"),
    "Submit": (19, lambda row: values.format_moment(row.job.submitted_at, "Unknown")),
    "Start": (19, lambda row: values.format_moment(row.started_at, "Unknown")),
    "End": (19, lambda row: values.format_moment(row.own.ended_at, "Unknown")),
    "Elapsed": (10, lambda row: _clock(row.elapsed)),
    "ElapsedRaw": (10, lambda row: int(row.elapsed)),
    "Timelimit": (10, _of_jobs(_time_limit)),
    "TotalCPU": (10, _measured(lambda row: _clock(row.usage.cpu_seconds))),
    "CPUTime": (10, _measured(lambda row: _clock(row.usage.core_seconds))),
    "MaxRSS": (10, _measured(lambda row: f"{row.usage.peak_memory_bytes >> 10}K")),
    "CPUTimeRAW": (10, _measured(lambda row: int(row.usage.core_seconds))),
    "AllocTRES": (10, lambda row: _resources(row) if row.nodes else ""),
    "ReqTRES": (10, _resources),
    "NTasks": (8, lambda row: row.ranks if isinstance(row, BatchStep) else row.terms.get("tasks")),
    "Reservation": (20, lambda row: (row.terms.spec and row.terms.spec.reservation) or ""),
    "StdIn": (20, lambda row: row.path("input")),
    "StdOut": (20, lambda row: row.path("output")),
    "StdErr": (20, lambda row: row.path("error")),
}


def run(words: list[str]) -> None:
    from_env = read_variables(
        "sacct", OPTIONS, "SACCT_FORMAT:format", unsupported="SLURM_BITSTR_LEN"
    )
    typed = OPTIONS.parse_alone(words)
    given = typed if typed.last_of("brief", "long") else from_env.overlaid_with(typed)
    if "helpformat" in given:
        print("\n".join(sorted(_FIELDS)))
        return
    default = "JobID,State,ExitCode" if "brief" in given else _LONG if "long" in given else _DEFAULT
    table = ColumnTable(_FIELDS, given, default)
    named = given.read("jobs", values.parse_ids)
    with HeadConnection() as head:
        rows = _rows(head, given, named)
        if "allocations" not in given:
            rows = list(_with_steps(head, rows, named or [], table.names))
        table.print(rows)


def _with_steps(
    head: HeadConnection, rows: list[Row], named: list[values.JobId], fields: set[str]
) -> Iterator[Row]:
    by_job: dict[int, list[values.JobId]] = {}
    for one in named:
        by_job.setdefault(one.job, []).append(one)
    has_ids = not {"JobID", "JobIDRaw"}.isdisjoint(fields)
    is_measured = not _OF_STEPS.isdisjoint(fields)
    recorded = recorded_steps(head, rows) if has_ids or any(one.step for one in named) else {}
    for row in rows:
        wanted = {one.step for one in by_job.get(row.job.id, ()) if one.covers(row.index)} or {""}
        if "" in wanted:
            yield row
        steps: list[BatchStep] = list(srun_rows(row, recorded))
        # Scripts written for release 0.1.0 expect one row when they ask for a plain job's state.
        shows_all = "" in wanted and has_ids and bool(steps or is_measured)
        if (shows_all or "batch" in wanted) and row.started_at and row.terms.get("output"):
            steps.insert(0, BatchStep(row))
        yield from (step for step in steps if shows_all or step.step in wanted)


def _rows(head: HeadConnection, given: Given, ids: list[values.JobId] | None) -> list[Row]:
    check_users(head, given)
    if not (ids or given.keys() & {"user", "allusers"} or head.call(ViewCluster()).is_admin):
        given["me"] = ""
    since = given.read("starttime", values.parse_moment)
    since = since or (None if ids else values.parse_moment("today"))
    until: datetime | None = given.read("endtime", values.parse_moment)
    if given.get("endtime") == "now":  # by the head's clock, which may be ahead of this one
        until = None
    states = read_states(given.get("state", "all"))
    # Only an earlier run is ever in these states.
    has_earlier = "duplicates" in given or (
        states != {*CODES} and states & {"PREEMPTED", "REQUEUED"}
    )
    names = given.selection("name")
    rows = select(head, given, ids, {*CODES} if has_earlier else states, since, names=names)
    if has_earlier:
        rows = (run for row in rows for run in (*row.earlier_runs(), row) if run.state in states)
    return [row for row in rows if not until or (row.job.submitted_at or until) <= until]
