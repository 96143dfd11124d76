"""The verbs of `site`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import portable
from hpcnode.protocol import sites as wire
from hpcnode.security.tokens import looks_like_token


def list_sites(args: Args) -> None:
    with args.connect() as cluster:
        sites = cluster.connection.call(wire.ListSites())
    if args.json:
        output.print_json(sites)
    elif sites or not output.is_terminal():
        headings = ("Name", "State", "Kind", "Free", "Waiting", "Sent", "Received", "Virtual")
        output.print_table(
            (*headings, "Apps", "Message"), map(_row, sites), cut=("Apps",), wrap=("Message",)
        )
    else:
        output.say("No other site is linked. Start with `hpcnode site token` on one of two heads.")


def _row(site: wire.SiteView) -> list[object]:
    load: list[object] = [None, None]
    if site.state == "Ready":
        load = [f"{site.cores_free}/{site.cores}", site.jobs_waiting]
    virtual = f"{site.virtual_jobs}/{site.max_virtual_jobs}" if site.max_virtual_jobs else None
    ours = site.jobs_sent, site.jobs_received
    return [site.name, site.state, site.kind, *load, *ours, virtual, site.apps, site.message]


def token(args: Args) -> None:
    request = wire.MakeSiteToken() if args["ttl"] is None else wire.MakeSiteToken(args["ttl"])
    with args.connect() as cluster:
        text = cluster.connection.call(request)
    output.print_token(text, as_json=args.json)


def add(args: Args) -> None:
    with args.connect() as cluster:
        site = cluster.connection.call(wire.AddSite(portable(args.operands[0])))
    if args.json:
        output.print_json(site)
    else:
        output.say(f"Linked with site {site.name}. {site.message}".rstrip())


def move(args: Args) -> None:
    name, *places = map(portable, args.operands)
    request = wire.MoveSite(name, places)
    if any(map(looks_like_token, places)):
        if len(places) > 1:
            raise BadInput("A token holds the site's addresses.", "Give it alone.")
        request = wire.MoveSite(name, token=places[0])
    with args.connect() as cluster:
        addresses = cluster.connection.call(request)
    if args.json:
        output.print_json({"name": name, "addresses": addresses})
    else:
        output.say(f"Site {name} is now at {', '.join(addresses)}.")


def remove(args: Args) -> None:
    name = portable(args.operands[0])
    with args.connect() as cluster:
        cluster.connection.call(wire.RemoveSite(name, bool(args["force"])))
    if args.json:
        output.print_json({"name": name})
    else:
        output.say(f"Removed site {name}.")


def jobs(args: Args) -> None:
    with args.connect() as cluster:
        found = cluster.connection.call(wire.ListVirtualJobs(*map(portable, args.operands)))
    if args.json:
        output.print_json(
            [
                output.with_keys(
                    v.job,
                    site=v.site,
                    direction=v.direction,
                    home_id=v.home_id,
                    accounts=v.accounts,
                )
                for v in found
            ]
        )
        return
    output.print_table(
        ("Id", "Name", "Owner", "State", "Direction", "Site", "Home id", "Accounts"),
        (
            (
                v.job.id,
                v.job.name,
                v.job.owner,
                v.job.state,
                v.direction,
                v.site,
                v.home_id,
                v.accounts,
            )
            for v in found
        ),
        cut=("Name", "Accounts"),
    )


COMMANDS = [
    Command(
        "site list",
        "List the other sites, with their load and their virtual jobs.",
        list_sites,
        example="hpcnode site list",
    ),
    Command(
        "site jobs",
        "List the jobs that are away, and those that run here under virtual accounts.",
        jobs,
        operands="[NAME]",
        example="hpcnode site jobs\nhpcnode site jobs poznan",
    ),
    Command(
        "site token",
        "Print a token with which one other site links to this one.",
        token,
        options=[Option("ttl", "How long it can be used.", kinds.DURATION, default="1d")],
        details="Run it on the head whose port the other can reach.",
        example="hpcnode site token --ttl 1h",
    ),
    Command(
        "site add",
        "Link with the site that made the token. Jobs can then go both ways.",
        add,
        operands="TOKEN",
        example="hpcnode site add hpc1lKRzaXRl...",
    ),
    Command(
        "site move",
        "Give a linked site's new address. The link and its jobs stay.",
        move,
        operands="NAME ADDRESS-OR-TOKEN...",
        details="Run it on the head that ran `site add`, while the site answers at the new "
        "address. A new token of the site's brings its present authority too.",
        example="hpcnode site move poznan head2.poznan.example.org:5800",
    ),
    Command(
        "site remove",
        "End the link with another site.",
        remove,
        operands="NAME",
        options=[Option("force", "Fail our jobs that are there, and cancel its jobs here.")],
        example="hpcnode site remove poznan",
    ),
]
