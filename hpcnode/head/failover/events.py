"""What the shell tells the failover machine."""

from dataclasses import dataclass

from hpcnode.head.failover.facts import HeadStatus, Leadership


class FailoverEvent:
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class TimePassed(FailoverEvent):
    """Due every `TICK_SECONDS`, unless the machine `is_idle`."""


@dataclass(frozen=True, slots=True)
class PeerChanged(FailoverEvent):
    """A standby has joined, or with an empty id has been removed."""

    peer: str


@dataclass(frozen=True, slots=True)
class PeerCalled(FailoverEvent):
    """Answer with the machine's `standing` once the effects are carried out."""

    standing: HeadStatus
    wants_handover: bool = False


@dataclass(frozen=True, slots=True)
class PeerAnswered(FailoverEvent):
    question: int
    standing: HeadStatus


@dataclass(frozen=True, slots=True)
class PeerSilent(FailoverEvent):
    question: int
    is_refused: bool  # its machine says that nothing listens there


@dataclass(frozen=True, slots=True)
class LinkClosed(FailoverEvent):
    """The link over which commits flow."""


@dataclass(frozen=True, slots=True)
class EtcdAnswered(FailoverEvent):
    record: Leadership | None
    revision: int
    is_leased: bool  # the record's leader holds its lease
    did_write: bool
    is_behind: bool = False  # this disk lacks commits that both heads once had in that term


@dataclass(frozen=True, slots=True)
class EtcdSilent(FailoverEvent):
    """A write that was asked for may have been made, or may yet be."""


# At the active head.


@dataclass(frozen=True, slots=True)
class Activated(FailoverEvent):
    """The database is ready for the engine, and its last commit has this number."""

    sequence: int


@dataclass(frozen=True, slots=True)
class CommitSent(FailoverEvent):
    sequence: int


@dataclass(frozen=True, slots=True)
class CommitFailed(FailoverEvent):
    """This head's disk refused the commit that was last sent. Close the link after this."""


@dataclass(frozen=True, slots=True)
class StandbyStored(FailoverEvent):
    """The standby has this head's commits up to that one on disk. It also answers each pulse so."""

    sequence: int


@dataclass(frozen=True, slots=True)
class StandbyDiverged(FailoverEvent):
    """It needs a whole copy, which it gets only once this head is alone."""


@dataclass(frozen=True, slots=True)
class StandbyAhead(FailoverEvent):
    """It has commits of this term that this head lacks, whose disk is therefore an old copy."""


@dataclass(frozen=True, slots=True)
class StandbyDismissed(FailoverEvent):
    """An administrator is removing it. Go on alone, and stay so until `PeerChanged`."""


@dataclass(frozen=True, slots=True)
class NodesAnswered(FailoverEvent):
    question: int
    are_enough: bool  # at least half of those that were connected


@dataclass(frozen=True, slots=True)
class NodeSawTerm(FailoverEvent):
    term: int


# At the standby.


@dataclass(frozen=True, slots=True)
class PulseHeard(FailoverEvent):
    term: int
    in_step: bool
    has_etcd: bool


@dataclass(frozen=True, slots=True)
class PromotionAsked(FailoverEvent):
    force: bool
