"""`login`, and the verbs of `cluscfg` that manage logins."""

import re

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option, word
from hpcnode.client import logins, remote
from hpcnode.client.locating import find_head, is_local
from hpcnode.client.logins import PinnedHead
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.settings import places
from hpcnode.model.text import portable, quoted
from hpcnode.protocol import admission as wire
from hpcnode.security.tokens import looks_like_token, parse_token

_NO_LOGIN_NEEDED = "On the head's own socket you are known without a login, so none is cached."


def _read_fingerprint(text: str) -> bytes:
    digits = re.sub(r"[:\s]", "", text.strip().lower().removeprefix("sha256:"))
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise BadInput(
            f"{quoted(text)} is not a fingerprint.",
            "`hpcnode cluscfg view` on the head shows it: sha256: and 64 hexadecimal digits.",
        )
    return bytes.fromhex(digits)


def _head_of_token(text: str, fingerprint: bytes | None) -> PinnedHead:
    token = parse_token(text, "login")
    if fingerprint not in (None, token.fingerprint):
        raise Refused("The token is from a head with another fingerprint.", "Ask for a new one.")
    head = remote.fetch_authority(token.addresses, token.fingerprint)
    if token.secret:
        with logins.changing():
            pass  # The token works once, so first make sure that the login can be kept.
        given = remote.obtain(head, wire.RedeemToken(token.secret))
        head.user, head.credential = given.user, given.credential
    return head


def _head_at(text: str, fingerprint: bytes | None) -> PinnedHead:
    host, port = places.parse_address(text)
    if not host:
        raise BadInput(f"{quoted(text)} names no host.", "Write HOST or HOST:PORT.")
    address = places.format_address(host, port)
    head, known = remote.fetch_authority([address], fingerprint), logins.read()
    if fingerprint or any(other.authority == head.authority for other in known.heads):
        return head
    changed = " That is NOT the head that you logged in to there." * bool(known.find(address))
    shown = f"The head at {address} has the fingerprint {remote.fingerprint_of(head)}.{changed}"
    if not remote.can_ask():
        raise Refused(shown, "If an administrator confirms it, pass it with --fingerprint.")
    output.note(shown)
    if not remote.agrees("Is that the one that your administrator gave you?"):
        raise Refused("The head is not trusted.", "Ask an administrator for its fingerprint.")
    return head


def login(args: Args) -> None:
    (text,) = args.operands
    if args["forget"]:
        if args["fingerprint"] is not None or args.json:
            raise BadInput("--forget goes with no other option.", "Give only the address.")
        remote.unpin(text)
        output.say(f"Forgot the head at {text}.")
        return
    fingerprint = None if args["fingerprint"] is None else _read_fingerprint(args["fingerprint"])
    if text == "-":
        text = remote.ask("Token:") if remote.can_ask() else remote.ask_password("")
    head = (_head_of_token if looks_like_token(text) else _head_at)(text, fingerprint)
    remote.pin(head)
    address, user = head.addresses[0], head.user if head.credential else None
    if args.json:
        shown = remote.fingerprint_of(head)
        output.print_json({"address": address, "fingerprint": shown, "user": user})
    elif user:
        output.say(f"Commands now go to {address}, as {user}.")
    else:
        output.say(f"Commands now go to {address}. The first will ask for your password.")


def set_credentials(scheduler: str | None, user: str | None, password: str | None) -> None:
    address = find_head(scheduler)
    if is_local(address):
        output.say(_NO_LOGIN_NEEDED)
        return
    remote.pinned(address)
    user = user or remote.ask_user(address)
    user = remote.log_in(address, user, password or remote.ask_password(user), remember=True)
    output.say(f"Cached the login of {user} at {address}.")


def delete_credentials(scheduler: str | None, user: str | None) -> None:
    address = find_head(scheduler)
    if is_local(address):
        output.say(_NO_LOGIN_NEEDED)
    elif whose := remote.forget_credential(address, user):
        output.say(f"Deleted the cached login of {whose} at {address}.")
    else:
        output.say(f"No login{f' of {user}' if user else ''} is cached for {address}.")


def revoke(args: Args) -> None:
    with args.connect() as cluster:
        done = cluster.connection.call(wire.RevokeLogins(portable(args.operands[0])))
    if args.json:
        output.print_json(done)
        return
    output.say(f"Revoked the logins and login tokens of {done.user}.")
    for what, jobs in (("Cancelled", done.cancelled), ("Still running", done.running)):
        if jobs:
            output.say(f"{what}, of the jobs that came through them: {output.cell(jobs)}")


def token(args: Args) -> None:
    request = wire.MakeLoginToken(portable("".join(args.operands)))
    if args["ttl"] is not None:
        if not request.user:
            raise BadInput("A token for no user holds no secret, and lasts.", "Leave out --ttl.")
        request.seconds = args["ttl"]
    with args.connect() as cluster:
        text = cluster.connection.call(request)
    output.print_token(text, as_json=args.json)


COMMANDS = [
    Command(
        "login",
        "Trust a head on another machine, and send later commands there.",
        login,
        operands="TOKEN-OR-ADDRESS",
        options=[
            Option(
                "fingerprint",
                "The head's, from an administrator.",
                word("SHA256"),
                default="shown for you to confirm",
            ),
            Option("forget", "Drop this head and its cached login instead."),
        ],
        details="The first command after it asks for your user name and password, unless the "
        "token was made for you. With - the token is read from standard input, where other "
        "users of this machine cannot see it.",
        example="hpcnode login head.example.org",
        scheduler=False,
    ),
    Command(
        "cluscfg setcreds",
        "Have your password checked, and cache the sealed login.",
        lambda args: set_credentials(args.scheduler, args["user"], None),
        options=[Option("user", "Your account on the head.", word("NAME"), default="asked for")],
        details="With no terminal, the password is the first line of standard input.",
        example="hpcnode cluscfg setcreds --user ada",
        json=False,
    ),
    Command(
        "cluscfg delcreds",
        "Delete the cached login from this machine.",
        lambda args: delete_credentials(args.scheduler, args["user"]),
        options=[Option("user", "Only if it is this user's.", word("NAME"), never_empty=True)],
        example="hpcnode cluscfg delcreds",
        json=False,
    ),
    Command(
        "cluscfg revoke",
        "End a user's logins everywhere, and cancel the waiting jobs that came through them.",
        revoke,
        operands="USER",
        details="Users may revoke their own. Running jobs go on, and are listed.",
        example="hpcnode cluscfg revoke ada",
    ),
    Command(
        "cluscfg token",
        "Print a token for `hpcnode login`.",
        token,
        operands="[USER]",
        options=[Option("ttl", "How long it can be used.", kinds.DURATION, default="1d")],
        details="With a user, it logs that user in, once and with no password. Without, it holds "
        "only the head's address and fingerprint, and anyone may see it.",
        example="hpcnode cluscfg token ada --ttl 1h",
    ),
]
