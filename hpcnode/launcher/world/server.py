"""One node's server for a world: it lets in the job's owner, and nobody else."""

import os
import resource
import signal
import socket
from ctypes import CDLL

from hpcnode.launcher.loop import Loop
from hpcnode.launcher.tcp_table import owners_calls
from hpcnode.launcher.world import libpmix
from hpcnode.launcher.world.channel import ClientChannel, LoneChannel
from hpcnode.launcher.world.messages import WorldLayout
from hpcnode.launcher.world.pmi import PmiServer
from hpcnode.launcher.world.pmix import PmixServer


def serve(
    layout: WorldLayout,
    node: str,
    folder: bytes,
    pmi_listener: socket.socket,
    pmix_listener: socket.socket,
    lifeline: int,
) -> None:
    """Returns once `lifeline` is closed."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    loop, channel = Loop(), ClientChannel()
    pmi = PmiServer(layout, node, channel, loop)
    pmix: PmixServer | None = None
    is_needed = True

    def on_pmi_call() -> None:
        for connection in owners_calls(pmi_listener):
            pmi.add(connection)

    def on_pmix_call() -> None:
        nonlocal pmix
        for connection in owners_calls(pmix_listener):
            if layout.size == 1:
                _serve_alone(connection, libpmix.load(layout.name), layout, node, folder)
                continue
            pmix = pmix or PmixServer(
                libpmix.load(layout.name), layout, node, folder, channel, loop
            )
            pmix.add(connection)

    def on_last_exit() -> None:
        nonlocal is_needed
        is_needed = False

    loop.watch(0, channel.read)
    loop.watch(pmi_listener.fileno(), on_pmi_call)
    loop.watch(pmix_listener.fileno(), on_pmix_call)
    loop.watch(lifeline, on_last_exit)
    while is_needed:
        loop.turn(None)
    if pmix:
        pmix.close()


def _serve_alone(
    caller: socket.socket, library: CDLL, layout: WorldLayout, node: str, folder: bytes
) -> None:
    """A single rank may be a script that runs many programs at once. Each is a world of its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if os.fork():
        caller.close()
        return
    try:
        loop, own_folder = Loop(), b"%s/%d" % (folder, os.getpid())
        server = PmixServer(library, layout, node, own_folder, LoneChannel(), loop)
        server.add(caller)
        while server.has_callers:
            loop.turn(None)
        server.close()
    finally:
        os._exit(0)
