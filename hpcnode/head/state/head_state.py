"""All that the head knows, what has changed since the last commit, and what it means to say."""

from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from hpcnode.head.state.commit import Commit
from hpcnode.head.state.effects import Effect, Log, Send
from hpcnode.head.state.entities import JobEntry, Node, TaskEntry
from hpcnode.head.state.origins import Origins
from hpcnode.head.state.parts.access import AccessState
from hpcnode.head.state.parts.cluster import ClusterSettings
from hpcnode.head.state.parts.jobs import Jobs
from hpcnode.head.state.parts.nodes import Nodes
from hpcnode.head.state.parts.notifications import Notifications
from hpcnode.head.state.parts.quarantine import Quarantine
from hpcnode.head.state.parts.queue import Queue
from hpcnode.head.state.parts.sites import Sites
from hpcnode.head.state.parts.usage import UserUsage
from hpcnode.head.state.records import Counters
from hpcnode.head.state.table import Table
from hpcnode.model.errors import NotFound, suggest
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.text import quoted
from hpcnode.protocol.node import ToNode

_LAST_MOMENT = datetime(9999, 12, 30, tzinfo=UTC).timestamp()  # every time zone can show it


def _tables_in(*parts: Any) -> dict[str, Table[Any]]:
    values = [getattr(part, each.name) for part in parts for each in fields(part)]
    return {value.kind: value for value in values if isinstance(value, Table)}


class HeadState:
    def __init__(self, config: HeadConfig, now: float) -> None:
        self.written_config = config
        self.config = config  # with the applications that it follows
        self.params = config.params
        self.now = now
        self.skew = 0.0  # the wall clock less the steady one
        self.counters = Counters()
        self.jobs = Jobs(event_sequence=int(now * 1e6))  # so that it rises across restarts
        self.nodes = Nodes(ticked_at=now, watched_since=now)
        self.queue = Queue()
        self.usage = UserUsage(settled_at=now)
        self.access = AccessState()
        self.sites = Sites()
        self.cluster = ClusterSettings()
        self.notifications = Notifications()
        self.tables = _tables_in(
            self.notifications,
            self.jobs,
            self.nodes,
            self.queue,
            self.usage,
            self.access,
            self.sites,
            self.cluster,
        )
        self.quarantine = Quarantine()
        self.origins = Origins()
        self.changes = Commit()
        self.effects: list[Effect] = []

    @property
    def site_name(self) -> str:
        return self.config.site_name or self.cluster.identity.get("name", "cluster")

    def wall(self, moment: float | None) -> datetime | None:
        if moment is None:
            return None
        return datetime.fromtimestamp(min(moment + self.skew, _LAST_MOMENT), UTC)

    def node(self, name: str) -> Node:
        if name not in self.nodes.by_name:
            raise NotFound(f"There is no node {quoted(name)}.", suggest(name, self.nodes.by_name))
        return self.nodes.by_name[name]

    def touch(self, job: JobEntry, task: TaskEntry | None = None) -> None:
        """Store the job, and look at it again before the batch ends."""
        self.jobs.touched[job.id] = self.jobs.changed[job.id] = job
        if task:
            task.is_touched = True
            self.jobs.changed_tasks[job.id, task.id] = task

    def send(self, node: Node, message: ToNode) -> None:
        """What a node misses while away is made good when it reconnects."""
        if node.connected:
            self.effects.append(Send(node.name, node.session, message))

    def log(self, text: str) -> None:
        self.effects.append(Log(text))

    def wake_at(self, moment: float, job: JobEntry) -> None:
        self.jobs.timers.set(job.id, moment)

    def new_lease_id(self) -> int:
        self.counters.lease += 1
        return self.counters.lease
