"""Who is speaking: the kernel, a certificate or a sealed login says so, never a mere claim."""

import grp
import os
import pwd
import socket
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from math import inf

import trio

from hpcnode.head.state.callers import Caller, Credential, Role
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views.keys import tokens
from hpcnode.model.errors import LoginNeeded, NotPermitted
from hpcnode.model.owners import guest_name
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.text import printable
from hpcnode.model.who import listed_name
from hpcnode.security.certificates import Identity


async def has_account(name: str) -> bool:
    return await trio.to_thread.run_sync(listed_name, name, abandon_on_cancel=True) is not None


class RecentGuestNames:
    """A job's files take several requests, and a look-up that finds nothing is the slowest kind."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._forget_at = -inf

    async def is_no_account(self, name: str) -> bool:
        """As of a second ago at most."""
        if trio.current_time() > self._forget_at:
            self._names, self._forget_at = set(), trio.current_time() + 1
        names = self._names
        if name not in names and not await has_account(name):
            names.add(name)
        return name in names


async def guest(name: str, site: str) -> Caller:
    is_taken = await has_account(guest_name(name, site))
    return Caller(Role.USER, guest_name(name, site, is_taken=is_taken), is_guest=True)


async def owner_of(record: JobRecord, config: HeadConfig) -> Caller:
    """With no groups if it is a guest, or no longer has an account on the head's machine."""
    if not record.is_guest:
        with suppress(NotPermitted):
            return await user(record.owner, config)
    return Caller(Role.USER, record.owner, is_guest=record.is_guest)


def _look_up(who: int | str, *wanted: str) -> tuple[pwd.struct_passwd, frozenset[str]] | None:
    """A group that is `wanted` is also listed as it is spelt there."""
    try:
        entry = pwd.getpwuid(who) if isinstance(who, int) else pwd.getpwnam(who)
    except (KeyError, ValueError):
        return None
    names = set()
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid):
        try:
            names.add(grp.getgrgid(gid).gr_name)
        except KeyError:
            continue
    for group in wanted:
        if group and group not in names:
            spelt = listed_name(f"@{group}")
            if spelt and spelt[1:] in names:
                names.add(group)
    return entry, frozenset(names)


async def groups_of(users: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """A user who is not found is left out, since the directory may only be down."""

    def look_up() -> dict[str, tuple[str, ...]]:
        return {name: tuple(sorted(found[1])) for name in users if (found := _look_up(name))}

    return await trio.to_thread.run_sync(look_up, abandon_on_cancel=True)


async def user(who: int | str, config: HeadConfig) -> Caller:
    """An account of the head's machine, by id or name. The look-up may be over a slow network."""
    found = await trio.to_thread.run_sync(
        _look_up, who, config.admin_group, config.operator_group, abandon_on_cancel=True
    )
    if found is None:
        raise NotPermitted(
            f"The head's machine has no account for user {who}.", "Ask an administrator for one."
        )
    entry, groups = found
    is_own = entry.pw_uid in (0, os.geteuid())
    if os.geteuid() != 0 and not is_own:
        raise NotPermitted(
            "This head was started by another user, and serves only that user.",
            "Start your own, or have root run one for everyone.",
        )
    return Caller(
        Role.USER,
        entry.pw_name,
        is_own or config.admin_group in groups,
        groups,
        uid=entry.pw_uid,
        operator=config.operator_group in groups,
    )


def peer_uid(stream: trio.SocketStream) -> int:
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def check_member(state: HeadState, role: Role, name: str, key_id: str) -> None:
    """A certificate counts only while its key is the one on record."""
    if role is Role.NODE:
        node = state.nodes.by_name.get(name)
        on_record = node.record.key_id if node else None
    else:
        on_record = state.sites.keys.get(name)
    if on_record != key_id:
        raise NotPermitted(
            f"{role.value.capitalize()} {printable(name[:63])} was removed from this cluster.",
            f"Join it again with a new token from `hpcnode {role.value} token`.",
        )


def revocations(state: HeadState, name: str) -> int:
    return state.access.revocations.get(name, 0)


def is_revoked(state: HeadState, credential: Credential) -> bool:
    record = state.access.logins.get(credential.id)
    if record and record.is_revoked:
        return True
    return credential.revocations != revocations(state, credential.user)


def check_credential(state: HeadState, credential: Credential) -> None:
    remedy = "Log in again with `hpcnode cluscfg setcreds`, or with a new token."
    if is_revoked(state, credential):
        raise LoginNeeded(f"The login of {credential.user} was revoked.", remedy)
    if state.now > credential.issued_at + state.params.login_lifetime:
        raise LoginNeeded(f"The login of {credential.user} has expired.", remedy)


def has_ended(state: HeadState, caller: Caller) -> bool:
    """Whether the login, key or session that the caller came with counts no more."""
    if caller.key:
        grant = state.access.tokens.get(caller.key)
        return grant is None or grant.expires_at < state.now
    return caller.credential is not None and is_revoked(state, caller.credential)


def check_certificate(state: HeadState, caller: Caller) -> None:
    """Before each request, so that a removal, a revocation or a job's end takes effect at once."""
    if caller.credential:
        check_credential(state, caller.credential)
    if caller.key and has_ended(state, caller):
        raise tokens.key_has_ended()
    identity = caller.certificate
    if identity is None:
        return
    role = Role.SITE if identity.role == Role.SITE.value else Role.NODE
    check_member(state, role, identity.name, identity.key_id)
    if role is Role.NODE and caller.role is Role.USER:
        pools = state.nodes.by_name[identity.name].leases.values()
        if all(pool.job.record.owner != caller.name for pool in pools):
            raise NotPermitted(f"Node {identity.name} runs no job of {caller.name} any more.")


def check_lifetime(identity: Identity) -> None:
    """Once a connection: one that stands is not cut for it."""
    if time.time() > identity.expires_at:
        raise LoginNeeded(
            f"The certificate of {identity.role} {identity.name} has expired by the head's clock.",
            "It is renewed by itself; if this lasts, check the head's clock.",
        )
