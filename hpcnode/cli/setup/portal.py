"""`hpcnode portal` and `hpcnode portal link`."""

from hpcnode.cli.framework.command import FILE, Args, Command, Option
from hpcnode.model import kinds


def portal(args: Args) -> None:
    from hpcnode.portal.listening import Listener
    from hpcnode.portal.role import run_portal

    run_portal(Listener(args["listen"] or "", args["certificate"] or "", args["key"] or ""))


COMMANDS = [
    Command(
        "portal",
        "Serve the portal's pages and the HTTP API.",
        portal,
        options=[
            Option("listen", "Where to listen.", kinds.ADDRESS, default="127.0.0.1:5880"),
            Option("certificate", "A PEM file, for HTTPS.", FILE),
            Option("key", "The PEM file of its key.", FILE),
        ],
        example="hpcnode portal",
        json=False,
    ),
]
