"""Starting and stopping the portal."""

import logging
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import partial

import trio

from hpcnode.client.connection import Connection
from hpcnode.model.errors import HpcnodeError
from hpcnode.portal import pages
from hpcnode.portal.app import make_app
from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.inside.notebook_gate import serve_notebook_ports
from hpcnode.portal.notebook_ports import NotebookPorts
from hpcnode.portal.process import rights
from hpcnode.portal.process.listening import Listener
from hpcnode.portal.state import Portal
from hpcnode.protocol.portal import AnnouncePortal, WithdrawPortal

log = logging.getLogger(__name__)


def run_portal(
    scheduler: str | None, listener: Listener, url: str, notebook_ports: range, *, until_eof: bool
) -> None:
    """`url` is the address that browsers know, if it is not the listener's."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Connection(scheduler) as head:
        if os.geteuid() == 0:
            rights.check_root_may_serve(head.address)
        portal_pass = head.call(AnnouncePortal(url or listener.url))
    if not pages.has_vendor_scripts():  # This reads the pages, which may need root.
        log.warning(pages.NO_VENDOR_SCRIPTS)
    if os.geteuid() == 0:
        head.address = rights.give_up_root(head.address)
    ports = NotebookPorts(listener, notebook_ports)
    portal = Portal(
        head.address, portal_pass, url or listener.url, ports, is_behind_proxy=bool(url)
    )

    async def until_stopped() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            print(f"The portal is at {portal.url}", flush=True)
            await anext(signals)

    async def until_input_ends() -> None:
        await trio.to_thread.run_sync(sys.stdin.buffer.read, abandon_on_cancel=True)

    async def stop() -> None:
        await first_to_end(until_stopped, *([until_input_ends] if until_eof else []))
        with suppress(HpcnodeError):
            head.call(WithdrawPortal(portal_pass), patience=0)
        # It has nothing to save, and Hypercorn would wait for clients that do not read.
        os._exit(0)

    async def serve() -> None:
        await listener.serve(make_app(portal))

    trio.run(
        first_to_end,
        stop,
        serve,
        portal.access.drop_old_pools,
        partial(serve_notebook_ports, portal),
    )
