"""Usage: sacct [OPTION...]

It lists jobs and the elements of arrays. Where the format has JobID, the steps of a job that has
run srun follow it. Any other job's batch step has a row if it is named, as in -j 7.batch, or if the
format also has a measured field such as MaxRSS."""

from collections.abc import Callable, Iterator
from datetime import datetime
from math import ceil

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.accounts import account_of
from hpcnode.cli.compat.slurm.filters import check_users, select
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.reports.columns import UNMEASURED, Columns, ColumnTable
from hpcnode.cli.compat.slurm.rows import CODES, Row, read_states
from hpcnode.cli.compat.slurm.step_rows import BatchStep, recorded_steps, srun_rows
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted

OPTIONS = Options(
    """j,jobs= u,user= a,allusers name= A,account= r,partition= N,nodelist= s,state= M,clusters=
    S,starttime= E,endtime= X,allocations n,noheader p,parsable P,parsable2 delimiter=
    o,format|fields= b,brief e,helpformat D,duplicates l,long q,qos= noconvert units=
    array L,allclusters local""",
    lists="jobs state user name format",
)

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = "JobID,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AllocTRES"
_TOTALS = ("TRESUsageInTot", "TRESUsageInMax", "TRESUsageInAve")
_OF_STEPS = {"MaxRSS", "AveRSS", "TotalCPU", "AveCPU", "MinCPU", *_TOTALS}
_UNITS = "KMGTP"


def _clock(seconds: float) -> str:
    return values.format_time(seconds, padded=True)


def _measured(value: Callable[[Row], object]) -> Callable[[Row], object]:
    """Usage is known once a run has ended."""
    return lambda row: value(row) if row.usage.attempts else ""


def _of_jobs(value: Callable[[Row], object]) -> Callable[[Row], object]:
    return lambda row: "" if isinstance(row, BatchStep) else value(row)


def _time_limit(row: Row) -> str:
    return _clock(row.time_limit) if row.time_limit else "UNLIMITED"


def _of_lone_batch(value: Callable[[Row], object]) -> Callable[[Row], object]:
    """A figure for each task of a step is known only where the job's is that of one task."""
    return _measured(lambda r: value(r) if isinstance(r, BatchStep) and r.is_alone else "")


def _read_unit(text: str) -> str:
    if text.upper() not in tuple(_UNITS):
        raise BadInput(f"{quoted(text)} is not a unit.", "Write K, M, G, T or P.")
    return text.upper()


def _size(size: int, unit: str) -> str:
    amount = size / 1024 ** (_UNITS.index(unit) + 1)
    return f"{amount:.0f}{unit}" if amount.is_integer() else f"{amount:.2f}{unit}"


def _sizes(unit: str | None) -> Columns[Row]:
    """The fields that --units changes."""

    def asked(size: int) -> str:
        return _size(size, unit) if unit else f"{size >> 20}M"

    def peak(row: Row) -> str:
        return _size(row.usage.peak_memory_bytes >> 10 << 10, unit or "K")

    def used(row: Row) -> str:
        text = f"cpu={_clock(row.usage.cpu_seconds)},mem={peak(row)}"
        on_gpus = row.usage.peak_gpu_memory_bytes
        return text if on_gpus is None else f"{text},gres/gpumem={asked(on_gpus)}"

    return {
        "ReqMem": (10, lambda row: asked(row.own.memory_bytes or 0)),
        "MaxRSS": (10, _measured(peak)),
        "AllocTRES": (10, lambda row: row.resources(asked) if row.nodes else ""),
        "ReqTRES": (10, lambda row: row.resources(asked)),
        "AveRSS": (10, _of_lone_batch(peak)),
        **dict.fromkeys(_TOTALS, (14, _of_lone_batch(used))),
    }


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
    "Submit": (19, lambda row: values.format_moment(row.job.submitted_at, "Unknown")),
    "Start": (19, lambda row: values.format_moment(row.started_at, "Unknown")),
    "End": (19, lambda row: values.format_moment(row.own.ended_at, "Unknown")),
    "Elapsed": (10, lambda row: _clock(row.elapsed)),
    "ElapsedRaw": (10, lambda row: int(row.elapsed)),
    "Timelimit": (10, _of_jobs(_time_limit)),
    "TotalCPU": (10, _measured(lambda row: _clock(row.usage.cpu_seconds))),
    "CPUTime": (10, lambda row: _clock(row.core_seconds)),
    "CPUTimeRAW": (10, lambda row: int(row.core_seconds)),
    "NTasks": (8, lambda row: row.ranks if isinstance(row, BatchStep) else row.terms.get("tasks")),
    "Reservation": (20, lambda row: row.terms.reservation),
    "StdIn": (20, lambda row: row.path("input")),
    "StdOut": (20, lambda row: row.path("output")),
    "StdErr": (20, lambda row: row.path("error")),
}
# They come last, so that an abbreviation still means the field that it meant in release 0.1.0.
_RARER: Columns[Row] = {
    **dict.fromkeys(
        ("AveCPU", "MinCPU"), (10, _of_lone_batch(lambda row: _clock(row.usage.cpu_seconds)))
    ),
    "Cluster": (10, lambda row: row.job.site or row.terms.cluster),
    "UID": (6, _of_jobs(lambda row: account_of(row.job.owner).uid)),
    "GID": (6, _of_jobs(lambda row: account_of(row.job.owner).gid)),
    "Group": (9, _of_jobs(lambda row: account_of(row.job.owner).group)),
    "ReqNodes": (8, lambda r: r.node_count if isinstance(r, BatchStep) else r.terms.get("nodes")),
    "Constraints": (19, _of_jobs(lambda row: row.terms.get("constraint"))),
    "Priority": (10, _of_jobs(lambda row: row.job.priority.rank)),
    "TimelimitRaw": (12, _of_jobs(lambda row: ceil(row.time_limit / 60) or "UNLIMITED")),
    **dict.fromkeys(("Planned", "Reserved"), (10, _of_jobs(lambda row: _clock(row.waited)))),
    "Suspended": (10, lambda _: _clock(0)),
    # These are not recorded.
    **dict.fromkeys(("UserCPU", "SystemCPU", "AdminComment"), (12, lambda _: "")),
    **UNMEASURED,
}


def run(words: list[str]) -> None:
    from_env = read_variables(
        "sacct", OPTIONS, "SACCT_FORMAT:format", unsupported="SLURM_BITSTR_LEN"
    )
    typed = OPTIONS.parse_alone(words)
    given = typed if typed.last_of("brief", "long") else from_env.overlaid_with(typed)
    fields = {**_FIELDS, **_sizes(given.read("units", _read_unit)), **_RARER}
    if "helpformat" in given:
        print("\n".join(sorted(fields)))
        return
    default = "JobID,State,ExitCode" if "brief" in given else _LONG if "long" in given else _DEFAULT
    table = ColumnTable(fields, given, default)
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
            steps.insert(0, BatchStep(row, is_alone=not steps))
        yield from (step for step in steps if shows_all or step.step in wanted)


def _rows(head: HeadConnection, given: Given, ids: list[values.JobId] | None) -> list[Row]:
    check_users(head, given)
    if not (ids or given.keys() & {"user", "allusers"} or head.cluster.is_admin):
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
