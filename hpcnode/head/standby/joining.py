"""A head's place in the pair at its start: as it was recorded, or new by a token."""

import hashlib
import os
from pathlib import Path

from msgspec import structs

from hpcnode.head.failover.facts import Memory
from hpcnode.head.runtime.listening import advertised
from hpcnode.head.standby import record as records
from hpcnode.head.standby import trust
from hpcnode.head.standby.record import PairRecord
from hpcnode.head.store import positions
from hpcnode.head.store.database import DiskDatabase, open_database
from hpcnode.model import limits
from hpcnode.model.errors import Refused
from hpcnode.model.settings.places import parse_address
from hpcnode.protocol.admin.standby import HeadAddress, JoinAsStandby
from hpcnode.protocol.connections import async_dialling, rpc
from hpcnode.protocol.connections.dialling import AuthorityDial, Dial, Trust, pinned_context
from hpcnode.security import certificates
from hpcnode.security.files import claim_folder
from hpcnode.security.tokens import Token


async def recorded(database: DiskDatabase) -> PairRecord:
    """A cluster's only head has its term from its database, which may have been restored."""
    record = records.read(database.path.parent)
    if record and record.peer:
        return record
    term = (await positions.position_of(database)).decoded().term
    fresh = PairRecord(
        id=records.new_id(), name=records.host_name(), parity=term % 2, memory=Memory(term, True)
    )
    return (
        structs.replace(fresh, id=record.id, token_digest=record.token_digest) if record else fresh
    )


def is_new(token: Token, record: PairRecord) -> bool:
    return _digest(token) != record.token_digest


def _digest(token: Token) -> str:
    return hashlib.sha256(token.secret.encode()).hexdigest()


async def join(
    token: Token, database: DiskDatabase, before: PairRecord, addresses: list[str], port: int
) -> PairRecord:
    # A machine that joins again may be named in the token itself.
    others = [address for address in token.addresses if address not in addresses]
    dial = AuthorityDial(others, Trust.SITE_TOKEN, token.fingerprint)
    authority = await async_dialling.fetch_authority(dial)
    keys = await trust.stored_keys(database)
    if keys and not certificates.is_same_cluster(keys.trusted, authority):
        raise _other_cluster(database.path.parent)
    own = HeadAddress(records.new_id(), records.host_name(), addresses)
    link = await async_dialling.connect(
        Dial([dial.address], Trust.SITE_TOKEN, pinned_context(authority))
    )
    try:
        joined = await rpc.call(link, JoinAsStandby(token.secret, own), limits.HANDSHAKE_SECONDS)
    finally:
        await link.close()
    old = before.memory
    was_alone = keys is not None and (old.was_alone or (old.leads and not old.in_step))
    record = PairRecord(
        id=own.id,
        name=joined.name,
        parity=joined.parity,
        memory=Memory(joined.term, leads=False, was_alone=was_alone),
        port=port,
        peer=joined.head,
        token_digest=_digest(token),
        keys=joined.keys,
    )
    records.write(database.path.parent, record)
    return record


async def join_before_start(token: Token, folder: Path, listen: str, advertise: str) -> None:
    """So that no file or command line has to hold the token."""
    host, port = parse_address(listen)
    lock = claim_folder(folder)
    try:
        async with open_database(folder / "head.db") as database:
            record = await recorded(database)
            if is_new(token, record):
                await join(token, database, record, advertised(advertise, host, port), port)
    finally:
        os.close(lock)


def _other_cluster(folder: Path) -> Refused:
    return Refused(
        f"{folder} holds another cluster, which a standby's copy would replace.",
        "Give the standby a folder of its own with --state-dir.",
    )
