"""Which cores of a running job a step's ranks take, and how many of its GPUs."""

import fcntl
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil, inf
from typing import NamedTuple

from hpcnode.cli.compat.slurm.submit.distribution import BLOCK, Distribution
from hpcnode.model.errors import Refused
from hpcnode.model.text import plural

Nodes = list[tuple[str, int]]  # names and cores
Cores = dict[str, list[int]]  # by node


class StepRequest(NamedTuple):
    allowed: list[str]
    tasks: int
    cpus: int
    per_node: int | None
    least_nodes: int
    most_nodes: int
    gpus: int = 0
    gpus_per: str = "node"  # or task, or step
    distribution: Distribution = BLOCK
    hosts: tuple[str, ...] = ()  # of each rank, if the user names them


class Rank(NamedTuple):
    node: str
    node_id: int
    local_id: int
    first_core: int


def spread(tasks: int, slots: list[int]) -> list[int]:
    """As evenly as the slots allow, with the first nodes taking the odd ones."""
    counts, rest = [], sum(slots)
    for at, room in enumerate(slots):
        rest -= room
        counts.append(min(max(ceil(tasks / (len(slots) - at)), tasks - rest), room))
        tasks -= counts[-1]
    return counts


def _deal(wish: StepRequest, slots: dict[str, int]) -> list[str]:
    """The node of each rank. Every node gets one at least."""
    plane, packs, _ = wish.distribution
    if not (plane or packs):
        counts = spread(wish.tasks, list(slots.values()))
        return [node for node, count in zip(slots, counts, strict=True) for _ in range(count)]
    nodes: list[str] = []
    left, without_rank = dict(slots), len(slots)
    while len(nodes) < wish.tasks:
        for node, room in left.items():
            without_rank = max(without_rank - 1, 0)
            count = min(plane or room, room, wish.tasks - len(nodes) - without_rank)
            nodes += [node] * count
            left[node] -= count
    return nodes


def _nodes_of_ranks(wish: StepRequest, slots: dict[str, int]) -> list[str]:
    if hosts := wish.hosts[: wish.tasks]:
        return list(hosts) if Counter(hosts) <= Counter(slots) else []
    chosen = list(slots)[: min(wish.most_nodes, wish.tasks)]
    if sum(slots[node] for node in chosen) < wish.tasks:
        largest = sorted(slots, key=lambda node: -slots[node])[: len(chosen)]
        chosen = [node for node in slots if node in largest]
    if sum(slots[node] for node in chosen) < wish.tasks or len(chosen) < wish.least_nodes:
        return []
    return _deal(wish, {node: slots[node] for node in chosen})


def place(wish: StepRequest, free: Cores) -> list[Rank] | None:
    starts = {node: _runs(free[node], wish.cpus)[: wish.per_node] for node in wish.allowed}
    nodes = _nodes_of_ranks(wish, {node: len(runs) for node, runs in starts.items() if runs})
    node_ids = {node: at for at, node in enumerate(dict.fromkeys(nodes))}
    ranks, counts = [], Counter[str]()
    for node in nodes:
        ranks.append(Rank(node, node_ids[node], counts[node], starts[node][counts[node]]))
        counts[node] += 1
    return ranks or None


def gpus_by_node(wish: StepRequest, ranks: list[Rank], gpus: Mapping[str, int]) -> dict[str, int]:
    """What the step takes. Where the nodes' `gpus` are too few, that is more than they have."""
    counts = Counter(rank.node for rank in ranks)
    if wish.gpus_per == "task":
        return {node: count * wish.gpus for node, count in counts.items()}
    if wish.gpus_per == "node" or not wish.gpus:
        return dict.fromkeys(counts, wish.gpus)
    present = [gpus.get(node, 0) for node in counts]
    if all(present) and sum(present) >= wish.gpus >= len(counts):
        return dict(zip(counts, spread(wish.gpus, present), strict=True))
    return dict.fromkeys(counts, ceil(wish.gpus / len(counts)))


