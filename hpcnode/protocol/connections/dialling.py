"""Reaching a head over TLS: whom to trust, which address to try, and what to say of a failure.

Clients, nodes and other heads all dial by a `Dial`. The blocking socket calls are here; trio's
are in `async_dialling`, because a client must start without importing trio.
"""

import os
import random
import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum

from hpcnode.model.errors import BadInput, HpcnodeError, Refused, Unreachable
from hpcnode.model.settings.places import parse_address
from hpcnode.model.text import printable, quoted
from hpcnode.security import tls

_BLOCKING_SECONDS = 5.0

# Where there are several heads:
HEAD_START_SECONDS = 0.25  # that an address has before the next is tried as well
WATCH_SECONDS = 1.0  # between looks at a head that may take over
STRANGER_SECONDS = 30.0  # the same, where something else answers
REFERRAL_SECONDS = 2.0  # of a vain search, before a standby is asked where the other head is
_LONGEST_PAUSE = 0.3
_STANDBY_ALERT = "TLSV1_ALERT_ACCESS_DENIED"


class Trust(Enum):
    """How the caller knows its head, with the cause and the remedy for meeting another."""

    FINGERPRINT = (
        "has another fingerprint than the one you gave",
        "It may be another cluster, or an impostor. Ask an administrator.",
    )
    LOGIN = (
        "is not the one that you logged in to",
        "If the cluster was set up anew or has retired an authority, get a token for "
        "`hpcnode login`.",
    )
    NODE_TOKEN = (
        "is not the one that made the token",
        "Make a token with `hpcnode node token`, and pass it with --join.",
    )
    NODE = (
        "is not the one that this node joined",
        "If it has retired an authority, restart this node with --join and a new token. "
        "If the cluster was set up anew, delete the node's state folder and join again.",
    )
    SITE_TOKEN = ("is not the one that made the token", "Ask for a new token.")
    SITE = (
        "is not the one that was linked",
        "If it has retired an authority, give `hpcnode site move` a new token of its. "
        "If that site was set up anew, remove it and add it again.",
    )


class NoConnection(Unreachable):
    """Nothing answered as a head does. Trying again may mend it."""

    def __init__(self, address: str, reason: str) -> None:
        super().__init__(
            f"The head at {printable(address)} cannot be reached: {reason}.",
            "Check the address, that the head is running, and that its port is open.",
        )
        self.reason = reason


class WrongHead(Refused):
    """What answered is not certified by the authority that the caller trusts."""

    def __init__(self, address: str, trust: Trust) -> None:
        cause, remedy = trust.value
        super().__init__(f"The head at {printable(address)} {cause}. Nothing was sent.", remedy)


class StandingBy(NoConnection):
    def __init__(self, address: str) -> None:
        super().__init__(address, "it is the standby")
        self.remedy = "Use the active head, which `hpcnode standby list` names."


class ReplacedHead(NoConnection):
    def __init__(self, address: str, term: int, highest: int) -> None:
        super().__init__(address, f"it leads in term {term}, but term {highest} has begun")
        self.remedy = (
            "Start the head that replaced it. If that is gone for good, give nodes and logins "
            "a new token."
        )


class DamagedKeys(ValueError):
    """The stored authority, key or certificate cannot be read. The caller knows where it lies."""


def pinned_context(authority: str, identity: bytes = b"") -> ssl.SSLContext:
    """Trusts `authority` alone. `identity` is a key and its certificate to show. All are PEM."""
    try:
        return tls.client_context(authority, identity)
    except (ValueError, TypeError, ssl.SSLError) as error:
        raise DamagedKeys from error


class Dial:
    """One try at each of a head's addresses, in order, until one works."""

    def __init__(
        self,
        addresses: Sequence[str],
        trust: Trust,
        context: ssl.SSLContext,
        server_name: str = tls.HEAD_NAME,
    ) -> None:
        self.addresses, self.context, self.server_name = addresses, context, server_name
        self.address = ""  # the last one tried, so after a success the one that works
        self.local_address = ""  # this machine's end of that connection
        self._trust = trust
        self._failures: list[NoConnection | WrongHead] = []

    @contextmanager
    def trying(self, address: str, *also: type[Exception]) -> Iterator[tuple[str, int]]:
        """Gives the host and port. An `OSError`, or one of `also`, leads to the next address."""
        self.address = address
        outages: tuple[type[Exception], ...] = (OSError, *also)
        try:
            yield parse_address(address)
        except UnicodeError:
            raise BadInput(f"{quoted(address)} is not an address.", "Write HOST:PORT.") from None
        except WrongHead as error:
            self._failures.append(error)
        except outages as error:
            root = _root_cause(error)
            if isinstance(root, ssl.SSLCertVerificationError):
                self._failures.append(WrongHead(address, self._trust))
            elif getattr(root, "reason", "") == _STANDBY_ALERT:
                self._failures.append(StandingBy(address))
            else:
                self._failures.append(NoConnection(address, _reason(root)))

    def failure(self) -> NoConnection | WrongHead | BadInput:
        """What to raise when no address worked."""
        if not self._failures:
            return BadInput("The token names no head.", "Ask an administrator for a new one.")
        standbys = (failure for failure in self._failures if isinstance(failure, StandingBy))
        return next(standbys, self._failures[0])


