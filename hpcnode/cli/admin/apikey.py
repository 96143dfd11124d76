"""The verbs of `apikey`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.client.connection import Connection
from hpcnode.model import kinds
from hpcnode.model.errors import NotFound
from hpcnode.protocol.admin import tokens
from hpcnode.protocol.portal import MakeApiKey


def create(args: Args) -> None:
    request = MakeApiKey(read_only=bool(args["read-only"]))
    if args["ttl"] is not None:
        request.seconds = args["ttl"]
    with args.connect() as cluster:
        made = cluster.connection.call(request)
    if args.json:
        output.print_json(made)
    else:
        output.say(made.key)


def _keys(connection: Connection) -> list[tokens.TokenView]:
    return [view for view in connection.call(tokens.ListTokens()) if view.kind == "apikey"]


def list_keys(args: Args) -> None:
    with args.connect() as cluster:
        found = _keys(cluster.connection)
    if args.json:
        output.print_json(found)
        return
    rows = ((key.id, key.user, key.expires_at, key.detail) for key in found)
    output.print_table(("Id", "User", "Expires", "Detail"), rows)


def revoke(args: Args) -> None:
    with args.connect() as cluster:
        if args.operands[0] not in (key.id for key in _keys(cluster.connection)):
            # The message leaves the word out, since someone may paste the key itself.
            raise NotFound("No API key of yours has that id.", "`hpcnode apikey list` gives them.")
        revoked = cluster.connection.call(tokens.RevokeToken(args.operands[0]))
    if args.json:
        output.print_json(revoked)
    else:
        output.say(f"Revoked the API key {revoked.id}.")


COMMANDS = [
    Command(
        "apikey create",
        "Print a new key, with which a program acts as you over HTTP.",
        create,
        options=[
            Option("ttl", "How long it lasts.", kinds.DURATION, default="90d"),
            Option("read-only", "It can change nothing."),
        ],
        details="Send it as `Authorization: Bearer KEY`. It cannot be shown again.",
        example="hpcnode apikey create --ttl 30d --read-only",
    ),
    Command(
        "apikey list",
        "List the API keys that still count.",
        list_keys,
        details="Only administrators see more than their own.",
        example="hpcnode apikey list",
    ),
    Command(
        "apikey revoke",
        "End an API key. Its jobs stay.",
        revoke,
        operands="ID",
        example="hpcnode apikey revoke 3f9a1c07b2e4",
    ),
]
