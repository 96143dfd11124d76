"""The portal's connections to the head. Each speaks for one key or session, or for nobody."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakValueDictionary

import trio
from msgspec import structs

from hpcnode.client.channel import Channel
from hpcnode.client.connection import Connection
from hpcnode.model.errors import LoginNeeded, Unreachable
from hpcnode.portal import limits
from hpcnode.portal.errors import HttpError
from hpcnode.protocol.portal import KeyHolder, PresentKey, Visit
from hpcnode.protocol.requests import ReadEvents, Request

R = TypeVar("R")

CHECK_SECONDS = 5.0  # for which a key counts without the head's word, for what is shared
_POOL_SECONDS = 60.0  # The head looks up an account and its groups once for each connection.
_MOST_POOLS = 1000
_KEYS_POLLING_A_SECOND, _LONGEST_POLL_SECONDS = 10, 15
_REPLY_SECONDS = 30.0  # A password may wait its turn, and one sent again would count as a guess.
_THREADS = trio.CapacityLimiter(math.inf)  # Each user's turns and streams bound them.


async def in_thread(work: Callable[[], R]) -> R:
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=_THREADS)


class VisitorConnection(Connection):
    """The head takes it for a stranger, whoever runs the portal."""

    def __init__(self, address: str, visit: Visit) -> None:
        super().__init__(address, reply_seconds=_REPLY_SECONDS)
        self.visit = visit
        self.request_key = ""  # by which the head knows a repeated request
        self.is_abandoned = False  # It ends a thread that would go on asking.

    def call(self, request: Request[R], *, patience: float | None = None) -> R:
        """An HTTP client does its own waiting, so `patience` is not granted."""
        if self.is_abandoned:
            raise Unreachable("The client has gone.")
        return request.result_of(self._deliver(request, None, self.request_key))

    def open_channel(self, seconds: float = 15.0) -> Channel:
        try:
            channel = super().open_channel(seconds)
        except LoginNeeded as refusal:
            cause = f"The portal's own login fails. {refusal.cause}"
            raise Unreachable(cause, "Tell whoever runs the portal.") from None
        try:
            self._introduce(channel)
        except BaseException:
            channel.stream.close()
            raise
        return channel

    def _introduce(self, channel: Channel) -> None:
        _exchange(channel, self.visit)


class UserConnection(VisitorConnection):
    """One HTTP request's way to the head, as its user. Any client function can be given it."""

    def __init__(self, address: str, visit: Visit, key: str, idle: list[Channel]) -> None:
        super().__init__(address, visit)
        self.key = key
        self.holder: KeyHolder
        self._idle = idle

    def _introduce(self, channel: Channel) -> None:
        super()._introduce(channel)
        self.holder = _exchange(channel, PresentKey(self.key))

    def check(self) -> None:
        """Raises `LoginNeeded` if the key counts no more. No request costs the head less."""
        self.call(ReadEvents(None, 0.0))


def _exchange(channel: Channel, request: Request[R]) -> R:
    return request.result_of(channel.exchange(request, "", _REPLY_SECONDS))


@dataclass
class _Pool:
    holder: KeyHolder
    idle: list[Channel]
    made_at: float = field(default_factory=trio.current_time)
    checked_at: float = field(default_factory=trio.current_time)


class HeadAccess:
    def __init__(self, address: str, portal_pass: str) -> None:
        self.address, self.portal_pass = address, portal_pass
        self._pools: dict[tuple[object, ...], _Pool] = {}  # oldest first
        self._turns: WeakValueDictionary[str, trio.Semaphore] = WeakValueDictionary()
        self._streams: dict[str, int] = {}

    def turn(self, who: str) -> trio.Semaphore:
        """A user's, or a stranger's address's. So nobody's requests hold up another's."""
        return self._turns.setdefault(who, trio.Semaphore(limits.REQUESTS_AT_ONCE))

    @contextmanager
    def stream_of(self, user: str) -> Iterator[None]:
        if self._streams.get(user, 0) >= limits.STREAMS:
            raise HttpError(
                429,
                f"You have {limits.STREAMS} streams, downloads and waits open, which is the limit.",
                "Close some pages.",
            )
        self._streams[user] = self._streams.get(user, 0) + 1
        try:
            yield
        finally:
            self._streams[user] -= 1

    async def connect(self, key: str, visit: Visit, *, is_checked: bool = False) -> UserConnection:
        """With `is_checked`, the head has accepted the key within `CHECK_SECONDS`."""
        name = (key, *structs.astuple(visit))
        pool = self._pools.get(name)
        idle = pool.idle if pool else []
        head = UserConnection(self.address, visit, key, idle)
        if pool is None:
            async with self.turn(f"from {visit.address}"):
                await in_thread(head.check)
            self._pools.setdefault(name, _Pool(head.holder, idle))
            self._drop_pools(made_before=-math.inf)
            return head
        head.holder = pool.holder
        if is_checked and trio.current_time() > pool.checked_at + CHECK_SECONDS:
            await in_thread(head.check)
            pool.checked_at = trio.current_time()
        return head

    def poll_seconds(self) -> int:
        """How seldom pages should ask, so that many of them cost no more than a few dozen."""
        return min(math.ceil(len(self._pools) / _KEYS_POLLING_A_SECOND), _LONGEST_POLL_SECONDS)

    def forget_keys(self) -> None:
        """After a revocation through this portal, which then takes effect at once."""
        for pool in self._pools.values():
            pool.checked_at = -math.inf

    async def drop_old_pools(self) -> None:
        while True:
            await trio.sleep(CHECK_SECONDS)
            self._drop_pools(made_before=trio.current_time() - _POOL_SECONDS)

    def _drop_pools(self, made_before: float) -> None:
        while self._pools:
            name, pool = next(iter(self._pools.items()))
            if pool.made_at >= made_before and len(self._pools) <= _MOST_POOLS:
                return
            del self._pools[name]
            UserConnection(self.address, Visit(), "", pool.idle).close()
