"""The verbs of `token` and `authority`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model.text import portable
from hpcnode.protocol.admin import authority, tokens


def list_tokens(args: Args) -> None:
    with args.connect() as cluster:
        found = cluster.connection.call(tokens.ListTokens())
    if args.json:
        output.print_json(found)
        return
    output.print_table(
        ("Id", "Kind", "User", "Expires", "Detail"),
        ((t.id, t.kind, t.user, t.expires_at, t.detail) for t in found),
    )


def revoke(args: Args) -> None:
    with args.connect() as cluster:
        revoked = cluster.connection.call(tokens.RevokeToken(portable(args.operands[0])))
    if args.json:
        output.print_json(revoked)
    elif revoked.kind == "session":
        output.say(f"Revoked the login of {revoked.user} {revoked.detail}. Its jobs stay.")
    else:
        output.say(f"Revoked the {revoked.kind} token {revoked.id}.")


def view(args: Args) -> None:
    with args.connect() as cluster:
        about = cluster.connection.call(authority.ViewAuthority())
    if args.json:
        output.print_json(about)
        return
    output.print_fields(
        {
            "Fingerprint": about.fingerprint,
            "Created": about.created_at,
            "Expires": about.expires_at,
            "Not yet retired": about.former,
        }
    )
    if about.behind:
        output.say("These have yet to catch up:")
        _print_stragglers(about.behind)
    elif about.former:
        output.say("All that are known have caught up. Run `hpcnode authority retire`.")


def _print_stragglers(stragglers: list[authority.Straggler]) -> None:
    output.print_table(("Kind", "Name", "Detail"), ((s.kind, s.name, s.detail) for s in stragglers))


def rotate(args: Args) -> None:
    with args.connect() as cluster:
        about = cluster.connection.call(authority.RotateAuthority())
    if args.json:
        output.print_json(about)
        return
    output.say(f"The cluster's fingerprint is now {about.fingerprint}.")
    output.say("Earlier tokens are revoked. Take a backup: older ones lack the new keys.")
    output.say("When `hpcnode authority view` shows nobody behind, run `hpcnode authority retire`.")


def retire(args: Args) -> None:
    with args.connect() as cluster:
        shut_out = cluster.connection.call(authority.RetireAuthority(bool(args["force"])))
    if args.json:
        output.print_json(shut_out)
        return
    output.say("Only the present authority counts now.")
    if shut_out:
        output.say("Each of these needs a new token:")
        _print_stragglers(shut_out)


COMMANDS = [
    Command(
        "token list",
        "List the tokens and logins that still count.",
        list_tokens,
        details="The kinds node, site, standby and login are tokens; a session is a login that "
        "has been made; apikey, browser, link and portal belong to the portal. Only "
        "administrators see more than their own.",
        example="hpcnode token list",
    ),
    Command(
        "token revoke",
        "End one token or login.",
        revoke,
        operands="ID",
        details="Users may revoke their own. Nodes that joined with it, and jobs that came "
        "through it, stay.",
        example="hpcnode token revoke 3f9a1c07b2e4",
    ),
    Command(
        "authority view",
        "Show the cluster's authority, and who has yet to catch up with a rotation.",
        view,
        example="hpcnode authority view",
    ),
    Command(
        "authority rotate",
        "Replace the cluster's authority and the key of logins. Jobs go on.",
        rotate,
        details="Nodes, linked sites and logins catch up as they next connect. All tokens are "
        "revoked. The former authority counts until it is retired.",
        example="hpcnode authority rotate",
    ),
    Command(
        "authority retire",
        "Stop accepting the authorities before the present one.",
        retire,
        options=[Option("force", "Also if that shuts out some who have not caught up.")],
        example="hpcnode authority retire",
    ),
]
