"""`hpcnode portal` and `hpcnode portal link`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FILE, Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.settings.config import NOTEBOOK_PORTS, PORT_RANGE, PORTAL_URL
from hpcnode.protocol.portal import MakePortalLink


def portal(args: Args) -> None:
    import logging

    from hpcnode.portal.process.listening import Listener
    from hpcnode.portal.role import run_portal

    logging.basicConfig(format="%(message)s")
    listener = Listener(args["listen"] or "", args["certificate"] or "", args["key"] or "")
    first, last = map(int, (args["notebook-ports"] or NOTEBOOK_PORTS).split("-"))
    ports = range(first, last + 1)
    run_portal(
        args.scheduler, listener, args["url"] or "", ports, until_eof=bool(args["until-eof"])
    )


def link(args: Args) -> None:
    with args.connect() as cluster:
        url = cluster.connection.call(MakePortalLink())
    if args.json:
        output.print_json({"url": url})
    else:
        output.say(url)


COMMANDS = [
    Command(
        "portal",
        "Serve the portal's pages and the HTTP API.",
        portal,
        options=[
            Option("listen", "Where to listen.", kinds.ADDRESS, default="127.0.0.1:5880"),
            Option("certificate", "A PEM file, for HTTPS. Only loopback does without.", FILE),
            Option("key", "The PEM file of its key.", FILE),
            Option("url", "Its address as browsers know it, such as a proxy's.", PORTAL_URL),
            Option(
                "notebook-ports",
                "One for each user with a notebook open.",
                PORT_RANGE,
                default=NOTEBOOK_PORTS,
            ),
            Option("until-eof", "").hidden(),  # so that the head's portal ends with the head
        ],
        details='It runs in the foreground. `portal = "HOST:PORT"` in the head\'s file has the '
        "head run it instead. `hpcnode portal link` gives an address that signs you in.",
        example="hpcnode portal\n"
        "hpcnode portal --listen :443 --certificate portal.pem --key portal.key",
        json=False,
    ),
    Command(
        "portal link",
        "Print an address that signs you in to the portal. It works once, within ten minutes.",
        link,
        example="hpcnode portal link",
    ),
]
