"""A job's record in format 1, which had a state and flags where format 2 has a phase."""

from msgspec import Raw, Struct, msgpack

from hpcnode.head.state.phases import FINAL_PHASES, Phase
from hpcnode.head.state.records import Ending, StoredBytes
from hpcnode.model.states import State


class _OldFields(Struct):
    state: State = State.NOT_SUBMITTED
    away: str = ""
    ending: Ending | None = None
    expired: bool = False
    checkpointed: bool = False
    displaced: bool = False
    record_bytes: int = 0
    output_bytes: int = 0
    end_bytes: int = 0


_REPLACED = set(_OldFields.__struct_fields__) - {"away", "ending"}


def _phase_of(old: _OldFields) -> Phase:
    """Where several flags were set, the one that was obeyed is tested first."""
    if old.state is State.NOT_SUBMITTED:
        return Phase.NEW
    if old.state.has_ended:
        return FINAL_PHASES[old.state]
    if old.state is State.QUEUED:
        if old.ending:
            return Phase.REJECTING
        return Phase.FORWARDED if old.away else Phase.QUEUED
    if old.ending:
        return Phase.ABORTING if old.away else Phase.COMPLETING
    if old.away:
        return Phase.RUNNING_REMOTELY
    if old.checkpointed:
        return Phase.REQUEUING
    if old.displaced:
        return Phase.DISPLACING
    return Phase.EXPIRING if old.expired else Phase.RUNNING


def upgrade(record: bytes) -> bytes:
    """A damaged record is left as it is, so that it costs only its own job."""
    try:
        fields = msgpack.decode(record, type=dict[str, Raw])
        old = msgpack.decode(record, type=_OldFields)
    except (ValueError, TypeError):
        return record
    kept = {name: value for name, value in fields.items() if name not in _REPLACED}
    stored = StoredBytes(old.record_bytes, old.output_bytes, old.end_bytes)
    return msgpack.encode({**kept, "phase": _phase_of(old), "stored": stored})