class AuthorityDial(Dial):
    """Fetches the authority's certificate, before anything is trusted or sent."""

    def __init__(self, addresses: Sequence[str], trust: Trust, fingerprint: bytes | None) -> None:
        """With no `fingerprint` any authority is taken, and the user has yet to confirm it."""
        super().__init__(addresses, trust, tls.probe_context(), tls.AUTHORITY_NAME)
        self._fingerprint = fingerprint

    def checked(self, shown: bytes | None) -> str:
        """The certificate that the peer showed, as PEM, if it is the expected one."""
        if not shown or self._fingerprint not in (None, tls.fingerprint(shown)):
            raise WrongHead(self.address, self._trust)
        return ssl.DER_cert_to_PEM_cert(shown)

    def failure(self) -> NoConnection | WrongHead | BadInput:
        # Whoever holds a token of another cluster must hear so, and not wait for ever.
        for failure in self._failures:
            if isinstance(failure, WrongHead):
                return failure
        return super().failure()


class StandbyAddress:
    """Where the standby last answered. Its other addresses need no look while it does."""

    def __init__(self) -> None:
        self._address = ""

    def is_elsewhere(self, address: str) -> bool:
        return self._address not in ("", address)

    def note(self, address: str, failure: HpcnodeError | None) -> None:
        if isinstance(failure, StandingBy):
            self._address = address
        elif self._address == address:
            self._address = ""


def pauses() -> Iterator[float]:
    """Between tries at one of several heads. They stay short, since a switch-over is."""
    pause = 0.05
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.3, _LONGEST_PAUSE)


def no_active_head(addresses: Sequence[str], failures: Mapping[str, HpcnodeError]) -> HpcnodeError:
    """What to raise when none of several heads answered as the active one."""
    met = [failures.get(each) or NoConnection(each, "it does not answer") for each in addresses]
    for failure in met:
        if isinstance(failure, ReplacedHead) or not isinstance(failure, Unreachable | WrongHead):
            return failure
    if all(isinstance(failure, WrongHead) for failure in met):
        return met[0]
    nobody = NoConnection(", ".join(addresses), "no head is active")
    nobody.remedy = "Start a head, or run `hpcnode standby promote` on the standby's machine."
    return nobody


def referral_dial(address: str, trust: Trust, authority: str) -> Dial:
    """A standby lets in only those who ask for it by the name that the heads use."""
    context = pinned_context(authority)
    context.check_hostname = False  # Only a head's certificate is valid for a server.
    return Dial([address], trust, context, tls.PEER_NAME)


def fingerprint_of(authority: str) -> bytes:
    return tls.fingerprint(ssl.PEM_cert_to_DER_cert(authority))


def connect(dial: Dial) -> ssl.SSLSocket:
    for address in dial.addresses:
        with dial.trying(address) as (host, port):
            return _shake_hands(dial, host, port)
    raise dial.failure()


def fetch_authority(dial: AuthorityDial) -> str:
    for address in dial.addresses:
        with dial.trying(address) as (host, port), _shake_hands(dial, host, port) as stream:
            return dial.checked(stream.getpeercert(binary_form=True))
    raise dial.failure()


def _shake_hands(dial: Dial, host: str, port: int) -> ssl.SSLSocket:
    with socket.create_connection((host, port), _BLOCKING_SECONDS) as transport:
        transport.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        dial.local_address = transport.getsockname()[0]
        return dial.context.wrap_socket(transport, server_hostname=dial.server_name)


def _root_cause(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    return _root_cause(error.__cause__) if error.__cause__ else error


def _reason(error: BaseException) -> str:
    if isinstance(error, socket.gaierror):
        return "its name is unknown"
    if isinstance(error, EOFError | ssl.SSLEOFError):
        return "it closed the connection"
    if isinstance(error, ssl.SSLError):
        return "it does not speak TLS 1.3, or turned our certificate away"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "it does not answer"
