"""The verbs of `standby`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.protocol.admin import standby


def token(args: Args) -> None:
    request = standby.MakeStandbyToken(86400.0 if args["ttl"] is None else args["ttl"])
    with args.connect() as cluster:
        output.print_token(cluster.connection.call(request), as_json=args.json)


def list_heads(args: Args) -> None:
    with args.connect() as cluster:
        heads = cluster.connection.call(standby.ListHeads())
    if args.json:
        output.print_json(heads)
        return
    output.print_table(
        ("Name", "Address", "Role", "In step"),
        ((h.name, h.address, h.role, "yes" if h.in_step else "no") for h in heads),
    )
    output.warn(warning for head in heads for warning in head.warnings)


def promote(args: Args) -> None:
    with args.connect() as cluster:
        head = cluster.connection.call(standby.PromoteStandby(bool(args["force"])))
    if args.json:
        output.print_json(head)
    else:
        output.say(f"{head.name} is now the active head.")


def remove(args: Args) -> None:
    with args.connect() as cluster:
        removed = cluster.connection.call(standby.RemoveStandby())
    if args.json:
        output.print_json(removed)
        return
    output.say(f"Removed the standby {removed.name}. It stops when it next reaches this head.")
    output.say("Its state folder holds the cluster's keys: delete it, or rotate the authority.")


COMMANDS = [
    Command(
        "standby token",
        "Print a token with which one machine becomes the standby.",
        token,
        options=[Option("ttl", "How long it can be used.", kinds.DURATION, default="1d")],
        details="Pass it to `hpcnode head --standby`. It works once, and gives all the cluster's "
        "keys. A standby that is not running is replaced by the one that joins.",
        example="hpcnode standby token --ttl 1h",
    ),
    Command(
        "standby list",
        "List the heads, and whether the standby is in step.",
        list_heads,
        example="hpcnode standby list",
    ),
    Command(
        "standby promote",
        "Make the standby the active head. Run it on the standby's machine.",
        promote,
        options=[Option("force", "Also if it is out of step, and lose what it lacks.")],
        details="If the active head answers, it hands over and becomes the standby. If it does "
        "not, you vouch that it has been dead since it fell silent.",
        example="hpcnode standby promote",
    ),
    Command(
        "standby remove",
        "Go back to one head.",
        remove,
        example="hpcnode standby remove",
    ),
]
