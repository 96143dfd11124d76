"""Requests and their replies over a `Link`.

A link begins in lock step: one `Call`, then its `Reply` (`call`). A request such as `NodeHello`
turns it into a standing `RpcConnection`. There messages flow both ways at any time, so a request
travels as a numbered `Ask` and its reply as the `Answer` with that number.
"""

import sys
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import inf
from typing import Any, Generic, TypeVar

import trio
from msgspec import msgpack

from hpcnode.model.errors import BadInput, HpcnodeError, Unreachable
from hpcnode.protocol import framing
from hpcnode.protocol.connections.link import LINK_ERRORS, Link
from hpcnode.protocol.framing import Call, ProtocolError, Reply
from hpcnode.protocol.node import Answer, Ask, Pong
from hpcnode.protocol.requests import Request

M = TypeVar("M")
R = TypeVar("R")

_WRITE_BYTES = 256 << 10
_LAST_WRITE_SECONDS = 2.0
_LAST_READ_SECONDS = 1.0


class NoAnswer(Unreachable):
    """The connection ended or the time ran out, and the request may or may not have arrived."""


async def call(link: Link, request: Request[R], seconds: float) -> R:
    """One request on a link that is in lock step. After `NoAnswer` the link must be closed."""
    try:
        with trio.fail_after(seconds):
            await link.send(request.as_call())
            reply = await link.receive(Reply)
    except (trio.TooSlowError, *LINK_ERRORS):
        raise NoAnswer("The head did not answer.") from None
    return request.result_of(reply)


@dataclass(frozen=True)
class RpcLimits:
    """What a peer may cost us. Past any of these the connection is closed."""

    queued_bytes: int = sys.maxsize
    queued_messages: int = sys.maxsize
    calls: int = sys.maxsize  # that the peer has open; we keep to half as many
    silence_seconds: float = inf
    ping_seconds: float = inf  # of our own silence, before we show that we live


