"""What an administrator says to users: suspensions and the notice."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request


class SuspensionView(Struct, kw_only=True):
    user: str
    reason: str
    suspended_by: str
    suspended_at: datetime
    queued_jobs: int
    running_jobs: int


class SuspendUser(Request[SuspensionView]):
    """Repeating it replaces the reason."""

    user: str
    reason: str = ""

    def act(self) -> Act:
        return Act("user suspend", self.user, self.reason)


class ResumeUser(Request[SuspensionView]):
    user: str

    def act(self) -> Act:
        return Act("user resume", self.user)


class ListSuspensions(Request[list[SuspensionView]]):
    def act(self) -> None:
        """It only reads."""


class SetNotice(Request[None]):
    """An empty text clears it."""

    text: str

    def act(self) -> Act:
        return Act("notice set" if self.text else "notice clear", "", self.text)
