"""Virtual accounts on the wire."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.requests import Request


class Tenancy(Struct, kw_only=True):
    node: str
    account: str
    owner: str
    job_id: int
    began_at: datetime
    ended_at: datetime | None


class ListTenancies(Request[list[Tenancy]]):
    """The newest `limit` that match, oldest first. `at` stands for the second that it begins."""

    account: str = ""
    node: str = ""
    at: datetime | None = None
    limit: int = 1000

    def act(self) -> None:
        """It only reads."""


class CleanIdleAccounts(Request[None]):
    """Asked of a node: clean each used account but `held`, unless a lease after `lease` used it."""

    WIRE_NAME = "WipeVacant"

    held: list[str]
    lease: int
