"""What a live screen shows. Every list and text in it is cut to a fixed length.

Times are seconds since 1970 on the head's clock.
"""

from msgspec import Struct

from hpcnode.model.resources import Load, Resources
from hpcnode.model.states import NodeState
from hpcnode.protocol.requests import Request
from hpcnode.protocol.sites import SiteView


class NodeSummary(Struct, array_like=True, gc=False):
    name: str
    state: NodeState
    capacity: Resources
    allocated: Resources
    used: Load
    jobs: int = 0
    message: str = ""


class JobSummary(Struct, kw_only=True, omit_defaults=True, gc=False):
    id: int
    name: str
    owner: str
    at: float  # when it was submitted, started or ended, by the list that it is in
    message: str = ""
    site: str = ""
    cores: int = 0
    gpus: float = 0.0
    nodes: int = 0
    size: int = 1  # task instances, as are the next two
    ended: int = 0
    failed: int = 0
    percent: int | None = None  # as the job itself reports it
    rate: float = 0.0  # instances a second
    due: float | None = None  # its expected start, or the end of its time limit


class UserSummary(Struct, kw_only=True, omit_defaults=True, gc=False):
    name: str
    cores: int = 0  # held, as are the GPUs
    gpus: float = 0.0
    running: int = 0  # jobs, as are those waiting
    waiting: int = 0
    limit: str = ""  # the one that is nearest to being reached, with its use
    limit_share: float | None = None  # how much of that is used; 1 is all


class ReservationSummary(Struct, kw_only=True, gc=False):
    name: str
    start: float  # of the period that is on, or comes next
    end: float
    every: str
    cores: int
    who: str  # empty for maintenance


class OwnJobs(Struct, kw_only=True):
    """The first of the viewer's jobs."""

    count: int
    running: list[JobSummary] = []
    waiting: list[JobSummary] = []


class Overview(Struct, kw_only=True):
    name: str
    capacity: Resources = Resources()  # of the nodes that are Ready or Paused, as are the next two
    allocated: Resources = Resources()
    used: Load = Load()
    node_counts: dict[NodeState, int] = {}
    nodes: list[NodeSummary] = []
    running_count: int = 0
    running: list[JobSummary] = []
    waiting_count: int = 0
    waiting: list[JobSummary] = []
    failures: list[JobSummary] = []
    user_count: int = 0  # who have jobs
    users: list[UserSummary] = []
    reservation_count: int = 0
    reservations: list[ReservationSummary] = []
    sites: list[SiteView] = []
    faults: list[str] = []
    notice: str = ""
    rate: float = 0.0  # attempts that end in a second
    history: list[int] = []  # per cent of the cores allocated in each step, oldest first
    history_step: float = 1.0


class Snapshot(Struct):
    version: str
    taken_at: float
    overview: Overview
    own: OwnJobs | None = None


class WatchOverview(Request[Snapshot | None]):
    """Answers once the version is not `seen`, or with None after `seconds`."""

    seen: str = ""
    seconds: float = 30.0
