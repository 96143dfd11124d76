"""What belongs to the cluster as a whole: its name, its clock, and what administrators have set."""

from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.table import Table
from hpcnode.model.checks.templates import Template
from hpcnode.model.who import Who
from hpcnode.scheduler.rules.recurrence import Recurrence
from hpcnode.scheduler.types import Placement

RESTORE_GAP = "restore"  # a restore commits this item while no head runs
HEADS = "heads"  # and removes these


class ClockSetting(Struct):
    boot_id: str
    offset: float  # from the boot clock
    skew: float  # to the wall clock


class HeadRecord(Struct, frozen=True):
    """One of the two heads of a cluster that has a standby."""

    name: str
    addresses: list[str]


class RestoreGap(Struct):
    """The ids that a restore skipped, both ends included. The old head may have used them."""

    jobs: tuple[int, int]
    leases: tuple[int, int]


class ScheduledBackup(Struct, frozen=True):
    """Only a file that is on record, and still as it was written, is ever deleted."""

    made_at: float
    fingerprint: bytes  # of the authority in it
    size: int
    modified_ns: int


class ReservationRecord(Struct):
    when: Recurrence
    who: Who  # nobody, for maintenance
    made_at: float
    all_nodes: bool
    whole: list[str]  # nodes
    parts: Placement  # of further nodes
    coincides_with: list[str] = []  # older ones that are sometimes on at the same time


@dataclass(slots=True)
class ClusterSettings:
    # Its "name" and its "port", as they were chosen at the first start.
    identity: Table[str] = field(default_factory=lambda: Table("cluster", str))
    # Both heads, by id. It is empty while there is no standby.
    heads: Table[HeadRecord] = field(default_factory=lambda: Table(HEADS, HeadRecord))
    # Parameters that were set by command, as text. They override the configuration's.
    param_overrides: Table[str] = field(default_factory=lambda: Table("params", str))
    env: Table[str] = field(default_factory=lambda: Table("env", str))
    templates: Table[Template] = field(default_factory=lambda: Table("templates", Template))
    # By path.
    scheduled_backups: Table[ScheduledBackup] = field(
        default_factory=lambda: Table("scheduled_backups", ScheduledBackup)
    )
    reservations: Table[ReservationRecord] = field(
        default_factory=lambda: Table("reserved_periods", ReservationRecord)
    )
    # These hold one value each, under the empty key.
    notice: Table[str] = field(default_factory=lambda: Table("notice", str))
    last_backup: Table[float] = field(default_factory=lambda: Table("last_backup", float))
    clock: Table[ClockSetting] = field(default_factory=lambda: Table("clock", ClockSetting))
    restore_gap: Table[RestoreGap] = field(default_factory=lambda: Table(RESTORE_GAP, RestoreGap))
