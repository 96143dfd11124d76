"""What nodes say and do."""

from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.protocol import node as wire


@dataclass(frozen=True, slots=True)
class NodeJoined(Event[None]):
    request: wire.Join
    key_id: str


@dataclass(frozen=True, slots=True)
class NodeConnected(Event[int]):
    """It gives the session's number."""

    node: str
    hello: wire.NodeHello
    dialled_at: float


@dataclass(frozen=True, slots=True)
class NodeSpoke(Event[None]):
    node: str
    session: int
    message: wire.NodeNews


@dataclass(frozen=True, slots=True)
class NodeDisconnected(Event[None]):
    node: str
    session: int


@dataclass(frozen=True, slots=True)
class AccountsChecked(Event[None]):
    node: str
    owners: list[str]
    unknown: list[str]  # those of them who have no account there


@dataclass(frozen=True, slots=True)
class PowerProgramEnded(Event[None]):
    node: str
    starts: bool
    failure: str  # empty if it succeeded
