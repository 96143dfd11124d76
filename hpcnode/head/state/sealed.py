"""A job's login and secrets, as they are stored. Only the shell has the key."""

from msgspec import Struct, msgpack

from hpcnode.head.state.head_state import HeadState


class SealedParts(Struct, frozen=True, omit_defaults=True):
    """Each part is sealed for its job alone, and starts with its format's version."""

    login: bytes = b""
    secrets: bytes = b""


def sealed_parts(state: HeadState, job_id: int) -> SealedParts:
    stored = state.access.sealed.get(str(job_id))
    return msgpack.decode(stored, type=SealedParts) if stored else SealedParts()
