"""What the shell tells the failover machine."""

from dataclasses import dataclass

from hpcnode.head.failover.facts import Leadership, Standing


class Event:
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Tick(Event):
    """Due every `TICK_SECONDS`, unless the machine `is_idle`."""


@dataclass(frozen=True, slots=True)
class PeerChanged(Event):
    """A standby has joined, or with an empty id has been removed."""

    peer: str


@dataclass(frozen=True, slots=True)
class PeerCalled(Event):
    """Answer with the machine's `standing` once the effects are carried out."""

    standing: Standing
    wants_handover: bool = False


@dataclass(frozen=True, slots=True)
class PeerAnswered(Event):
    question: int
    standing: Standing


@dataclass(frozen=True, slots=True)
class PeerSilent(Event):
    question: int
    is_refused: bool  # its machine says that nothing listens there


@dataclass(frozen=True, slots=True)
class LinkClosed(Event):
    """The link over which commits flow."""


@dataclass(frozen=True, slots=True)
class EtcdAnswered(Event):
    record: Leadership | None
    revision: int
    is_leased: bool  # the record's leader holds its lease
    did_write: bool


@dataclass(frozen=True, slots=True)
class EtcdSilent(Event):
    """A write that was asked for may have been made, or may yet be."""


# At the active head.


@dataclass(frozen=True, slots=True)
class Activated(Event):
    """The database is ready for the engine, and its last commit has this number."""

    sequence: int


@dataclass(frozen=True, slots=True)
class CommitSent(Event):
    sequence: int


@dataclass(frozen=True, slots=True)
class CommitFailed(Event):
    """This head's disk refused the commit that was last sent. Close the link after this."""


@dataclass(frozen=True, slots=True)
class StandbyStored(Event):
    """The standby has this head's commits up to that one on disk. It also answers each pulse so."""

    sequence: int


@dataclass(frozen=True, slots=True)
class StandbyDiverged(Event):
    """It needs a whole copy, which it gets only once this head is alone."""


@dataclass(frozen=True, slots=True)
class StandbyDismissed(Event):
    """An administrator is removing it. Go on alone, and stay so until `PeerChanged`."""


@dataclass(frozen=True, slots=True)
class NodesAnswered(Event):
    question: int
    are_enough: bool  # at least half of those that were connected


@dataclass(frozen=True, slots=True)
class NodeSawTerm(Event):
    term: int


# At the standby.


@dataclass(frozen=True, slots=True)
class PulseHeard(Event):
    term: int
    in_step: bool
    has_etcd: bool


@dataclass(frozen=True, slots=True)
class PromotionAsked(Event):
    force: bool
