"""Who may reach which notebook, and on which port. Each user has a port, and so an origin."""

import math
import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from hpcnode.model.errors import Refused
from hpcnode.portal import limits
from hpcnode.portal.errors import HttpError
from hpcnode.portal.head_access import UserConnection
from hpcnode.portal.job_channels import JobChannel
from hpcnode.portal.process.listening import Listener
from hpcnode.protocol.portal import Visit
from hpcnode.protocol.steps import AttemptAddress

COOKIE = "hpcnode-notebook"


@dataclass
class Grant:
    """One session's leave to use one notebook."""

    key: str
    visit: Visit
    attempt: AttemptAddress
    path: str  # a secret, under which alone the browser sends the cookie
    token: str  # Jupyter's
    idle: list[JobChannel] = field(default_factory=list)
    turns: trio.Semaphore = field(
        default_factory=lambda: trio.Semaphore(limits.NOTEBOOK_REQUESTS_AT_ONCE)
    )

    def close_idle(self) -> None:
        while self.idle:
            self.idle.pop().close()


@dataclass
class UserPort:
    user: str
    number: int
    listener: Listener
    grants: dict[str, Grant] = field(default_factory=dict)  # by cookie; oldest first

    def admit(self, head: UserConnection, attempt: AttemptAddress, path: str, token: str) -> str:
        """Gives the cookie."""
        for cookie, grant in self.grants.items():
            if (grant.key, grant.attempt, grant.path) == (head.key, attempt, path):
                return cookie
        if len(self.grants) >= limits.OPEN_NOTEBOOKS:
            self.revoke(next(iter(self.grants)))
        cookie = secrets.token_hex(24)
        self.grants[cookie] = Grant(head.key, head.visit, attempt, path, token)
        return cookie

    def revoke(self, cookie: str) -> None:
        if grant := self.grants.pop(cookie, None):
            grant.close_idle()


class NotebookPorts:
    def __init__(self, listener: Listener, numbers: range) -> None:
        self._listener, self._numbers = listener, numbers
        self.by_user: dict[str, UserPort] = {}
        self._announce, self.newly_bound = trio.open_memory_channel[UserPort](math.inf)

    def port_of(self, user: str) -> UserPort:
        if user not in self.by_user:
            self.by_user[user] = self._bind(user)
            self._announce.send_nowait(self.by_user[user])
        return self.by_user[user]

    def _bind(self, user: str) -> UserPort:
        """The name picks the port, so that a user gets the same one again where it is free."""
        numbers = self._numbers
        first = zlib.crc32(user.encode(errors="replace")) % len(numbers)
        for number in (*numbers[first:], *numbers[:first]):
            with suppress(Refused):
                return UserPort(user, number, self._listener.on_port(number))
        raise HttpError(
            429,
            f"The portal's ports for notebooks, {numbers[0]} to {numbers[-1]}, are all taken.",
            "Try later, or ask an administrator to widen portal_notebook_ports.",
        )
