"""Logging in to a head over the network. It loads `ssl`, so import it only where it is needed."""

import errno
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from hpcnode.client import logins
from hpcnode.client.channel import Channel
from hpcnode.client.logins import PinnedHead
from hpcnode.model import limits
from hpcnode.model.errors import BadInput, LoginNeeded, NotPermitted, Refused, Unreachable
from hpcnode.model.text import portable, printable, quoted
from hpcnode.protocol.admission import CheckPassword, Login, LoginRenewal, SignIn
from hpcnode.protocol.connections import dialling
from hpcnode.protocol.connections.dialling import (
    AuthorityDial,
    DamagedKeys,
    Dial,
    NoConnection,
    ReplacedHead,
    StandingBy,
    Trust,
)
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import Request
from hpcnode.security import tls

R = TypeVar("R")

_PASSWORD_TRIES = 3

# Logins that this process uses in place of the cached ones, by the head's identity.
_unremembered: dict[str, bytes] = {}
# What this process was told of the heads and could not store, likewise.
_unstored_heads: dict[str, Heads] = {}


def pinned(address: str) -> PinnedHead:
    head = logins.read().find(address)
    if head is None:
        raise Unreachable(
            f"There is no login for {quoted(address)}.",
            "Run `hpcnode login` with that address or a token, or name the head's socket.",
        )
    head.heads = _unstored_heads.get(head.identity, head.heads)
    return head


def open_channel(address: str, seconds: float) -> Channel:
    """A verified connection on which the user has signed in.

    An `OSError` means that the head is down, and the caller tries again. Anything that trying
    again cannot mend, such as a wrong certificate, is an `HpcnodeError`.
    """
    head = pinned(address)
    credential = _unremembered.get(head.identity, head.credential)
    if not credential:
        raise LoginNeeded(
            f"You are not logged in to {head.addresses[0]}.",
            "Run `hpcnode cluscfg setcreds`, or `hpcnode login` with a token made for you.",
        )
    try:
        channel = _open(head, seconds)
        try:
            _sign_in_on(channel, head, credential)
        except BaseException:
            channel.stream.close()
            raise
    except NoConnection as error:
        raise OSError(errno.EHOSTUNREACH, error.reason) from None
    if head.heads.others:
        from hpcnode.client import finding

        search = finding.LoginSearch(head.heads.term, head.authority)
        addresses = head.heads.to_watch(head.all_addresses, channel.peer)
        finding.break_on_take_over(channel, search, addresses)
    return channel


def _sign_in_on(channel: Channel, head: PinnedHead, credential: bytes) -> None:
    trusts = dialling.fingerprint_of(head.authority)
    renewal = _exchange(channel, SignIn(credential, trusts, head.heads))
    if renewal and renewal.heads:
        if head.heads.outranks(renewal.heads):
            raise ReplacedHead(channel.peer, renewal.heads.term, head.heads.term)
        _store_heads(head, renewal.heads)
    if renewal and renewal.authority and _store_renewal(head, credential, renewal):
        trusts = dialling.fingerprint_of(renewal.authority)
        _exchange(channel, SignIn(renewal.credential, trusts))  # It has caught up.


def _store_heads(head: PinnedHead, heads: Heads) -> None:
    head.heads = _unstored_heads[head.identity] = heads
    with suppress(Refused):
        with logins.changing() as cache:
            for other in cache.heads:
                if other.identity == head.identity and not other.heads.outranks(heads):
                    other.heads = heads
        _unstored_heads.pop(head.identity, None)


def _store_renewal(head: PinnedHead, old: bytes, renewal: LoginRenewal) -> bool:
    """False if the file cannot be written. The old login then serves until it is retired."""
    try:
        with logins.changing() as cache:
            for other in cache.heads:
                if other.identity == head.identity:
                    other.first_authority, other.authority = other.identity, renewal.authority
                    if other.credential == old:
                        other.credential = renewal.credential
    except Refused:
        return False
    if head.identity in _unremembered:
        _unremembered[head.identity] = renewal.credential
    return True


def _exchange(channel: Channel, request: Request[R]) -> R:
    return request.result_of(channel.exchange(request, "", 2 * limits.HANDSHAKE_SECONDS))


def _open(head: PinnedHead, seconds: float = limits.HANDSHAKE_SECONDS) -> Channel:
    try:
        context = dialling.pinned_context(head.authority)
    except DamagedKeys:
        raise BadInput(f"{logins.path()} is damaged.", "Run `hpcnode login` again.") from None
    if not head.heads.others:
        dial = Dial(head.all_addresses, Trust.LOGIN, context)
        with suppress(StandingBy):
            return Channel(dialling.connect(dial), dial.address)
    from hpcnode.client.finding import LoginSearch

    return LoginSearch(head.heads.term, head.authority).connect(head.all_addresses, seconds)