class RpcConnection(Generic[M]):
    """A standing connection that brings messages of type `M`.

    Sending only queues, so a slow peer stalls nobody. What is sent before `run` waits for it.
    """

    def __init__(self, decoder: "msgpack.Decoder[Any]", limits: RpcLimits) -> None:
        """`decoder` reads `M`, and those of `Ask`, `Answer` and `Pong` that the peer may send."""
        self._decoder, self._limits = decoder, limits
        self._scope = trio.CancelScope()
        self._ending: HpcnodeError | None = None
        self._is_closing = False
        self._queue: deque[bytes | Callable[[], Awaitable[object]]] = deque()
        self._queued_bytes = 0
        self._writer = trio.lowlevel.ParkingLot()
        self._replies: dict[int, trio.MemorySendChannel[Reply]] = {}
        self._may_call = trio.Semaphore(limits.calls // 2)
        self._last_call = 0
        self._answering = 0
        self._silence_seconds = limits.silence_seconds
        self._silence_timer = trio.CancelScope()

    def send(self, message: object) -> None:
        """Raises `BadInput` if it is too large for a frame."""
        self.send_frame(framing.frame(message))

    def send_frame(self, frame: bytes) -> None:
        self._queued_bytes += len(frame)
        self._enqueue(frame)

    def send_later(self, make: Callable[[], Awaitable[object]]) -> None:
        """Keep a place in the queue for a message that is made when its turn comes."""
        self._enqueue(make)

    async def call(self, request: Request[R], seconds: float = inf) -> R:
        """Raises the peer's refusal, or `NoAnswer`."""
        with trio.move_on_after(seconds):
            async with self._may_call:
                if reply := await self._ask(request.as_call()):
                    return request.result_of(reply)
            raise NoAnswer("The connection broke before the answer came.")
        raise NoAnswer("No answer came in time.")

    def close(self, reason: HpcnodeError | None = None) -> None:
        """At once. `run` returns the first reason that was given."""
        self._ending = self._ending or reason or Unreachable("The connection was closed.")
        self._scope.cancel()
        for replies in self._replies.values():
            replies.close()
        self._replies.clear()

    def close_when_sent(self) -> None:
        """After what is queued, or in a moment if the peer does not take it."""
        self._is_closing = True
        self._writer.unpark_all()
        self._end_within(_LAST_WRITE_SECONDS)

    def allow_silence(self, seconds: float) -> None:
        self._silence_seconds = seconds
        self._silence_timer.cancel()

    async def run(
        self,
        link: Link,
        receive: Callable[[M], None],
        answer: Callable[[Call], Awaitable[Reply]] | None = None,
    ) -> HpcnodeError:
        """Serve the connection until it ends, and say why it did. The caller closes `link`.

        An `HpcnodeError` from `receive` ends it. Each `answer` runs in a task of its own.
        """
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write, link)
                    nursery.start_soon(self._watch_silence, link)
                    await self._read(link, receive, answer, nursery)
        finally:
            self.close()
        assert self._ending
        return self._ending

    def _end_within(self, seconds: float) -> None:
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + seconds)

    def _enqueue(self, item: bytes | Callable[[], Awaitable[object]]) -> None:
        self._queue.append(item)
        self._writer.unpark_all()
        limits = self._limits
        if self._queued_bytes > limits.queued_bytes or len(self._queue) > limits.queued_messages:
            self.close(Unreachable("It does not read what it is sent."))

    async def _ask(self, call: Call) -> Reply | None:
        if self._ending:
            return None
        self._last_call += 1
        number = self._last_call
        self._replies[number], replies = trio.open_memory_channel[Reply](1)
        try:
            self.send(Ask(number, call))
            return await anext(replies, None)
        finally:
            self._replies.pop(number, None)

    async def _write(self, link: Link) -> None:
        try:
            while self._queue or not self._is_closing:
                if self._queue:
                    await link.stream.send_all(await self._next_frames())
                else:
                    await self._wait_or_ping()
            self.close()
        except LINK_ERRORS:
            # The reader may yet find the peer's last words, which came before the break.
            self._end_within(_LAST_READ_SECONDS)
        except HpcnodeError as error:
            self.close(error)

    async def _wait_or_ping(self) -> None:
        if self._limits.ping_seconds == inf:
            await self._writer.park()  # A cancel scope for each write would cost every task.
            return
        with trio.move_on_after(self._limits.ping_seconds) as idle:
            await self._writer.park()
        if idle.cancelled_caught:
            self.send(Pong())

    async def _next_frames(self) -> bytes:
        frames, size = [], 0
        while self._queue and size < _WRITE_BYTES:
            item = self._queue.popleft()
            if isinstance(item, bytes):
                self._queued_bytes -= len(item)
            else:
                item = framing.frame(await item())
            frames.append(item)
            size += len(item)
        return b"".join(frames)

    async def _watch_silence(self, link: Link) -> None:
        # Silence is counted between bytes, so that a slow link can carry a large frame.
        began = trio.current_time()
        while (deadline := max(began, link.heard_at) + self._silence_seconds) > trio.current_time():
            with trio.CancelScope(deadline=deadline) as self._silence_timer:
                await trio.sleep_forever()
        self.close(Unreachable("It fell silent."))

    async def _read(
        self,
        link: Link,
        receive: Callable[[M], None],
        answer: Callable[[Call], Awaitable[Reply]] | None,
        nursery: trio.Nursery,
    ) -> None:
        try:
            while (body := await self._next_body(link)) is not None:
                message = framing.decode_with(self._decoder, body)
                if isinstance(message, Answer):
                    if replies := self._replies.pop(message.id, None):
                        replies.send_nowait(message.reply)
                elif isinstance(message, Ask):
                    assert answer, "a decoder that reads `Ask` needs an `answer`"
                    self._count_call()
                    nursery.start_soon(self._reply, message, answer)
                elif not isinstance(message, Pong):
                    receive(message)
        except HpcnodeError as error:
            self.close(error)
        self.close()

    async def _next_body(self, link: Link) -> bytearray | None:
        """None once the connection has ended, though frames may be left in the link's buffer."""
        try:
            body = None if self._ending else await link.receive_body()
        except LINK_ERRORS:
            return None
        return None if self._ending else body  # A read that is under way may outlast a cancel.

    def _count_call(self) -> None:
        self._answering += 1
        limits = self._limits
        if self._answering > limits.calls or len(self._queue) > limits.queued_messages // 2:
            raise ProtocolError("It asks too much at once.")

    async def _reply(self, ask: Ask, answer: Callable[[Call], Awaitable[Reply]]) -> None:
        reply = await answer(ask.call)
        try:
            self.send(Answer(ask.id, reply))
        except BadInput as too_large:
            self.send(Answer(ask.id, Reply.of_error(too_large)))
        self._answering -= 1
