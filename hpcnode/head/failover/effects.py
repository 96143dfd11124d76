"""What the failover machine asks of the shell, which carries each out in order."""

from dataclasses import dataclass

from hpcnode.head.failover.facts import Leadership, Memory, Obstacle


@dataclass(frozen=True, slots=True)
class Remember:
    """It is on disk before the next effect, and before the machine is asked anything."""

    memory: Memory


@dataclass(frozen=True, slots=True)
class Activate:
    """Stop storing the other head's commits, then load the database and serve."""


@dataclass(frozen=True, slots=True)
class Deactivate:
    """Close every connection without a word, and follow the other head once it is active."""


@dataclass(frozen=True, slots=True)
class AskPeer:
    """Answered by `PeerAnswered` or `PeerSilent`."""

    question: int
    wants_handover: bool = False


@dataclass(frozen=True, slots=True)
class AskNodes:
    """Answered by `NodesAnswered`."""

    question: int


@dataclass(frozen=True, slots=True)
class AskEtcd:
    """Write if the revision is still this one, and read. `EtcdAnswered` or `EtcdSilent` follows."""

    write: Leadership | None
    revision: int
    renews_lease: bool


@dataclass(frozen=True, slots=True)
class SendPulse:
    term: int
    in_step: bool
    has_etcd: bool


@dataclass(frozen=True, slots=True)
class CloseLink:
    """Nothing more that came over it is read."""


@dataclass(frozen=True, slots=True)
class AnswerPromotion:
    obstacle: Obstacle | None


@dataclass(frozen=True, slots=True)
class Announce:
    text: str


Effect = (
    Remember
    | Activate
    | Deactivate
    | AskPeer
    | AskNodes
    | AskEtcd
    | SendPulse
    | CloseLink
    | AnswerPromotion
    | Announce
)
