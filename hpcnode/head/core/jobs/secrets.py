"""Keeping the sealed login and secrets that came with a request."""

from msgspec import msgpack

from hpcnode.head.core import storage
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.state.sealed import SealedParts, sealed_parts


def keep(state: HeadState, record: JobRecord, given: SealedParts | None) -> None:
    """New secrets replace the old, but the first login stays."""
    if given is None:
        return
    old = sealed_parts(state, record.id)
    new = SealedParts(old.login or given.login, given.secrets or old.secrets)
    if new != old:
        storage.charge(state, record, records=len(new.secrets) - len(old.secrets))
        state.access.sealed.put(str(record.id), msgpack.encode(new))
