"""The shepherd's part: two loopback sockets for each world, and the fork of their server."""

import gc
import os
import signal
import socket
from collections.abc import Callable, Sequence
from typing import NoReturn

from hpcnode.launcher import spawning
from hpcnode.launcher.attempt import RunningAttempt
from hpcnode.launcher.loop import Loop
from hpcnode.launcher.protocol import StepLaunchRequest
from hpcnode.launcher.world import messages
from hpcnode.launcher.world.channel import WorldError
from hpcnode.launcher.world.messages import WorldLayout
from hpcnode.launcher.world.server import serve

# These are meant for the ranks, which need their server until they have ended.
_FOR_THE_RANKS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)


class StepWorlds:
    """A shepherd's worlds, by name."""

    def __init__(self) -> None:
        self._open: dict[str, _Listeners] = {}

    def join(
        self, step: StepLaunchRequest, attempt: RunningAttempt, ask_for_server: Callable[[], None]
    ) -> dict[bytes, bytes]:
        """Gives the variables of a step that is a rank."""
        if not step.world or (rank := step.world[2]) is None:
            return {}
        layout, node = WorldLayout(*step.world[:2]), attempt.run_as.node
        here = layout.ranks_by_node().get(node, [])
        if rank not in here:
            raise spawning.CannotStart("start_failed", f"Rank {rank} does not belong on {node}.")
        if layout.name not in self._open:
            self._open[layout.name] = _Listeners(
                layout, node, attempt.request.scratch, attempt.loop
            )
        self._open[layout.name].ranks[step.name] = ask_for_server
        return self._open[layout.name].variables(rank, here)

    def leave(self, step: StepLaunchRequest) -> None:
        if step.world and (listeners := self._open.get(step.world[0])):
            listeners.ranks.pop(step.name, None)
            if not listeners.ranks:
                self._open.pop(step.world[0]).close()

    def fork_server(self, world: str, streams: Sequence[int]) -> int:
        if world not in self._open:
            raise spawning.CannotStart("start_failed", "The ranks have ended.")
        return self._open[world].fork_server(streams)


class _Listeners:
    """Open for as long as one of the world's ranks runs on this node."""

    def __init__(self, layout: WorldLayout, node: str, scratch: bytes, loop: Loop) -> None:
        self._layout, self._node, self._loop = layout, node, loop
        self._pmi = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._pmix = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._folder = b"%s/pmix-%d" % (scratch, self._pmix.getsockname()[1])
        self.ranks: dict[str, Callable[[], None]] = {}  # by step: how to ask its client
        self._lifeline: int | None = None  # The server ends when this pipe is closed.
        for listener in (self._pmi, self._pmix):
            loop.watch(listener.fileno(), self._on_call)

    def variables(self, rank: int, here: list[int]) -> dict[bytes, bytes]:
        address = f"hpcnode.0;tcp4://127.0.0.1:{self._pmix.getsockname()[1]}"
        variables = {
            "PMIX_RANK": rank,
            **dict.fromkeys(messages.PMIX_ADDRESSES, address),
            "PMIX_NAMESPACE": self._layout.name,
            "PMIX_HOSTNAME": self._node,
            "PMIX_SECURITY_MODE": "native",
            "PMIX_GDS_MODULE": "hash",
            # Or Open MPI 4 would run alone unless it saw the variables of Slurm.
            "OMPI_MCA_schizo": "^orte",
        }
        if self._layout.size > 1:  # Alone, MPICH's family needs no server.
            variables |= {
                # Unlike an inherited socket, a port survives a wrapper that closes descriptors.
                "PMI_PORT": f"127.0.0.1:{self._pmi.getsockname()[1]}",
                **dict.fromkeys(("PMI_ID", "PMI_RANK"), rank),
                "PMI_SIZE": self._layout.size,
                "MPI_LOCALRANKID": here.index(rank),
                "MPI_LOCALNRANKS": len(here),
            }
        return {key.encode(): str(value).encode() for key, value in variables.items()}

    def close(self) -> None:
        self._stop_watching()
        self._pmi.close()
        self._pmix.close()
        if self._lifeline is not None:
            os.close(self._lifeline)

    def _stop_watching(self) -> None:
        self._loop.unwatch(self._pmi.fileno())
        self._loop.unwatch(self._pmix.fileno())

    def _on_call(self) -> None:
        self._stop_watching()
        next(iter(self.ranks.values()))()

    def fork_server(self, streams: Sequence[int]) -> int:
        """It is not a new program, since the owner may be unable to read our installation."""
        if self._lifeline is not None:
            raise spawning.CannotStart("start_failed", "The ranks already have a server.")
        lifeline, self._lifeline = os.pipe()
        try:
            if not (pid := os.fork()):
                self._be_server(streams, lifeline)
        finally:
            os.close(lifeline)
        return pid

    def _be_server(self, streams: Sequence[int], lifeline: int) -> NoReturn:
        status = 1
        try:
            gc.freeze()  # The shepherd's objects must not close descriptors that are used anew.
            signal.set_wakeup_fd(-1)
            os.setsid()  # Linux shares cores among sessions, and ranks spin while they wait for it.
            os.umask(0o077)
            for number in _FOR_THE_RANKS:
                signal.signal(number, signal.SIG_IGN)
            for standard, descriptor in enumerate(streams):
                os.dup2(descriptor, standard)
            _close_all_but(lifeline, self._pmi.fileno(), self._pmix.fileno())
            serve(self._layout, self._node, self._folder, self._pmi, self._pmix, lifeline)
            status = 0
        except WorldError as error:
            os.write(2, f"{error}\n".encode(errors="replace"))
        except BaseException as error:
            os.write(2, f"Its server failed: {error!r}.\n".encode(errors="replace"))
        finally:
            try:
                spawning.remove_tree(self._folder)
            finally:
                os._exit(status)


def _close_all_but(*kept: int) -> None:
    first = 3
    for descriptor in sorted(kept):
        os.closerange(first, descriptor)
        first = descriptor + 1
    os.closerange(first, os.sysconf("SC_OPEN_MAX"))
