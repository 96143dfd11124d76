"""Reading the audit trail."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.requests import Request


class AuditEntry(Struct, kw_only=True):
    at: datetime
    user: str  # empty if the head never learnt who it was
    source: str  # "local", an address, or a node that spoke for the user
    action: str
    target: str
    detail: str
    refused: bool


class AuditPage(Struct):
    entries: list[AuditEntry]
    cursor: int | None  # pass it back as `after`, if there is more


class ReadAudit(Request[AuditPage]):
    since: datetime | None = None
    user: str | None = None
    after: int = 0
    newest_first: bool = False
    limit: int = 1000  # at most that

    def act(self) -> None:
        """It only reads."""
