"""`user` and `notice`: what an administrator says to one user, and to all."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import plural, portable
from hpcnode.protocol.admin.users import ListSuspensions, ResumeUser, SetNotice, SuspendUser


def suspend(args: Args) -> None:
    with args.connect() as cluster:
        request = SuspendUser(kinds.NAME.read(args.operands[0]), args["reason"] or "")
        view = cluster.connection.call(request)
    if args.json:
        output.print_json(view)
        return
    output.say(f"Suspended {view.user}, and held {plural(view.queued_jobs, 'queued job')}.")
    if view.running_jobs:
        output.note(f"What runs goes on: see `hpcnode job list --owner {view.user}`.")


def resume(args: Args) -> None:
    with args.connect() as cluster:
        view = cluster.connection.call(ResumeUser(kinds.NAME.read(args.operands[0])))
    if args.json:
        output.print_json(view)
    else:
        output.say(f"Resumed {view.user}, who has {plural(view.queued_jobs, 'queued job')}.")


def list_suspended(args: Args) -> None:
    with args.connect() as cluster:
        views = cluster.connection.call(ListSuspensions())
    if args.json:
        output.print_json(views)
        return
    output.print_table(
        ("User", "Suspended", "By", "Queued", "Running", "Reason"),
        (
            (v.user, v.suspended_at, v.suspended_by, v.queued_jobs, v.running_jobs, v.reason)
            for v in views
        ),
    )


def set_notice(args: Args) -> None:
    text = portable(" ".join(args.operands)).strip()
    if not text:
        raise BadInput("The notice is empty.", "To remove one, run `hpcnode notice clear`.")
    _send_notice(args, text, "Set the notice.")


def clear_notice(args: Args) -> None:
    _send_notice(args, "", "Cleared the notice.")


def _send_notice(args: Args, text: str, done: str) -> None:
    with args.connect() as cluster:
        cluster.connection.call(SetNotice(text))
    if args.json:
        output.print_json({"notice": text})
    else:
        output.say(done)


COMMANDS = [
    Command(
        "user suspend",
        "Refuse a user's new work, and hold what is queued.",
        suspend,
        operands="NAME",
        options=[Option("reason", "Shown to the user, and beside their jobs.", kinds.REMARK)],
        details="Running jobs go on. The user can still read, fetch and cancel their jobs.",
        example='hpcnode user suspend ann --reason "Please call the help desk"',
    ),
    Command(
        "user resume",
        "End a user's suspension.",
        resume,
        operands="NAME",
        example="hpcnode user resume ann",
    ),
    Command("user list", "List suspended users.", list_suspended, example="hpcnode user list"),
    Command(
        "notice set",
        "Show a line to users when they submit, and on the screens.",
        set_notice,
        operands="TEXT...",
        example='hpcnode notice set "The cluster is down on Friday from 18:00"',
    ),
    Command("notice clear", "Remove the notice.", clear_notice, example="hpcnode notice clear"),
]
