"""A standing connection between two heads, on which either may ask, whoever dialled."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from msgspec import msgpack

from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol import framing
from hpcnode.protocol.framing import HEADER_BYTES, Call, ProtocolError, Reply
from hpcnode.protocol.grid import Envelope, Hello, LinkMessage
from hpcnode.protocol.link import LINK_ERRORS, Link
from hpcnode.protocol.node import Answer, Ask, Pong
from hpcnode.protocol.requests import Request

R = TypeVar("R")

Frame = LinkMessage | Ask | Answer | Pong

_PING_SECONDS = 4.0
_SILENCE_SECONDS = 20.0
_WRITE_BYTES = 256 << 10
_MOST_QUEUED = 20_000
_MOST_QUESTIONS = 128  # each way
_MOST_GREETINGS = 16


_read_frame = msgpack.Decoder(Frame).decode


def _decode(body: bytearray) -> Frame:
    try:
        frame: Frame = _read_frame(body)
    except (ValueError, RecursionError, OverflowError) as error:
        raise ProtocolError(f"A message could not be read: {str(error)[:200]}.") from None
    return frame


class SiteLink:
    def __init__(
        self,
        link: Link,
        session: int,
        *,
        receive: Callable[[LinkMessage], None],
        answer: Callable[[Call], Awaitable[Reply]],
        complete: Callable[[Envelope], Awaitable[Envelope]],
    ) -> None:
        self.session = session
        self.trouble = "The connection was closed."
        self._link, self._receive, self._answer, self._complete = link, receive, answer, complete
        self._scope = trio.CancelScope()
        self._queue: deque[Frame] = deque()
        self._has_news = trio.Event()
        self._questions: dict[int, trio.MemorySendChannel[Reply]] = {}
        self._may_ask = trio.Semaphore(_MOST_QUESTIONS // 2)
        self._asked = self._answering = self._greetings = 0
        self._is_over = False

    def send(self, frame: Frame) -> None:
        self._queue.append(frame)
        self._has_news.set()
        if len(self._queue) > _MOST_QUEUED:
            self.close("It does not read what it is sent.")

    def close(self, trouble: str = "", *, after: float = 0.0) -> None:
        self.trouble = trouble or self.trouble
        if after:
            self._scope.deadline = trio.current_time() + after
        else:
            self._scope.cancel()

    async def call(self, request: Request[R]) -> R:
        """Waits for as long as the connection stands."""
        async with self._may_ask:
            self._asked += 1
            number = self._asked
            self._questions[number], replies = trio.open_memory_channel[Reply](1)
            try:
                if not self._is_over:
                    self.send(Ask(number, request.as_call()))
                    async for reply in replies:
                        value: R = reply.result(request.reply_type())
                        return value
            finally:
                self._questions.pop(number, None)
        raise Unreachable("The connection to the site broke.")

    async def run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._guarded, self._write)
                    await self._guarded(lambda: self._read(nursery))
        finally:
            self._is_over = True
            for replies in self._questions.values():
                replies.close()

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except LINK_ERRORS:
            self.close()
        except trio.TooSlowError:
            self.close("It fell silent.")
        except HpcnodeError as error:
            self.close(error.cause)

    async def _write(self) -> None:
        while True:
            if not self._queue:
                with trio.move_on_after(_PING_SECONDS):
                    await self._has_news.wait()
                self._has_news = trio.Event()
            data = bytearray() if self._queue else bytearray(framing.frame(Pong()))
            while self._queue and len(data) < _WRITE_BYTES:
                frame = self._queue.popleft()
                if isinstance(frame, Envelope) and frame.is_partial:
                    frame = await self._complete(frame)
                data += framing.frame(frame)
            await self._link.stream.send_all(data)

    async def _read(self, nursery: trio.Nursery) -> None:
        buffer = bytearray()
        while True:
            # Silence is counted between bytes, so that a slow link can carry a large frame.
            with trio.fail_after(_SILENCE_SECONDS):
                data = await self._link.receive_bytes()
            if not data:
                raise EOFError
            buffer += data
            while len(buffer) >= HEADER_BYTES and not self._scope.cancel_called:
                end = HEADER_BYTES + framing.body_size(buffer[:HEADER_BYTES])
                if len(buffer) < end:
                    break
                frame = _decode(buffer[HEADER_BYTES:end])
                del buffer[:end]
                self._take(frame, nursery)

    def _take(self, frame: Frame, nursery: trio.Nursery) -> None:
        if isinstance(frame, Answer):
            if replies := self._questions.pop(frame.id, None):
                replies.send_nowait(frame.reply)
        elif isinstance(frame, Ask):
            self._answering += 1
            if self._answering > _MOST_QUESTIONS or len(self._queue) > _MOST_QUEUED // 2:
                raise ProtocolError("It asks too much at once.")
            nursery.start_soon(self._reply, frame)
        elif not isinstance(frame, Pong):
            self._greetings += isinstance(frame, Hello)
            if self._greetings > _MOST_GREETINGS:
                raise ProtocolError("It cannot agree on where the link stands.")
            self._receive(frame)

    async def _reply(self, ask: Ask) -> None:
        self.send(Answer(ask.id, await self._answer(ask.call)))
        self._answering -= 1
