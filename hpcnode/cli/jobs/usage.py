"""`usage`: what jobs have used, as a table, JSON or CSV."""

import sys

from msgspec import structs

from hpcnode.cli.framework import output, spreadsheet
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.formats.spreadsheet import as_text
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.units import rough_size
from hpcnode.protocol.sites import ReadUsage, UsageRow

_BAR_CELLS = 20


def report(args: Args) -> None:
    if args["csv"] and args.json:
        raise BadInput("Both --csv and --json are given.", "Keep one of them.")
    if args["since"] and args["until"] and args["since"] >= args["until"]:
        raise BadInput("--since is not before --until.", "Swap them.")
    by = args["by"] or "user"
    request = ReadUsage(
        by, args["since"], args["until"], args["user"] or "", args["project"], args["site"] or ""
    )
    with args.connect() as cluster:
        rows = cluster.connection.call(request)
    if args.json:
        output.print_json(rows)
    elif args["csv"]:
        spreadsheet.print_csv(UsageRow.__struct_fields__, map(_csv_cells, rows))
    elif rows or not output.is_terminal():
        _print_table(by, rows)
    else:
        output.say("Nothing was used in that time.")


def _csv_cells(row: UsageRow) -> list[object]:
    key, *numbers = structs.astuple(row)
    return [as_text(key), *(f"{n:f}" if isinstance(n, float) else n for n in numbers)]


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def _print_table(by: str, rows: list[UsageRow]) -> None:
    whole = sum(row.core_seconds for row in rows) or 1.0
    most = max((row.core_seconds for row in rows), default=0.0) or 1.0
    block = "█" if sys.stdout.encoding.lower().startswith("utf") else "#"

    def cells(row: UsageRow) -> list[object]:
        bar = block * round(_BAR_CELLS * row.core_seconds / most)
        times = _clock(row.cpu_seconds), _clock(row.core_seconds)
        gpu = _clock(row.gpu_seconds) if row.gpu_seconds else None
        share = f"{row.core_seconds / whole:4.0%} {bar}".rstrip()
        return [row.key, row.jobs, *times, gpu, rough_size(row.peak_memory_bytes), share]

    headings = (by.capitalize(), "Jobs", "CPU time", "Core time", "GPU time", "Peak", "Share")
    output.print_table(headings, map(cells, rows), cut=("Share",))


_BY = kinds.choice(("user", "group", "project", "node", "site", "day", "hour"))

COMMANDS = [
    Command(
        "usage",
        "Report the time that jobs have used, here and at other sites.",
        report,
        options=[
            Option("by", "What each row stands for.", _BY, default="user"),
            Option("since", "From this date, or this long ago, such as 7d.", kinds.PAST_TIME),
            Option("until", "Up to this date.", kinds.PAST_TIME),
            Option("user", "Only this user or user@site.", kinds.NAME, never_empty=True),
            Option("project", "Only this project.", kinds.NAME),
            Option("site", "Only what ran at this site.", kinds.NAME, never_empty=True),
            Option("csv", "Print CSV that is safe to open in a spreadsheet."),
        ],
        details="""Core and GPU time are what jobs held, also those that still run. A user counts
        in each of their groups. Days and hours are in UTC. The bars show core time.""",
        example="hpcnode usage --by project --since 30d\nhpcnode usage --site poznan --csv",
    )
]
