"""Running processes inside a task that is already running, with their streams relayed here."""

import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.client.inside.step_bundle import StepBundle
from hpcnode.client.inside.step_connection import ServerConnection, StepConnection, open_stream
from hpcnode.client.inside.world import World
from hpcnode.launcher import stepframes as frames
from hpcnode.launcher.world.messages import NO_SERVER, WorldLayout
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol.requests import WaitJob
from hpcnode.protocol.steps import (
    MOST_BUNDLED,
    AttemptAddress,
    FindAttempt,
    OpenStep,
    StepSpec,
    Tether,
    WorldMember,
)

if TYPE_CHECKING:
    from _socket import socket

T = TypeVar("T")
R = TypeVar("R")

_NOT_STARTED = 127
_OPENED_AT_ONCE = 16
_SECONDS_TO_EXIT = 2.0
_BACKLOG_BYTES = 1 << 30  # by which a step that does not read may fall behind the others


class StepExit(NamedTuple):
    rank: int  # the step's place in the list that was given
    node: str
    exit_code: int  # 128 + the signal, if one ended it; 127 if it did not start or was lost
    signal: int | None
    message: str  # why it did not start, or how it was lost
    is_cause: bool = False  # of the end of an MPI world


class StepDisplay(Protocol):
    """See `client.x11`."""

    cookie: bytes

    def fetch_caller(self, attempt: AttemptAddress, node: str, step: str) -> None: ...


def has_failed(ending: StepExit) -> bool:
    return ending.exit_code != 0


def find_attempt(
    connection: Connection, job: int, task: int | None = None, index: int | None = None
) -> AttemptAddress:
    """Wait until it runs. Raises `Refused` if it has ended, or if several attempts match."""
    pause = 0.0
    while not (found := connection.call(FindAttempt(job, task, index), patience=FOR_EVER)):
        if connection.call(WaitJob(job, 30.0, until_started=True), patience=FOR_EVER)[1]:
            time.sleep(pause)
            pause = min(pause * 2 + 0.01, 0.5)
    return found


def tether(connection: Connection, job: int) -> "socket":
    """The head cancels the job when this socket closes, as it does when this process dies."""
    return open_stream(connection, Tether(job), 10.0)


