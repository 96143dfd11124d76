"""Usage: sacct [OPTION...]

It lists jobs and the elements of arrays. Steps have no rows of their own."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.rows import Row, check_users, read_states, select
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.text import printable, quoted
from hpcnode.protocol.requests import ViewCluster

OPTIONS = Options(
    """j,jobs= u,user= a,allusers name= A,account= r,partition= N,nodelist= s,state= M,clusters=
    S,starttime= E,endtime= X,allocations n,noheader p,parsable P,parsable2 delimiter= o,format=
    b,brief e,helpformat""",
    lists="jobs state user name format",
)

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"


def _clock(seconds: float) -> str:
    return values.format_time(seconds, padded=True)


def _of_whole_job(value: Callable[[Row], object]) -> Callable[[Row], object]:
    """Usage is known once a job has ended, and for an array only in total."""
    return lambda row: value(row) if row.index is None and row.job.usage.attempts else ""


_FIELDS: dict[str, tuple[int, Callable[[Row], object]]] = {
    # Snakemake looks for 7_3 in the raw column too.
    **dict.fromkeys(("JobID", "JobIDRaw"), (-12, lambda row: row.id)),
    "JobName": (10, lambda row: row.job.name),
    "User": (9, lambda row: row.job.owner),
    "Account": (10, lambda row: row.job.project),
    "Comment": (14, lambda row: row.job.comment),
    "Partition": (10, lambda row: row.partition),
    "QOS": (10, lambda row: row.terms.get("qos")),
    "WCKey": (10, lambda row: row.terms.get("wckey")),
    "WorkDir": (20, lambda row: row.terms.get("workdir")),
    "State": (10, lambda row: row.state),
    "Reason": (22, lambda row: row.reason),
    "ExitCode": (8, lambda row: "{}:{}".format(*row.exit_code)),
    **dict.fromkeys(("AllocCPUS", "NCPUS", "ReqCPUS"), (10, lambda row: row.cpus)),
    **dict.fromkeys(("NNodes", "AllocNodes"), (8, lambda row: row.node_count)),
    "NodeList": (15, lambda row: ",".join(row.nodes) or "None assigned"),
    "ReqMem": (10, lambda row: f"{(row.own.memory_bytes or 0) >> 20}M"),
    "Submit": (19, lambda row: values.format_moment(row.job.submitted_at, "Unknown")),
    "Start": (19, lambda row: values.format_moment(row.started_at, "Unknown")),
    "End": (19, lambda row: values.format_moment(row.own.ended_at, "Unknown")),
    "Elapsed": (10, lambda row: _clock(row.elapsed)),
    "ElapsedRaw": (10, lambda row: int(row.elapsed)),
    "Timelimit": (10, lambda row: _clock(row.time_limit) if row.time_limit else "UNLIMITED"),
    "TotalCPU": (10, _of_whole_job(lambda row: _clock(row.job.usage.cpu_seconds))),
    "CPUTime": (10, _of_whole_job(lambda row: _clock(row.job.usage.core_seconds))),
    "MaxRSS": (10, _of_whole_job(lambda row: f"{row.job.usage.peak_memory_bytes >> 10}K")),
    "StdIn": (20, lambda row: row.path("input")),
    "StdOut": (20, lambda row: row.path("output")),
    "StdErr": (20, lambda row: row.path("error")),
}


def run(words: list[str]) -> None:
    from_env = read_variables(
        "sacct", OPTIONS, "SACCT_FORMAT:format", unsupported="SLURM_BITSTR_LEN"
    )
    typed = OPTIONS.parse_alone(words)
    given = typed if "brief" in typed else from_env.overlaid_with(typed)
    if "helpformat" in given:
        print("\n".join(sorted(_FIELDS)))
        return
    default = "JobID,State,ExitCode" if "brief" in given else _DEFAULT
    columns = given.read("format", _columns) or _columns(default)
    with HeadConnection() as head:
        rows = _rows(head, given)
        if "noheader" not in given:
            _print_line(given, columns)
            if not given.last_of("parsable", "parsable2"):
                _print_line(given, (("-" * abs(width), width) for _, width in columns))
        for row in rows:
            _print_line(given, ((str(_FIELDS[name][1](row)), width) for name, width in columns))


def _columns(text: str) -> list[tuple[str, int]]:
    return [_column(entry) for entry in re.findall(r"[^,\s]+", text)]


def _column(entry: str) -> tuple[str, int]:
    """A field, and its width; a negative one aligns it to the left."""
    found = re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,4}))?", entry)
    start = found[1].lower() if found else "?"
    fitting = [name for name in _FIELDS if name.lower().startswith(start)]
    if not found or not fitting:
        raise BadInput(
            f"The field {quoted(entry)} is not supported by hpcnode.", suggest(entry, _FIELDS)
        )
    name = min(fitting, key=lambda name: name.lower() != start)
    return name, int(found[2] or 0) or _FIELDS[name][0]


def _rows(head: HeadConnection, given: Given) -> list[Row]:
    check_users(head, given)
    named = given.read("jobs", values.parse_ids)
    ids = named and [one for one in named if not one.step]
    if not (ids or given.keys() & {"user", "allusers"} or head.call(ViewCluster()).is_admin):
        given["me"] = ""
    since = given.read("starttime", values.parse_moment)
    since = since or (None if ids else values.parse_moment("today"))
    until: datetime | None = given.read("endtime", values.parse_moment)
    if given.get("endtime") == "now":  # by the head's clock, which may be ahead of this one
        until = None
    states = read_states(given.get("state", "all"))
    rows = select(head, given, ids, states, since, names=given.selection("name"))
    return [row for row in rows if not until or (row.job.submitted_at or until) <= until]


def _print_line(given: Given, cells: Iterable[tuple[str, int]]) -> None:
    if style := given.last_of("parsable", "parsable2"):
        between = given.get("delimiter", "|")
        print(between.join(printable(text) for text, _ in cells) + between * (style == "parsable"))
        return
    line = ""
    for text, width in cells:
        text, room = printable(text), abs(width)
        text = text if len(text) <= room else text[: room - 1] + "+"
        line += (text.ljust(room) if width < 0 else text.rjust(room)) + " "
    print(line)
