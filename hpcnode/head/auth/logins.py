"""Remote users: checking a password, sealing the result, and taking it back."""

import logging
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import trio
from msgspec import msgpack

from hpcnode.head.auth.throttle import Throttle, place_of
from hpcnode.head.events.access import LoginSeen
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.limiter import KeyedLimiter
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Caller, Credential
from hpcnode.head.views.keys import authorities
from hpcnode.model.errors import LoginNeeded, NotPermitted, Refused
from hpcnode.protocol.admission import TOO_MANY_LOGINS, Login, LoginRenewal, SignIn
from hpcnode.security import passwords
from hpcnode.security.sealing import Sealer

log = logging.getLogger(__name__)

_PURPOSE = "login"
_LONGEST_NAME, _LONGEST_PASSWORD = 256, 1024


class _LoginState:
    def __init__(self) -> None:
        self.throttle = Throttle()
        self.places = KeyedLimiter()
        # Threads of their own, so that guessers delay neither cached logins nor local users.
        self.password_threads = trio.CapacityLimiter(16)
        self.account_threads = trio.CapacityLimiter(8)
        self.streams: dict[trio.CancelScope, Caller] = {}


async def by_password(head: Head, name: str, password: str, address: str) -> Caller:
    logins, place, config = head.part(_LoginState), place_of(address), head.state.config
    is_plausible = len(name) <= _LONGEST_NAME and len(password) <= _LONGEST_PASSWORD
    name = name[:_LONGEST_NAME]
    async with logins.places.take(place):
        if seconds := logins.throttle.wait(name, place, trio.current_time()):
            raise Refused(TOO_MANY_LOGINS, f"Try again in {math.ceil(seconds)}s.")
        logins.throttle.begin(name, place, trio.current_time())
        is_right = is_plausible and await trio.to_thread.run_sync(
            passwords.is_password_right,
            *(config.pam_service, name, password, address),
            limiter=logins.password_threads,
            abandon_on_cancel=True,
        )
        if not is_right:
            # The name stays out of this, and so out of the log: it may be a misplaced password.
            raise NotPermitted(
                "The user name or password is wrong, or the account is closed.",
                "Use your account on the head's machine.",
            )
        logins.throttle.succeed(name, place)
    return await callers.user(name, config)


async def open_account(head: Head, name: str, address: str) -> Caller:
    """The user, unless their account has been closed."""
    config = head.state.config
    user = await callers.user(name, config)
    if not await trio.to_thread.run_sync(
        passwords.is_account_open,
        *(config.pam_service, user.name, address),
        limiter=head.part(_LoginState).account_threads,
        abandon_on_cancel=True,
    ):
        raise NotPermitted(f"The account of {user.name} is closed.", "Ask an administrator.")
    return user


def issue(head: Head, user: Caller, address: str) -> Login:
    state = head.state
    revocations = callers.revocations(state, user.name)
    credential = Credential(user.name, user.uid, revocations, state.now, secrets.token_hex(8))
    _note(head, credential, address, is_behind=False)
    log.info(f"{user.name} logged in from {address or 'this machine'}.")
    return Login(user.name, _seal(head, credential))


def _seal(head: Head, credential: Credential) -> bytes:
    return Sealer(authorities.login_key(head.state)).seal(_PURPOSE, msgpack.encode(credential))


def _open(key: bytes, sealed: bytes) -> Credential | None:
    data = Sealer(key).open(_PURPOSE, sealed)
    return None if data is None else msgpack.decode(data, type=Credential)


def _note(head: Head, credential: Credential, address: str, *, is_behind: bool) -> None:
    """Only news is stored. Logins go on while the disk fails, and are noted at a later use."""
    access = head.state.access
    was_behind = f"session {credential.id}" in access.behind
    if (credential.id not in access.logins or is_behind != was_behind) and not head.engine.fault:
        head.engine.apply(LoginSeen(credential, address, is_behind))


def renewal(head: Head, user: Caller, request: SignIn, address: str) -> LoginRenewal | None:
    """Note a login's use. After a rotation, give what its client should hold instead."""
    state, authority, credential = head.state, head.authority, user.credential
    assert credential is not None
    callers.check_credential(state, credential)  # It may have been revoked meanwhile.
    is_behind = bool(state.access.former) and not (
        request.trusts == authority.fingerprint
        and _open(authorities.login_key(state), request.credential)
    )
    _note(head, credential, address, is_behind=is_behind)
    if is_behind and request.trusts:
        return LoginRenewal(authority.pem.decode(), _seal(head, credential))
    return None


async def by_credential(head: Head, sealed: bytes, address: str) -> Caller:
    stale = LoginNeeded(
        "The cached login does not count on this head.", "Run `hpcnode cluscfg setcreds`."
    )
    keys = [authorities.login_key(head.state)]
    keys += [former.login_key for former in head.state.access.former.values()]
    credential = next(filter(None, (_open(key, sealed) for key in keys)), None)
    if credential is None:
        raise stale
    callers.check_credential(head.state, credential)
    user = await open_account(head, credential.user, address)
    if user.uid != credential.uid:
        raise stale
    return replace(user, credential=credential)


@contextmanager
def streaming(head: Head, caller: Caller, scope: trio.CancelScope) -> Iterator[None]:
    """A stream makes no more requests that could be refused, so a revocation cancels `scope`."""
    streams = head.part(_LoginState).streams
    if caller.credential or caller.key:
        streams[scope] = caller
        if callers.has_ended(head.state, caller):
            scope.cancel()
    try:
        yield
    finally:
        streams.pop(scope, None)


def end_revoked_streams(head: Head) -> None:
    for scope, caller in head.part(_LoginState).streams.items():
        if callers.has_ended(head.state, caller):
            scope.cancel()
