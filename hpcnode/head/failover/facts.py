"""What a head remembers on its own disk, what it tells the other, and what etcd holds."""

from enum import Enum

from msgspec import Struct


class Memory(Struct, frozen=True):
    term: int  # the highest that it has led or followed
    leads: bool  # that term is its own
    # For a leader: the other head may count as in step, so nothing is acknowledged without it.
    # For a standby: the leader's process ended while they were in step, and has not come back.
    in_step: bool = False
    has_etcd: bool = False  # the leader of that term keeps etcd's record up to date
    claimed: int = 0  # the last term that it asked etcd for
    owes_restore: bool = False  # it was promoted by force, and must allow for what it has missed
    was_alone: bool = False  # it was replaced while alone, so only it may hold some work


class HeadStatus(Struct, frozen=True):
    """What each head says of itself when one calls the other."""

    term: int
    leads: bool
    is_active: bool
    is_alone: bool


class Leadership(Struct, frozen=True):
    """etcd's one record. It changes only by a write that names the revision it replaces."""

    term: int
    leader: str
    standby: str  # the head that has all that was acknowledged, or empty


class Obstacle(Enum):
    """Why a head is not promoted."""

    ALREADY_ACTIVE = "already active"
    STILL_CATCHING_UP = "still catching up"
    OUT_OF_STEP = "out of step"
    INTERRUPTED = "interrupted"
