"""`account`: the pool of virtual accounts on a node, and the record of who held them."""

import os

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FOLDER, Args, Command, Option, word
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import plural
from hpcnode.protocol.admin.accounts import ListTenancies

_HOMES = "/var/lib/hpcnode-accounts"
_ROWS = 1000


def create(args: Args) -> None:
    from hpcnode.compute.accounts import unix_accounts

    if args.operands and (args["count"] or args["prefix"] is not None):
        raise BadInput("Names are given beside --count or --prefix.", "Keep one of the two ways.")
    prefix = "hpcv" if args["prefix"] is None else args["prefix"]
    numbered = [f"{prefix}{n:02}" for n in range(1, (args["count"] or 8) + 1)]
    names = list(dict.fromkeys(args.operands or numbered))
    new = unix_accounts.create(names, os.path.abspath(args["homes"] or _HOMES))
    if args.json:
        output.print_json({"virtual_accounts": names, "created": new})
        return
    output.note(f"Made {plural(len(new), 'account')}. Put this into the node's configuration:")
    output.say("virtual_accounts = [" + ", ".join(f'"{name}"' for name in names) + "]")


def remove(args: Args) -> None:
    from hpcnode.compute.accounts import unix_accounts

    names = list(dict.fromkeys(args.operands))
    unix_accounts.remove(names)
    output.say(f"Removed {plural(len(names), 'account')}.")


def who(args: Args) -> None:
    account = kinds.NAME.read(args.operands[0]) if args.operands else ""
    limit = args["limit"] or _ROWS
    with args.connect() as cluster:
        rows = cluster.connection.call(
            ListTenancies(account, args["node"] or "", args["at"], limit)
        )
    if len(rows) == limit and not args["limit"]:
        output.warn([f"These are the newest {limit:,}. Narrow it with --at, or raise --limit."])
    if args.json:
        output.print_json(rows)
        return
    output.print_table(
        ("Node", "Account", "Owner", "Job", "From", "Until"),
        ((r.node, r.account, r.owner, r.job_id, r.began_at, r.ended_at) for r in rows),
    )


COMMANDS = [
    Command(
        "account create",
        "Make a pool of virtual accounts on this node, as root.",
        create,
        operands="[NAME...]",
        options=[
            Option("count", "How many to make.", kinds.count(1, 500), default="8"),
            Option("prefix", "What their names start with.", word("TEXT"), default="hpcv"),
            Option("homes", "The folder that holds their homes.", FOLDER, default=_HOMES),
        ],
        details="It prints the line for the node's configuration. Repeating it is harmless.",
        scheduler=False,
        example="hpcnode account create --count 16",
    ),
    Command(
        "account remove",
        "Clean and delete virtual accounts of this node, as root.",
        remove,
        operands="NAME...",
        json=False,
        scheduler=False,
        example="hpcnode account remove hpcv15 hpcv16",
    ),
    Command(
        "account who",
        "Show who held virtual accounts, for which jobs and when.",
        who,
        operands="[NAME]",
        options=[
            Option("at", "Only during this second.", kinds.MOMENT),
            Option("node", "Only on this node.", kinds.NAME, never_empty=True),
            Option("limit", "The newest so many.", kinds.count(1, 100_000), default=str(_ROWS)),
        ],
        example="hpcnode account who hpcv03 --node ash --at 2030-01-31T18:00",
    ),
]
