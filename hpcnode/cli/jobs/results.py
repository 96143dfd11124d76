"""`job results`: one table of what a job's instances were given and what they found."""

from hpcnode.cli.framework import output, spreadsheet
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.jobs import targets
from hpcnode.client.results import list_results
from hpcnode.formats.spreadsheet import cell_of, text_of
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.experiments.results import ResultTable
from hpcnode.model.text import printable


def results(args: Args) -> None:
    target = targets.instances(args.operands[0])
    if args["csv"] and args.json:
        raise BadInput("Both --csv and --json are given.", "Keep one of them.")
    with args.connect() as cluster:
        views = list_results(cluster.connection, target)
        if args.json and not args["sort"]:
            output.print_json_array(views)
            return
        table = ResultTable(list(views))
    table.sort(args["sort"] or ())
    texts = (list(map(text_of, row)) for row in table.rows())
    if args.json:
        output.print_json_array(table.views)
    elif args["csv"]:
        spreadsheet.print_csv(table.columns, (list(map(cell_of, row)) for row in texts))
    else:
        output.print_table(list(map(printable, table.columns)), texts, wrap=["problem"])


COMMANDS = [
    Command(
        "job results",
        "List each instance with its parameters and its result.",
        results,
        operands="JOB[.TASK[.INDICES]]",
        options=[
            Option("sort", "Sort by these columns; downwards by -COLUMN.", kinds.NAMES),
            Option("csv", "Print CSV that is safe to open in a spreadsheet."),
        ],
        details="""A result is one JSON object of up to 64 KiB, which a task writes to the file
        $HPCNODE_RESULT. That of an instance's last attempt counts.""",
        example="hpcnode job results 7 --sort loss\nhpcnode job results 7.2 --csv > scores.csv",
    ),
]
