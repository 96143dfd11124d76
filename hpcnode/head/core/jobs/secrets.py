"""Keeping the sealed login and secrets that came with a request."""

from msgspec import msgpack

from hpcnode.head.core import storage
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.state.sealed import SealedParts, sealed_parts
from hpcnode.head.views import quotas

_SHORT_BYTES = 1024


def check_room(state: HeadState, owner: str, given: SealedParts | None, job_id: int = 0) -> None:
    """Short secrets pass in any case, as short terms do."""
    if given and len(given.secrets) > _SHORT_BYTES:
        growth = len(given.secrets) - len(sealed_parts(state, job_id).secrets)
        quotas.check_room(state, owner, growth)


def keep(state: HeadState, record: JobRecord, given: SealedParts | None) -> None:
    """New secrets replace the old, but the first login stays."""
    if given is None:
        return
    old = sealed_parts(state, record.id)
    new = SealedParts(old.login or given.login, given.secrets or old.secrets)
    if new != old:
        storage.charge(state, record, records=len(new.secrets) - len(old.secrets))
        state.access.sealed.put(str(record.id), msgpack.encode(new))
