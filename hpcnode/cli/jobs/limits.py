"""`limits`: each limit with its use."""

from collections.abc import Iterator

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.units import format_duration, rough_size
from hpcnode.protocol.admin.limit_views import LimitView, ListLimits


def show(args: Args) -> None:
    with args.connect() as cluster:
        views = cluster.connection.call(ListLimits(args["user"] or ""))
    if args.json:
        output.print_json(views)
    elif views or not output.is_terminal():
        rows = [row for view in views for row in _rows(view)]
        output.print_table(("Limit", "For", "Amount", "Used", "Most", "Note"), rows)
    else:
        output.say("No limit applies.")


def _rows(view: LimitView) -> Iterator[list[object]]:
    whom = view.user or f"{'all' if view.per == 'all' else 'each'} of {','.join(view.who)}"
    for amount, most in view.limits.items():
        notes = ["may be borrowed past"] if view.borrow else []
        if amount.endswith("_hours") and view.period_ends:
            notes.insert(0, f"a {view.period}, until {view.period_ends.astimezone():%Y-%m-%d}")
        used = _shown(amount, view.used[amount]) if amount in view.used else None
        yield [view.name, whom, amount, used, _shown(amount, most), "; ".join(notes)]


def _shown(amount: str, value: float) -> str:
    if amount == "memory":
        return rough_size(int(value))
    if amount == "runtime":
        return format_duration(value)
    return f"{value:.3f}".rstrip("0").rstrip(".")


COMMANDS = [
    Command(
        "limits",
        "Show each limit with its use.",
        show,
        options=[Option("user", "Only those that bind this user.", kinds.NAME, never_empty=True)],
        details="An exclusive job counts the whole of its nodes. Hours count running jobs too.",
        example="hpcnode limits\nhpcnode limits --user ann --json",
    )
]
