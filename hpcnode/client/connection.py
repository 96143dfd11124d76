"""Blocking calls to the head, repeated safely when a reply is lost."""

import os
import time
from collections.abc import Callable
from typing import Self, TypeVar

from hpcnode.client.channel import Channel
from hpcnode.client.locating import find_head, is_local, open_local
from hpcnode.model.errors import HpcnodeError, LoginNeeded, NoActiveHead, Unreachable, error_from
from hpcnode.protocol import framing
from hpcnode.protocol.requests import Request

R = TypeVar("R")

FOR_EVER = float("inf")
_DOWN_SECONDS = 5.0
_LATE_TRIES = 3


class Connection:
    """The way to one head. Threads may share it: each call in progress has its own socket."""

    def __init__(self, scheduler: str | None = None, *, reply_seconds: float = 10.0) -> None:
        self.address = find_head(scheduler)
        self.on_outage: Callable[[str], None] | None = None  # told when a long wait begins
        # Told what is being done with staged files, the bytes done, and the bytes in all.
        self.on_transfer: Callable[[str, int, int], None] | None = None
        self._reply_seconds = reply_seconds
        self._idle: list[Channel] = []
        self._has_existed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle sockets. A later call opens a new one."""
        while channel := self._take_idle():
            channel.stream.close()

    def call(self, request: Request[R], *, patience: float | None = None) -> R:
        """Send `request` and return its answer, or raise the head's refusal.

        `patience` is the seconds for which a head that is down or silent is waited out. By
        default that is a few seconds for one that is down, and about a minute for a silent one.
        """
        may_be_stale, may_ask = bool(self._idle), True
        while True:
            try:
                return request.result_of(self._deliver(request, patience))
            except LoginNeeded as refusal:
                if is_local(self.address) or not may_ask:
                    raise
                from hpcnode.client import remote

                self.close()
                # A standing socket keeps its first login, though a newer one may be cached.
                if not may_be_stale:
                    remote.sign_in(self.address, refusal)
                may_be_stale, may_ask = False, may_be_stale

    def open_channel(self, seconds: float = 15.0) -> Channel:
        """A new socket, for a caller that goes on to stream over it.

        Where there are several heads, a take-over is waited out for `seconds`.
        """
        if is_local(self.address):
            return Channel(open_local(self.address), self.address)
        from hpcnode.client import remote

        return remote.open_channel(self.address, seconds)

    def _deliver(self, request: Request[R], patience: float | None, key: str = "") -> framing.Reply:
        # The head knows a repeated request by its key, and answers it without doing it again.
        key = key or os.urandom(16).hex()
        began = time.monotonic()
        held = getattr(request, "seconds", 0.0) if _is_long_poll(request) else 0.0
        down_since, pause, late, was_sent, was_told = None, 0.01, 0, False, False
        while True:
            seconds = self._reply_seconds * 2 ** min(late, _LATE_TRIES)
            if patience is not None:
                seconds = min(seconds, max(1.0, began + patience - time.monotonic()))
            channel = None
            try:
                channel = self._take_idle() or self.open_channel(seconds)
                self._has_existed = was_sent = True
                reply = channel.exchange(request, key, held + seconds)
                if reply.error and isinstance(refusal := error_from(*reply.error), NoActiveHead):
                    raise ConnectionError from refusal
                self._idle.append(channel)
                channel = None
                return reply
            except OSError as error:
                if self._is_hopeless(error):
                    raise self._unreachable(error, was_sent) from None
                self._has_existed = True
                now = time.monotonic()
                if channel and isinstance(error, TimeoutError):
                    late, down_since = late + 1, None
                else:
                    down_since = down_since or now
                is_long = late >= _LATE_TRIES or now - (down_since or now) > _DOWN_SECONDS
                if is_long if patience is None else now - began > patience:
                    raise self._unreachable(error, was_sent) from None
                if (is_long or late) and self.on_outage and not was_told:
                    self.on_outage(f"The head at {self.address} does not answer. Waiting for it.")
                    was_told = True
            finally:
                if channel:
                    channel.stream.close()
            self.close()  # the other idle sockets are as stale as that one
            time.sleep(pause)
            pause = min(pause * 2, 1.0 if is_long else 0.2)

    def _take_idle(self) -> Channel | None:
        while True:
            try:
                channel = self._idle.pop()
            except IndexError:
                return None
            if channel.pid == os.getpid():  # after a fork, the parent still uses it
                return channel
            channel.stream.close()

    def _is_hopeless(self, error: OSError) -> bool:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return not self._has_existed
        return isinstance(error, PermissionError)

    def _unreachable(self, error: OSError, was_sent: bool) -> HpcnodeError:
        if isinstance(error.__cause__, NoActiveHead):
            return error.__cause__
        if isinstance(error, FileNotFoundError) and not was_sent:
            return Unreachable(
                f"No head is listening at {self.address}.",
                "Start one with `hpcnode head`, or name yours with --scheduler.",
            )
        reason = (
            "it does not answer" if isinstance(error, TimeoutError) else error.strerror or error
        )
        return Unreachable(
            f"The head at {self.address} cannot be reached: {reason}.",
            "Check that it is running."
            + " The request may have arrived, so look before you repeat it." * was_sent,
        )


def _is_long_poll(request: Request[R]) -> bool:
    """Whether `seconds` in this request is how long the head may hold its answer back."""
    return getattr(request, "seconds", FOR_EVER) <= 600
