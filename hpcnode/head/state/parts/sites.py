"""What a head keeps about other sites. Structs are stored by field name; the rest is rebuilt."""

from dataclasses import dataclass, field
from math import inf

import msgspec
from msgspec import Struct

from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.table import Table
from hpcnode.model.settings.apps import App
from hpcnode.protocol.grid import (
    AppFiles,
    Envelope,
    JobControl,
    JobOutcome,
    LinkMessage,
    Offer,
    SiteLoad,
    Status,
)
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import Cancel, SendSignal
from hpcnode.scheduler.queue import JobQueue


class LinkRecord(Struct, omit_defaults=True):
    """One for each linked site. Messages of another epoch are void."""

    epoch: int
    sent: int = 0
    acknowledged: tuple[int, float] = (0, 0.0)  # an envelope's number and stamp, as is the next
    received: tuple[int, float] = (0, 0.0)


class ForwardedJob(Struct, omit_defaults=True):
    """A job of ours that another site has, or may have."""

    job: int
    site: str
    generation: int
    at: float
    number: int = 0  # of the envelope that offered it, or else the generation
    started: bool = False
    recalled: bool = False
    # Set when it has ended there, and its files are on their way.
    outcome: JobOutcome | None = msgspec.field(default=None, name="verdict")


class GuestJob(Struct, omit_defaults=True):
    """A job of another site's."""

    site: str
    home_job: int
    generation: int
    cores: int  # counted against what that site is offered
    offer: Offer | None  # until it is admitted
    job: int = 0  # its id here
    # Cancels and signals that came before it was admitted.
    early_controls: list[JobControl] = msgspec.field(default_factory=list, name="steering")

    @property
    def key(self) -> str:
        return f"{self.site} {self.home_job}"


class Series(Struct, omit_defaults=True):
    """The first job of a series finds the machine, and the others wait to follow it."""

    first: int
    used_at: float
    site: str = ""  # empty until that job starts; then a site's name, or "local"
    node: str = ""


class DialledSite(Struct, frozen=True):
    """Stored for each site that we dial."""

    addresses: list[str]
    authority: str
    our_name: str
    certificate: bytes = b""
    renew_at: float = 0.0  # on our wall clock
    heads: Heads = Heads()


class QueueJob(Struct, omit_defaults=True):
    """One instance as a job of the queuing system. It is stored before it is submitted."""

    tag: str
    site: str
    folder: str
    account: str
    job: int
    task: int
    position: int
    limit: float | None = None
    id: str = ""  # the queuing system's
    node: str = ""  # set once it has been seen running
    refusals: int = 0
    is_done: bool = False  # only its folder is left


class SiteApps(Struct):
    apps: dict[str, AppFiles | None]  # `None` from a release that tells only their names
    # By application and output: the id of the first job whose owner could have seen it listed.
    listed_since: dict[str, dict[str, int]] = {}


@dataclass(slots=True)
class ConnectedSite:
    """A site that is connected now."""

    session: int
    is_synced: bool = False  # it has said which envelope it has last, and that one is ours
    transmitted: int = 0
    load: SiteLoad | None = None
    load_covers: int = 0  # the last of our envelopes that `load` takes into account
    last_status: Status | None = None  # that we sent it
    status_sent_at: float = -inf


@dataclass(slots=True)
class PendingControl:
    """A user's request about a job that another site has."""

    site: str
    job: int
    request: Cancel | SendSignal
    by: str


@dataclass(slots=True)
class Sites:
    # Stored. These five are by site.
    links: Table[LinkRecord] = field(default_factory=lambda: Table("mailboxes", LinkRecord))
    dialled: Table[DialledSite] = field(default_factory=lambda: Table("site_links", DialledSite))
    keys: Table[str] = field(default_factory=lambda: Table("site_keys", str))
    apps: Table[SiteApps] = field(default_factory=lambda: Table("site_apps", SiteApps))
    shared_apps: Table[dict[str, App]] = field(
        default_factory=lambda: Table("shared_apps", dict[str, App])
    )
    # Our own "key" for all links, sealed.
    identity: Table[bytes] = field(default_factory=lambda: Table("site_identity", bytes))
    outbox: Table[Envelope] = field(default_factory=lambda: Table("outbox", Envelope))
    forwarded: Table[ForwardedJob] = field(default_factory=lambda: Table("sent", ForwardedJob))
    all_guests: Table[GuestJob] = field(default_factory=lambda: Table("guests", GuestJob))
    queue_jobs: Table[QueueJob] = field(default_factory=lambda: Table("batches", QueueJob))
    series: Table[Series] = field(default_factory=lambda: Table("series", Series))
    # Each "SITE OWNER" such that the owner has had a job sent to that site.
    forwarded_owners: Table[bool] = field(default_factory=lambda: Table("travellers", bool))

    # Rebuilt.
    is_indexed: bool = False
    wake_at: float = inf
    routed_at: float = -inf
    reviewed_at: float = -inf
    must_route: bool = False
    pending_controls: list[PendingControl] = field(default_factory=list)  # in this batch
    unreviewed: list[JobEntry] = field(default_factory=list)
    peers: dict[str, ConnectedSite] = field(default_factory=dict)
    queues: dict[str, JobQueue] = field(default_factory=dict)  # jobs free to go, by `spec.site`
    queue_of: dict[int, str] = field(default_factory=dict)
    unstarted: dict[str, dict[int, ForwardedJob]] = field(default_factory=dict)  # by site, then job
    declined: dict[int, dict[str, float]] = field(default_factory=dict)  # when, by job and site
    guests: dict[int, GuestJob] = field(default_factory=dict)  # by their id here
    arrivals: dict[str, dict[int, GuestJob]] = field(default_factory=dict)  # not yet being admitted
    admitting: dict[str, GuestJob] = field(default_factory=dict)  # by key
    series_waiting: dict[str, set[int]] = field(default_factory=dict)  # for its first job


@dataclass(slots=True)
class SendToSite:
    site: str
    session: int
    message: LinkMessage


@dataclass(slots=True)
class AdmitGuest:
    """Fetch a guest's files and judge it; answer with `GuestAdmitted` or `GuestDeclined`."""

    guest: GuestJob


@dataclass(slots=True)
class FetchOutputs:
    """Fetch a job's output files, and answer with `OutputsFetched`."""

    sent: ForwardedJob


@dataclass(slots=True)
class HangUpOnSite:
    """The link is removed: say so, and close its connections."""

    site: str


SiteEffect = SendToSite | HangUpOnSite | AdmitGuest | FetchOutputs
