"""How the heads know each other: each holds the authority's key, and certifies itself with it."""

import socket
import ssl

import trio
from msgspec import msgpack

from hpcnode.head.state.commit import Commit
from hpcnode.head.state.parts.access import AUTHORITY_KEY, SERVER_KEY, AccessState, FormerAuthority
from hpcnode.head.store import positions
from hpcnode.head.store.interface import Database
from hpcnode.model import limits
from hpcnode.protocol.admin.standby import HeadKeys
from hpcnode.security import certificates, tls

PEER_ROLE = "peer"  # No request gives out a certificate with it.

# The TLS record of the fatal alert `access_denied`. trio sends none after a failed handshake.
REFUSAL = bytes.fromhex("15 0303 0002 02 31")
_HELLO_BYTES = 1 << 14

_KEYS, _FORMER = AccessState().keys.kind, AccessState().former.kind


def changes_keys(commit: Commit) -> bool:
    return any(item.kind in (_KEYS, _FORMER) for item in commit.items)


async def stored_keys(database: Database) -> HeadKeys | None:
    rows = await positions.items(database, _KEYS)
    if AUTHORITY_KEY not in rows or SERVER_KEY not in rows:
        return None
    pair, server = (msgpack.decode(rows[key], type=bytes) for key in (AUTHORITY_KEY, SERVER_KEY))
    stored = (await positions.items(database, _FORMER)).values()
    former = sorted(
        (msgpack.decode(data, type=FormerAuthority) for data in stored),
        key=lambda each: -each.number,
    )
    # Those too, since the other head may have missed a rotation.
    trusted = certificates.Authority(pair).pem + b"".join(each.certificate for each in former)
    return HeadKeys(trusted.decode(), pair, server, b"".join(each.endorsement for each in former))


class PeerTrust:
    def __init__(self, keys: HeadKeys) -> None:
        authority, key = certificates.Authority(keys.authority), certificates.new_key()
        public = certificates.public_key_of(key)
        certificate = authority.issue(PEER_ROLE, "head", public, limits.LONGEST_DURATION)
        self.cluster = authority.name
        self.calling = tls.client_context(keys.trusted, key + certificate + keys.endorsements)
        self.calling.check_hostname = False  # Only a head's certificate is valid for a server.
        self.answering = tls.server_context(keys.trusted, keys.server + keys.endorsements)
        self.answering.sni_callback = _refuse_all_but_heads


async def refuse_early(transport: trio.SocketStream) -> bool:
    """Every node keeps asking for the active head. Its hello says so, and needs no TLS to read."""
    with trio.fail_after(limits.HANDSHAKE_SECONDS):
        hello = await transport.socket.recv(_HELLO_BYTES, socket.MSG_PEEK)
    if tls.HEAD_NAME.encode() not in hello:
        return False
    await transport.receive_some(_HELLO_BYTES)  # Closing with unread bytes could lose the alert.
    await transport.send_all(REFUSAL)
    return True


def _refuse_all_but_heads(_: object, name: str | None, __: object) -> int | None:
    """During the handshake, so that callers of every release go on to their next address."""
    return None if name == tls.PEER_NAME else ssl.ALERT_DESCRIPTION_ACCESS_DENIED
