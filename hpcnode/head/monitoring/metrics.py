"""The Prometheus endpoint. It runs in the head's own loop, so a scrape sees one moment."""

import logging
from collections import Counter as Tally
from collections.abc import Iterator
from ipaddress import ip_address
from math import inf

import trio
from msgspec import Struct, msgpack
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import generate_latest

from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.monitoring.details import details
from hpcnode.head.runtime import listening
from hpcnode.head.runtime.service import Head
from hpcnode.head.standby.active import ActiveDuty
from hpcnode.head.state.commit import Commit
from hpcnode.head.views import job_views
from hpcnode.head.views.keys import expiry
from hpcnode.model.errors import Refused
from hpcnode.model.settings import places
from hpcnode.model.states import NodeState, State

log = logging.getLogger(__name__)

_DEFAULT_PORT = 9580
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MOST_CONNECTIONS = 32
_REQUEST_BYTES = 16 << 10
_REQUEST_SECONDS = 10.0
_PAUSE_PER_COST = 20  # so that scrapes take at most a twentieth of the head's time
_WAIT_BUCKETS = (0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 86400, 7 * 86400)
_COMMIT_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_LIVE_STATES = (State.NOT_SUBMITTED, State.QUEUED, State.RUNNING)


class _Times(Struct, gc=False):
    """The part of a stored job that tells its wait."""

    submitted_at: float | None = None
    started_at: float | None = None


class _Metrics:
    def __init__(self, head: Head, *, is_local: bool) -> None:
        self._head, self._is_local = head, is_local
        registry = self._registry = CollectorRegistry()
        self._waits = Histogram(
            "hpcnode_job_wait_seconds",
            "Time from a job's submission to its start.",
            buckets=_WAIT_BUCKETS,
            registry=registry,
        )
        self._commits = Histogram(
            "hpcnode_commit_seconds",
            "Time that a commit to the head's database took.",
            buckets=_COMMIT_BUCKETS,
            registry=registry,
        )
        self._attempts = Counter(
            "hpcnode_attempts", "Attempts of tasks that have ended.", ["cause"], registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)
        self._read_times = msgpack.Decoder(_Times).decode
        self._last_start = head.state.now
        self._page, self._fresh_until = b"", -inf
        head.engine.on_commit.append(self._committed)

    def _committed(self, changes: Commit, seconds: float) -> None:
        self._commits.observe(seconds)
        for cause, count in Tally(attempt.cause for attempt in changes.attempts).items():
            self._attempts.labels(cause).inc(count)
        # The clock never goes back, so a start is new if it is later than all committed before.
        counted_until = self._last_start
        for row in changes.jobs:
            times = self._read_times(row.record)
            if times.started_at and times.submitted_at and times.started_at > counted_until:
                self._waits.observe(max(0.0, times.started_at - times.submitted_at))
                self._last_start = max(self._last_start, times.started_at)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        head, state = self._head, self._head.state
        jobs: Tally[State] = Tally()
        instances: Tally[State] = Tally()
        oldest = state.now
        for job in state.jobs.by_id.values():
            record = job.record
            jobs[record.state] += 1
            instances[record.state] += job.open_instances
            if record.state is State.QUEUED and record.submitted_at:
                oldest = min(oldest, record.submitted_at)
        nodes = Tally(node.state for node in state.nodes.by_name.values())
        yield _by("jobs", "Jobs that have not ended.", {s.value: jobs[s] for s in _LIVE_STATES})
        yield _by(
            "open_tasks",
            "Task instances that have not ended, by the state of their job.",
            {each.value: instances[each] for each in _LIVE_STATES},
        )
        yield _by("nodes", "Compute nodes.", {each.value: nodes[each] for each in NodeState})
        yield GaugeMetricFamily(
            "hpcnode_longest_wait_seconds", "The age of the oldest queued job.", state.now - oldest
        )
        infos = state.nodes.approved.values()
        for name, field in (("cores", "cores"), ("memory_bytes", "memory"), ("gpus", "gpus")):
            total = sum(getattr(info.capacity, field) for info in infos)
            free = sum(getattr(m.free, field) for m in infos if not m.exclusive)
            amounts = {"allocated": total - free, "free": free}
            yield _by(name, "What approved nodes have, and how much of it jobs hold.", amounts)
        faults = [*head.engine.all_faults(), *job_views.node_faults(state)]
        faults += head.part(SiteLinks).faults()
        yield GaugeMetricFamily(
            "hpcnode_faults", "Faults that need an administrator.", sum(map(bool, faults))
        )
        if state.cluster.heads:
            yield GaugeMetricFamily(
                "hpcnode_standby_in_step",
                "1 while the standby has all that was acknowledged, or else 0.",
                head.part(ActiveDuty).pair.machine.in_step,
            )
            yield GaugeMetricFamily(
                "hpcnode_term", "It rises at each take-over.", state.counters.term
            )
        last_backup = state.wall(state.cluster.last_backup.get(""))
        yield GaugeMetricFamily(
            "hpcnode_last_backup_timestamp_seconds",
            "When the last backup succeeded, or 0.",
            last_backup.timestamp() if last_backup else 0,
        )
        yield GaugeMetricFamily(
            "hpcnode_backup_interval_seconds",
            "The time between scheduled backups, or 0 if there are none.",
            state.config.backup_interval if state.config.backup_dir else 0,
        )
        yield GaugeMetricFamily(
            "hpcnode_expiring_keys",
            "Authorities, certificates and tokens that need an administrator within a month.",
            len(expiry.cluster_warnings(state)),
        )

    def page(self) -> bytes:
        began = trio.current_time()
        if began >= self._fresh_until:
            state = self._head.state
            # Whoever can reach the loopback address can list everyone's jobs anyway.
            names_users = self._is_local or state.config.metrics_name_users
            self._page = generate_latest(self._registry) + details(state, names_users=names_users)
            self._fresh_until = began + _PAUSE_PER_COST * (trio.current_time() - began)
        return self._page


