"""The parts of the live screens' snapshot. None costs more for a longer queue."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from math import inf

from hpcnode.head.state.entities import Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import job_views, planning
from hpcnode.head.views.nodes import node_messages
from hpcnode.model.resources import Load, Resources
from hpcnode.model.states import NodeState
from hpcnode.protocol.overview import JobSummary, NodeSummary, Overview
from hpcnode.scheduler.planner import forecast, plan, reasons_for_lists
from hpcnode.scheduler.types import NodeInfo, Reason, total

MOST_JOBS = 40
MOST_NODES = 4096
_FORECAST_WORK = 4000  # nodes and jobs looked at
_PACE_SECONDS = 30.0
_PACE_INSTANCES = 20  # fewer than this in that time say less than the mean since the start
_IN_SERVICE = (NodeState.READY, NodeState.PAUSED)


def brief(text: str, most: int = 120) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _allocated_cores(info: NodeInfo) -> int:
    return info.capacity.cores - (0 if info.exclusive else info.free.cores)


def allocated_share(state: HeadState) -> float:
    infos = [node.info for node in state.nodes.by_name.values() if node.state in _IN_SERVICE]
    return sum(map(_allocated_cores, infos)) / (sum(m.capacity.cores for m in infos) or 1)


def _node_summary(name: str, node: Node) -> NodeSummary:
    """Screens show counts, so the cards' ids are left out. A shared card counts as taken."""
    info, facts, load = node.info, node.record.facts, node.load
    memory, gpus = info.capacity.memory - info.free.memory, 0
    if facts.gpus:
        held = info.capacity - node.withheld - info.free
        gpus = held.unnamed_gpus + len(held.cards)
    is_measured = not (node.unreachable or node.is_switched_off)
    return NodeSummary(
        name,
        node.state,
        Resources(facts.cores, facts.memory, facts.gpus),
        Resources(_allocated_cores(info), memory, gpus),
        Load(load.cores, load.memory, load.gpus) if is_measured else Load(),
        len(info.jobs),
        brief(node_messages.message_of(node), 60),
    )


def _sum_of(amounts: list[Resources]) -> Resources:
    """They are only counts, for which `+` does three times the work."""
    return Resources(
        sum([each.cores for each in amounts]),
        sum([each.memory for each in amounts]),
        sum([each.gpus for each in amounts]),
    )


def add_nodes(state: HeadState, overview: Overview) -> None:
    by_name = state.nodes.by_name
    nodes = [_node_summary(name, by_name[name]) for name in sorted(by_name)]
    serving = [node for node in nodes if node.state in _IN_SERVICE]
    overview.capacity = _sum_of([node.capacity for node in serving])
    overview.allocated = _sum_of([node.allocated for node in serving])
    overview.used = Load(
        sum(node.used.cores for node in serving),
        sum(node.used.memory for node in serving),
        sum(node.used.gpus for node in serving),
    )
    overview.node_counts = dict(Counter(node.state for node in nodes))
    overview.nodes = nodes[:MOST_NODES]


def summary_of(state: HeadState, record: JobRecord, at: float | None, message: str) -> JobSummary:
    return JobSummary(
        id=record.id,
        name=brief(record.spec.name or record.title),
        owner=brief(record.owner),
        at=(state.now if at is None else at) + state.skew,
        message=brief(message),
        site=record.away,
        size=record.size,
        ended=record.finished + record.failed + record.cancelled,
        failed=record.failed,
    )


def records_of(state: HeadState, ids: Iterable[int]) -> list[JobRecord]:
    return [state.jobs.by_id[i].record for i in islice(ids, MOST_JOBS) if i in state.jobs.by_id]


def failure(state: HeadState, record: JobRecord) -> JobSummary:
    return summary_of(
        state, record, record.ended_at, record.ending.message if record.ending else ""
    )


class CompletionRates:
    """How many instances each shown job had ended at the last snapshots."""

    def __init__(self) -> None:
        self._marks: dict[tuple[int, float | None], deque[tuple[float, int]]] = {}

    def keep_only(self, records: list[JobRecord]) -> None:
        keys = [(record.id, record.started_at) for record in records]
        self._marks = {key: self._marks.get(key, deque()) for key in keys}

    def rate(self, record: JobRecord, ended: int, now: float) -> float:
        marks = self._marks[record.id, record.started_at]
        marks.append((now, ended))
        while marks[0][0] < now - _PACE_SECONDS:
            marks.popleft()
        since, before = marks[0]
        if ended - before < _PACE_INSTANCES:
            since, before = record.started_at or now, 0
        return (ended - before) / max(now - since, 0.5)


def running_job(state: HeadState, record: JobRecord) -> JobSummary:
    summary = summary_of(state, record, record.started_at, record.spec.progress_message or "")
    if allocation := state.queue.allocations.get(record.id):
        held = total(allocation.held)
        summary.cores, summary.nodes = held.cores, len(allocation.held)
        summary.gpus = held.gpu_amount
    summary.percent = record.spec.progress
    summary.due = None if record.deadline is None else record.deadline + state.skew
    return summary


def running(state: HeadState, ids: Iterable[int], rates: CompletionRates) -> list[JobSummary]:
    records, shown = records_of(state, ids), []
    rates.keep_only(records)
    for record in records:
        summary = running_job(state, record)
        summary.rate = rates.rate(record, summary.ended, state.now)
        shown.append(summary)
    return shown


def waiting(state: HeadState, queued: Iterable[int]) -> list[JobSummary]:
    """The front of the queue, and then jobs that are held or wait for others."""
    cluster, front = planning.cluster(state), list(islice(planning.waiting(state), MOST_JOBS))
    reasons: Mapping[int, Reason] = {}
    starts: dict[int, float] = {}
    if front:
        expected = dict(forecast(cluster, front, state.now, _FORECAST_WORK))
        starts = {job: start for job, start in expected.items() if start != inf}
        if len(starts) == len(front):
            reasons = reasons_for_lists(cluster, front, state.now)
        else:  # It may have stopped short even of the head job, whose start a plan gives.
            reasons = plan(cluster, front, state.now, explain=True).reasons
    in_front = dict.fromkeys(demand.id for demand in front)
    shown = []
    for record in records_of(state, chain(in_front, (i for i in queued if i not in in_front))):
        reason = job_views.own_reason(state, state.jobs.by_id[record.id]) or reasons.get(record.id)
        summary = summary_of(
            state, record, record.submitted_at, reason.short if reason else "starting"
        )
        start = (reason and reason.expected_start) or starts.get(record.id)
        summary.due = None if start is None else start + state.skew
        shown.append(summary)
    return shown
