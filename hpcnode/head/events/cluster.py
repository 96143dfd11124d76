"""Changes to the cluster's settings."""

from dataclasses import dataclass, field

from hpcnode.head.events import Event
from hpcnode.head.state.callers import Caller
from hpcnode.head.state.parts.cluster import HeadRecord, ScheduledBackup
from hpcnode.head.state.parts.usage import PeriodUse
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.who import Who
from hpcnode.protocol.admin.reservations import AddReservation, ReservationAdded
from hpcnode.protocol.admission import TemplateChange


@dataclass(frozen=True, slots=True)
class Configured(Event[None]):
    """Refused if the file's parameters do not go with those that were set."""

    config: HeadConfig


@dataclass(frozen=True, slots=True)
class GroupsFound(Event[None]):
    groups: dict[str, tuple[str, ...]]  # by user


@dataclass(frozen=True, slots=True)
class HoursFound(Event[None]):
    hours: dict[str, PeriodUse]  # from the stored charges, by `Allowance.key`


@dataclass(frozen=True, slots=True)
class UsageAsked(Event[None]):
    """Charge the running jobs, so that a report is up to date."""


@dataclass(frozen=True, slots=True)
class Listening(Event[None]):
    """The cluster keeps the name and the port of its first start."""

    name: str
    port: int


@dataclass(frozen=True, slots=True)
class TermBegun(Event[None]):
    """This head has become the active one."""

    term: int


@dataclass(frozen=True, slots=True)
class HeadsChanged(Event[None]):
    heads: dict[str, HeadRecord]  # all of them, by id
    spent_secret: str = field(default="", repr=False)  # of the token with which a standby joined


@dataclass(frozen=True, slots=True)
class ParamsSet(Event[None]):
    values: dict[str, str]


@dataclass(frozen=True, slots=True)
class TemplatePut(Event[TemplateChange]):
    caller: Caller
    template: Template  # checked
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class TemplateAccessChanged(Event[TemplateChange]):
    caller: Caller
    template: str
    action: str  # grant, deny or remove
    permission: Permission
    who: list[str]
    replace: bool
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class KeysMade(Event[None]):
    keys: dict[str, bytes] = field(repr=False)


@dataclass(frozen=True, slots=True)
class ReservationAsked(Event[ReservationAdded]):
    request: AddReservation
    who: Who  # as this machine spells them
    zone: str  # empty unless this machine knows the request's


@dataclass(frozen=True, slots=True)
class BackupTaken(Event[None]):
    scheduled: tuple[str, ScheduledBackup] | None = None  # with its path


@dataclass(frozen=True, slots=True)
class BackupsForgotten(Event[None]):
    paths: list[str]
