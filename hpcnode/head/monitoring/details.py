"""The metrics of each node, GPU, user and limit.

They are written as text here: with 1,000 nodes, prometheus_client's objects for each sample
would hold the head's loop three times as long.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views
from hpcnode.head.views.limit_use import limit_views
from hpcnode.head.views.nodes import cards
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.states import State
from hpcnode.model.text import printable
from hpcnode.scheduler.types import total

# By metric: the field of the view that it shows, and its meaning.
_OF_A_NODE = {
    "node_cores": ("cores", "Cores that the node has."),
    "node_cores_allocated": ("cores_used", "Cores that jobs hold on the node."),
    "node_cores_busy": ("cores_busy", "Cores in use on the node, as measured."),
    "node_memory_bytes": ("memory_bytes", "Memory that the node has."),
    "node_memory_allocated_bytes": ("memory_used_bytes", "Memory that jobs hold on the node."),
    "node_memory_busy_bytes": ("memory_busy_bytes", "Memory in use on the node, as measured."),
}
_MEASURED = ("node_cores_busy", "node_memory_busy_bytes")
_OF_A_GPU = {
    "gpu_busy_ratio": ("busy", "How busy the GPU is, from 0 to 1."),
    "gpu_memory_bytes": ("memory_bytes", "Memory that the GPU has."),
    "gpu_memory_busy_bytes": ("memory_used_bytes", "Memory in use on the GPU."),
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\""})

Sample = tuple[str, float | None]  # its labels as text, and its value if that is known


def details(state: HeadState, *, names_users: bool) -> bytes:
    parts = [*_nodes(state), *_gpus(state), *_limits(state, names_users)]
    if names_users:
        parts += _users(state)
    return "".join(parts).encode()


def _label(name: str, value: str) -> str:
    return f'{name}="{printable(value).translate(_ESCAPES)}"'


def _gauge(name: str, meaning: str, samples: list[Sample]) -> str:
    name = f"hpcnode_{name}"
    lines = [f"{name}{{{labels}}} {value}\n" for labels, value in samples if value is not None]
    return f"# HELP {name} {meaning}\n# TYPE {name} gauge\n{''.join(lines)}"


def _nodes(state: HeadState) -> Iterator[str]:
    nodes = state.nodes.by_name
    views = [(_label("node", name), job_views.node_view(state, nodes[name])) for name in nodes]
    states: list[Sample] = [(f'{node},state="{view.state}"', 1) for node, view in views]
    yield _gauge("node_state", "1, for the state that the node is in.", states)
    yield _gauge("node_jobs", "Jobs on the node.", [(n, len(view.jobs)) for n, view in views])
    faults: list[Sample] = [(node, len(view.faults)) for node, view in views]
    yield _gauge("node_faults", "The node's faults that need an administrator.", faults)
    # The last measurement of a node that is gone would pass for the present one.
    connected = [(node, view) for node, view in views if nodes[view.name].connected]
    for name, (field, meaning) in _OF_A_NODE.items():
        read, shown = attrgetter(field), connected if name in _MEASURED else views
        yield _gauge(name, meaning, [(node, read(view)) for node, view in shown])


def _gpus(state: HeadState) -> Iterator[str]:
    states: list[Sample] = []
    connected = []
    for node in state.nodes.by_name.values():
        if not node.record.facts.gpus:
            continue
        where = _label("node", node.name)
        for view in cards.gpu_views(state, node):
            gpu = f"{where},{_label('gpu', view.id)}"
            states.append((f'{gpu},{_label("model", view.model)},state="{view.state}"', 1))
            if node.connected:
                connected.append((gpu, view))
    yield _gauge("gpu_state", "1, for the state that the GPU is in.", states)
    for name, (field, meaning) in _OF_A_GPU.items():
        read = attrgetter(field)
        yield _gauge(name, meaning, [(gpu, read(view)) for gpu, view in connected])


def _users(state: HeadState) -> Iterator[str]:
    """Only those who have jobs, so that series do not pile up over the years."""
    jobs: Counter[tuple[str, State]] = Counter()
    oldest: dict[str, float] = {}
    for job in state.jobs.by_id.values():
        record = job.record
        jobs[record.owner, record.state] += 1
        if record.state is State.QUEUED and record.submitted_at:
            oldest[record.owner] = min(oldest.get(record.owner, state.now), record.submitted_at)
    held: dict[str, Resources] = defaultdict(lambda: NOTHING)
    for allocation in state.queue.allocations.values():
        held[allocation.demand.owner] += total(allocation.held)
    users = {owner: _label("user", owner) for owner, _ in jobs}
    counts: list[Sample] = [
        (f'{user},state="{each}"', jobs[owner, each])
        for owner, user in users.items()
        for each in (State.QUEUED, State.RUNNING)
    ]
    yield _gauge("user_jobs", "The user's jobs.", counts)
    waits: list[Sample] = [(u, state.now - oldest.get(o, state.now)) for o, u in users.items()]
    yield _gauge("user_longest_wait_seconds", "The age of the user's oldest queued job.", waits)
    for name, field in (("cores", "cores"), ("memory_bytes", "memory"), ("gpus", "gpu_amount")):
        amounts: list[Sample] = [(u, getattr(held[owner], field)) for owner, u in users.items()]
        yield _gauge(f"user_{name}", "What the user's jobs hold.", amounts)


def _limits(state: HeadState, names_users: bool) -> Iterator[str]:
    most: list[Sample] = []
    used: list[Sample] = []
    for view in limit_views(state, "", frozenset(), only=False) if state.config.limits else []:
        if view.user and not names_users:
            continue
        whose = f"{_label('limit', view.name)},{_label('user', view.user or '')}"
        for amount, value in view.used.items():
            labels = f'{whose},amount="{amount}"'
            most.append((labels, view.limits[amount]))
            used.append((labels, value))
    yield _gauge("limit_max", "What a limit allows, in the unit of its amount.", most)
    yield _gauge("limit_used", "What counts against a limit, in the unit of its amount.", used)
