"""Who is speaking. Identity comes from the kernel or from a certificate, never from a message."""

import grp
import os
import pwd
import socket
import struct
import time
from dataclasses import dataclass
from enum import Enum

import trio

from hpcnode.head.core.state import HeadState
from hpcnode.model.errors import LoginNeeded, NotPermitted
from hpcnode.model.text import printable
from hpcnode.security.certificates import Identity


class Role(Enum):
    STRANGER = "stranger"
    USER = "user"
    NODE = "node"
    SITE = "site"


@dataclass(frozen=True, slots=True)
class Caller:
    role: Role
    name: str = ""
    admin: bool = False
    groups: frozenset[str] = frozenset()
    certificate: Identity | None = None  # the connection's, even when a node speaks for a user
    credential: bytes = b""  # a remote user's sealed login
    address: str = ""  # empty on the local socket

    def __str__(self) -> str:
        return f"{self.role.value} {self.name or self.address}"


def _look_up(who: int | str) -> tuple[pwd.struct_passwd, frozenset[str]] | None:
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
    return entry, frozenset(names)


async def user(who: int | str, admin_group: str) -> Caller:
    """An account of the head's machine, by id or name. The look-up may be over a slow network."""
    found = await trio.to_thread.run_sync(_look_up, who, abandon_on_cancel=True)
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
    return Caller(Role.USER, entry.pw_name, is_own or admin_group in groups, groups)


def peer_uid(stream: trio.SocketStream) -> int:
    credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def check_member(state: HeadState, role: Role, name: str, key_id: str) -> None:
    """A certificate counts only while its key is the one on record."""
    if role is Role.NODE:
        node = state.nodes.get(name)
        on_record = node.record.key_id if node else None
    else:
        on_record = state.table("site_keys", str).get(name)
    if on_record != key_id:
        raise NotPermitted(
            f"{role.value.capitalize()} {printable(name[:63])} was removed from this cluster.",
            f"Join it again with a new token from `hpcnode {role.value} token`.",
        )


def check_certificate(state: HeadState, caller: Caller) -> None:
    """Before each request, so that a removal or a job's end takes effect at once."""
    identity = caller.certificate
    if identity is None:
        return
    role = Role.SITE if identity.role == Role.SITE.value else Role.NODE
    check_member(state, role, identity.name, identity.key_id)
    if role is Role.NODE and caller.role is Role.USER:
        pools = state.nodes[identity.name].leases.values()
        if all(pool.job.record.owner != caller.name for pool in pools):
            raise NotPermitted(f"Node {identity.name} runs no job of {caller.name} any more.")


def check_lifetime(identity: Identity) -> None:
    """Once a connection: one that stands is not cut for it."""
    if time.time() > identity.expires_at:
        raise LoginNeeded(
            f"The certificate of {identity.role} {identity.name} has expired by the head's clock.",
            "It is renewed by itself; if this lasts, check the head's clock.",
        )
