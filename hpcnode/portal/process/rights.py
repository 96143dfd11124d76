"""Giving up root, which the portal needs only for its port and its certificate."""

import logging
import os
import pwd
import select
import socket
import struct
import tempfile
import threading
from contextlib import closing, suppress

from hpcnode.client.locating import is_local, open_local
from hpcnode.model.errors import Refused
from hpcnode.portal.process import preloading

log = logging.getLogger(__name__)

_NOBODY = 65534
_LOOK_SECONDS = 0.5  # between looks for a restarted head's socket


def check_root_may_serve(address: str) -> None:
    if not is_local(address):
        raise Refused(
            "The portal gives up root, and could then not read root's login to the head.",
            "Run it under an account of its own, after `hpcnode login` there.",
        )


def give_up_root(address: str) -> str:
    """Gives the address at which the head is reached from now on."""
    uid, gid = _account_for(address)
    preloading.load_everything()
    try:
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.seteuid(uid)
    except OSError as error:  # as in a container that has no other user
        log.warning(f"The portal stays root, since it may not become user {uid}: {error.strerror}.")
        return address
    if address.startswith("/") and not os.access(address, os.W_OK, effective_ids=True):
        os.seteuid(0)
        address = _follow_private_socket(address)
    os.setresuid(uid, uid, uid)
    tempfile.tempdir = None  # Root's may be closed to it now.
    return address


def _account_for(address: str) -> tuple[int, int]:
    """`nobody`, unless the head is a user's own, which talks to that user alone."""
    with closing(open_local(address)) as stream:
        peer = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, uid, gid = struct.unpack("iII", peer)
    if uid:
        return uid, gid
    with suppress(KeyError):
        nobody = pwd.getpwnam("nobody")
        return nobody.pw_uid, nobody.pw_gid
    return _NOBODY, _NOBODY


def _follow_private_socket(path: str) -> str:
    """A handle leads to a socket in a folder that only root may enter.

    A head that restarts makes a new socket. So a child stays root, only to send its handle.
    """
    handle = os.open(path, os.O_PATH)
    near, far = socket.socketpair()
    if os.fork() == 0:
        try:
            _send_new_handles(path, far, os.fstat(handle))
        finally:
            os._exit(0)
    far.close()

    def receive() -> None:
        while handles := socket.recv_fds(near, 1, 1)[1]:
            os.dup2(handles[0], handle, inheritable=False)
            os.close(handles[0])

    threading.Thread(target=receive, daemon=True).start()
    return f"/proc/self/fd/{handle}"


def _send_new_handles(path: str, portal: socket.socket, known: os.stat_result) -> None:
    """Until the portal ends. It reads nothing from the portal, and keeps none of its files."""
    os.closerange(0, portal.fileno())
    os.closerange(portal.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    while not select.select([portal], [], [], _LOOK_SECONDS)[0]:
        with suppress(FileNotFoundError):
            handle = os.open(path, os.O_PATH)
            if not os.path.samestat(found := os.fstat(handle), known):
                socket.send_fds(portal, [b"."], [handle])
                known = found
            os.close(handle)