def write_through(_: int, descriptor: int, data: bytes) -> None:
    """The default for `on_output`: to this process's stream of the same number."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def run_steps(
    connection: Connection,
    attempt: AttemptAddress,
    placed: Sequence[tuple[str, StepSpec]],
    *,
    stdin: int | None = None,
    feeds_all: bool = False,
    on_output: Callable[[int, int, bytes], None] = write_through,
    forward: Collection[int] = (),
    stops_the_rest: Callable[[StepExit], bool] | None = None,
    as_world: bool = False,
    on_resumed: Callable[[], None] | None = None,
    display: StepDisplay | None = None,
) -> list[StepExit]:
    """Run each step on its node, and return their endings in the order in which they came.

    The descriptor `stdin` feeds the first step, or with `feeds_all` each. `on_output` gets the
    rank, 1 or 2, and the bytes. The signals in `forward` go to every step (main thread only);
    SIGWINCH resizes their terminals. An ending that `stops_the_rest` brings them
    TERM, and KILL two seconds later. Restarts of the head and the nodes lose no byte; after one,
    `on_resumed` is called. The steps' windows appear on the `display`.

    With `as_world`, steps that use MPI find each other, and one that then fails always stops the
    rest.
    """
    group = _StepGroup(connection, attempt, on_output, on_resumed, display)
    for rank, (node, spec) in enumerate(group.make_world(placed) if as_world else placed):
        if display:
            spec = replace(spec, x11_cookie=display.cookie)
        group.steps[rank] = StepConnection(connection, attempt, node, spec)
    stop_at = kill_at = FOR_EVER
    try:
        with _signals_as_bytes(forward) as signals:
            group.start(stdin, feeds_all)
            while group.steps or group.servers:
                now, world = time.monotonic(), group.world
                must_stop = stops_the_rest and any(map(stops_the_rest, group.endings))
                if must_stop or (world and world.is_broken):
                    stop_at = now
                elif world and world.has_lost_a_rank:
                    stop_at = min(stop_at, now + _SECONDS_TO_EXIT)
                if now >= (stop_at if kill_at == FOR_EVER else kill_at):
                    group.stop(signal.SIGTERM if kill_at == FOR_EVER else signal.SIGKILL)
                    kill_at = now + _SECONDS_TO_EXIT
                group.relay(signals, forward, stop_at if kill_at == FOR_EVER else kill_at)
    finally:
        group.tell_all(frames.SIGNAL, bytes([signal.SIGKILL]))
        for step in (*group.steps.values(), *group.servers.values()):
            step.close()
        for bundle in group.bundles:
            bundle.close()
    return group.judged_endings()


class _StepGroup:
    """The steps of one call that still run, by rank, and how the others ended."""

    def __init__(
        self,
        connection: Connection,
        attempt: AttemptAddress,
        on_output: Callable[[int, int, bytes], None],
        on_resumed: Callable[[], None] | None,
        display: StepDisplay | None,
    ) -> None:
        self._display = display
        self._connection, self._attempt = connection, attempt
        self.world: World | None = None
        self.servers: dict[str, ServerConnection] = {}  # by node
        self.bundles: dict[StepBundle, list[int]] = {}  # with the ranks of its places
        self._stopped: set[int] = set()
        self.steps: dict[int, StepConnection] = {}
        self.endings: list[StepExit] = []
        self._on_output = on_output
        self._on_resumed = on_resumed
        self._stdin: int | None = None
        self._backlogs: dict[int, deque[tuple[int, bytes]]] = {}  # of input, with its offsets
        self._bytes_read = 0

    def make_world(self, placed: Sequence[tuple[str, StepSpec]]) -> list[tuple[str, StepSpec]]:
        nodes = [(node, len(list(run))) for node, run in groupby(node for node, _ in placed)]
        layout = WorldLayout(f"hpcnode-{os.urandom(16).hex()}", nodes)
        self.world, guard = World(layout), NO_SERVER if layout.size > 1 else {}
        return [
            (node, replace(spec, env=spec.env | guard, world=WorldMember(*layout, rank)))
            for rank, (node, spec) in enumerate(placed)
        ]

    def judged_endings(self) -> list[StepExit]:
        failure = self.world and self.world.failure(self._stopped)
        for at, ending in enumerate(self.endings):
            if failure and failure.rank == ending.rank:
                if failure.why:
                    ending = ending._replace(signal=None, message=failure.why)
                self.endings[at] = ending._replace(exit_code=failure.exit_code, is_cause=True)
        return self.endings

    def stop(self, number: int) -> None:
        self._stopped.update(self.steps)
        self.tell_all(frames.SIGNAL, bytes([number]))

    def start(self, stdin: int | None, feeds_all: bool) -> None:
        self._stdin = stdin
        for rank, step in list(self.steps.items()):
            if stdin is None or (rank and not feeds_all):
                step.talk.send(frames.INPUT, b"")
            else:
                self._backlogs[rank] = deque()
        by_node: dict[str, list[int]] = {}
        for rank, step in self.steps.items():
            by_node.setdefault(step.node, []).append(rank)
        neighbours = [
            ranks[first : first + MOST_BUNDLED]
            for ranks in by_node.values()
            for first in range(0, len(ranks), MOST_BUNDLED)
        ]
        _map_at_once(self._open_bundle, [ranks for ranks in neighbours if len(ranks) > 1])
        alone = {rank: step for rank, step in self.steps.items() if not step.bundled}
        news = _map_at_once(StepConnection.advance, list(alone.values()))
        for rank, of_step in zip(alone, news, strict=True):
            self._take(rank, of_step)

    def _open_bundle(self, ranks: list[int]) -> None:
        attempt, steps = self._attempt, [self.steps[rank] for rank in ranks]
        first, *others = (step.spec for step in steps)
        request = OpenStep(
            attempt.job, attempt.lease, attempt.position, steps[0].node, first, others
        )
        try:
            bundle = StepBundle(open_stream(self._connection, request, 0), len(steps))
        except HpcnodeError:  # as from release 0.1.0. Each step then asks for itself.
            return
        self.bundles[bundle] = ranks
        for place, step in enumerate(steps):
            step.bundled = bundle, place
            step.talk.begin()

    def tell_all(self, kind: int, data: bytes) -> None:
        for step in self.steps.values():
            step.talk.send(kind, data)

    def relay(self, signals: int | None, forward: Collection[int], until: float) -> None:
        """Wait for input, signals or output, and pass on what has come."""
        feeding = self._stdin if self._feed() else None
        ranks = {step.stream.fileno(): n for n, step in self.steps.items() if step.stream}
        servers = {one.stream.fileno(): one for one in self.servers.values() if one.stream}
        for step in (*self.steps.values(), *self.servers.values()):
            step.flush()
        bundles = self._flush_bundles()
        for descriptor in _readable([feeding, signals, *servers, *bundles, *ranks], until):
            if descriptor == feeding:
                data = _read_input(descriptor)
                for backlog in self._backlogs.values():
                    backlog.append((self._bytes_read, data))
                self._bytes_read += len(data)
                if not data:
                    self._stdin = None
            elif descriptor == signals:
                for number in set(forward).intersection(os.read(descriptor, 256)):
                    self.tell_all(*_frame_for(number))
            elif descriptor in servers:
                self._serve_world(servers[descriptor])
            elif descriptor in bundles:
                self._serve_bundle(bundles[descriptor])
            else:
                self._serve(ranks[descriptor])

    def _feed(self) -> bool:
        """Send each step the input that it has room for, and say whether more should be read."""
        is_wanted = False
        for rank, backlog in self._backlogs.items():
            talk = self.steps[rank].talk
            while backlog and talk.wants_input:
                talk.send(frames.INPUT, backlog.popleft()[1])
            is_wanted |= talk.wants_input
        oldest = min((each[0][0] for each in self._backlogs.values() if each), default=FOR_EVER)
        return is_wanted and self._bytes_read - oldest < _BACKLOG_BYTES

    def _flush_bundles(self) -> dict[int, StepBundle]:
        """Gives those that are still in use, by descriptor."""
        for bundle in list(self.bundles):
            bundle.flush()
            if not bundle.places:
                bundle.close()
                del self.bundles[bundle]
        return {bundle.stream.fileno(): bundle for bundle in self.bundles}

    def _serve_bundle(self, bundle: StepBundle) -> None:
        for place, data in bundle.read():
            if place in bundle.places:
                step = self.steps[rank := self.bundles[bundle][place]]
                # One whose connection has broken resumes on one of its own.
                self._take(rank, step.talk.receive(data) if data else step.advance())

    def _serve(self, rank: int) -> None:
        step = self.steps[rank]
        before = step.stream
        news = step.advance()
        if self._on_resumed and before and step.stream not in (None, before):
            self._on_resumed()
        self._take(rank, news)

    def _take(self, rank: int, news: list[tuple[int, bytes]]) -> None:
        step = self.steps[rank]
        for kind, data in news:
            if kind in (frames.STDOUT, frames.STDERR):
                self._on_output(rank, 1 if kind == frames.STDOUT else 2, data)
            elif kind == frames.DISPLAY_CALLED and self._display:
                self._display.fetch_caller(self._attempt, step.node, step.spec.name)
            elif kind == frames.WANTS_SERVER and step.spec.world and step.node not in self.servers:
                spec = StepSpec(world=replace(step.spec.world, rank=None))
                self.servers[step.node] = ServerConnection(
                    self._connection, self._attempt, step.node, spec
                )
                self._serve_world(self.servers[step.node])
            elif kind in (frames.EXIT, frames.FAILED):
                self.endings.append(ending := _ending(rank, step.node, kind, data))
                self.steps.pop(rank).close()
                self._backlogs.pop(rank, None)
                if self.world:
                    self.world.on_exit(rank, ending.exit_code, ending.signal)

    def _serve_world(self, server: ServerConnection) -> None:
        assert self.world
        for kind, data in server.advance():
            if kind == frames.STDOUT:
                for node, answer in self.world.receive(server.node, data):
                    if node in self.servers:
                        self.servers[node].unsent += answer
            elif kind == frames.STDERR:
                server.errors = (server.errors + data)[-1000:]
            elif kind in (frames.EXIT, frames.FAILED):
                self.servers.pop(server.node).close()
                ending = _ending(0, server.node, kind, data)
                if ending.exit_code:
                    why = ending.message or " ".join(server.errors.decode(errors="replace").split())
                    why = why or f"Its server ended with {ending.exit_code}."
                    self.world.on_server_failed(server.node, why)


def _map_at_once(function: Callable[[T], R], items: list[T]) -> list[R]:
    if len(items) <= _OPENED_AT_ONCE:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:
        return list(pool.map(function, items))


def _ending(rank: int, node: str, kind: int, data: bytes) -> StepExit:
    if kind == frames.FAILED:
        return StepExit(rank, node, _NOT_STARTED, None, data.decode(errors="replace"))
    exit_code, number = frames.PAIR.unpack(data)
    return StepExit(rank, node, exit_code, number or None, "")


def _readable(descriptors: list[int | None], until: float) -> list[int]:
    """In the order given."""
    poll = select.poll()
    for descriptor in descriptors:
        if descriptor is not None:
            poll.register(descriptor, select.POLLIN)
    ready = dict(poll.poll(min(max(until - time.monotonic(), 0), 3600) * 1000))
    return [n for n in descriptors if n is not None and n in ready]


def _read_input(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, frames.CHUNK_BYTES)
    except OSError:
        return b""


def terminal_size() -> tuple[int, int]:
    """Rows and columns."""
    try:
        columns, rows = os.get_terminal_size(0)
    except OSError:
        return 24, 80
    return rows or 24, columns or 80


def _frame_for(number: int) -> tuple[int, bytes]:
    if number == signal.SIGWINCH:
        return frames.RESIZE, frames.PAIR.pack(*terminal_size())
    return frames.SIGNAL, bytes([number])


@contextmanager
def _signals_as_bytes(numbers: Collection[int]) -> Iterator[int | None]:
    if not numbers:
        yield None
        return
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    earlier_waker = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    earlier = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield reader
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier_waker)
        os.close(reader)
        os.close(writer)