def _by(name: str, meaning: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"hpcnode_{name}", meaning, labels=["state"])
    for state, value in values.items():
        family.add_metric([state], value)
    return family


async def serve(
    head: Head, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Answer `GET /metrics` at the configured address. Refuses to start if that is taken."""
    host, port = places.parse_address(head.engine.config.metrics, _DEFAULT_PORT)
    try:
        listener = await listening.listen_on_network(host, port)
    except Refused as error:
        raise Refused(error.cause, "Give `metrics` another address in its file.") from None
    is_local = ip_address(listener.socket.getsockname()[0]).is_loopback
    metrics, connections = _Metrics(head, is_local=is_local), 0

    async def handle(stream: trio.SocketStream) -> None:
        nonlocal connections
        connections += 1
        try:
            with trio.move_on_after(_REQUEST_SECONDS):
                if connections <= _MOST_CONNECTIONS:
                    await _answer(stream, metrics)
        except (trio.BrokenResourceError, OSError):
            pass
        except Exception:
            log.exception("The metrics could not be served.")
        finally:
            connections -= 1

    address = places.format_address(host or "*", listener.socket.getsockname()[1])
    log.info(f"Metrics are at http://{address}/metrics.")
    task_status.started()
    await trio.serve_listeners(handle, [listener])


async def _answer(stream: trio.SocketStream, metrics: _Metrics) -> None:
    request = b""
    while b"\n\n" not in request:
        more = await stream.receive_some(_REQUEST_BYTES)
        if not more or len(request) > _REQUEST_BYTES:
            return
        request += more.replace(b"\r", b"")
    method, _, rest = request.partition(b" ")
    path = rest.partition(b" ")[0].partition(b"?")[0]
    status, body = "404 Not Found", b"The only request is GET /metrics.\n"
    if (method, path) == (b"GET", b"/metrics"):
        status, body = "200 OK", metrics.page()
    await stream.send_all(
        f"HTTP/1.1 {status}\r\nContent-Type: {_CONTENT_TYPE}\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode()
        + body
    )
