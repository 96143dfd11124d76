"""PMI-1, the line protocol of MPICH, Intel MPI and MVAPICH. Flux's RFC 13 specifies it."""

import marshal
import socket
from contextlib import suppress
from functools import partial

from hpcnode.launcher.loop import Loop
from hpcnode.launcher.world import messages
from hpcnode.launcher.world.channel import ClientChannel, WorldError
from hpcnode.launcher.world.messages import WorldLayout

_LONGEST_LINE = 1 << 16
_LONGEST_VALUE = 1024
_NO_NAME_SERVICE = {
    b"publish_name": b"publish_result",
    b"unpublish_name": b"unpublish_result",
    b"lookup_name": b"lookup_result",
}


class _PmiCaller:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.partial_line = b""
        self.rank: int | None = None  # while it is in the world

    def say(self, *lines: bytes) -> None:
        with suppress(OSError):  # Reading will find that it has gone.
            self.connection.sendall(b"".join(b"cmd=%s\n" % line for line in lines))


class PmiServer:
    """Each node keeps all the keys, so only a barrier has to leave it."""

    def __init__(self, layout: WorldLayout, node: str, channel: ClientChannel, loop: Loop) -> None:
        self._size, self._here = layout.size, layout.ranks_by_node()[node]
        self._channel, self._loop = channel, loop
        self._values = {b"PMI_process_mapping": process_mapping(layout.nodes)}
        self._unshared: dict[bytes, bytes] = {}
        self._at_barrier: list[_PmiCaller] = []
        # Libraries name shared memory after this, so it is only a part of the world's name.
        name = layout.name[:20].encode()
        self._fixed_answers = {
            b"get_maxes": b"maxes kvsname_max=256 keylen_max=64 vallen_max=%d" % _LONGEST_VALUE,
            b"get_appnum": b"appnum appnum=0",
            b"get_my_kvsname": b"my_kvsname kvsname=" + name,
            b"get_universe_size": b"universe_size size=%d" % self._size,
            **{ask: say + b" rc=1 msg=not_supported" for ask, say in _NO_NAME_SERVICE.items()},
        }

    def add(self, connection: socket.socket) -> None:
        self._loop.watch(connection.fileno(), partial(self._on_data, _PmiCaller(connection)))

    def _on_data(self, caller: _PmiCaller) -> None:
        try:
            data = caller.connection.recv(_LONGEST_LINE)
        except OSError:
            data = b""
        *lines, caller.partial_line = (caller.partial_line + data).split(b"\n")
        for line in lines:
            self._handle(caller, line)
        if not data or len(caller.partial_line) > _LONGEST_LINE:
            self._loop.unwatch(caller.connection.fileno())
            caller.connection.close()
            if caller.rank is not None:
                self._channel.tell(messages.LOST, caller.rank)

    def _handle(self, caller: _PmiCaller, line: bytes) -> None:
        words, _, value = line.partition(b" value=")  # which may hold spaces
        fields = dict(word.partition(b"=")[::2] for word in words.split())
        command, key = fields.get(b"cmd", b""), fields.get(b"key", b"")
        if command == b"initack":
            self._join(caller, fields.get(b"pmiid", b""))
        elif command == b"init" and fields.get(b"pmi_version") == b"1":
            caller.say(b"response_to_init pmi_version=1 pmi_subversion=1 rc=0")
        elif command in self._fixed_answers:
            caller.say(self._fixed_answers[command])
        elif command == b"put":
            self._values[key] = self._unshared[key] = value
            caller.say(b"put_result rc=0 msg=success")
        elif command == b"get" and key in self._values:
            caller.say(b"get_result rc=0 msg=success value=" + self._values[key])
        elif command == b"get":
            caller.say(b"get_result rc=-1 msg=key_not_found value=unknown")
        elif command == b"barrier_in":
            self._enter_barrier(caller)
        elif command == b"finalize" and caller.rank is not None:
            rank, caller.rank = caller.rank, None
            self._channel.ask(messages.LEFT, rank, then=lambda _: caller.say(b"finalize_ack"))
        elif command == b"abort" and caller.rank is not None:
            code = fields.get(b"exitcode", b"")[:12]
            is_number = code.removeprefix(b"-").isdigit()
            self._channel.tell(messages.ABORTED, caller.rank, int(code) if is_number else 1)
        else:
            raise WorldError(
                f"A rank asked for more than PMI-1 offers here ({line[:60]!r}), as PMI-2 and "
                "MPI_Comm_spawn do. Start the program with mpiexec."
            )

    def _join(self, caller: _PmiCaller, number: bytes) -> None:
        if not number.isdigit() or len(number) > 9 or int(number) not in self._here:
            raise WorldError("A process called with a PMI_ID that no rank on its node has.")
        caller.rank = int(number)
        self._channel.tell(messages.JOINED, caller.rank, messages.PMI)
        caller.say(
            b"initack", b"set size=%d" % self._size, b"set rank=%d" % caller.rank, b"set debug=0"
        )

    def _enter_barrier(self, caller: _PmiCaller) -> None:
        self._at_barrier.append(caller)
        if len(self._at_barrier) == len(self._here):
            release = partial(self._leave_barrier, self._at_barrier)
            self._channel.ask(messages.FENCE, (), marshal.dumps(self._unshared, 4), then=release)
            self._at_barrier, self._unshared = [], {}

    def _leave_barrier(self, callers: list[_PmiCaller], of_each_node: list[bytes]) -> None:
        for values in of_each_node:
            self._values.update(marshal.loads(values))
        for caller in callers:
            caller.say(b"barrier_out")


def process_mapping(nodes: list[tuple[str, int]]) -> bytes:
    """Which ranks share a node. If that is too long to say, the library works it out."""
    numbers: dict[str, int] = {}
    runs: list[list[int]] = []  # the first node, how many nodes, and the ranks on each
    for node, count in nodes:
        number = numbers.setdefault(node, len(numbers))
        if runs and (runs[-1][0] + runs[-1][1], runs[-1][2]) == (number, count):
            runs[-1][1] += 1
        else:
            runs.append([number, 1, count])
    blocks = [b"(%d,%d,%d)" % tuple(run) for run in runs]
    text = b"(vector,%s)" % b",".join(blocks)
    return text if len(text) < _LONGEST_VALUE - 100 else b""
