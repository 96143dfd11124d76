"""What the portal keeps while it runs. None of it matters after a restart."""

from typing import NamedTuple

import trio
from starlette.requests import HTTPConnection

from hpcnode.portal import credentials
from hpcnode.portal.feeds import Feeds
from hpcnode.portal.head_access import (
    CHECK_SECONDS,
    HeadAccess,
    UserConnection,
    VisitorConnection,
)
from hpcnode.portal.job_channels import Channels
from hpcnode.portal.notebook_ports import NotebookPorts
from hpcnode.portal.sharing import RecentAnswers

_MOST_ANSWERS, _LARGEST_ANSWER = 256, 1 << 20


class JsonAnswer(NamedTuple):
    body: bytes
    headers: dict[str, str]


class Portal:
    def __init__(
        self,
        head_address: str,
        portal_pass: str,
        url: str,
        notebook_ports: NotebookPorts,
        *,
        is_behind_proxy: bool,
    ) -> None:
        self.url, self.is_behind_proxy = url, is_behind_proxy
        self.access = HeadAccess(head_address, portal_pass)
        self.cookie = credentials.SessionCookie(url)
        self.feeds = Feeds()
        self.channels, self.notebook_ports = Channels(), notebook_ports
        self.answers = RecentAnswers[JsonAnswer](
            _MOST_ANSWERS, lambda answer: len(answer.body) <= _LARGEST_ANSWER
        )
        self.bodies_by_key: dict[str, bytes] = {}  # digests, by Idempotency-Key; oldest first

    def as_stranger(self, request: HTTPConnection) -> VisitorConnection:
        visit = credentials.visit_of(request, self.access.portal_pass)
        return VisitorConnection(self.access.address, visit)

    async def as_user(self, request: HTTPConnection, *, is_checked: bool) -> UserConnection:
        """Ask for it checked where the answer may not come from the head."""
        key = credentials.key_of(request, self.cookie.name)
        visit = credentials.visit_of(request, self.access.portal_pass)
        return await self.access.connect(key, visit, is_checked=is_checked)

    async def watch_key(self, head: UserConnection) -> None:
        """Raises once the key counts no more. It runs beside whatever stays open."""
        while True:
            await trio.sleep(CHECK_SECONDS)
            await self.access.connect(head.key, head.visit, is_checked=True)
