"""`status` and `manager`."""

import os
import sys

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FILE, Args, Command, Option
from hpcnode.model.errors import BadInput


def _has_screen() -> bool:
    return output.is_terminal() and os.environ.get("TERM") != "dumb"


def status(args: Args) -> None:
    from hpcnode.client.connection import Connection
    from hpcnode.console.feed import Feed, first_snapshot
    from hpcnode.console.status import live

    with Connection(args.scheduler) as connection:
        feed = Feed(connection.address, first_snapshot(connection))
    if args["once"] or not _has_screen():
        live.print_once(feed)
    else:
        live.watch(feed)


def manager(args: Args) -> int:
    if not (_has_screen() and output.is_terminal(sys.stdin)):
        raise BadInput(
            "`hpcnode manager` needs a terminal.",
            "In a script, use `hpcnode job list` or `hpcnode status --once`.",
        )
    from hpcnode.console.manager.app import Manager

    app = Manager(args.scheduler, args["file"])
    app.run()
    return app.return_code or 0


COMMANDS = [
    Command(
        "status",
        "Watch nodes, jobs, sites and faults live. q ends it.",
        status,
        options=[Option("once", "Print one frame, as it always does into a pipe.")],
        example="hpcnode status\nhpcnode status --once",
        json=False,
    ),
    Command(
        "manager",
        "Browse and steer jobs and nodes, and build jobs, by keyboard and mouse.",
        manager,
        options=[Option("file", "Start in the job form, from this job file.", FILE, short="f")],
        example="hpcnode manager\nhpcnode manager --file align.toml",
        json=False,
    ),
]
