"""Reaching a head over the network.

`connection` imports this module to learn the last login, so import `ssl` inside the functions.
"""

from typing import TYPE_CHECKING

from hpcnode.model.errors import LoginNeeded, Unreachable
from hpcnode.model.text import quoted

if TYPE_CHECKING:
    from socket import socket


def last_login() -> str | None:
    """The address of the last `hpcnode login`, if there was one."""
    return None


def open_remote(address: str) -> "tuple[socket, bytes]":
    """A verified connection on which nothing was said yet, and the credential for its calls.

    An `OSError` means that the head is down, and the caller tries again. Anything that trying
    again cannot mend, such as a wrong certificate, is an `HpcnodeError`.
    """
    raise Unreachable(
        f"There is no login for {quoted(address)}.", "Name the head's socket with --scheduler."
    )


def sign_in(address: str, refusal: LoginNeeded) -> None:
    """Get a credential that `open_remote` returns from now on, or raise.

    Called once for a request that the head turned down, which is then sent again.
    """
    raise refusal
