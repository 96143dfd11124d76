"""Finding the head, and opening its socket on this machine."""

import _socket  # `socket` would add a tenth to the time of a submission
import os
import stat
import sys

from hpcnode.model.errors import Unreachable
from hpcnode.model.text import quoted

_LONGEST_SOCKET_PATH = 107
_CONNECT_SECONDS = 5.0


def find_head(scheduler: str | None) -> str:
    """A socket's absolute path, `@name` for an abstract socket, or `HOST[:PORT]`."""
    named = scheduler or os.environ.get("HPCNODE_SCHEDULER") or os.environ.get("CCP_SCHEDULER")
    if not named:
        from hpcnode.client import logins

        return logins.last_address() or _default_socket()
    if is_local(named):
        return named
    if "/" in named or named.endswith(".sock") or _is_socket(named):
        return os.path.abspath(os.path.expanduser(named))
    # In a task, the cluster's name leads where the task's other commands go.
    gateway = os.environ.get("CCP_SCHEDULER", "")
    if is_local(gateway) and named.lower() == os.environ.get("CCP_CLUSTER_NAME", "").lower():
        return gateway
    # Scripts name the head by its host, also when they run there, where no login is needed.
    if named.lower() in ("localhost", os.uname().nodename.lower()):
        return local if _is_socket(local := _default_socket()) else named
    return named


def is_local(address: str) -> bool:
    return address.startswith(("/", "@"))


def _default_socket() -> str:
    from hpcnode.model.settings import places

    own = places.default_socket()
    return own if _is_socket(own) else places.SYSTEM_SOCKET


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def open_local(address: str) -> _socket.socket:
    stream = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        stream.settimeout(_CONNECT_SECONDS)
        if address.startswith("@"):
            stream.connect("\0" + address[1:])
            _check_listener(stream, address)
        elif len(os.fsencode(address)) > _LONGEST_SOCKET_PATH:
            handle = os.open(address, os.O_PATH)
            try:
                stream.connect(f"/proc/self/fd/{handle}")
            finally:
                os.close(handle)
        else:
            stream.connect(address)
    except BaseException:
        stream.close()
        raise
    return stream


def _check_listener(stream: _socket.socket, address: str) -> None:
    """An abstract name has no permissions, so any user could have taken it."""
    pid_uid_gid = stream.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    uid = int.from_bytes(pid_uid_gid[4:8], sys.byteorder)
    if uid not in (0, os.geteuid()):
        raise Unreachable(
            f"The socket {quoted(address)} is held by user {uid}, who is neither you nor root.",
            "Nothing was sent to it. Tell an administrator.",
        )
