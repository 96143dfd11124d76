"""What happens between this head and the sites that it is linked with."""

from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.head.events.jobs import AdmittedJob
from hpcnode.head.state.parts.sites import DialledSite, ForwardedJob, GuestJob
from hpcnode.head.state.sealed import SealedParts
from hpcnode.protocol.grid import LinkMessage


@dataclass(frozen=True, slots=True)
class SiteKeyMade(Event[None]):
    """The one key that this head shows to all the sites that it dials."""

    sealed_key: bytes


@dataclass(frozen=True, slots=True)
class SiteAdded(Event[None]):
    """We have used another site's token, and will dial that site."""

    site: str
    dialled: DialledSite


@dataclass(frozen=True, slots=True)
class SiteJoined(Event[None]):
    """Another site has used our token, and will dial us."""

    site: str
    key_id: str
    token_key: str  # of a token that `tokens.check` has just accepted


@dataclass(frozen=True, slots=True)
class SiteCertificateRenewed(Event[None]):
    site: str
    before: DialledSite
    dialled: DialledSite


@dataclass(frozen=True, slots=True)
class SitesConfigured(Event[None]):
    """The configuration is new, and may lack a site that still has jobs of ours."""


@dataclass(frozen=True, slots=True)
class SiteConnected(Event[None]):
    site: str
    session: int  # tells this connection from earlier ones


@dataclass(frozen=True, slots=True)
class SiteDisconnected(Event[None]):
    site: str


@dataclass(frozen=True, slots=True)
class SiteMessageReceived(Event[None]):
    """Refused with `ProtocolError` if it is nonsense. One of an earlier session is ignored."""

    site: str
    session: int
    message: LinkMessage


@dataclass(frozen=True, slots=True)
class GuestAdmitted(Event[int | None]):
    """Answers `AdmitGuest`. Gives the job's id here, or None if it was not queued after all."""

    guest: GuestJob  # the effect's own, so that an answer from before a roll-back is void
    job: AdmittedJob
    owner: str
    sealed: SealedParts | None = None  # for the id that the next job gets


@dataclass(frozen=True, slots=True)
class GuestDeclined(Event[None]):
    """Answers `AdmitGuest`."""

    guest: GuestJob
    reason: str


@dataclass(frozen=True, slots=True)
class OutputsFetched(Event[None]):
    """Answers `FetchOutputs`."""

    sent: ForwardedJob
    trouble: str = ""  # why the files did not come
