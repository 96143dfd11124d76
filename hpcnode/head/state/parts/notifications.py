"""Notifications that have yet to be delivered."""

from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct

from hpcnode.head.state.table import Table
from hpcnode.model.settings.notify import NotifyConfig
from hpcnode.model.states import State


class Medium(StrEnum):
    MAIL = "mail"
    WEBHOOK = "webhook"


def media_of(config: NotifyConfig) -> list[Medium]:
    addresses = {Medium.MAIL: config.smtp, Medium.WEBHOOK: config.webhook}
    return [medium for medium, address in addresses.items() if address]


class Notification(Struct, frozen=True, kw_only=True):
    id: int  # rising
    medium: Medium
    event: str  # start, end, fail or idle_gpu
    at: float  # on the steady clock
    job_id: int
    name: str
    owner: str
    state: State
    message: str


@dataclass(slots=True)
class Notifications:
    by_id: Table[Notification] = field(default_factory=lambda: Table("notifications", Notification))
    # How many of them there are, by "MEDIUM OWNER".
    counts: Table[int] = field(default_factory=lambda: Table("notification_counts", int))
