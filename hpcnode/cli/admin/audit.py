"""`audit`: who did what, when and from where."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.protocol.admin.audit import AuditEntry, ReadAudit


def audit(args: Args) -> None:
    entries: list[AuditEntry] = []
    cursor: int | None = 0
    with args.connect() as cluster:
        while cursor is not None:
            page = cluster.connection.call(ReadAudit(args["since"], args["user"], cursor))
            entries += page.entries
            cursor = page.cursor
    if args.json:
        output.print_json(entries)
        return
    output.print_table(
        ("At", "User", "From", "Action", "Target", "Detail"),
        ((e.at, e.user, e.source, e.action, e.target, e.detail) for e in entries),
    )


COMMANDS = [
    Command(
        "audit",
        "List administrative acts, logins, refusals and changes to others' jobs.",
        audit,
        options=[
            Option("since", "From this date, or this long ago, such as 7d.", kinds.PAST_TIME),
            Option("user", "Only what this user did or tried.", kinds.NAME, never_empty=True),
        ],
        details="For administrators. The parameter keep_audit sets how long entries are kept.",
        example="hpcnode audit --since 2030-01-31 --user ann",
    ),
]
