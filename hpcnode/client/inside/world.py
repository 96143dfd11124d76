"""The client's part in an MPI world: it joins the nodes' servers, and says when all must end."""

import signal
from collections import defaultdict
from typing import NamedTuple

from hpcnode.launcher import protocol as p
from hpcnode.launcher.world import messages
from hpcnode.launcher.world.messages import WorldLayout

# A rank gets these when another has failed, so they do not show which was first.
_FOLLOW_UP_SIGNALS = (signal.SIGTERM, signal.SIGPIPE, signal.SIGABRT)


class WorldFailure(NamedTuple):
    rank: int
    exit_code: int
    why: str = ""  # unless the rank's own ending says it


class World:
    """Without I/O. Until a rank has joined, the steps are only copies and nothing here fails."""

    def __init__(self, layout: WorldLayout) -> None:
        self._ranks_of = layout.ranks_by_node()
        self._node_of = [node for node, count in layout.nodes for _ in range(count)]
        self._frames: dict[str, p.FrameReader] = defaultdict(p.FrameReader)
        # A script may run several MPI programs in a row.
        self._joins, self._leaves = [0] * layout.size, [0] * layout.size
        self._programs = 0
        self._protocols: dict[int, str] = {}  # of each of those programs
        self._fences: dict[tuple[int, ...], list[dict[str, tuple[int, bytes]]]] = defaultdict(list)
        self._exits: dict[int, tuple[int, int | None]] = {}  # in the order in which they came
        self._has_bad_exit = False
        self._lost: list[int] = []
        self._failure: WorldFailure | None = None

    def receive(self, node: str, data: bytes) -> list[tuple[str, bytes]]:
        """Take output of a node's server, and give the input that is due to each."""
        reader, answers = self._frames[node], []
        reader.buffer += data
        while message := reader.next():
            kind = message[0]
            if kind == messages.JOINED:
                self._join(*message[1:])
            elif kind == messages.LEFT:
                self._leaves[message[2]] += 1
                answers.append((node, p.frame((message[1], []))))
            elif kind == messages.FENCE:
                answers += self._enter_fence(node, *message[1:])
            elif kind == messages.ABORTED and not self._lost:
                _, rank, code = message
                self.fail(rank, f"Called MPI_Abort with the code {code}", code & 255 or 1)
            elif kind == messages.LOST and not self.is_broken:
                self._lost.append(message[1])
        return answers

    def _join(self, rank: int, protocol: str) -> None:
        self._joins[rank] += 1
        if self._protocols.setdefault(self._joins[rank], protocol) != protocol:
            self.fail(rank, "Uses another MPI library than the other ranks")
        if self._joins[rank] > self._programs:
            self._programs = self._joins[rank]
            self._has_bad_exit = bool(self._exits)  # Those ranks can no longer join.

    def _enter_fence(
        self, node: str, ticket: int, ranks: tuple[int, ...], data: bytes
    ) -> list[tuple[str, bytes]]:
        rounds = self._fences[ranks]
        if not rounds or node in rounds[-1]:
            rounds.append({})
        entered = next(entered for entered in rounds if node not in entered)
        entered[node] = ticket, data
        if len(entered) < len({self._node_of[rank] for rank in ranks} or self._ranks_of):
            return []
        rounds.remove(entered)
        gathered = [data for _, data in entered.values()]
        return [(node, p.frame((ticket, gathered))) for node, (ticket, _) in entered.items()]

    def fail(self, rank: int, why: str, exit_code: int = 1) -> None:
        if not self.is_broken:
            self._failure = WorldFailure(rank, exit_code, why)

    def on_server_failed(self, node: str, why: str) -> None:
        if running := [rank for rank in self._ranks_of[node] if rank not in self._exits]:
            self.fail(running[0], f"Cannot join the MPI world. {why}")

    def on_exit(self, rank: int, exit_code: int, number: int | None) -> None:
        self._exits[rank] = exit_code, number
        if self._programs and (number or self._is_awaited(rank)):
            self._has_bad_exit = True

    def _is_awaited(self, rank: int) -> bool:
        return self._leaves[rank] < self._programs and len(self._node_of) > 1

    @property
    def has_lost_a_rank(self) -> bool:
        """Its script may go on, or its exit may be on its way."""
        return bool(self._lost) and len(self._node_of) > 1

    @property
    def is_broken(self) -> bool:
        return bool(self._failure or self._has_bad_exit)

    def failure(self, signalled: set[int]) -> WorldFailure | None:
        """The rank that brought the rest down. `signalled` are those that the client ended."""
        own = {rank: ending for rank, ending in self._exits.items() if rank not in signalled}
        for rank, (exit_code, number) in self._exits.items():
            is_ours = number == signal.SIGKILL and rank in signalled
            if self._programs and number and number not in _FOLLOW_UP_SIGNALS and not is_ours:
                return WorldFailure(rank, exit_code)
        if self._failure:
            return self._failure
        for rank in (*self._lost, *own):
            exit_code, number = own.get(rank, (0, None))
            if self._programs and exit_code and (number or self._is_awaited(rank)):
                return WorldFailure(rank, exit_code)
            if self._is_awaited(rank):
                missed = "MPI_Init" if self._joins[rank] < self._programs else "MPI_Finalize"
                return WorldFailure(rank, 1, f"Ended without calling {missed}")
        return None