def fetch_authority(addresses: Sequence[str], fingerprint: bytes | None) -> PinnedHead:
    """The head that answers there. With no `fingerprint` it is yet to be trusted."""
    dial = AuthorityDial(addresses, Trust.FINGERPRINT, fingerprint)
    authority = dialling.fetch_authority(dial)
    return PinnedHead(list(dict.fromkeys([dial.address, *addresses])), authority)


def fingerprint_of(head: PinnedHead) -> str:
    return tls.show_fingerprint(dialling.fingerprint_of(head.authority))


def pin(head: PinnedHead) -> None:
    """Trust this head, and make it the default. A login that it gave before is kept."""
    with logins.changing() as cache:
        for old in cache.heads:
            if old.authority == head.authority:
                head.addresses = list(dict.fromkeys([*head.addresses, *old.addresses]))
                head.first_authority = old.first_authority
                if not head.credential:
                    head.user, head.credential = old.user, old.credential
            old.addresses = [address for address in old.addresses if address not in head.addresses]
        cache.heads = [head, *(old for old in cache.heads if old.addresses)]


def unpin(address: str) -> None:
    head = pinned(address)
    with logins.changing() as cache:
        cache.heads = [other for other in cache.heads if other.authority != head.authority]


def obtain(head: PinnedHead, request: Request[Login]) -> Login:
    """Sent once only: a repeated password would count as another try."""
    channel = _open(head)
    try:
        return _exchange(channel, request)
    except OSError as error:
        raise NoConnection(head.addresses[0], error.strerror or str(error)) from None
    finally:
        channel.stream.close()


def _cache(head: PinnedHead, user: str, credential: bytes) -> None:
    with logins.changing() as cache:
        for other in cache.heads:
            if other.identity == head.identity:
                other.user, other.credential = user, credential
    _unremembered.pop(head.identity, None)


def log_in(address: str, user: str, password: str, *, remember: bool = False) -> str:
    """Act as `user` on this process's new connections; with `remember`, on all. Gives the name."""
    head = pinned(address)
    login = obtain(head, CheckPassword(portable(user), portable(password)))
    _unremembered[head.identity] = login.credential
    if remember:
        _cache(head, login.user, login.credential)
    return login.user


def cached_user(address: str) -> str | None:
    head = pinned(address)
    return head.user if head.credential else None


def forget_credential(address: str, user: str | None = None) -> str | None:
    """Drop the cached login, if it is `user`'s where one is named. Gives whose it was."""
    cached = cached_user(address)
    if cached is None or user not in (None, cached):
        return None
    _cache(pinned(address), "", b"")
    return cached


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(question: str) -> str:
    print(question, end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        raise Refused("No answer was given.")
    return line.strip()


def agrees(question: str) -> bool:
    return ask(f"{question} [y/N]").lower() in ("y", "yes")


def ask_user(address: str) -> str:
    """The name last used there, or else this machine's, unless the user types another."""
    import getpass

    try:
        usual = pinned(address).user or getpass.getuser()
    except (KeyError, OSError):
        usual = ""
    return (can_ask() and ask(f"User name at {address} [{printable(usual)}]:")) or usual


def ask_password(user: str) -> str:
    """From the terminal without echo, or else the first line of standard input."""
    import getpass
    import os

    if can_ask():
        try:
            return getpass.getpass(f"Password of {printable(user)}: ")
        except (EOFError, UnicodeError):
            raise Refused("No password could be read.") from None
    line = sys.stdin.buffer.readline(4096) if sys.stdin else b""
    password = os.fsdecode(line).removesuffix("\n").removesuffix("\r")
    if not password:
        raise BadInput("No password was given.", "Type it on a terminal, or pipe it in.")
    return password


def sign_in(address: str, refusal: LoginNeeded) -> None:
    """Get a credential that `open_channel` uses from now on, or raise.

    Called once for a request that the head turned down, which is then sent again.
    """
    if not can_ask():
        raise refusal
    print(printable(refusal.cause), file=sys.stderr)
    user = ask_user(address)
    for tries_left in reversed(range(_PASSWORD_TRIES)):
        try:
            user = log_in(address, user, ask_password(user))
            break
        except NotPermitted as error:
            if not tries_left:
                raise
            print(printable(error.cause), file=sys.stderr)
    if agrees("Remember this login on this machine?"):
        head = pinned(address)
        _cache(head, user, _unremembered[head.identity])
