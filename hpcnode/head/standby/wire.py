"""What the two heads say to each other. Each call begins with a `Greeting` from either side."""

from enum import Enum

from msgspec import Struct

from hpcnode.head.failover.facts import HeadStatus
from hpcnode.head.store import schema
from hpcnode.head.store.positions import Position
from hpcnode.protocol.admin.standby import HeadAddress
from hpcnode.protocol.connections.rpc import RpcLimits
from hpcnode.protocol.files import Piece
from hpcnode.protocol.node import Answer, Ask, Pong
from hpcnode.protocol.requests import Request
from hpcnode.version import VERSION

STORE_FORMAT = len(schema.MIGRATIONS)
LIMITS = RpcLimits(queued_bytes=1 << 30, silence_seconds=2.5, ping_seconds=0.5)


class Purpose(Enum):
    ASK = "ask"
    HAND_OVER = "hand over"
    FOLLOW = "follow"  # An active head then keeps the connection, for the messages below.
    RELAY = "relay"  # An active head then serves it as if `user` had called its own socket.


class Greeting(Struct, frozen=True):
    head: HeadAddress
    peer: str  # the id of the head that it is paired with
    standing: HeadStatus
    purpose: Purpose
    user: str
    store_format: int
    release: str = VERSION
    problem: str = ""  # why it cannot follow


class _PeerMessage(Struct, array_like=True, tag=True):
    pass


class CommitPart(_PeerMessage):
    """A commit may be larger than a frame."""

    data: bytes
    is_last: bool


class Pulse(_PeerMessage):
    term: int
    in_step: bool
    has_etcd: bool
    now: float  # on the steady clock, which goes on from there after a take-over


class CommitStored(_PeerMessage):
    sequence: int


class SettingDigests(_PeerMessage):
    digests: dict[str, str]  # by key


ToStandby = CommitPart | Pulse | Ask | Answer | Pong
ToActive = CommitStored | SettingDigests | Ask | Answer | Pong


class StreamAnswer(Enum):
    STREAMING = "streaming"
    NEEDS_COPY = "needs copy"
    IS_AHEAD = "is ahead"  # It needs one too, but has acknowledged work that the head has lost.


class StreamFrom(Request[StreamAnswer]):
    """Send every commit after this one."""

    position: Position


class MakeCopy(Request[int]):
    """Of the database. The answer is its size."""


class ReadCopy(Request[bytes]):
    offset: int


class ReadContent(Request[Piece | None]):
    """Of a large staged file, unless it has been deleted since."""

    owner: str
    digest: str
    offset: int


class StorePiece(Request[None]):
    """Asked of the standby during an upload, so that the commit which ends it need not wait."""

    owner: str
    piece: Piece
