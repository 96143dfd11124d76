"""Requests about other sites and about usage, and those that open a link between two heads."""

from datetime import datetime

from msgspec import Struct

from hpcnode.model.views import JobView
from hpcnode.protocol.acts import Act
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.node import Certified
from hpcnode.protocol.requests import Request


class SiteView(Struct, kw_only=True):
    """Cores and applications are those that the site offers to this one."""

    name: str
    kind: str  # "hpcnode", or the name in a queuing system's profile
    state: str  # Ready or Unreachable
    cores: int
    cores_free: int
    jobs_waiting: int  # there, of all its users
    jobs_sent: int  # ours that it has now
    jobs_received: int  # its own that we have now
    virtual_jobs: int
    max_virtual_jobs: int
    apps: list[str]
    message: str
    systems: list[str] = []  # its nodes' operating systems; 0.1.0 tells none


class UsageRow(Struct, kw_only=True):
    key: str
    jobs: int
    attempts: int
    cpu_seconds: float
    core_seconds: float
    gpu_seconds: float
    peak_memory_bytes: int


class ListSites(Request[list[SiteView]]):
    pass


class VirtualJob(Struct):
    job: JobView
    site: str  # where it came from or went to; empty for a local user with no account on its node
    direction: str  # sent, received or local
    home_id: int
    accounts: list[str]  # ACCOUNT@NODE, for those that it runs under here


class ListVirtualJobs(Request[list[VirtualJob]]):
    site: str = ""


class MakeSiteToken(Request[str]):
    seconds: float = 86400.0

    def act(self) -> Act:
        return Act("site token", "", f"seconds={self.seconds}")


class AddSite(Request[SiteView]):
    token: str

    def act(self) -> Act:
        return Act("site add")


class RemoveSite(Request[None]):
    name: str
    force: bool = False

    def act(self) -> Act:
        return Act("site remove", self.name, "force" if self.force else "")


class MoveSite(Request[list[str]]):
    """Dial it at `addresses`, or else as its `token` says. The reply is the addresses stored."""

    name: str
    addresses: list[str] = []
    token: str = ""

    def act(self) -> Act:
        return Act("site move", self.name, " ".join(self.addresses) or "by token")


class ReadUsage(Request[list[UsageRow]]):
    """Usage is kept by the hour, so both bounds take in the whole hour that they fall in."""

    by: str = "user"
    since: datetime | None = None
    until: datetime | None = None
    user: str = ""
    project: str | None = None
    site: str = ""


class NameSite(Request[str]):
    """The name of the site that made this token, which stays unused."""

    secret: str


class JoinSite(Request[Certified]):
    """Uses the token up. Repeating it with the same key is harmless."""

    secret: str
    name: str
    public_key: bytes

    def act(self) -> Act:
        return Act("site join", self.name)


class OpenSiteLink(Request[Heads | None]):
    """After the reply, both sides may send. Files have a link of their own."""

    WIRE_NAME = "OpenLane"

    is_for_files: bool
    term: int = 0  # of the head that dials. Release 0.1.0 gives none, and is told no heads.
