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
    nodes: int = 0
    size: int = 1  # task instances, as are the next two
    ended: int = 0
    failed: int = 0
    percent: int | None = None  # as the job itself reports it
    rate: float = 0.0  # instances a second
    due: float | None = None  # its expected start, or the end of its time limit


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
    sites: list[SiteView] = []
    faults: list[str] = []
    rate: float = 0.0  # attempts that end in a second
    history: list[int] = []  # per cent of the cores allocated in each step, oldest first
    history_step: float = 1.0


class Snapshot(Struct):
    version: str
    taken_at: float
    overview: Overview


class WatchOverview(Request[Snapshot | None]):
    """Answers once the version is not `seen`, or with None after `seconds`."""

    seen: str = ""
    seconds: float = 30.0