def place_with_gpus(wish: StepRequest, free: Cores, gpus: Mapping[str, int]) -> list[Rank] | None:
    """A node that has too few of the free `gpus` gets fewer ranks, or none."""
    free = dict(free)
    while ranks := place(wish, free):
        taken = gpus_by_node(wish, ranks, gpus)
        short = [node for node, count in taken.items() if count > gpus.get(node, 0)]
        if not short:
            return ranks
        last_cores = {rank.node: rank.first_core for rank in ranks}
        for node in short:
            end = last_cores[node] if wish.gpus_per == "task" else 0
            free[node] = [core for core in free[node] if core < end]
    return None


def _runs(cores: list[int], length: int) -> list[int]:
    """Where runs of `length` neighbouring cores start."""
    starts, at = [], 0
    while at + length <= len(cores):
        if cores[at + length - 1] - cores[at] == length - 1:
            starts.append(cores[at])
            at += length
        else:
            at += 1
    return starts


def _every_core(nodes: Nodes) -> Cores:
    return {name: list(range(cores)) for name, cores in nodes}


def place_alone(wish: StepRequest, nodes: Nodes, gpus: Mapping[str, int]) -> list[Rank]:
    """As if no other step ran. If the job has too few GPUs, the nodes will say so."""
    free = _every_core(nodes)
    if ranks := place_with_gpus(wish, free, gpus) or place(wish, free):
        return ranks
    held = ", ".join(f"{cores} on {name}" for name, cores in nodes[:8])
    raise Refused(
        f"More processors requested than permitted: {plural(wish.tasks, 'task')} of "
        f"{plural(wish.cpus, 'CPU')} on at least {plural(wish.least_nodes, 'node')} do not fit "
        f"in the job's cores ({held}).",
        "Ask for fewer, or for a larger job.",
    )


class StepLedger:
    """The steps of one job share a file. Its length counts them, and a locked byte is a core or
    a GPU in use, so a step that is killed frees them. Which GPUs it has is up to their node."""

    def __init__(self, folder: str, nodes: Nodes, gpus: Mapping[str, int]) -> None:
        self._file = os.open(os.path.join(folder, "slurm_steps"), os.O_RDWR | os.O_CREAT, 0o600)
        self._nodes, self._offsets, offset = nodes, {}, 1
        self._gpus = gpus
        self._gpu_places: dict[str, range] = {}  # after the node's cores
        for name, cores in nodes:
            self._gpu_places[name] = range(cores, cores + gpus.get(name, 0))
            self._offsets[name], offset = offset, offset + self._gpu_places[name].stop

    @contextmanager
    def _turn(self) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1)

    def next_step(self) -> int:
        with self._turn():
            number = os.fstat(self._file).st_size
            os.ftruncate(self._file, number + 1)
        return number

    def take(
        self, wish: StepRequest, patience: int | None = None
    ) -> tuple[list[Rank], dict[str, int]]:
        """Wait for the cores and GPUs, and hold them until this process ends."""
        asked = wish
        if not place_with_gpus(wish, _every_core(self._nodes), self._gpus):
            wish = wish._replace(gpus=0)  # They will never come.
        pause, deadline = 0.01, time.monotonic() + (patience or inf)
        while True:
            with self._turn():
                free = {n: [c for c in range(k) if self._is_free(n, c)] for n, k in self._nodes}
                gpus = {
                    node: [at for at in places if wish.gpus and self._is_free(node, at)]
                    for node, places in self._gpu_places.items()
                }
                counts = {node: len(places) for node, places in gpus.items()}
                if ranks := place_with_gpus(wish, free, counts):
                    taken = gpus_by_node(wish, ranks, counts)
                    for rank in ranks:
                        self._hold(rank.node, rank.first_core, wish.cpus)
                    for node, count in taken.items():
                        for gpu in gpus[node][:count]:
                            self._hold(node, gpu, 1)
                    return ranks, taken if wish.gpus else gpus_by_node(asked, ranks, self._gpus)
            if time.monotonic() > deadline:
                raise Refused(
                    "Unable to create step: Requested nodes are busy.", "Try again later."
                )
            time.sleep(pause)
            pause = min(pause * 1.5, 0.5)

    def _hold(self, node: str, first: int, count: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_EX, count, self._offsets[node] + first)

    def _is_free(self, node: str, at: int) -> bool:
        start = self._offsets[node] + at
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
        except (BlockingIOError, PermissionError):
            return False
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, start)
        return True
