"""Making, listing, promoting and removing a standby head."""

from msgspec import Struct

from hpcnode.protocol.acts import Act, pairs
from hpcnode.protocol.requests import Request


class HeadView(Struct):
    name: str
    address: str
    role: str  # active or standby
    in_step: bool  # it has all that was acknowledged
    warnings: list[str] = []


class HeadAddress(Struct, frozen=True):
    id: str  # random, and new each time that a machine joins
    name: str
    addresses: list[str]


class HeadKeys(Struct, frozen=True):
    """What one head needs in order to call the other, or to answer it. All are PEM."""

    trusted: str
    authority: bytes  # with its key
    server: bytes  # with its key
    endorsements: bytes


class StandbyJoined(Struct):
    name: str  # that it was given
    parity: int
    term: int
    head: HeadAddress
    keys: HeadKeys


class MakeStandbyToken(Request[str]):
    seconds: float = 86400.0

    def act(self) -> Act:
        return Act("standby token", "", pairs({"seconds": self.seconds}))


class JoinAsStandby(Request[StandbyJoined]):
    secret: str
    standby: HeadAddress

    def act(self) -> Act:
        return Act("standby join", self.standby.name)


class ListHeads(Request[list[HeadView]]):
    pass


class PromoteStandby(Request[HeadView]):
    """A standby answers it itself. An active head has nothing to do."""

    force: bool = False

    def act(self) -> None:
        """The standby records it once it is active."""


class RemoveStandby(Request[HeadView]):
    def act(self) -> Act:
        return Act("standby remove")
