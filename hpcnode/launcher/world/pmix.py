"""PMIx, which Open MPI needs. The library is the server, and this gives it the world.

The ranks were told an address before the library had one, so their bytes are passed on to it.
"""

import ctypes
import os
import signal
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from hpcnode.launcher.loop import Loop
from hpcnode.launcher.world import libpmix as lib
from hpcnode.launcher.world import messages
from hpcnode.launcher.world.channel import ClientChannel, LoneChannel, WorldError
from hpcnode.launcher.world.libpmix import ARRAY, BOOL, RANK, STRING, UINT16, UINT32, InfoEntry
from hpcnode.launcher.world.messages import WorldLayout

_SECONDS_TO_CLEAR_UP = 3
_TCP_MD5SIG_EXT, _FOR_A_PREFIX = 32, 1


class PmixServer:
    def __init__(
        self,
        library: ctypes.CDLL,
        layout: WorldLayout,
        node: str,
        folder: bytes,
        channel: ClientChannel | LoneChannel,
        loop: Loop,
    ) -> None:
        self._layout, self._node, self._channel, self._loop = layout, node, channel, loop
        self._name = layout.name.encode()
        self._library, self._infos = library, lib.InfoBuilder()
        self._ranks: dict[socket.socket, int | None] = {}  # by connection, once it has spoken
        self._joined: set[int] = set()
        self._gathered: dict[int, bytes] = {}  # until the library has read it
        self._release = lib.Release(self._on_release)
        self._functions = lib.HostFunctions(
            connected=lib.OnClient(self._on_connected),
            finalized=lib.OnClient(self._on_finalized),
            abort=lib.OnAbort(self._on_abort),
            fence=lib.OnFence(self._on_fence),
            # With none, the library would not remove the shared memory of a rank that died.
            job_control=lib.OnOther(lambda: lib.NOT_SUPPORTED),
        )
        self._key = os.urandom(32)
        self._listener = self._start(folder)
        self._register(folder)

    def _call(self, function: str, *arguments: object) -> None:
        status = getattr(self._library, function)(*arguments)
        if status not in (lib.SUCCESS, lib.DONE_AT_ONCE):
            raise WorldError(
                f"{function} of {self._library._name} failed with {status}. "
                "Start the program with mpiexec."
            )

    def _start(self, folder: bytes) -> socket.socket:
        os.makedirs(folder, exist_ok=True)
        os.putenv("PMIX_MCA_gds", "hash")
        os.putenv("PMIX_MCA_psec", "native")
        settings: list[InfoEntry] = [
            ("pmix.srvr.tmpdir", STRING, folder),
            ("pmix.sys.tmpdir", STRING, folder),
            ("pmix.srv.nspace", STRING, b"hpcnode"),
            ("pmix.srv.rank", RANK, 0),
            ("pmix.hname", STRING, self._node.encode()),
            ("pmix.tcp.disipv6", BOOL, True),
        ]
        ours = {listener.getsockname() for listener in _listeners()}
        self._call("PMIx_server_init", ctypes.byref(self._functions), *self._infos.array(settings))
        for listener in _listeners():
            if listener.getsockname() not in ours:
                _sign_with(self._key, listener)
                return listener
        raise WorldError(f"{self._library._name} does not listen. Start the program with mpiexec.")

    def _register(self, folder: bytes) -> None:
        layout, blocks = self._layout, self._layout.ranks_by_node()
        here = blocks[self._node]
        sizes = ("pmix.univ.size", "pmix.job.size", "pmix.max.size", "pmix.app.size")
        entries: list[InfoEntry] = [
            ("pmix.jobid", STRING, self._name),
            *((key, UINT32, layout.size) for key in sizes),
            ("pmix.job.napps", UINT32, 1),
            ("pmix.num.nodes", UINT32, len(blocks)),
            ("pmix.nmap", STRING, b"pmix[%s]" % ",".join(blocks).encode()),
            ("pmix.pmap", STRING, b"pmix[%s]" % b";".join(map(_listed, blocks.values()))),
            ("pmix.lpeers", STRING, _listed(here)),
            ("pmix.local.size", UINT32, len(here)),
            ("pmix.lldr", RANK, here[0]),
            ("pmix.tmpdir", STRING, folder),
            ("pmix.nsdir", STRING, folder),
            ("pmix.tdir.rmclean", BOOL, True),
        ]
        for number, (node, ranks) in enumerate(blocks.items()):
            for local, rank in enumerate(ranks):
                of_rank: list[InfoEntry] = [
                    *((key, RANK, rank) for key in ("pmix.rank", "pmix.grank", "pmix.apprank")),
                    *((key, UINT16, local) for key in ("pmix.lrank", "pmix.nrank")),
                    ("pmix.appnum", UINT32, 0),
                    ("pmix.nodeid", UINT32, number),
                    ("pmix.hname", STRING, node.encode()),
                ]
                entries.append(("pmix.pdata", ARRAY, of_rank))
        name, infos = lib.PmixProcess(self._name), self._infos.array(entries)
        self._call("PMIx_server_register_nspace", ctypes.byref(name), len(here), *infos, None, None)
        for rank in here:
            client = ctypes.byref(lib.PmixProcess(self._name, rank))
            owner = os.getuid(), os.getgid()
            self._call("PMIx_server_register_client", client, *owner, None, None, None)

    @property
    def has_callers(self) -> bool:
        return bool(self._ranks)

    def close(self) -> None:
        """The process ends if this takes long."""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_CLEAR_UP)
        self._library.PMIx_server_finalize()

    def add(self, caller: socket.socket) -> None:
        inner = socket.socket()
        inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _sign_with(self._key, inner)
        inner.connect(self._listener.getsockname())
        self._ranks[caller] = None
        self._loop.watch(caller.fileno(), partial(self._pass_on, caller, inner))
        self._loop.watch(inner.fileno(), partial(self._pass_on, inner, caller))

    def _pass_on(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            if data := source.recv(1 << 18):
                if source in self._ranks and self._ranks[source] is None:
                    # The greeting has the caller's namespace, and then its rank.
                    number = data.partition(self._name + b"\0")[2][:4]
                    self._ranks[source] = int.from_bytes(number) if number else None
                sink.sendall(data)
                return
        for end in (source, sink):
            if (rank := self._ranks.pop(end, None)) is not None and rank in self._joined:
                self._channel.tell(messages.LOST, rank)
            self._loop.unwatch(end.fileno())
            end.close()

    def _on_connected(self, client: Any, *_: object) -> int:
        self._joined.add(client[0].rank)
        self._channel.tell(messages.JOINED, client[0].rank, messages.PMIX)
        return lib.DONE_AT_ONCE

    def _on_finalized(self, client: Any, _: object, done: Any, context: int) -> int:
        self._joined.discard(client[0].rank)
        self._channel.ask(messages.LEFT, client[0].rank, then=lambda _: done(lib.SUCCESS, context))
        return lib.SUCCESS

    def _on_abort(self, client: Any, _: object, code: int) -> int:
        self._channel.tell(messages.ABORTED, client[0].rank, code)
        return lib.DONE_AT_ONCE

    def _on_fence(self, members: Any, count: int, *arguments: Any) -> int:
        _, _, address, size, gathered, context = arguments
        ranks = tuple(sorted(member.rank for member in members[:count]))
        if ranks and ranks[-1] > lib.LAST_REAL_RANK:
            ranks = ()

        def release(of_each_node: list[bytes]) -> None:
            data = self._gathered[context] = b"".join(of_each_node)
            gathered(lib.SUCCESS, data or None, len(data), context, self._release, context)

        data = ctypes.string_at(address, size) if address else b""
        self._channel.ask(messages.FENCE, ranks, data, then=release)
        return lib.SUCCESS

    def _on_release(self, context: int) -> None:
        self._gathered.pop(context, None)


def _listed(ranks: list[int]) -> bytes:
    return b",".join(b"%d" % rank for rank in ranks)


def _listeners() -> Iterator[socket.socket]:
    """Copies of this process's listening sockets."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                continue
            copy = socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM)
            if copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                yield copy


def _sign_with(key: bytes, end: socket.socket) -> None:
    """The library believes whoever says that they are the owner. With this, the kernel drops
    every packet for it that lacks our key. A kernel that cannot leaves only the world's name,
    which a caller must know too, to guard it."""
    setting = struct.pack("H126xBBHi80s", socket.AF_INET, _FOR_A_PREFIX, 0, len(key), 0, key)
    with suppress(OSError):
        end.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, setting)
