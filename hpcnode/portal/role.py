"""Starting and stopping the portal."""

import logging
import os
import pwd
import resource
import signal
import socket
import struct
import sys
import tempfile
from contextlib import closing, suppress
from functools import partial

import trio

from hpcnode import installation
from hpcnode.client.connection import Connection
from hpcnode.client.locating import is_local, open_local
from hpcnode.model.errors import HpcnodeError
from hpcnode.portal import pages
from hpcnode.portal.app import make_app
from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.inside.notebook_gate import serve_notebook_ports
from hpcnode.portal.inside.notebook_ports import NotebookPorts
from hpcnode.portal.listening import Listener
from hpcnode.portal.state import Portal
from hpcnode.protocol.portal import AnnouncePortal, WithdrawPortal

log = logging.getLogger(__name__)

_ACCOUNT = "nobody"


def run_portal(
    scheduler: str | None, listener: Listener, url: str, notebook_ports: range, *, until_eof: bool
) -> None:
    """`url` is the address that browsers know, if it is not the listener's."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Connection(scheduler) as head:
        portal_pass = head.call(AnnouncePortal(url or listener.url))
    if os.geteuid() == 0:
        _give_up_root(head.address)
    if not pages.has_vendor_scripts():
        log.warning(pages.NO_VENDOR_SCRIPTS)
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


def _give_up_root(address: str) -> None:
    """The portal needs no rights, but it must still reach the head and its own files."""
    try:
        account = pwd.getpwnam(_ACCOUNT)
        os.setgroups([])
        os.setegid(account.pw_gid)
        os.seteuid(account.pw_uid)
        try:
            _check_reach(address)
        finally:
            os.seteuid(0)
            os.setegid(0)
    except (KeyError, OSError) as error:
        log.warning(f"The portal stays root, since it could not work as {_ACCOUNT}: {error}.")
        return
    os.setresgid(*[account.pw_gid] * 3)
    os.setresuid(*[account.pw_uid] * 3)


def _check_reach(address: str) -> None:
    for folder in (installation.PACKAGE, *(os.path.dirname(m.__file__ or "") for m in (os, trio))):
        os.listdir(folder)
    tempfile.TemporaryFile().close()
    if not is_local(address):
        raise OSError("root has the login to the head")
    with closing(open_local(address)) as stream:
        _, uid, _ = struct.unpack(
            "iII", stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
    if uid != 0:
        raise OSError("the head serves only its own user")
